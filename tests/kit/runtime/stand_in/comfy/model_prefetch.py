from comfy.memory_management import vram


def cleanup_prefetched_modules(module, comfy_modules):
    for layer in comfy_modules:
        if staged := vars(layer).pop("_prefetch", None):
            vram.pins -= staged["pinned"]


def malloc_graph_enabled(device):
    return True
