"""The models that are measured: ComfyUI's own classes at full width, in the formats that its templates load."""

from dataclasses import dataclass
from typing import Any

Shape = tuple[int, ...]

PLAIN, INT8, FP8, GGUF = "16-bit", "INT8 ConvRot", "fp8", "GGUF Q8_0"
POOLED_WIDTH = 1280
GGUF_PACKAGE = "comfyui_gguf"


@dataclass(frozen=True)
class Model:
    """`family` is a class of `comfy.supported_models`. A model with two `latents` makes video and sound."""

    title: str
    family: str
    settings: dict[str, Any]
    weights: str
    latents: tuple[Shape, ...]
    prompt: tuple[int, int]
    dtype: str = "bfloat16"
    is_video: bool = False


_FLUX = {
    "image_model": "flux",
    "in_channels": 16,
    "out_channels": 16,
    "patch_size": 2,
    "vec_in_dim": POOLED_WIDTH,
    "context_in_dim": 4096,
    "hidden_size": 3072,
    "mlp_ratio": 4.0,
    "num_heads": 24,
    "axes_dim": [16, 56, 56],
    "depth": 3,
    "depth_single_blocks": 6,
    "theta": 10000,
    "qkv_bias": True,
    "guidance_embed": False,
    "txt_ids_dims": [],
}
_SDXL = {
    "image_size": 32,
    "in_channels": 4,
    "out_channels": 4,
    "model_channels": 320,
    "channel_mult": [1, 2, 4],
    "num_res_blocks": [2, 2, 2],
    "transformer_depth": [0, 0, 2, 2, 4, 4],
    "transformer_depth_middle": 4,
    "transformer_depth_output": [0, 0, 0, 2, 2, 2, 4, 4, 4],
    "num_head_channels": 64,
    "context_dim": 2048,
    "adm_in_channels": 2816,
    "num_classes": "sequential",
    "use_linear_in_transformer": True,
    "legacy": False,
    "use_spatial_transformer": True,
    "use_temporal_resblock": False,
    "use_temporal_attention": False,
}
_H3 = {
    "image_model": "minimax_h3",
    "num_layers": 4,
    "token_refiner_num_layers": 1,
    "adaln_curve_grid": 1024,
    "time_embed_dim": 8,
}
_LTX = {
    "image_model": "ltxav",
    "num_layers": 4,
    "rope_type": "split",
    "connector_num_layers": 1,
    "use_middle_indices_grid": True,
    "causal_temporal_positioning": True,
}
_WAN = {"image_model": "wan2.1", "model_type": "t2v", "dim": 5120, "ffn_dim": 13824, "num_heads": 40, "num_layers": 3}
_Z_IMAGE = {
    "image_model": "lumina2",
    "patch_size": 2,
    "in_channels": 16,
    "dim": 3840,
    "cap_feat_dim": 2560,
    "n_layers": 8,
    "n_heads": 30,
    "n_kv_heads": 30,
    "qk_norm": True,
    "axes_dims": [32, 48, 48],
    "axes_lens": [1536, 512, 512],
    "rope_theta": 256.0,
    "ffn_dim_multiplier": 8 / 3,
    "time_scale": 1000.0,
    "z_image_modulation": True,
    "pad_tokens_multiple": 32,
}
_WAN_5B = _WAN | {"dim": 3072, "ffn_dim": 14336, "num_heads": 24, "num_layers": 4, "in_dim": 48, "out_dim": 48}
_HUNYUAN = {
    "image_model": "hunyuan_video",
    "in_channels": 65,
    "out_channels": 32,
    "patch_size": [1, 1, 1],
    "hidden_size": 2048,
    "mlp_ratio": 4.0,
    "num_heads": 16,
    "depth": 4,
    "depth_single_blocks": 0,
    "axes_dim": [16, 56, 56],
    "theta": 256,
    "qkv_bias": True,
    "context_in_dim": 3584,
    "vec_in_dim": None,
    "byt5": True,
    "guidance_embed": False,
    "use_cond_type_embedding": True,
    "vision_in_dim": 1152,
    "meanflow": False,
    "meanflow_sum": True,
}
_IMAGE, _FRAME = ((1, 16, 128, 128),), ((1, 16, 1, 128, 128),)  # 1024x1024

MODELS = {
    # Five seconds at 864x480, 1280x704 and 832x480.
    "h3": Model(
        "MiniMax H3", "MiniMaxH3", _H3, INT8, ((1, 24, 37, 30, 54), (1, 32, 2, 207)), (200, 5120), is_video=True
    ),
    "ltx-2": Model("LTX-2", "LTXAV", _LTX, FP8, ((1, 128, 16, 22, 40), (1, 8, 126, 16)), (1024, 7680), is_video=True),
    "wan": Model("Wan 14B", "WAN21_T2V", _WAN, FP8, ((1, 16, 21, 60, 104),), (512, 4096), "float16", is_video=True),
    "qwen-image": Model(
        "Qwen-Image",
        "QwenImage",
        {"image_model": "qwen_image", "num_layers": 8},
        INT8,
        ((1, 16, 1, 166, 166),),
        (120, 3584),
    ),
    "z-image": Model("Z-Image", "ZImage", _Z_IMAGE, PLAIN, _IMAGE, (120, 2560)),
    "sdxl": Model("SDXL", "SDXL", _SDXL, PLAIN, ((2, 4, 128, 128),), (77, 2048), "float16"),
    "flux": Model("Flux", "FluxSchnell", _FLUX, FP8, _IMAGE, (256, 4096)),
    "krea-2": Model("Krea 2", "Krea2", {"image_model": "krea2", "layers": 4}, INT8, _FRAME, (120, 12 * 2560)),
    "wan-5b": Model("Wan 5B", "WAN22_T2V", _WAN_5B, PLAIN, ((1, 48, 13, 44, 80),), (512, 4096), "float16", True),
    "hunyuan": Model(
        "HunyuanVideo 1.5", "HunyuanVideo15", _HUNYUAN, PLAIN, ((1, 32, 13, 30, 53),), (120, 3584), "float16", True
    ),
    "flux-gguf": Model("Flux", "FluxSchnell", _FLUX, GGUF, _IMAGE, (256, 4096)),
}
# Checkpoint and latent: 1024x1024, 1328x1328, and five seconds at 832x480, 864x480 and 1280x704.
DECODERS: dict[str, tuple[str, Shape]] = {
    "Flux": ("flux-vae", _IMAGE[0]),
    "Qwen-Image": ("wan-vae", MODELS["qwen-image"].latents[0]),
    "Wan 2.1": ("wan-vae", MODELS["wan"].latents[0]),
    "MiniMax H3": ("h3-vae", MODELS["h3"].latents[0]),
    "LTX": ("ltx-vae", MODELS["ltx-2"].latents[0]),
}
