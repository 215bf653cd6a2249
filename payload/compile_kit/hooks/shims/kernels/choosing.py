"""Picks the fastest of several kernels by timing them on this card."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from compile_kit.hooks.shims.runs import chores, measurements, settings

# Leaving ComfyUI's own kernel must gain more than timings vary.
WORTHWHILE = 0.95

# Makes test inputs, and gives the work of each candidate on them. ComfyUI's own comes first.
Candidates = Callable[[], Mapping[str, Callable[[], Any]]]


def triton_multiplies_int8(device: Any) -> bool:
    """On the RTX 20 it has no such product, and a compiler that fails may take the process with it."""
    return device.type != "cuda" or bool(torch.cuda.get_device_capability(device) >= (8, 0))


def ranking(
    device: Any, question: str, candidates: Candidates, allowed_error: float, is_urgent: Callable[[], bool] = bool
) -> dict[str, float]:
    """The milliseconds saved by each candidate that is right and clearly faster than the first, fastest first.
    There are none until they are timed."""
    if measurements.recall(device, question) is None:
        if not settings.waits() and not is_urgent():
            chores.add((device, question), lambda: measure(device, question, candidates, allowed_error))
            return {}
        measure(device, question, candidates, allowed_error)
    times = measurements.recall(device, question) or {}
    usual = next(iter(times.values()), 0.0)
    return {
        name: usual - times[name] for name in sorted(times, key=times.__getitem__) if times[name] < WORTHWHILE * usual
    }


def measure(device: Any, question: str, candidates: Candidates, allowed_error: float) -> None:
    if measurements.recall(device, question) is not None:
        return
    times: dict[str, float] = {}
    expected = None
    try:
        for name, work in candidates().items():
            try:
                found = work()
            except torch.OutOfMemoryError:
                raise
            except Exception:  # Kernels refuse a card or a size in many ways.
                if expected is None:
                    raise
                continue
            expected = found if expected is None else expected
            if measurements.distance(found, expected) <= allowed_error:
                del found
                once = measurements.milliseconds(work, device, 1)
                repeats = min(int(measurements.STEADY_MS / once) + 1, 20)
                times[name] = once if repeats == 1 else measurements.milliseconds(work, device, repeats)
    except torch.OutOfMemoryError:
        return
    measurements.remember(device, question, times)
