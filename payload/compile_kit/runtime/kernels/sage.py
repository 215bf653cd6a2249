"""Prevents `sage-graph-break`: while torch.compile traces, a SageAttention call becomes one custom operator.

Dynamo then never sees Sage's device queries or extension calls. Traced or not, its result is kept finite.
"""

import inspect
import itertools
from types import ModuleType
from typing import Any

import torch

from compile_kit.runtime import memory, operators
from compile_kit.runtime.features import Function, Patches, UpstreamChanged, probe, standing_in_for
from compile_kit.runtime.kernels import finite
from compile_kit.runtime.state import first_line, runtime

NAME = finite.SAGE
# Sage 2 also exports each kernel that `sageattn` chooses between, and some nodes call those.
SAGE_2_PREFIX = "sageattn_qk_"
SAGE_3, PACKED = "sageattn3_blackwell", "sageattn_varlen"
PACKED_BOUNDS = ("cu_seqlens_q", "cu_seqlens_k")
# A call with another of its kernel's parameters, or one that asks for the log-sum-exp, is traced as it is.
KNOWN_OPTIONS = ("attn_mask", "tensor_layout", "is_causal", "sm_scale", "smooth_k", "pv_accum_dtype", "return_lse")


def wrap_kernels(package: ModuleType, patches: Patches) -> None:
    """Runs before anyone can import a kernel by name, so ComfyUI and custom nodes all get the wrappers."""
    names = ["sageattn", *(name for name in vars(package) if name.startswith(SAGE_2_PREFIX))]
    for name in names:
        probe(package, f"{name}(q, k, v, tensor_layout, ...)")
        if "is_causal" not in inspect.signature(getattr(package, name)).parameters:
            raise UpstreamChanged(f"sageattention.{name} has no parameter is_causal")
    patches.set(runtime, "sage_kernels", {name: getattr(package, name) for name in names})
    for name, stock in runtime.sage_kernels.items():
        patches.set(package, name, _traceable(name, stock))
    if hasattr(package, PACKED):
        probe(package, f"{PACKED}(q, k, v, {', '.join(PACKED_BOUNDS)}, ...)")
        patches.set(package, PACKED, _packed(getattr(package, PACKED)))


def wrap_sage_3(package: ModuleType, patches: Patches) -> None:
    if hasattr(package, SAGE_3):
        probe(package, f"{SAGE_3}(q, k, v, ...)")
        patches.set(package, SAGE_3, _traceable(SAGE_3, getattr(package, SAGE_3)))


def _traceable(name: str, stock: Function) -> Function:
    parameters = tuple(inspect.signature(stock).parameters)[3:]
    tuning = tuple(parameter for parameter in parameters if parameter not in KNOWN_OPTIONS)

    @standing_in_for(stock)
    def attention(q: Any, k: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        options = {parameters[index]: value for index, value in enumerate(args)}
        options.update(kwargs)
        mask, layout = options.get("attn_mask"), options.get("tensor_layout", "HND")
        causal, scale = bool(options.get("is_causal")), options.get("sm_scale")
        if not torch.compiler.is_compiling():
            result, repair = _counted(lambda: stock(q, k, v, *args, **kwargs)), _repair
        elif name == SAGE_3 or options.get("return_lse") or any(option in tuning for option in options):
            result, repair = stock(q, k, v, *args, **kwargs), torch.ops.comfy_bundle.repaired_attention
        else:
            return torch.ops.comfy_bundle.sage_attention(
                q, k, v, mask, name, layout, causal, scale, options.get("smooth_k"), options.get("pv_accum_dtype")
            )
        if isinstance(result, tuple):  # With the log-sum-exp, which does not depend on V.
            return repair(result[0], q, k, v, mask, layout, causal, scale), *result[1:]
        return repair(result, q, k, v, mask, layout, causal, scale)

    return attention


def _packed(stock: Function) -> Function:
    """Its sequences lie end to end. Their bounds are on the card, so this check waits for it."""
    signature = inspect.signature(stock)

    @standing_in_for(stock)
    def attention(q: Any, k: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        result = _counted(lambda: stock(q, k, v, *args, **kwargs))
        if not result.isfinite().all():
            given = signature.bind(q, k, v, *args, **kwargs).arguments
            bounds = (itertools.starmap(slice, itertools.pairwise(given[name].tolist())) for name in PACKED_BOUNDS)
            for queries, keys in zip(*bounds, strict=True):
                parts = (result[None, queries], q[None, queries], k[None, keys], v[None, keys])
                _repair(*parts, None, "NHD", bool(given.get("is_causal")), given.get("sm_scale"))
        return result

    return attention


def _counted(call: Function) -> Any:
    runtime.run.attention_calls[NAME] += 1
    try:
        return call()
    except Exception as error:  # ComfyUI has a fallback of its own.
        runtime.run.fell_back(NAME, first_line(error))
        raise


def _repair(result: Any, q: Any, k: Any, v: Any, mask: Any, layout: str, causal: bool, scale: float | None) -> Any:
    found, q, k, v = (_tokens_first(tensor, layout) for tensor in (result, q, k, v))
    finite.repaired(NAME, found, (q, k, v), scale, mask=mask, causal=causal)
    return result


def _repair_a_copy(result: Any, *call: Any) -> Any:
    return _repair(result.clone(memory_format=torch.contiguous_format), *call)


def _tokens_first(tensor: Any, layout: str) -> Any:
    return tensor if layout == "NHD" else tensor.transpose(1, 2)


def _run(
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    kernel: str,
    layout: str,
    causal: bool,
    scale: float | None,
    smooth_k: bool | None,
    accumulator: str | None,
) -> Any:
    """ComfyUI's own fallback is traced away with its `try`, so the operator needs one inside it."""
    case = (kernel, accumulator, q.device, q.dtype, q.shape[-1], v.shape[-1], causal)
    runtime.run.attention_calls[NAME] += 1
    if mask is not None:
        runtime.say_once("SageAttention takes no mask, so masked attention uses PyTorch's.")
    elif case not in runtime.refusals:
        given = {"sm_scale": scale, "smooth_k": smooth_k, "pv_accum_dtype": accumulator}
        options = {name: value for name, value in given.items() if value is not None}
        is_sage_1 = len(runtime.sage_kernels) == 1
        # Sage 1 smooths K in place, and the graph may still need it.
        own_k = k.clone() if is_sage_1 and smooth_k is not False else k
        tensors = (tensor if tensor.stride(-1) == 1 else tensor.contiguous() for tensor in (q, own_k, v))
        try:
            result = runtime.sage_kernels[kernel](
                *tensors, tensor_layout=layout, is_causal=causal, **options
            ).contiguous()
        except Exception as error:  # Sage refuses by assertion, ValueError or a failed Triton compile.
            if memory.is_exhausted(error):
                raise
            runtime.refusals[case] = problem = first_line(error)
            what = f"head size {q.shape[-1]}, {q.dtype}, {q.device}"
            runtime.say_once(f"SageAttention cannot run {what} ({problem}), so that uses PyTorch's attention.")
        else:
            return _repair(result, q, k, v, None, layout, causal, scale)
    runtime.run.fell_back(NAME, runtime.refusals.get(case, "it takes no mask"))
    q, k, v = (_tokens_first(tensor, layout) for tensor in (q, k, v))
    exact = finite.exact_attention(q, k, v, mask, causal, scale)
    return _tokens_first(exact, layout).contiguous()


operators.implement("sage_attention", _run)
operators.implement("repaired_attention", _repair_a_copy)
