"""The fast launcher's attention: for each shape, the kernel that this card runs fastest within a stated error.

Tensors are (batch, tokens, heads, size).
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from compile_kit.hooks.shims.kernels import finite, first_calls
from compile_kit.hooks.shims.kernels.choosing import ranking, triton_multiplies_int8
from compile_kit.hooks.shims.runs import current, measurements, settings
from compile_kit.hooks.shims.wrapping import Function

# Relative L2 from PyTorch's result: on random inputs when a kernel is timed, and on each run's first real ones.
ALLOWED_ERROR = 0.05
SAMPLED_QUERIES = 256
# Multiplications in q times k. Below this, choosing costs more than it can gain.
SMALLEST_WORK = 2**30
# A run that would spend this long in one attention does not leave the timing until ComfyUI is idle.
URGENT_SECONDS = 30
STOCK = "PyTorch"

_library = torch.library.Library("comfy_bundle", "FRAGMENT")
_library.define("attention(Tensor q, Tensor k, Tensor v, float? scale, bool may_round) -> Tensor")


def override(stock: Function, q: Any, k: Any, v: Any, heads: int, *args: Any, **kwargs: Any) -> Any:
    """ComfyUI's `optimized_attention_override`. What a flag or a model has chosen is left alone."""
    is_plain = not args[1:] and (args[0] if args else kwargs.get("mask")) is None and not kwargs.get("enable_gqa")
    is_half = q.dtype in (torch.float16, torch.bfloat16) and q.dtype == k.dtype == v.dtype
    if stock.__name__ != "attention_pytorch" or not is_plain or not is_half or k.shape != v.shape:
        return stock(q, k, v, heads, *args, **kwargs)
    if kwargs.get("skip_reshape"):
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    else:
        q, k, v = q.unflatten(-1, (heads, -1)), k.unflatten(-1, (heads, -1)), v.unflatten(-1, (heads, -1))
    may_round = kwargs.get("low_precision_attention", True) is not False
    if torch.compiler.is_compiling():
        # Results are laid out as q is. Inductor has whatever makes q write it in this order, which costs nothing.
        result = torch.ops.comfy_bundle.attention(q.contiguous(), k, v, kwargs.get("scale"), may_round)
    else:
        result = _run(q, k, v, kwargs.get("scale"), may_round)
    return result.transpose(1, 2) if kwargs.get("skip_output_reshape") else result.flatten(2)


def _stock(q: Any, k: Any, v: Any, scale: float | None) -> Any:
    attend = sys.modules["comfy.ops"].scaled_dot_product_attention
    uncounted = attend.__wrapped__ if hasattr(attend, "counts") else attend
    return uncounted(*_heads_first(q, k, v), scale=scale).transpose(1, 2).contiguous()


def _pytorch(backend: Any, q: Any, k: Any, v: Any, scale: float | None) -> Any:
    with sdpa_kernel(backend):
        return finite.exact_attention(q, k, v, None, False, scale).contiguous()


def _kitchen(q: Any, k: Any, v: Any, scale: float | None) -> Any:
    found = torch.ops.comfy_kitchen.int8_attention(*_heads_first(q, k, v), scale).transpose(1, 2)
    return finite.mended("comfy-kitchen", found, (q, k, v), scale, into=q.new_empty(q.shape))


def _sage(q: Any, k: Any, v: Any, scale: float | None) -> Any:
    import sageattention

    # Sage 1 would smooth K in place.
    found = inspect.unwrap(sageattention.sageattn)(q, k, v, tensor_layout="NHD", sm_scale=scale, smooth_k=False)
    return finite.mended("Sage", found.contiguous(), (q, k, v), scale)


EXACT: dict[str, Function] = {
    STOCK: _stock,
    "PyTorch flash": functools.partial(_pytorch, SDPBackend.FLASH_ATTENTION),
    "PyTorch cuDNN": functools.partial(_pytorch, SDPBackend.CUDNN_ATTENTION),
}
KERNELS: dict[str, Function] = EXACT | {"comfy-kitchen": _kitchen, "Sage": _sage}


def _heads_first(*tensors: Any) -> list[Any]:
    return [tensor.transpose(1, 2) for tensor in tensors]


def _run(q: Any, k: Any, v: Any, scale: float | None, may_round: bool) -> Any:
    size = (q.shape, k.shape, q.dtype)
    run, key = current.run(), (size, may_round)
    if key not in run.decided:
        gains = {name: gain for name, gain in _gains(q, k, v).items() if name in (KERNELS if may_round else EXACT)}
        run.decided[key] = (list(gains), []) if settings.waits() else first_calls.divide(gains, size)
    names, later = run.decided[key]
    if later and (layout := (key, q.stride(), k.stride(), v.stride())) not in run.decided:
        run.decided[layout] = True
        for name in later:
            first_calls.put_off(name, size, functools.partial(KERNELS[name], scale=scale), (q, k, v))
    for name in list(names):
        run.attention_calls[name] += 1
        try:
            result = KERNELS[name](q, k, v, scale)
        except Exception as error:  # It was timed on other strides and lengths, and with more VRAM free.
            problem = f"it failed with {type(error).__name__}"
        else:
            problem = "" if name in EXACT or (key, name) in run.decided else _inaccuracy(result, q, k, v, scale)
            if not problem:
                run.decided[key, name] = True
                return result
        run.fell_back(name, problem)
        names.remove(name)
    run.attention_calls[STOCK] += 1
    return _stock(q, k, v, scale)


def _inaccuracy(result: Any, q: Any, k: Any, v: Any, scale: float | None) -> str:
    some = slice(None, None, max(1, q.shape[1] // SAMPLED_QUERIES))
    error = measurements.distance(result[:, some], _stock(q[:, some].contiguous(), k, v, scale))
    return "" if error <= ALLOWED_ERROR else f"its error on this model is {error:.2g}"


def _gains(q: Any, k: Any, v: Any) -> dict[str, float]:
    """The milliseconds that each kernel would save this run, best first."""
    (batch, queries, heads, size), keys = q.shape, k.shape[1]
    if q.numel() * keys < SMALLEST_WORK or k.shape[::2] != q.shape[::2]:
        return {}
    classes = map(measurements.size_class, (batch * heads, queries, keys))
    question = " ".join(map(str, ("attention", q.dtype, size, *classes)))
    calls = current.run().steps * current.run().blocks

    def is_urgent() -> bool:
        once = functools.partial(_stock, q, k, v, None)
        once()
        return measurements.milliseconds(once, q.device, 1) * calls > 1000 * URGENT_SECONDS

    candidates = functools.partial(_candidates, q.shape, k.shape, q.dtype, q.device)
    ranked = ranking(q.device, question, candidates, ALLOWED_ERROR, is_urgent)
    return {name: gain * calls for name, gain in ranked.items()}


def _candidates(q_shape: Any, k_shape: Any, dtype: Any, device: Any) -> dict[str, Callable[[], Any]]:
    first_calls.timed_sizes.add((q_shape, k_shape, dtype))
    place = {"dtype": dtype, "device": device, "generator": torch.Generator(device).manual_seed(0)}
    q, k, v = (torch.randn(shape, **place) for shape in (q_shape, k_shape, k_shape))
    names = [name for name in KERNELS if name != "Sage" or triton_multiplies_int8(device)]
    return {name: functools.partial(KERNELS[name], q, k, v, None) for name in names}


_library.impl("attention", _run, "CompositeExplicitAutograd")
torch.library.register_fake("comfy_bundle::attention", lambda q, *rest: q.new_empty(q.shape), lib=_library)
