"""Measures time and error on this card, remembers the answers, and picks the fastest of several kernels."""

import json
import math
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from compile_kit.errors import BundleError
from compile_kit.runtime import crashes, memory
from compile_kit.runtime.cache import cache_folder, digest
from compile_kit.runtime.features import log
from compile_kit.runtime.state import runtime, waits
from compile_kit.runtime.triton_compiles import compiling_aside
from compile_kit.system import hardware
from compile_kit.system.files import write_atomically

# Work that takes this long varies so little that one timing is enough.
STEADY_MS = 20
# Leaving ComfyUI's own kernel must gain more than timings vary.
WORTHWHILE = 0.95

# About how many calls of ComfyUI's kernel a timing is worth.
CALLS_TO_TIME = 12


@dataclass(frozen=True)
class Contest:
    """`candidates` makes test inputs, and gives the work of each kernel on them, ComfyUI's own first.

    `usual_gain` is the share of that kernel's time that the winner is expected to save.
    """

    device: Any
    question: str
    candidates: Callable[[], Mapping[str, Callable[[], Any]]]
    vram: int
    allowed_error: float
    usual_gain: float


def milliseconds(work: Callable[[], object], device: Any, repeats: int) -> float:
    """By the clock, so that Python's share counts where the card has to wait for it. Call `work` once before."""
    start = clock_ms(device)
    for _ in range(repeats):
        work()
    return (clock_ms(device) - start) / repeats


def clock_ms(device: Any) -> float:
    """Once the card has done its work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return 1000 * time.perf_counter()


def side_by_side(works: dict[str, Callable[[], object]], device: Any) -> dict[str, float]:
    """The median milliseconds of each. They take turns, since a card slows down as it warms up."""
    names = list(works)
    turns = [(name, milliseconds(works[name], device, 1)) for name in names]
    if min(time for _, time in turns) < STEADY_MS:
        turns += [(name, milliseconds(works[name], device, 1)) for name in (*names[::-1], *names)]
    return {name: statistics.median(time for whose, time in turns if whose == name) for name in names}


def distance(got: Any, expected: Any) -> float:
    """Relative L2. Infinities and NaNs must be in the same places."""
    if got.shape != expected.shape or got.dtype != expected.dtype:
        return math.inf
    if not expected.is_floating_point() or expected.element_size() == 1:
        got, expected = got.float(), expected.float()
    gap, size = _norm(got - expected), _norm(expected)
    if not math.isfinite(gap + size):
        finite = expected.isfinite()
        if not torch.equal(finite, got.isfinite()):
            return math.inf
        got, expected = got[finite].double(), expected[finite].double()
        gap, size = float((got - expected).norm()), float(expected.norm())
    return gap / size if size else math.inf if gap else 0.0


def _norm(tensor: Any) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.promote_types(tensor.dtype, torch.float32)))


def size_class(size: int) -> int:
    """Sizes within about 40% of each other share an answer."""
    return round(2 * math.log2(max(size, 1)))


def recall(device: Any, question: str) -> dict[str, float] | None:
    """The milliseconds of each candidate."""
    return _answers(device).get(question)


def remember(device: Any, question: str, answer: dict[str, float]) -> None:
    """Call this straight after timing."""
    if memory.is_spilling(device):
        return
    _answers(device)[question] = {name: round(time, 4) for name, time in answer.items()}
    stored = {"conditions": _conditions(device), "times": _answers(device)}
    with suppress(OSError, BundleError):  # It is then measured again after a restart.
        write_atomically(cache_folder(device) / "measured.json", json.dumps(stored, indent=1).encode())


def _conditions(device: Any) -> str:
    """Timings also depend on the driver, on the stock code that they were compared with, and on who took part."""
    machine = hardware.probe() if device.type == "cuda" else None
    stock = runtime.stock_source and runtime.stock_source.read_bytes()
    return digest(machine and machine.driver, stock, sorted(crashes.left_out(device)))


def _answers(device: Any) -> dict[str, dict[str, float]]:
    if device not in runtime.timings:
        runtime.timings[device] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError, KeyError):
            stored = json.loads((cache_folder(device) / "measured.json").read_bytes())
            if stored["conditions"] == _conditions(device):
                runtime.timings[device] = {
                    question: {name: float(time) for name, time in answer.items()}
                    for question, answer in stored["times"].items()
                }
    return runtime.timings[device]


def ranking(contest: Contest, stock_call: Callable[[], object] | None = None) -> list[str]:
    """The candidates that are right and clearly faster than the first, fastest first.

    There are none until they are timed. That is done now if it repays, for which `stock_call` is timed once.
    """
    device, question = key = contest.device, contest.question
    if recall(*key) is None:
        if stock_call and not waits() and question not in runtime.stock_seconds:
            with suppress(torch.OutOfMemoryError):
                stock_call()
                runtime.stock_seconds[question] = milliseconds(stock_call, device, 1) / 1000
        once = runtime.stock_seconds.get(question, 0.0)
        runtime.idle.add(key, lambda: measure(contest), "timing", CALLS_TO_TIME * once)
        runtime.idle.credit(key, contest.usual_gain * once * runtime.run.steps * runtime.run.blocks)
        if waits() or (stock_call and runtime.idle.repays(key)):
            measure(contest)
            if recall(*key) is not None:  # If not, there is more room between two runs.
                runtime.idle.do_now(key)
    times = recall(*key) or {}
    usual = next(iter(times.values()), 0.0)
    return [name for name in sorted(times, key=times.__getitem__) if times[name] < WORTHWHILE * usual]


def measure(contest: Contest) -> None:
    if recall(contest.device, contest.question) is None:
        try:
            with memory.trial(contest.device, contest.vram):
                remember(contest.device, contest.question, _times(contest))
        except Exception as error:
            if not memory.is_exhausted(error):
                raise


def _times(contest: Contest) -> dict[str, float]:
    device, expected, times = contest.device, None, {}
    for name, work in contest.candidates().items():
        runtime.idle.give_way()
        if expected is None:
            found = expected = work()
        elif name in crashes.left_out(device):
            continue
        else:
            try:
                with crashes.first_use(device, name, contest.question), compiling_aside(device):
                    found = work()
            except Exception as error:  # Kernels refuse a card or a size in many ways.
                if memory.is_exhausted(error):
                    raise
                log.debug("[comfy-bundle] %s cannot do %s.", name, contest.question, exc_info=True)
                continue
        if distance(found, expected) <= contest.allowed_error:
            del found
            runtime.idle.give_way()
            once = milliseconds(work, device, 1)
            runtime.idle.give_way()
            times[name] = min(once, milliseconds(work, device, min(int(STEADY_MS / once) + 1, 20)))
    return times
