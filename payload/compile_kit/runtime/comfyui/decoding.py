"""Gives a decode our kernels, once they have been right and faster on a corner of a real latent, with its own VAE."""

import inspect
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from compile_kit.runtime import crashes, jobs, timings
from compile_kit.runtime.cache import digest
from compile_kit.runtime.comfyui import probes, retry
from compile_kit.runtime.features import Function, Patches
from compile_kit.runtime.state import Plan, first_line, is_fast, runtime

OURS = "fused decoding"
# Of the corner: pixels on a side, and latent frames. On fewer pixels Python's time hides the kernels', and with three
# frames a video decoder meets what it carried over.
SIDE, FRAMES = 1024, 3
# As for a graph with 16-bit numbers.
ALLOWED_ERROR = 0.03
USUAL_GAIN = 0.3


def wrap_vae(sd: ModuleType, patches: Patches) -> None:
    stock_decode = sd.VAE.decode

    def wrapping(stock: Function) -> Function:
        def decode(vae: Any, *args: Any, **kwargs: Any) -> Any:
            work, contest = partial(stock, vae, *args, **kwargs), None
            if is_fast() and not runtime.is_sampling and runtime.features.is_on(probes.FAST_DECODING):
                with runtime.features.guarding(probes.FAST_DECODING):
                    latent, *settings = (*args, *kwargs.values())
                    contest = _contest(stock_decode, vae, latent)
            return _as_before(contest, vae, (latent, settings), work) if contest else work()

        return decode

    for name in ("decode", "decode_tiled"):
        patches.wrap(sd.VAE, name, wrapping)


def has_kernels(device: Any) -> bool:
    return device.type == "cuda" and not torch.version.hip


def _contest(decode: Function, vae: Any, latent: Any) -> timings.Contest | None:
    if not has_kernels(vae.device) or not torch.is_tensor(latent) or latent.ndim not in (4, 5):
        return None
    from compile_kit.runtime.comfyui import decoders

    decoder: Any = getattr(vae.first_stage_model, "decoder", None)
    if not decoders.is_known(decoder):
        return None
    side = SIDE // vae.spacial_compression_decode()
    corner = (latent[:1, :, :FRAMES] if latent.ndim == 5 else latent[:1])[..., :side, :side].clone()

    def on_corner(is_ours: bool) -> Any:
        # LTX adds noise. Both get the same, and the next job gets what it would have.
        with torch.inference_mode(), torch.random.fork_rng([vae.device] if vae.device.type == "cuda" else []):
            # Afterwards, since giving VRAM back and taking it again would be timed too.
            runtime.idle.add(retry.clean_up, retry.clean_up, "loading")
            with decoders.with_our_kernels(vae.first_stage_model) if is_ours else nullcontext():
                return decode(vae, corner)

    kind = (_identity(decoder), vae.vae_dtype, corner.shape[2:-2], timings.size_class(corner.numel()) // 2)
    candidates = {"ComfyUI": partial(on_corner, False), OURS: partial(on_corner, True)}
    vram = vae.memory_used_decode(corner.shape, vae.vae_dtype)
    return timings.Contest(
        vae.device, f"decode {digest(kind)[:12]}", lambda: candidates, vram, ALLOWED_ERROR, USUAL_GAIN
    )


def _identity(decoder: Any) -> Any:
    """With its code, since an update of ComfyUI may change what follows a norm."""
    if decoder not in runtime.described:
        files = sorted({inspect.getfile(type(layer)) for layer in decoder.modules()})
        runtime.described[decoder] = digest(decoder, [Path(file).read_bytes() for file in files])
    return runtime.described[decoder]


def _as_before(contest: timings.Contest, vae: Any, inputs: Any, work: Callable[[], Any]) -> Any:
    """A latent that ComfyUI's kernels have decoded keeps them, and so its bits."""
    from compile_kit.runtime.comfyui import decoders

    device, question = key = contest.device, contest.question
    job = jobs.name_of((question, inputs), None)
    earlier = jobs.recall(device, job)
    is_stock = earlier and earlier.is_stock
    if OURS in timings.ranking(contest) and OURS not in crashes.left_out(device) and not is_stock:
        try:
            with crashes.first_use(device, OURS, question), decoders.with_our_kernels(vae.first_stage_model):
                result = work()
            if not earlier:
                jobs.remember(device, job, Plan())
            return result
        except runtime.cancel_errors:
            raise
        except Exception as error:
            runtime.say_once(f"A picture is decoded as ComfyUI does it, since our kernels failed: {first_line(error)}")
    began = time.perf_counter()
    result = work()
    runtime.idle.credit(key, contest.usual_gain * (time.perf_counter() - began))
    if not earlier:
        jobs.remember(device, job, Plan(is_stock=True))
    return result
