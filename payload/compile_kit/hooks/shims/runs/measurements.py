"""Measures time and error, and remembers the answers for that card and these versions."""

import functools
import hashlib
import importlib.metadata
import json
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

import compile_kit
from compile_kit.errors import BundleError
from compile_kit.system.files import write_atomically

PACKAGES = ("triton", "triton-windows", "comfy-kitchen", "sageattention")
# Work that takes this long varies so little that one timing is enough.
STEADY_MS = 20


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


@functools.cache
def folder(device: Any) -> Path:
    found = (next(iter(importlib.metadata.distributions(name=name)), None) for name in PACKAGES)
    versions = [compile_kit.__version__, torch.__version__, *(package and package.version for package in found)]
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    home = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or os.path.join(tempfile.gettempdir(), "comfy-bundle")
    return Path(home, "card-" + hashlib.sha256(repr([card, versions]).encode()).hexdigest()[:12])


def recall(device: Any, question: str) -> dict[str, float] | None:
    """The milliseconds of each candidate."""
    return _answers(device).get(question)


def remember(device: Any, question: str, answer: dict[str, float]) -> None:
    _answers(device)[question] = {name: round(time, 4) for name, time in answer.items()}
    with suppress(OSError, BundleError):  # It is then measured again after a restart.
        write_atomically(folder(device) / "measured.json", json.dumps(_answers(device), indent=1).encode())


@functools.cache
def _answers(device: Any) -> dict[str, dict[str, float]]:
    try:
        stored = json.loads((folder(device) / "measured.json").read_bytes())
        return {question: {name: float(time) for name, time in answer.items()} for question, answer in stored.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
