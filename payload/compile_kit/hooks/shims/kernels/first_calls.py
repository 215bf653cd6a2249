"""Keeps a kernel's first call at a new size out of runs that are too short to repay it.

cuDNN makes a plan for every size, and Triton compiles for some.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from compile_kit.hooks.shims.runs import chores, measurements

# A kernel is expected to lose what it lost at worst at its last few new sizes, beginning with this guess.
GUESSED_LOSS_MS, SIZES_KEPT = 1000.0, 4
# A gain on the card is lost in part where the CPU is the limit.
MARGIN = 2

# Sizes at which the kernels were timed. A later call there says nothing about a first one.
timed_sizes: set[Hashable] = set()
_losses: defaultdict[str, dict[Hashable, float]] = defaultdict(lambda: {None: GUESSED_LOSS_MS})
_called: set[tuple[str, Hashable]] = set()


def divide(gains: Mapping[str, float], size: Hashable) -> tuple[list[str], list[str]]:
    """Given the milliseconds that each kernel would save this run: those to use now, best first, and better ones
    whose first call should be put off."""
    net = {name: gain - MARGIN * _expected_loss(name, size) for name, gain in gains.items()}
    now = sorted((name for name in net if net[name] > 0), key=net.__getitem__, reverse=True)
    _called.update((name, size) for name in now[:1])
    return now, [name for name in gains if not now or gains[name] > gains[now[0]]]


def _expected_loss(name: str, size: Hashable) -> float:
    return 0 if (name, size) in _called else max(list(_losses[name].values())[-SIZES_KEPT:])


def put_off(name: str, size: Hashable, kernel: Callable[..., object], inputs: Sequence[Any]) -> None:
    """Calls `kernel` in idle time, on random tensors that are laid out like `inputs`."""
    layouts, dtype, device = tuple((given.shape, given.stride()) for given in inputs), inputs[0].dtype, inputs[0].device

    def call() -> None:
        _called.add((name, size))
        with suppress(Exception):  # A run has its own way on from a kernel that fails.
            generator = torch.Generator(device).manual_seed(0)
            made = [torch.empty_strided(*layout, dtype=dtype, device=device) for layout in layouts]
            for tensor in made:
                tensor.normal_(generator=generator)
            first, second = (measurements.milliseconds(lambda: kernel(*made), device, 1) for _ in range(2))
            if size not in timed_sizes:
                _losses[name][size] = max(first - second, _losses[name].get(size, 0))

    chores.add((name, size, layouts), call)
