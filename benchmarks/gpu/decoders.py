"""Each decoder by itself, with stock's kernels and with ours: its time, its VRAM and its distance from fp32."""

import json
import os
import time
from typing import Any
from unittest import mock

import comfy.model_management
import comfy.sd
import torch

from compile_kit.environment import FAST_VARIABLE
from compile_kit.runtime.comfyui.decoding import OURS
from compile_kit.runtime.comfyui.retry import clean_up
from compile_kit.runtime.timings import distance

from . import checkpoints
from .cases import FAST, GIB, STOCK, Figures, Settings
from .models import DECODERS


def compare_all(settings: Settings) -> Figures:
    # Where the launcher's own timing keeps stock's kernels, stock would be compared with itself.
    with mock.patch("compile_kit.runtime.timings.ranking", return_value=[OURS]):
        return {name: _compare(*case) for name, case in DECODERS.items()}


def _compare(checkpoint: str, shape: tuple[int, ...]) -> Figures:
    tensors, generator = checkpoints.random_weights(checkpoint), torch.Generator().manual_seed(0)
    metadata = {"config": json.dumps({"vae": checkpoints.ltx_config()})} if checkpoint == "ltx-vae" else None
    latent = torch.randn(shape, generator=generator)
    # A frame's pixels do not depend on those long after it, and fp32 is slow.
    start = latent[:, :, :7] if latent.ndim == 5 else latent
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        exact = _decode(comfy.sd.VAE(dict(tensors), dtype=torch.float32, metadata=metadata), start, STOCK)[0]
    comfy.model_management.unload_all_models()
    vae, figures = comfy.sd.VAE(tensors, metadata=metadata), {}
    for side in (FAST, STOCK):
        error = distance(_decode(vae, start, side)[0], exact)
        seconds, gib = min(_decode(vae, latent, side)[1:] for _ in range(2))
        figures[side] = {"seconds": seconds, "gib": gib, "error": error}
    if figures[FAST]["error"] == figures[STOCK]["error"]:
        raise RuntimeError(f"Our kernels did not decode with {checkpoint}. The log says why.")
    comfy.model_management.unload_all_models()
    return figures


def _decode(vae: Any, latent: Any, side: str) -> tuple[Any, float, float]:
    """The pixels, the seconds, and the most that torch had allocated for it."""
    torch.cuda.reset_peak_memory_stats()
    before, began = torch.cuda.memory_allocated(), time.perf_counter()
    with mock.patch.dict(os.environ, {FAST_VARIABLE: str(int(side == FAST))}):
        pixels = vae.decode(latent)
    clean_up()
    return pixels, time.perf_counter() - began, (torch.cuda.max_memory_allocated() - before) / GIB
