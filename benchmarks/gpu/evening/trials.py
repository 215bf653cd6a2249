"""Each trial starts its own servers, and returns figures by name."""

import itertools
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ..cases import FAST, GIB, SAGE, STOCK, Figures, Settings
from .server import Done, Server, seconds, serving
from .workflows import WORKFLOWS, job

USUAL_FREE_GIB = 15
# The jobs that are queued on an empty cache, and the side that must run as many as ours. Others run the first two.
LONG_QUEUES = {"wan": (10, SAGE), "z-image": (100, STOCK)}
SHORT_QUEUE = 2
# Beyond those of any cold queue.
SETTLING_SEEDS, FIRST_WARM_SEED = (107, 108), 109


class Bench:
    """Until it is closed, it holds all of the card's VRAM that is not to be free."""

    def __init__(self, settings: Settings) -> None:
        import torch

        self._settings, self._torch, self._ballast = settings, torch, list[Any]()
        self._free = torch.cuda.mem_get_info()[0]
        self.leave_free(USUAL_FREE_GIB)

    def serve(self, side: str, keeps_cache: bool = False) -> AbstractContextManager[Server]:
        log = self._settings.out / f"{time.strftime('%H%M%S')}-{side}.log"
        return serving(self._settings.comfyui, self._settings.base, side, log, keeps_cache)

    def leave_free(self, gib: float) -> None:
        """For a server with its CUDA context. One that runs must have unloaded its models."""
        self.close()
        size = max(self._free - int(gib * GIB), 0)
        self._ballast.append(self._torch.empty(size, dtype=self._torch.uint8, device="cuda"))

    def close(self) -> None:
        self._ballast.clear()
        self._torch.cuda.empty_cache()


def queue(bench: Bench, name: str) -> Figures:
    """A cold queue, and then a warm one. Between them the launcher gets idle time, and jobs to settle on."""
    long, rival = LONG_QUEUES.get(name, (SHORT_QUEUE, STOCK))
    warm_seeds = range(FIRST_WARM_SEED, FIRST_WARM_SEED + (2 if WORKFLOWS[name].model.is_video else 6))
    figures: Figures = {}
    for side in (FAST, STOCK, SAGE):
        with bench.serve(side) as server:
            cold = server.run(job(name, seed) for seed in range(long if side in (FAST, rival) else SHORT_QUEUE))
            for seed in SETTLING_SEEDS:
                if server.preparing():
                    server.rest()
                    server.run([job(name, seed)])
            warm = server.run(job(name, seed) for seed in warm_seeds)
            figures[side] = _times(cold, warm)
            first = {0: cold[0], warm_seeds[0]: warm[0]} if side == FAST and name in LONG_QUEUES else {}
            again = server.run(job(name, seed) for seed in first)
        if first:
            with bench.serve(side, keeps_cache=True) as server:
                again += server.run(job(name, seed) for seed in first)
            figures["differing"] = sum(a.bits != b.bits for a, b in zip(again, [*first.values()] * 2, strict=True))
            figures["after_restart"] = seconds(again[-2:])
    return figures


def _times(cold: list[Done], warm: list[Done]) -> Figures:
    return {
        "first_two": seconds(cold[:SHORT_QUEUE]),
        "cold": seconds(cold),
        "last_compiled": len(list(itertools.takewhile(lambda done: done.is_compiled, reversed(cold)))),
        "warm": seconds(warm) / len(warm),
        "warm_compiled": all(done.is_compiled for done in warm),
        "sample": statistics.median(done.sample_seconds for done in warm),
        "decode": statistics.median(done.decode_seconds for done in warm),
    }


def full_card(bench: Bench, name: str) -> Figures:
    """One step, at the least VRAM at which stock does it, to a quarter of a GiB."""

    def fails(server: Server, seed: int, pause: float = 0) -> bool:
        time.sleep(pause)
        return server.run([job(name, seed, only_one_step=True)])[0].failed

    too_little, enough = 1.0, 17.0
    with bench.serve(STOCK) as server:
        for seed in range(6):  # Each with a new prompt, since the text encoder takes its share too.
            server.unload()
            bench.leave_free(middle := (too_little + enough) / 2)
            too_little, enough = (middle, enough) if fails(server, seed) else (too_little, middle)
    # A new server, and a longer prompt, may need a little more.
    for gib in (enough + 0.25 * more for more in range(8)):
        bench.leave_free(gib)
        with bench.serve(STOCK) as server:
            if any(fails(server, seed) for seed in range(8)):
                continue
        with bench.serve(FAST) as server:
            # Long enough for the compiling process to start.
            return {"gib": gib, "failures": sum(fails(server, seed, 6 if seed else 0) for seed in range(8))}
    raise RuntimeError(f"Stock fails even with {gib} GiB free.")


def waits(bench: Bench, name: str) -> Figures:
    """Ten prompts from an empty cache on, each sent at another moment of the idle work that the last one left."""
    waited, busy = [], 0
    with bench.serve(FAST) as server:
        server.run([job(name, 0)])
        for seed in range(1, 11):
            time.sleep(0.3 * seed)
            busy += bool(server.preparing())
            (done,) = server.run([job(name, seed)])
            waited.append(done.began - done.sent)
    return {"seconds": waited, "during_idle_work": busy}


TRIALS: dict[str, tuple[Callable[[Bench, str], Figures], tuple[str, ...]]] = {
    "queue": (queue, tuple(WORKFLOWS)),
    "full-card": (full_card, ("wan", "h3")),
    "waits": (waits, ("z-image",)),
}
