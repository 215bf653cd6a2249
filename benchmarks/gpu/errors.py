"""The launcher's results against eager's, as the model is patched, evicted and handed to other nodes."""

import hashlib
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch

from compile_kit.runtime.state import WAIT_VARIABLE, runtime

from . import comfyui, variants, weights
from .cases import Figures, Settings
from .models import GGUF_PACKAGE, MODELS
from .sampling import Run, sample

STEPS = 2
# One model each, since every attention needs graphs of its own. H3 hands comfy-kitchen its tensors in containers.
WITH_KJNODES, WITH_KITCHEN = "qwen-image", "h3"


class _Trial:
    def __init__(self, settings: Settings, name: str) -> None:
        if settings.gguf:
            comfyui.load_node_pack(GGUF_PACKAGE, settings.gguf)
        self.model, self.changes = MODELS[name], dict[str, Figures]()
        self.patcher = weights.load(self.model)
        self.plain = self.sample(self.patcher)
        self.bits = hashlib.sha256(torch.cat(self.plain.predictions).numpy().tobytes()).hexdigest()

    def sample(self, patcher: Any, is_nudged: bool = False) -> Run:
        # It samples one job many times, and would keep the kernels of the first.
        with mock.patch("compile_kit.runtime.jobs.recall", return_value=None):
            return sample(patcher, self.model, STEPS, is_nudged=is_nudged)

    def compare(self, name: str, expected: Run, change: Callable[[Any], Any] | None = None, *others: Run) -> None:
        """Each side is patched by itself: clones would share weights, and hide a patch that only eager applies."""
        with variants.fast_launcher():
            got = self.sample(change(self.patcher) if change else self.patcher)
        self.changes[name] = found = _last_run()
        if change:
            unchanged, expected = expected, self.sample(change(variants.with_launchers_attention(self.patcher)))
            found["effect"] = min(map(expected.distance_from, (unchanged, *others)))
        found["error"] = got.distance_from(expected)

    def compare_node(self, name: str, eager: Any, compiled: Any) -> None:
        expected = self.sample(eager)
        with mock.patch.dict(os.environ, {WAIT_VARIABLE: "1"}):
            self.changes[name] = {"error": self.sample(compiled).distance_from(expected)} | _last_run()
        self.changes[name]["noise"] = self.sample(eager, is_nudged=True).distance_from(expected)


def _last_run() -> Figures:
    run = runtime.last_record
    assert run
    return {"state": run.state, "reason": run.reason, "attention": [used.name for used in run.attention]}


def plain_bits(settings: Settings, name: str) -> Figures:
    return {"bits": _Trial(settings, name).bits}


def compare_all(settings: Settings, name: str) -> Figures:
    trial = _Trial(settings, name)
    patcher, lora = trial.patcher, weights.random_lora(trial.model)
    with variants.fast_launcher():
        trial.sample(patcher)  # It chooses the attention.
    eager = variants.with_launchers_attention(patcher)
    reference = trial.sample(eager)
    figures: Figures = {"bits": trial.bits, "changes": trial.changes}
    figures["noise"] = trial.sample(eager, is_nudged=True).distance_from(reference)
    figures["attention_error"] = reference.distance_from(trial.plain)
    trial.compare("Plain", reference)
    trial.compare("LoRA", reference, lambda patcher: variants.with_lora(patcher, lora))
    trial.compare("LoRA removed", reference)
    if patcher.is_dynamic():
        resident = patcher.loaded_size()
        with _pressure(patcher):
            trial.compare("Evicted", reference)
            figures["resident"] = patcher.loaded_size() / resident
            trial.compare("Evicted, LoRA", reference, lambda patcher: variants.with_lora(patcher, lora))
    # Together they need only one set of graphs. The effect is the distance from a run that lacks either.
    only_patched = trial.sample(variants.with_altered_attention(patcher))
    with variants.hooks_on(patcher):
        only_hooked = trial.sample(patcher)
        trial.compare("Late patch and hook", only_patched, variants.with_altered_attention, only_hooked)
    if settings.kjnodes and name == WITH_KJNODES:
        eager = variants.kjnodes_sage(patcher, settings.kjnodes)
        trial.compare_node("KJNodes", eager, variants.kjnodes_compile(eager, settings.kjnodes))
    if name == WITH_KITCHEN:
        eager = variants.with_kitchens_attention(patcher)
        trial.compare_node("comfy-kitchen", eager, variants.stock_node(eager, settings.comfyui))
    return figures


def _pressure(patcher: Any) -> AbstractContextManager[Any]:
    """Leaves a third of the weights in VRAM, by the mark that aimdo lowers when VRAM runs short.

    A ballast cannot: with few blocks the weights are smaller than the allocator's slack, and eager runs out too.
    """
    pages = patcher._vbar_get()
    prioritize = pages.prioritize

    def prioritize_and_evict(*arguments: Any) -> None:
        prioritize(*arguments)
        pages.set_watermark(pages.offset // 3)

    return mock.patch.object(pages, "prioritize", prioritize_and_evict)
