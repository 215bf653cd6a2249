"""ComfyUI's queue: idle tasks get the time in which it is empty, and know how many jobs are waiting."""

import gc
import time
from collections import Counter
from contextlib import suppress
from types import ModuleType
from typing import Any

import comfy.model_management

from compile_kit.runtime import memory
from compile_kit.runtime.comfyui import probes
from compile_kit.runtime.features import Function, Patches
from compile_kit.runtime.idle import POLL_SECONDS
from compile_kit.runtime.kernels import finite
from compile_kit.runtime.state import is_fast, runtime


def wrap_queue(execution: ModuleType, patches: Patches) -> None:
    def wrapping(stock: Function) -> Function:
        def get(self: Any, timeout: float | None = None) -> Any:
            # Also so that the log says at the start if the sampler's module, and with it our way in, has gone.
            if not runtime.features.is_on(probes.RUNS):
                return stock(self, timeout)
            with suppress(RuntimeError):
                finite.collect()  # For nodes with a sampler of their own.
            if (item := _use_idle_time(stock, self, timeout)) is not None:
                with runtime.features.guarding(probes.RUNS):
                    _begin_job(self)
            return item

        return get

    patches.wrap(execution.PromptQueue, "get", wrapping)
    if is_fast():
        # Python's collector would walk all that the imports made, for 0.3 s in every 10 s of a queue.
        # No node, model or server is there yet, so none is kept alive or hidden from `gc.get_objects`.
        gc.freeze()


def _use_idle_time(get: Function, queue: Any, timeout: float | None) -> Any:
    deadline = None if timeout is None else time.monotonic() + timeout
    while runtime.idle.pending():
        if (item := get(queue, POLL_SECONDS)) is not None:
            return item
        runtime.worker.is_held = False
        # A cancel with no job waits for the next layer that runs, and would end ComfyUI's only worker here.
        with suppress(*runtime.cancel_errors):
            runtime.idle.do_next(lambda: bool(queue.queue or (deadline and queue.flags)))
        # The caller has work of its own when its time is up or a flag is set, such as unloading the models.
        if deadline is not None and (time.monotonic() >= deadline or queue.flags):
            return get(queue, 0)
    return get(queue, None if deadline is None else max(deadline - time.monotonic(), 0))


def _begin_job(queue: Any) -> None:
    runtime.runs_in_job = 0
    runtime.idle.next_job()
    runtime.idle.jobs_ahead = lambda: _jobs_like_the_present(queue)
    if runtime.tracers:
        with suppress(RuntimeError):  # After a fault of the card.
            memory.next_job(device := comfy.model_management.get_torch_device())
            share_card(device)


def _jobs_like_the_present(queue: Any) -> int:
    """Those with the same kinds of node."""

    def kinds(item: Any) -> Counter[str]:
        return Counter(node.get("class_type") for node in item[2].values())

    with suppress(LookupError, TypeError, AttributeError):  # No probe can see what a queue's items look like.
        present = [kinds(item) for item in list(queue.currently_running.values())]
        return sum(kinds(item) in present for item in list(queue.queue))
    return 0


def share_card(device: Any) -> None:
    """The compiling process goes on beside a job only if there is room for both."""
    if runtime.worker.only_when_idle or not memory.fits_beside_job(device):
        runtime.worker.hold()
    else:
        runtime.worker.is_held = False
        with suppress(OSError):  # Loading the graph reports it.
            runtime.worker.tend()
