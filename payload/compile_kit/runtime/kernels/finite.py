"""Keeps the infinities and NaNs of 8-bit attention out of the image. Tensors are (batch, tokens, heads, size).

Looking at the image would be too late: 8-bit layers swallow a NaN and go on with finite, wrong values.
"""

from typing import Any

import torch

from compile_kit.runtime import memory
from compile_kit.runtime.state import first_line, runtime

SAGE = "Sage"
REASON = "its result was not finite"


def exact_attention(q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: float | None) -> Any:
    if mask is not None and mask.is_floating_point():
        mask = mask.to(q.dtype)
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, attn_mask=mask, is_causal=causal, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
    ).transpose(1, 2)


def repaired(
    name: str,
    found: Any,
    qkv: tuple[Any, Any, Any],
    scale: float | None,
    *,
    mask: Any = None,
    causal: bool = False,
    into: Any = None,
) -> Any:
    """`found`, which the attention `name` gave, with no value that is not finite. `into` gets it, if given."""
    result = found if into is None else into
    if mask is None and not causal and _repaired_on_card(name, found, qkv, scale, result):
        return result
    if not found.isfinite().all():
        _report(name, 1)
        found = exact_attention(*qkv, mask, causal, scale)
    return result if found is result else result.copy_(found)


def _repaired_on_card(name: str, found: Any, qkv: tuple[Any, Any, Any], scale: float | None, result: Any) -> bool:
    q, _, v = qkv
    case = ("repair", q.device, q.dtype, q.shape[-1])
    is_usual = v.shape[-1] == q.shape[-1] and all(tensor.stride(-1) == 1 for tensor in (*qkv, found))
    if not q.is_cuda or not is_usual or case in runtime.refusals:
        return False
    if (name, q.device) not in runtime.repair_counts:
        with memory.outside_recorder():  # It outlives the block.
            runtime.repair_counts[name, q.device] = torch.zeros(2, dtype=torch.int32, device=q.device)
    try:
        from compile_kit.runtime.kernels.triton_repair import repair

        counts, call = runtime.repair_counts[name, q.device], 1 + next(runtime.numbers) % 2**30
        repair(*qkv, found, result, q.shape[-1] ** -0.5 if scale is None else scale, counts, call)
    except Exception as error:  # Triton has no kernels for some cards.
        if not memory.is_exhausted(error):
            runtime.refusals[case] = first_line(error)
            runtime.say_once(f"Each {name} attention waits for the card to check its result: {first_line(error)}")
        return False
    return True


def collect() -> None:
    """Asks the card what it has repaired, so call it once a run."""
    while runtime.repair_counts:
        (name, _), counts = runtime.repair_counts.popitem()
        if calls := int(counts[1]):
            _report(name, calls)


def _report(name: str, calls: int) -> None:
    runtime.run.fell_back(name, REASON, calls)
    runtime.say_once(f"{name} attention gave values that are not finite, so that work was redone with exact attention.")
