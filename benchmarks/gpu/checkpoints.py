"""Checkpoints with random weights, and the files of them that a workflow loads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import comfy.ldm
import comfy.ops
import comfy.sd
import comfy.text_encoders.llama
import torch
from safetensors.torch import save_file

from compile_kit.runtime.comfyui.tiny_model import dynamic_vram

from . import weights
from .cases import Figures, Settings
from .evening.workflows import ENCODER, LORA, WORKFLOWS


def write(settings: Settings, name: str) -> Figures:
    flow, models = WORKFLOWS[name], settings.base / "models"
    files: dict[str, Callable[[], Any]] = {
        f"diffusion_models/{name}-0": partial(weights.checkpoint, flow.model),
        f"vae/{flow.vae}": partial(random_weights, flow.vae),
        f"text_encoders/{ENCODER}": partial(random_weights, ENCODER),
    }
    if flow.stages > 1:
        files[f"loras/{name}-{LORA}"] = partial(weights.random_lora, flow.model)
    for stem, tensors in files.items():
        if not (path := models / f"{stem}.safetensors").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            save_file({key: tensor.contiguous() for key, tensor in tensors().items()}, path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
    for stage in range(1, flow.stages):
        if not (path := models / f"diffusion_models/{name}-{stage}.safetensors").exists():
            path.hardlink_to(path.with_stem(f"{name}-0"))
    (settings.base / f"{name}.written").touch()
    return {}


def ltx_config() -> dict[str, Any]:
    built_in = comfy.ldm.lightricks.vae.causal_video_autoencoder.VideoVAE.get_default_config(None, 2)
    return dict(built_in, timestep_conditioning=False)


def random_weights(name: str) -> dict[str, Any]:
    """Of the text encoder or a VAE."""
    flux: dict[str, Any] = {"double_z": True, "z_channels": 16, "resolution": 256, "in_channels": 3, "out_ch": 3}
    flux |= {"ch": 128, "ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": [], "dropout": 0.0}
    parts = "comfy.ldm.modules.diffusionmodules.model"
    makers = {
        ENCODER: lambda: comfy.text_encoders.llama.Qwen3_4B({}, torch.bfloat16, "meta", comfy.ops.disable_weight_init),
        "wan-vae": lambda: comfy.ldm.wan.vae.WanVAE(96, 16, [1, 2, 4, 4], temperal_downsample=[False, True, True]),
        "h3-vae": comfy.ldm.minimax.vae.MiniMaxH3VideoVAE,
        "ltx-vae": lambda: comfy.ldm.lightricks.vae.causal_video_autoencoder.VideoVAE(config=ltx_config()),
        "flux-vae": lambda: comfy.sd.AutoencodingEngine(
            regularizer_config={"target": "comfy.ldm.models.autoencoder.DiagonalGaussianRegularizer"},
            encoder_config={"target": f"{parts}.Encoder", "params": flux},
            decoder_config={"target": f"{parts}.Decoder", "params": flux},
        ),
    }
    with dynamic_vram(False), torch.device("meta"):
        layout = makers[name]().to(torch.float16 if name == "h3-vae" else torch.bfloat16).state_dict()
    return weights.random_like(dict(layout))
