"""One sampling run through ComfyUI's sampler, with its step times, its predictions and Dynamo's counts."""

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

    predictions: list[Any]
    seconds: list[float]
    host_seconds: list[float]
    counts: dict[str, int]

    def distance_from(self, reference: "Run") -> float:
        """At the worst step. A run's first step casts every weight, and later ones may not."""
        expected = itertools.chain(reference.predictions, itertools.repeat(reference.predictions[-1]))
        pairs = zip(self.predictions, expected, strict=False)
        return max(float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs)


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
    """The noise level stays at 1, so each step has the input of the first, for which the models' noise is known."""
    generator = torch.Generator().manual_seed(2)
    noise = torch.randn(latent, generator=generator)
    prompts = [
        [[torch.randn(1, TEXT_TOKENS, TEXT_WIDTH, generator=generator), {"pooled_output": pooled}]]
        for pooled in torch.randn(2, 1, POOLED_WIDTH, generator=generator)
    ]
    predictions: list[Any] = []
    host_seconds: list[float] = []
    before, marks = _counts(), [time.perf_counter()]

    def keep_prediction(arguments: dict[str, Any]) -> Any:
        # Before guidance mixes them, which would multiply their rounding errors.
        keys = ("cond_denoised", "uncond_denoised")[: 1 if cfg == 1 else 2]
        predictions.append(torch.cat([arguments["input"] - arguments[key] for key in keys]))
        return arguments["denoised"]

    def end_step(*_: object) -> None:
        host_seconds.append(time.perf_counter() - marks[-1])
        torch.accelerator.synchronize()
        marks.append(time.perf_counter())

    watched = patcher.clone()
    watched.set_model_sampler_post_cfg_function(keep_prediction)
    try:
        positive, negative = prompts
        empty = torch.zeros(latent)
        comfy.sample.sample(
            watched,
            noise,
            steps,
            cfg,
            "euler",
            "simple",
            positive,
            negative,
            empty,
            sigmas=torch.tensor([1.0] * steps + [0.0]),
            callback=end_step,
            disable_pbar=True,
        )
    finally:
        finish_node()
    predictions = [prediction.float().cpu() for prediction in predictions]
    if not all(prediction.isfinite().all() for prediction in predictions):
        raise ArithmeticError("A prediction is not finite.")
    counts = {name: count - before[name] for name, count in _counts().items()}
    return Run(predictions, [end - start for start, end in itertools.pairwise(marks)], host_seconds, counts)
