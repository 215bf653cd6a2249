"""Prevents `sage-graph-break`: while torch.compile traces, a SageAttention call becomes one custom operator.

Dynamo then never sees Sage's device queries or extension calls. Traced or not, its result is kept finite.
"""

import inspect
import itertools
from types import ModuleType
from typing import Any

import torch

from compile_kit.hooks.shims.kernels import finite
from compile_kit.hooks.shims.runs import current
from compile_kit.hooks.shims.sage_patches import guard_patches as guard_patches
from compile_kit.hooks.shims.status import UnknownShape, first_line, say_once
from compile_kit.hooks.shims.wrapping import Function, require_function, standing_in_for

SHIM = finite.SHIM
NAME = finite.SAGE
# Sage 2 also exports each kernel that `sageattn` chooses between, and some nodes call those.
SAGE_2_PREFIX = "sageattn_qk_"
SAGE_3, PACKED = "sageattn3_blackwell", "sageattn_varlen"
PACKED_BOUNDS = ("cu_seqlens_q", "cu_seqlens_k")
# A call with another of its kernel's parameters, or one that asks for the log-sum-exp, is traced as it is.
KNOWN_OPTIONS = ("attn_mask", "tensor_layout", "is_causal", "sm_scale", "smooth_k", "pv_accum_dtype", "return_lse")

_kernels: dict[str, Function] = {}
_unsupported: dict[tuple[object, ...], str] = {}

_library = torch.library.Library("comfy_bundle", "FRAGMENT")
_library.define(
    "sage_attention(Tensor q, Tensor k, Tensor v, Tensor? mask, str kernel, str layout, bool causal, float? scale,"
    " bool? smooth_k, str? accumulator) -> Tensor"
)
_library.define(
    "mended_attention(Tensor found, Tensor q, Tensor k, Tensor v, Tensor? mask, str layout, bool causal, float? scale)"
    " -> Tensor"
)


def wrap_kernels(package: ModuleType) -> None:
    """Runs before anyone can import a kernel by name, so ComfyUI and custom nodes all get the wrappers."""
    names = ["sageattn", *(name for name in vars(package) if name.startswith(SAGE_2_PREFIX))]
    kernels = {name: require_function(package, name, "q", "k", "v", "tensor_layout") for name in names}
    for name, stock in kernels.items():
        if "is_causal" not in inspect.signature(stock).parameters:
            raise UnknownShape(f"sageattention.{name} has no parameter is_causal")
    _kernels.clear()
    _kernels.update(kernels)
    for name, stock in kernels.items():
        setattr(package, name, _traceable(name, stock))
    if hasattr(package, PACKED):
        setattr(package, PACKED, _packed(require_function(package, PACKED, "q", "k", "v", *PACKED_BOUNDS)))


def wrap_sage_3(package: ModuleType) -> None:
    if hasattr(package, SAGE_3):
        setattr(package, SAGE_3, _traceable(SAGE_3, require_function(package, SAGE_3, "q", "k", "v")))


def wrap_containers(attention: ModuleType) -> None:
    """To free q, k and v early, comfy-kitchen's attention has a second form, which is no operator."""
    for function in list(vars(attention).values()):
        if inspect.isfunction(function) and (stock := vars(function).get("container_function")):
            vars(function)["container_function"] = _unpacking_while_traced(stock, vars(function)["__wrapped__"])


def _unpacking_while_traced(stock: Function, plain: Function) -> Function:
    @standing_in_for(stock)
    def container_function(q: Any, k: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return plain(q.take(), k.take(), v.take(), *args, **kwargs)
        return stock(q, k, v, *args, **kwargs)

    return container_function


def allow_tracing(function: Any, depth: int = 3) -> None:
    """KJNodes' Sage node hides its call from Dynamo, which would keep each block eager. Ours needs no hiding."""
    for cell in getattr(inspect.unwrap(function), "__closure__", None) or ():
        inner = cell.cell_contents
        if not inspect.isfunction(inner):
            continue
        hidden = inspect.unwrap(inner)
        used = [getattr(cell.cell_contents, "__wrapped__", None) for cell in hidden.__closure__ or ()]
        if getattr(inner, "_torchdynamo_disable", False) and len(used) == 1 and used[0] in _kernels.values():
            cell.cell_contents = hidden
        elif depth:
            allow_tracing(inner, depth - 1)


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
            result, mend = _counted(lambda: stock(q, k, v, *args, **kwargs)), _mend
        elif name == SAGE_3 or options.get("return_lse") or any(option in tuning for option in options):
            result, mend = stock(q, k, v, *args, **kwargs), torch.ops.comfy_bundle.mended_attention
        else:
            return torch.ops.comfy_bundle.sage_attention(
                q, k, v, mask, name, layout, causal, scale, options.get("smooth_k"), options.get("pv_accum_dtype")
            )
        if isinstance(result, tuple):  # With the log-sum-exp, which does not depend on V.
            return mend(result[0], q, k, v, mask, layout, causal, scale), *result[1:]
        return mend(result, q, k, v, mask, layout, causal, scale)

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
                _mend(*parts, None, "NHD", bool(given.get("is_causal")), given.get("sm_scale"))
        return result

    return attention


def _counted(call: Function) -> Any:
    current.run().attention_calls[NAME] += 1
    try:
        return call()
    except Exception as error:  # ComfyUI has a fallback of its own.
        current.run().fell_back(NAME, first_line(error))
        raise


def _mend(result: Any, q: Any, k: Any, v: Any, mask: Any, layout: str, causal: bool, scale: float | None) -> Any:
    found, q, k, v = (_tokens_first(tensor, layout) for tensor in (result, q, k, v))
    finite.mended(NAME, found, (q, k, v), scale, mask=mask, causal=causal)
    return result


def _mend_a_copy(result: Any, *call: Any) -> Any:
    return _mend(result.clone(memory_format=torch.contiguous_format), *call)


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
    current.run().attention_calls[NAME] += 1
    if mask is not None:
        say_once(SHIM, "SageAttention takes no mask, so masked attention uses PyTorch's.")
    elif case not in _unsupported:
        given = {"sm_scale": scale, "smooth_k": smooth_k, "pv_accum_dtype": accumulator}
        options = {name: value for name, value in given.items() if value is not None}
        is_sage_1 = len(_kernels) == 1
        # Sage 1 smooths K in place, and the graph may still need it.
        own_k = k.clone() if is_sage_1 and smooth_k is not False else k
        tensors = (tensor if tensor.stride(-1) == 1 else tensor.contiguous() for tensor in (q, own_k, v))
        try:
            result = _kernels[kernel](*tensors, tensor_layout=layout, is_causal=causal, **options).contiguous()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Sage refuses by assertion, ValueError or a failed Triton compile.
            _unsupported[case] = problem = first_line(error)
            what = f"head size {q.shape[-1]}, {q.dtype}, {q.device}"
            say_once(SHIM, f"SageAttention cannot run {what} ({problem}), so that uses PyTorch's attention.")
        else:
            return _mend(result, q, k, v, None, layout, causal, scale)
    current.run().fell_back(NAME, _unsupported.get(case, "it takes no mask"))
    q, k, v = (_tokens_first(tensor, layout) for tensor in (q, k, v))
    exact = finite.exact_attention(q, k, v, mask, causal, scale)
    return _tokens_first(exact, layout).contiguous()


def _describe_result(q: Any, k: Any, v: Any, *options: Any) -> Any:
    return q.new_empty((*q.shape[:-1], v.shape[-1]))


_library.impl("sage_attention", _run, "CompositeExplicitAutograd")
torch.library.register_fake("comfy_bundle::sage_attention", _describe_result, lib=_library)
_library.impl("mended_attention", _mend_a_copy, "CompositeExplicitAutograd")
torch.library.register_fake(
    "comfy_bundle::mended_attention", lambda found, *call: found.new_empty(found.shape), lib=_library
)
