import ctypes

aimdo_enabled = True


class Vram:
    def __init__(self):
        self.capacity = 1000
        self.resident = {}
        self.pins = 0

    def fault(self, address):
        """Whether the layer at this address may stay in VRAM. If so, it is pinned."""
        fits = (ctypes.c_uint32 * (address + 1))(address in self.resident or len(self.resident) < self.capacity)[0]
        self.pins += fits
        return bool(fits)

    def evict(self, capacity):
        for memory in self.resident.values():
            memory.fill_(float("nan"))
        self.resident, self.capacity = {}, capacity


vram = Vram()
