"""How much VRAM is spare. Our trials, comparisons and compiling process use no other."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from compile_kit.runtime.state import runtime

MIB = 2**20
# For what is not counted: fragments, kernels that CUDA loads, and libraries' workspaces.
MARGIN = 256 * MIB
# The compiling process's CUDA context took 0.6 GiB on an H200.
WORKER_VRAM = 768 * MIB
# With less than this free, Windows' driver puts new memory into RAM and raises no error.
SPILLS_BELOW = 64 * MIB
SECONDS_BETWEEN_TRIES = 0.5
# As torch, CUDA, cuBLAS, cuDNN, aimdo's pager and its allocation recorder say it.
_EXHAUSTED = re.compile(
    r"out of memory|allocation on device|alloc\w*[ _]failed|(fault|grow) failed|memory compile error", re.IGNORECASE
)


def is_exhausted(error: BaseException | str) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_EXHAUSTED.search(str(error)))


def once_there_is_room(work: Callable[[], object], seconds: float) -> None:
    """For another process, which cannot evict ComfyUI's weights. VRAM is free for a moment after most nodes."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            work()
            return
        except Exception as error:
            if not is_exhausted(error) or time.monotonic() >= deadline:
                raise
        time.sleep(SECONDS_BETWEEN_TRIES)


def spare(device: Any) -> float:
    """What is free, cached by torch, or holds weights that would be evicted to make room."""
    if device.type != "cuda":
        return math.inf
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return float(torch.cuda.mem_get_info(device)[0] + cached + runtime.evictable(device))


def is_spilling(device: Any) -> bool:
    return bool(device.type == "cuda" and torch.cuda.mem_get_info(device)[0] < SPILLS_BELOW)


@contextmanager
def trial(device: Any, needed: float) -> Iterator[None]:
    """For work that the picture does not need. It raises as running out would, but before the card is full."""
    if spare(device) < needed + MARGIN:
        raise torch.OutOfMemoryError("too little VRAM is spare")
    with outside_recorder():
        yield


@contextmanager
def outside_recorder() -> Iterator[None]:
    """The recorder does not count its pauses, so an inner one would end the outer."""
    was_paused, runtime.is_recorder_paused = runtime.is_recorder_paused, True
    try:
        with nullcontext() if was_paused else runtime.pause_recorder():
            yield
    finally:
        runtime.is_recorder_paused = was_paused


@contextmanager
def in_step_with_card(device: Any) -> Iterator[None]:
    """Waits for the card after each layer, so that less VRAM is needed.

    CUDA's pool can join its free pieces only once the card has reached the point at which they were freed. With Python
    far ahead, Wan has run out in a pool of 4.8 GiB of which 2 were in use.
    """
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: _wait_for(device)):
        yield


def _wait_for(device: Any) -> None:
    if device.type == "cuda" and not torch.compiler.is_compiling() and not torch.cuda.is_current_stream_capturing():
        torch.cuda.current_stream(device).synchronize()


def next_job(device: Any) -> None:
    if device.type == "cuda":
        runtime.earlier_peak = torch.cuda.max_memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)


def fits_beside_job(device: Any) -> bool:
    """Whether the compiling process does, if this job needs as much as it or the last one has so far."""
    growth = 0
    if device.type == "cuda":
        peak = max(runtime.earlier_peak, torch.cuda.max_memory_allocated(device))
        growth = peak - torch.cuda.memory_allocated(device)
    return spare(device) - growth >= MARGIN + (0 if runtime.worker.child else WORKER_VRAM)
