"""CUDA loads each library and each family of kernels at its first call. These are the ones that models share."""

import sys
from typing import Any

import torch
from torch.nn import functional

HEAD_SIZES = (64, 128)
# For fewer numbers than 8 heads of these hold, ComfyUI chooses its attention in another way.
TOKENS = 256


def load_usual_kernels(device: Any) -> None:
    management = sys.modules["comfy.model_management"]
    for dtype, is_used in ((torch.float16, management.should_use_fp16), (torch.bfloat16, management.should_use_bf16)):
        if is_used(device):
            for size in HEAD_SIZES:
                _block(torch.zeros(1, 8, TOKENS, size, device=device).to(dtype))


def _block(x: Any) -> None:
    size = x.shape[-1]
    weight, bias = x[0, 0, :size], x[0, 0, 0]
    functional.conv2d(x, x[..., :3, :3].contiguous())
    normed = functional.rms_norm(functional.layer_norm(x, [size]), [size], bias) * (1 + bias)
    q = functional.linear(functional.linear(normed, weight, bias), weight)
    attended = sys.modules["comfy.ops"].scaled_dot_product_attention(q, q, q)
    torch.cat([torch.addcmul(x, functional.silu(bias), attended), functional.gelu(x, approximate="tanh")], 2).float()
