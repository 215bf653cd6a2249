"""Random checkpoints and LoRAs. Speed and recompiles do not depend on what a model has learnt."""

import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .models import Model

FP8_FORMAT = json.dumps({"format": "float8_e4m3fn"}).encode()
FP8_INPUT_SCALE = 0.05
LORA_RANK = 16
_TYPE_CODES = {
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float32: "F32",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.uint8: "U8",
}


def write_checkpoint(model: Model, path: Path, device: str = "cuda") -> None:
    """Tensor by tensor, because the safetensors library would hold all 22 GiB of Flux in memory twice."""
    header, size = {}, 0
    for name, tensor in _tensors(model, "meta"):
        span = [size, size + tensor.nbytes]
        header[name] = {"dtype": _TYPE_CODES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": span}
        size += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    torch.manual_seed(0)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, tensor in _tensors(model, device):
            file.write(tensor.reshape(-1).view(torch.uint8).cpu().numpy())
    partial.replace(path)


def _tensors(model: Model, device: str) -> Iterator[tuple[str, Any]]:
    quantized = model.main_layers() if model.scaled_fp8 else []
    for name, shape in model.shapes.items():
        values = torch.randn(shape, device=device)
        layer = name.removesuffix(".weight")
        if name.endswith((".bias", "modulation")):
            values *= 0.02
        elif len(shape) == 1:
            values = 1 + 0.1 * values
        else:
            values /= math.sqrt(math.prod(shape[1:]))
        if layer in quantized:
            scale = values.abs().max() / torch.finfo(torch.float8_e4m3fn).max
            yield name, (values / scale).to(torch.float8_e4m3fn)
            yield f"{layer}.weight_scale", scale
            yield f"{layer}.input_scale", torch.tensor(FP8_INPUT_SCALE)
        else:
            yield name, values.to(getattr(torch, model.dtype))
    # Last, because their odd length would misalign whatever came after.
    for layer in quantized:
        yield f"{layer}.comfy_quant", torch.tensor(list(FP8_FORMAT), dtype=torch.uint8)


def random_lora(model: Model, device: Any) -> dict[str, Any]:
    """Changes each main layer by about a third of its norm, so a LoRA that is lost or applied twice shows."""
    generator = torch.Generator(device).manual_seed(1)
    lora = {}
    for layer in model.main_layers():
        outputs, inputs = model.shapes[f"{layer}.weight"]
        down = torch.randn(LORA_RANK, inputs, generator=generator, device=device) / math.sqrt(inputs)
        up = torch.randn(outputs, LORA_RANK, generator=generator, device=device) / math.sqrt(LORA_RANK) / 3
        lora[f"diffusion_model.{layer}.lora_down.weight"] = down.to("cpu", getattr(torch, model.dtype))
        lora[f"diffusion_model.{layer}.lora_up.weight"] = up.to("cpu", getattr(torch, model.dtype))
    return lora
