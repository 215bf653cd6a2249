"""Runs Triton, torch.compile, SageAttention and the fast launcher on this machine's card, against eager torch."""

import inspect
import io
import multiprocessing
import os
import re
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from compile_kit.diagnosis import preflight
from compile_kit.diagnosis.checks.result import NotShown, Result, failed, passed, skipped
from compile_kit.diagnosis.checks.shims import FAULT, answers_for_comfyui, has_comfyui
from compile_kit.diagnosis.logs import diagnose_log
from compile_kit.environment import FAST_VARIABLE
from compile_kit.install.manifest import COMFYUI_DIR, Manifest
from compile_kit.matched_set import compatibility
from compile_kit.runtime import shims, torch_private
from compile_kit.runtime.comfyui import tiny_model
from compile_kit.runtime.state import WAIT_VARIABLE, runtime
from compile_kit.system import hardware
from compile_kit.system.hardware import Card

# Relative L2 distances from eager torch. Sage rounds to 8 bits; its own tests allow 0.1 on RTX 40 and 50 cards.
ROUNDING = 5e-3
SAGE_ROUNDING = 0.1
INT8_ROUNDING = 0.02
# Of a whole image: the fast launcher may choose an 8-bit attention.
IMAGE_ROUNDING = 0.03
FAULTS = {"gpu-sage": "sage-black-output", "gpu-kernels": FAULT, "gpu-fast": FAULT}

# Another program holds the card or its memory, which says nothing about the bundle.
_BUSY = re.compile(r"(?i)out.of.memory|too little VRAM|busy or unavailable|CU(BLAS|DNN)_STATUS_ALLOC_FAILED")

# Triton looks names up among a kernel's globals, and importing it is too slow for a machine with no card.
tl: Any


class _WrongResult(Exception):
    pass


def run(root: Path, manifest: Manifest) -> Iterator[Result]:
    card, checks = _working_card(manifest), dict(CHECKS)
    if has_comfyui(root) and {"aimdo-recompiles", "slow-sampling"} <= {*shims.switched_on()}:
        checks["gpu-fast"] = partial(_in_a_new_process, _fast_launcher, root / COMFYUI_DIR)
    if isinstance(card, str):
        yield from (skipped(check, card) for check in checks)
        return
    for check, measure in checks.items():
        if objection := _objection(check, manifest, card):
            yield skipped(check, objection)
        else:
            yield _attempt(check, measure, card, answers_for_comfyui(root, manifest))


def _working_card(manifest: Manifest) -> Card | str:
    """Or the reason why there is none."""
    if unfit := preflight.unfit_reason(manifest, hardware.probe()):
        return unfit.message
    card = hardware.usable_card()
    if isinstance(card, str):
        return f"CUDA cannot use the card now ({card}). Free it, check CUDA_VISIBLE_DEVICES, and run verify.bat."
    return card


def _objection(check: str, manifest: Manifest, card: Card) -> str | None:
    triton = manifest.versions.get("triton-windows")
    if triton and not compatibility.triton_runs_on(card.gpu, triton):
        return f"Triton {triton} does not run on your {card.name} ({card.gpu})."
    if not compatibility.code_covers(manifest.gpus, card.gpu):
        return f"Your {card.name} ({card.gpu}) is not among this bundle's GPUs ({', '.join(manifest.gpus)})."
    return preflight.sage_objection(manifest, card) if check == "gpu-sage" else None


def _attempt(check: str, measure: Callable[[], str], card: Card, is_ours: bool) -> Result:
    try:
        return passed(check, f"{measure()} on {card.name}")
    except _WrongResult as error:
        return failed(check, f"{error} on {card.name}", FAULTS.get(check))
    except NotShown as error:
        is_fault = is_ours and not _BUSY.search(str(error))
        return failed(check, str(error), FAULT) if is_fault else skipped(check, str(error))
    except Exception as error:
        if busy := _BUSY.search(str(error)):
            return skipped(check, f"Your {card.name} is busy ({busy[0]}). Free it, and run verify.bat.")
        faults = diagnose_log(io.BytesIO(traceback.format_exc().encode(errors="replace"))).evidence
        return failed(check, f"{type(error).__name__}: {error}", next(iter(faults), "check-crashed"))


def _compare(what: str, result: Any, expected: Any, limit: float) -> str:
    distance = float((result.float() - expected.float()).norm() / expected.float().norm())
    if not distance <= limit:  # Written so that NaN fails.
        raise _WrongResult(f"{what} is {distance:.1e} from eager torch, over the limit of {limit:.0e},")
    return f"{what} ran and is {distance:.1e} from eager torch"


def _random(*shape: int) -> Any:
    import torch

    return torch.randn(shape, device="cuda", dtype=torch.float16)


def _scaled_sum(x: "Any", y: "Any", out: "Any", count: "Any") -> None:
    # The annotations are quoted because Triton evaluates them.
    offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
    inside = offsets < count
    tl.store(out + offsets, 2 * tl.load(x + offsets, mask=inside) + tl.load(y + offsets, mask=inside), mask=inside)


def _triton() -> str:
    global tl
    import triton
    import triton.language as tl

    count = 10_001  # Not a whole number of blocks, so the mask matters.
    x, y, out = _random(count), _random(count), _random(count)
    triton.jit(_scaled_sum)[(triton.cdiv(count, 256),)](x, y, out, count)
    return _compare("A Triton kernel", out, 2 * x + y, ROUNDING)


def _compiled(what: str) -> str:
    import torch

    def block(x: Any, weight: Any) -> Any:
        hidden = torch.nn.functional.layer_norm(x, x.shape[-1:]) @ weight
        return x + torch.nn.functional.gelu(hidden / 16)

    torch.compiler.reset()
    before = torch_private.generated_kernels()
    x, weight = _random(512, 256), _random(256, 256)
    # A hit in the cache would prove nothing about the compiler.
    with torch.no_grad(), torch_private.without_caches():
        result = torch.compile(block, fullgraph=True)(x, weight)
    if torch_private.generated_kernels() == before:
        raise _WrongResult(f"{what} generated no kernel")
    return _compare(what, result, block(x, weight), ROUNDING)


def _torch_compile() -> str:
    return _compiled("torch.compile")


def _torch_compile_on_stream() -> str:
    """The default stream's handle is 0. Any other overflows a launcher that reads it as a 32-bit `long`."""
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        return _compiled("torch.compile on a stream of its own")


def _sage() -> str:
    """Sage itself: ComfyUI hides its errors behind PyTorch's attention, and our shim repairs its results."""
    import torch
    from sageattention import sageattn

    q, k, v = (_random(1, 4, 1000, 128) for _ in range(3))
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    return _compare("SageAttention", inspect.unwrap(sageattn)(q, k, v), expected, SAGE_ROUNDING)


def _own_kernels() -> str:
    import torch

    from compile_kit.runtime.kernels import finite, int8, triton_decoder, triton_int8, triton_repair

    for size in (256, 128):
        q, k, v = (_random(1, 200, 4, size) for _ in range(3))
        result = torch.full_like(q, torch.nan)
        triton_repair.repair(q, k, v, result, result, size**-0.5, q.new_zeros(2, dtype=torch.int32), 2)
        shown = _compare(
            "Our repair of attention", result, finite.exact_attention(q, k, v, None, False, None), ROUNDING
        )
    functional, picture, (gains, shifts) = torch.nn.functional, _random(2, 96, 33, 35), _random(2, 96)
    got = triton_decoder.rms_norm(triton_decoder.group_norm(picture, 32, gains, shifts, 1e-6, False), gains, 1e-6, True)
    normed = functional.rms_norm(functional.group_norm(picture, 32, gains, shifts).movedim(1, -1), [96], gains, 1e-6)
    gates, values = functional.silu(normed).flatten(0, -2).chunk(2, -1)
    got = triton_decoder.swiglu(got.movedim(1, -1))
    shown += "; " + _compare("our chain of kernels for decoding", got, functional.silu(gates) * values, ROUNDING)
    if not int8.has_own_product(q.device):
        return shown
    x, weight, scales = _random(300, 512), (_random(200, 512) * 30).char(), _random(200).float().abs() / 1000
    four = 1 - 2 * torch.eye(4, device=x.device).flip(0)
    rotation = torch.kron(torch.kron(four, four), torch.kron(four, four)) / 16
    expected = (x.float().unflatten(1, (-1, 256)) @ rotation).flatten(1) @ (weight * scales[:, None]).T
    tiles = [triton_int8.Tile(*tile) for tile in int8.TILES.values()]
    products = [triton_int8.linear(x, weight, scales, None, "", tile) for tile in tiles]
    compared = [_compare(f"our INT8 product in {len(tiles)} tiles", got, expected, INT8_ROUNDING) for got in products]
    return "; ".join([shown, *compared[-1:]])


def _in_a_new_process(measure: Callable[[Path], str], comfyui: Path) -> str:
    """ComfyUI chooses its allocator and starts dynamic VRAM before torch is imported."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, comfyui).result()


def _fast_launcher(comfyui: Path) -> str:
    """A first run, the idle time after it, and a second run, as a user has them."""
    os.environ.update({FAST_VARIABLE: "0", WAIT_VARIABLE: ""})
    shims.install()
    try:
        is_paged = tiny_model.start_on_card(comfyui)
        model = tiny_model.load(True, settings=tiny_model.WIDER_FLUX)
        sample = partial(tiny_model.sample, model, tiny_model.WIDER_SIDE)
        expected = sample()
    except Exception as error:
        raise NotShown(f"this ComfyUI does not run the tiny model even eagerly: {error!r}") from error
    os.environ[FAST_VARIABLE] = "1"
    _compare("The fast launcher's first run", sample(), expected, IMAGE_ROUNDING)
    runtime.idle.do_all()
    is_prepared = any(build.function for builds in runtime.builds.values() for build in builds.values())
    # So that timings do not decide: blocks this small may be slower compiled, and then be left eager.
    os.environ[WAIT_VARIABLE] = "1"
    got, run = sample(), runtime.last_run
    attention = " and ".join(used.name for used in run.attention())
    what = f"A tiny Flux {'with' if is_paged else 'without'} dynamic VRAM, compiled in the background, on {attention}"
    shown = _compare(f"{what} attention,", got, expected, IMAGE_ROUNDING)
    if run.states != {"compiled": ""} or not is_prepared:
        raise NotShown(f"the fast launcher did not compile a tiny Flux in the background: {run.summary()[1]}")
    if not any(question.startswith("attention") for times in runtime.timings.values() for question in times):
        raise NotShown("the fast launcher did not time the kernels for attention")
    return shown


CHECKS: dict[str, Callable[[], str]] = {
    "gpu-triton": _triton,
    "gpu-torch-compile": _torch_compile,
    "gpu-torch-compile-stream": _torch_compile_on_stream,
    "gpu-sage": _sage,
    "gpu-kernels": _own_kernels,
}
