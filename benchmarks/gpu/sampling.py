"""One sampling run through ComfyUI's sampler, with its step times, its first prediction and Dynamo's counts."""

import itertools
import logging
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import comfy.sample
import torch
from torch._dynamo.utils import counters

from .comfyui import finish_node
from .models import POOLED_WIDTH, TEXT_TOKENS, TEXT_WIDTH


@dataclass(frozen=True)
class Run:
    """`host_seconds` is the part of each step in which Python was still issuing work to the card."""

    prediction: Any
    seconds: list[float]
    host_seconds: list[float]
    counts: dict[str, int]

    def distance_from(self, reference: "Run") -> float:
        return float((self.prediction - reference.prediction).norm() / reference.prediction.norm())


class _RecompileCounter(logging.Handler):
    """Dynamo has no counter for recompiles, but logs each one."""

    total = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.total += record.getMessage().startswith("Recompiling")


_recompiles = _RecompileCounter()
torch._logging.set_logs(recompiles=True)
logging.getLogger("torch._dynamo.guards.__recompiles").addHandler(_recompiles)


def _counts() -> Counter[str]:
    breaks = sum(counters["graph_break"].values())
    return Counter(graphs=counters["stats"]["unique_graphs"], breaks=breaks, recompiles=_recompiles.total)


def sample(patcher: Any, latent: tuple[int, ...], steps: int = 2, cfg: float = 1.0) -> Run:
    generator = torch.Generator().manual_seed(2)
    noise = torch.randn(latent, generator=generator)
    prompts = [
        [[torch.randn(1, TEXT_TOKENS, TEXT_WIDTH, generator=generator), {"pooled_output": pooled}]]
        for pooled in torch.randn(2, 1, POOLED_WIDTH, generator=generator)
    ]
    predictions: list[Any] = []
    host_seconds: list[float] = []
    before, marks = _counts(), [time.perf_counter()]

    def keep_first_predictions(arguments: dict[str, Any]) -> Any:
        # Before guidance mixes them, which would multiply their rounding errors.
        if not predictions:
            for key in ("cond_denoised", "uncond_denoised")[: 1 if cfg == 1 else 2]:
                predictions.append((arguments["input"] - arguments[key]).float().cpu())
        return arguments["denoised"]

    def end_step(*_: object) -> None:
        host_seconds.append(time.perf_counter() - marks[-1])
        torch.accelerator.synchronize()
        marks.append(time.perf_counter())

    watched = patcher.clone()
    watched.set_model_sampler_post_cfg_function(keep_first_predictions)
    try:
        positive, negative = prompts
        empty = torch.zeros(latent)
        result = comfy.sample.sample(
            watched,
            noise,
            steps,
            cfg,
            "euler",
            "simple",
            positive,
            negative,
            empty,
            callback=end_step,
            disable_pbar=True,
        )
    finally:
        finish_node()
    if not result.isfinite().all():
        raise ArithmeticError("The sampled latent is not finite.")
    counts = {name: count - before[name] for name, count in _counts().items()}
    return Run(torch.cat(predictions), [end - start for start, end in itertools.pairwise(marks)], host_seconds, counts)
