"""The fast launcher's attention: for each shape, the kernel that this card runs fastest within a stated error.

Tensors are (batch, tokens, heads, size).
"""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from compile_kit.runtime import crashes, memory, operators, timings
from compile_kit.runtime.features import Function
from compile_kit.runtime.kernels import finite
from compile_kit.runtime.kernels.int8 import triton_multiplies_int8
from compile_kit.runtime.state import AttentionChoice, runtime

# Relative L2 from PyTorch's result: on random inputs when a kernel is timed, and on each run's first real ones.
ALLOWED_ERROR = 0.05
SAMPLED_QUERIES = 256
# Multiplications in q times k. Below this, choosing costs more than it can gain.
SMALLEST_WORK = 2**30
USUAL_GAIN = 0.4
# In sizes of q or k: the inputs, two results, their difference, and a kernel's 8-bit copies.
VRAM_TO_TIME = 8
STOCK = "PyTorch"


def attend(q: Any, k: Any, v: Any, scale: float | None, may_round: bool) -> Any:
    if torch.compiler.is_compiling():
        # Results are laid out as q is. Inductor has whatever makes q write it in this order, which costs nothing.
        return torch.ops.comfy_bundle.attention(q.contiguous(), k, v, scale, may_round)
    return _run(q, k, v, scale, may_round)


def _stock(q: Any, k: Any, v: Any, scale: float | None) -> Any:
    stock = runtime.stock_attention or torch.nn.functional.scaled_dot_product_attention
    return stock(*_heads_first(q, k, v), scale=scale).transpose(1, 2).contiguous()


def _cudnn(q: Any, k: Any, v: Any, scale: float | None) -> Any:
    """ComfyUI's own choice on Windows, where torch has no flash attention."""
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return finite.exact_attention(q, k, v, None, False, scale).contiguous()


def _kitchen(q: Any, k: Any, v: Any, scale: float | None) -> Any:
    found = torch.ops.comfy_kitchen.int8_attention(*_heads_first(q, k, v), scale).transpose(1, 2)
    return finite.repaired("comfy-kitchen", found, (q, k, v), scale, into=q.new_empty(q.shape))


def _sage(q: Any, k: Any, v: Any, scale: float | None) -> Any:
    import sageattention

    # Sage 1 would smooth K in place.
    found = inspect.unwrap(sageattention.sageattn)(q, k, v, tensor_layout="NHD", sm_scale=scale, smooth_k=False)
    return finite.repaired("Sage", found.contiguous(), (q, k, v), scale)


EXACT: dict[str, Function] = {STOCK: _stock, "PyTorch cuDNN": _cudnn}
KERNELS: dict[str, Function] = EXACT | {"comfy-kitchen": _kitchen, "Sage": _sage}


def _heads_first(*tensors: Any) -> list[Any]:
    return [tensor.transpose(1, 2) for tensor in tensors]


def _run(q: Any, k: Any, v: Any, scale: float | None, may_round: bool) -> Any:
    size, run = (q.shape, k.shape, q.dtype, may_round), runtime.run
    if (choice := run.choices.attention.get(size)) is None:
        allowed = (KERNELS if may_round else EXACT).keys() - crashes.left_out(q.device)
        names = run.kernels_for(size, lambda: [name for name in _ranking(q, k, v) if name in allowed])
        choice = run.choices.attention[size] = AttentionChoice([name for name in names if name in allowed])
    for name in list(choice.kernels):
        run.attention_calls[name] += 1
        try:
            if name in choice.checked:
                return KERNELS[name](q, k, v, scale)
            with crashes.first_use(q.device, name, size):
                result = KERNELS[name](q, k, v, scale)
        except Exception as error:  # It was timed on other strides and lengths.
            if memory.is_exhausted(error):  # Falling back here would make the bits depend on the free VRAM.
                raise
            problem = f"it failed with {type(error).__name__}"
        else:
            distance = 0.0 if name in EXACT else _distance_from_exact(result, q, k, v, scale)
            if distance <= ALLOWED_ERROR:
                choice.checked.add(name)
                return result
            problem = f"its error on this model is {distance:.2g}"
        run.fell_back(name, problem)
        choice.kernels.remove(name)
    run.attention_calls[STOCK] += 1
    return _stock(q, k, v, scale)


def _distance_from_exact(result: Any, q: Any, k: Any, v: Any, scale: float | None) -> float:
    some = slice(None, None, max(1, q.shape[1] // SAMPLED_QUERIES))
    # Not by cuDNN, which would first make a plan for this size.
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return timings.distance(result[:, some], finite.exact_attention(q[:, some], k, v, None, False, scale))


def _ranking(q: Any, k: Any, v: Any) -> list[str]:
    (batch, queries, heads, size), keys = q.shape, k.shape[1]
    if q.numel() * keys < SMALLEST_WORK or k.shape[::2] != q.shape[::2]:
        return []
    # A longer prompt may cross into the next class of sizes, and keeps the answer of the one before.
    near = ([timings.size_class(length) + step for step in (0, -1, 1)] for length in (queries, keys))
    kind = f"attention {q.dtype} {size} {timings.size_class(batch * heads)}"
    questions = [f"{kind} {rows} {columns}" for rows, columns in itertools.product(*near)]
    question = next((asked for asked in questions if timings.recall(q.device, asked) is not None), questions[0])
    candidates = functools.partial(_candidates, q.shape, k.shape, q.dtype, q.device)
    vram = VRAM_TO_TIME * max(q.nbytes, k.nbytes)
    contest = timings.Contest(q.device, question, candidates, vram, ALLOWED_ERROR, USUAL_GAIN)
    return timings.ranking(contest, functools.partial(_stock, q, k, v, None))


def _candidates(q_shape: Any, k_shape: Any, dtype: Any, device: Any) -> dict[str, Callable[[], Any]]:
    place = {"dtype": dtype, "device": device, "generator": torch.Generator(device).manual_seed(0)}
    q, k, v = (torch.randn(shape, **place) for shape in (q_shape, k_shape, k_shape))
    names = [name for name in KERNELS if name != "Sage" or triton_multiplies_int8(device)]
    return {name: functools.partial(KERNELS[name], q, k, v, None) for name in names}


operators.implement("attention", _run)
