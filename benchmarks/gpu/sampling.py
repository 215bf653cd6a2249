"""One run through ComfyUI's sampler, with its predictions."""

from dataclasses import dataclass
from typing import Any

import comfy.nested_tensor
import comfy.sample
import torch

from compile_kit.runtime.comfyui.retry import finish_node

from .models import POOLED_WIDTH, Model


@dataclass(frozen=True)
class Run:
    predictions: list[Any]

    def distance_from(self, reference: "Run") -> float:
        """Relative L2, at the worst step."""
        pairs = zip(self.predictions, reference.predictions, strict=True)
        return max(float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs)


def sample(patcher: Any, model: Model, steps: int, more_tokens: int = 0, is_nudged: bool = False) -> Run:
    """Every step gets the first one's latent at its own noise level, so that errors do not add up.

    A nudge moves latent and prompt by less than the model's precision, which only makes every rounding fall anew.
    """
    generator = torch.Generator().manual_seed(2)
    noise = [torch.randn(shape, generator=generator) for shape in model.latents]
    tokens, width = model.prompt
    text = torch.randn(1, tokens + more_tokens, width, generator=generator)
    pooled = torch.randn(1, POOLED_WIDTH, generator=generator)
    for tensor in (*noise, text) if is_nudged else ():
        tensor *= 1 + torch.finfo(getattr(torch, model.dtype)).eps / 8 * torch.randn(tensor.shape, generator=generator)
    prompt = [[text, {"pooled_output": pooled}]]
    predictions: list[Any] = []

    def keep_prediction(arguments: dict[str, Any]) -> Any:
        predictions.append(arguments["input"] - arguments["cond_denoised"])
        return arguments["input"]

    def latent(parts: list[Any]) -> Any:
        return parts[0] if len(parts) == 1 else comfy.nested_tensor.NestedTensor(parts)

    watched = patcher.clone()
    watched.set_model_sampler_post_cfg_function(keep_prediction)
    inputs = latent(noise), steps, 1.0, "euler", "simple", prompt, prompt, latent([0 * part for part in noise])
    try:
        comfy.sample.sample(watched, *inputs, disable_pbar=True, seed=0)
    finally:
        finish_node()
    predictions = [prediction.float().cpu() for prediction in predictions]
    if not all(prediction.isfinite().all() for prediction in predictions):
        raise ArithmeticError("A prediction is not finite.")
    return Run(predictions)
