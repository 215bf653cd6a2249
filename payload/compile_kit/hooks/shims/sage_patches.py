"""KJNodes' memory-efficient Sage patches, which call Sage's extension directly and free q, k and v as they go.

Keeping those for a repair would cost the VRAM that the patches save. So each result is checked, which waits for the
card, and the layer is run again only if it was not finite.
"""

import inspect
import sys
from contextlib import suppress
from contextvars import ContextVar
from types import MethodType, ModuleType
from typing import Any

import torch

from compile_kit.hooks.shims.kernels import finite
from compile_kit.hooks.shims.runs import current
from compile_kit.hooks.shims.wrapping import EAGER_BECAUSE, Function, standing_in_for

# It empties a list of q, k and v, each (batch, tokens, heads, size).
KERNEL = "_sageattn_int8_fp8_nhd"

_can_repeat = ContextVar("can_repeat", default=False)


class _NotFinite(Exception):
    pass


def guard_patches(loaders: ModuleType) -> None:
    patcher: Any = getattr(sys.modules.get("comfy.model_patcher"), "ModelPatcher", None)
    if (stock := getattr(patcher, "add_object_patch", None)) is None:
        return

    @standing_in_for(stock)
    def add_object_patch(self: Any, name: str, obj: Any, *args: Any, **kwargs: Any) -> Any:
        function = obj.__func__ if inspect.ismethod(obj) else None
        if inspect.isfunction(function) and KERNEL in function.__code__.co_names and KERNEL in function.__globals__:
            if not hasattr(function.__globals__[KERNEL], "is_checked"):
                function.__globals__[KERNEL] = _checked(function.__globals__[KERNEL])
            obj = MethodType(_repeated_if_not_finite(function), obj.__self__)
        return stock(self, name, obj, *args, **kwargs)

    patcher.add_object_patch = add_object_patch


def _checked(kernel: Function) -> Function:
    def attention(qkv: list[Any], *args: Any, **kwargs: Any) -> Any:
        if _can_repeat.get():
            found = kernel(qkv, *args, **kwargs)
            if not found.sum(dtype=torch.float32).isfinite():
                raise _NotFinite
        else:
            q, k, v = qkv
            found = finite.mended(finite.SAGE, kernel(qkv, *args, **kwargs), (q, k, v), None)
        current.run().attention_calls[finite.SAGE] += 1
        return found

    vars(attention)["is_checked"] = True
    return attention


def _repeated_if_not_finite(patch: Function) -> Function:
    def forward(*args: Any, **kwargs: Any) -> Any:
        # An input that is handed over in a list is gone after the first call.
        before = _can_repeat.set(not any(isinstance(value, list) for value in args))
        try:
            with suppress(_NotFinite):
                return patch(*args, **kwargs)
        finally:
            _can_repeat.reset(before)
        return patch(*args, **kwargs)

    untraced: Function = torch.compiler.disable(forward)
    vars(untraced)[EAGER_BECAUSE] = "compiling it would undo the saving of KJNodes' memory-efficient Sage patch"
    return untraced
