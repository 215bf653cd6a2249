"""Runs a new build once on blank tensors, so that its first real call does not tune and load its kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from compile_kit.hooks.shims.graphs.programs import Program
from compile_kit.hooks.shims.runs import current
from compile_kit.hooks.shims.wrapping import Function


def rehearse(function: Function, program: Program, sizes: Sequence[int], device: Any) -> None:
    with torch.inference_mode(), current.sampling():
        inputs = program.examples(dict(zip(program.symbols, sizes, strict=True)))
        tree_map_only(torch.Tensor, lambda tensor: tensor.untyped_storage().fill_(0), inputs)
        with _WithoutAModel(device):
            function(*inputs)


class _WithoutAModel(TorchDispatchMode):
    def __init__(self, device: Any) -> None:
        super().__init__()
        self._device, self._generator = device, torch.Generator(device).manual_seed(0)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator.name(), kwargs or {}
        if name.startswith("comfy_bundle::paged"):  # Its handle leads to no layer.
            shapes = operator(*tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), args), **kwargs)
            return tree_map_only(torch.Tensor, lambda shape: torch.zeros_like(shape, device=self._device), shapes)
        if name.startswith("comfy_bundle::") and name.endswith("attention"):  # Sage makes NaNs of zeros.
            for tensor in args[:3]:
                tensor.normal_(generator=self._generator)
        return operator(*args, **kwargs)
