"""The measurements that are made on one loaded model. Every one compares with eager sampling in the same process."""

import hashlib
import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import comfy.model_management
import comfy.sd
import torch

from . import variants
from .models import Model
from .sampling import Run, sample
from .turns import Alone
from .weights import random_lora

GIB = 2**30
ROUNDS = 3
PRESSURE_ROUNDS = 2
STEPS_A_ROUND = 6
PRESSURE_STEPS_A_ROUND = 4
# Left free beside a third of the weights and the activations: aimdo's own headroom, and the staging buffers.
SLACK = GIB // 2
PINNED = 2

Rows = dict[str, dict[str, Any]]


class Experiment:
    """`rows` has one entry for each variant of the model, by the names in `cases`. It is saved as it grows."""

    def __init__(self, model: Model, checkpoint: Path, save: Callable[[Rows], None]) -> None:
        self.model = model
        self.eager = comfy.sd.load_diffusion_model(str(checkpoint))
        self.rows: Rows = {}
        self._save = save
        self._patchers: dict[str, Any] = {}
        self._timed: dict[str, Any] = {}
        self._references: dict[bool, Run] = {}
        self._lora = random_lora(model, self.eager.load_device)

    def add(self, name: str, patcher: Any, timed: Any = None) -> None:
        """Its first run, which compiles. `timed` takes its place in timings, and must need no graph of its own."""
        run = sample(patcher, self.model.latent)
        self._patchers[name], self._timed[name] = patcher, timed or patcher
        self.rows[name] = {"dynamic_vram": patcher.is_dynamic(), "first_step_s": run.seconds[0], **run.counts}
        self._save(self.rows)

    def add_eager(self, name: str) -> None:
        """Its second run is the reference: ComfyUI's first run in a process differs a little from all later ones."""
        self.add(name, variants.with_sage(self.eager) if _uses_sage(name) else self.eager)
        reference = self._references[_uses_sage(name)] = sample(self._patchers[name], self.model.latent)
        self.rows[name]["digest"] = hashlib.sha256(torch.cat(reference.predictions).numpy().tobytes()).hexdigest()

    def time_steps(self, alone: Alone) -> None:
        for name, runs in self._rounds(ROUNDS, STEPS_A_ROUND, "resident_gib", alone).items():
            self.rows[name]["host_ms"] = _median_step(runs, host=True)
            self.rows[name] |= {"step_ms": _median_step(runs), "error": self._error(name, runs[-1])}
            for key in runs[0].counts:
                self.rows[name][key] += sum(run.counts[key] for run in runs)
        self._save(self.rows)

    def time_steps_under_pressure(self, *with_lora: str) -> None:
        with self._ballast():
            timed = self._rounds(PRESSURE_ROUNDS, PRESSURE_STEPS_A_ROUND, "pressure_resident_gib", nullcontext)
            for name, runs in timed.items():
                self.rows[name]["pressure_ms"] = _median_step(runs)
                self.rows[name]["pressure_host_ms"] = _median_step(runs, host=True)
                self._record(name, "eviction", runs, self._references[_uses_sage(name)])
            self._compare(with_lora, "lora under eviction", lambda patcher: variants.with_lora(patcher, self._lora))

    def try_changes(self, *names: str) -> None:
        """What a user changes between runs and that must never compile anything."""
        self._compare(names, "lora", lambda patcher: variants.with_lora(patcher, self._lora))
        self._compare(names, "lora removed")
        self._compare(names, "step count", steps=3)
        for name in names:
            pinned = self._cancel_a_run(self._patchers[name])
            self._record(
                name, "after cancel", [sample(self._patchers[name], self.model.latent)], self._references[False]
            )
            self.rows[name]["changes"]["after cancel"]["pages_left_pinned"] = pinned

    def try_new_graphs(self, *names: str) -> None:
        """What a user changes and that needs new graphs."""
        self._compare(names, "attention override", variants.with_altered_attention)
        self._compare(names, "resolution", latent=self._second_size())
        self._compare(names, "cfg", cfg=3.0)

    def time_second_size(self, *names: str) -> None:
        """From its second size on, the node uses graphs for any size, whose kernels are less specialised."""
        for name in names:
            run = sample(self._timed[name], self._second_size(), 2 * STEPS_A_ROUND)
            self.rows[name]["second_size_ms"] = _median_step([run])

    def _second_size(self) -> tuple[int, ...]:
        *leading, height, width = self.model.latent
        return (*leading, height - 12, width - 16)

    def _rounds(self, rounds: int, steps: int, memory_key: str, alone: Alone) -> dict[str, list[Run]]:
        """Variants take turns, and so do cases, so that a slow spell of the card or the CPU touches them all."""
        runs: dict[str, list[Run]] = {name: [] for name in self._timed}
        for _ in range(rounds):
            with alone():
                for name, patcher in self._timed.items():
                    runs[name].append(sample(patcher, self.model.latent, steps))
                    self.rows[name][memory_key] = patcher.loaded_size() / GIB
        return runs

    def _error(self, name: str, run: Run) -> float | None:
        reference = self._references.get(_uses_sage(name))
        return run.distance_from(reference) if reference else None

    def _compare(self, names: tuple[str, ...], change: str, patch: Any = None, **settings: Any) -> None:
        if not names:
            return
        settings = {"latent": self.model.latent, **settings}
        eager, *compiled = (self.eager, *(self._patchers[name] for name in names))
        if patch:  # Clones of one patched model would share its weights, and hide a patch that only eager applies.
            eager, compiled = patch(eager), [patch(patcher) for patcher in compiled]
        reference = sample(eager, **settings)
        for name, patcher in zip(names, compiled, strict=True):
            self._record(name, change, [sample(patcher, **settings)], reference)
            if patch:
                self.rows[name]["changes"][change]["effect"] = reference.distance_from(self._references[False])

    def _record(self, name: str, change: str, runs: list[Run], reference: Run) -> None:
        counts = {key: sum(run.counts[key] for run in runs) for key in runs[0].counts}
        error = max(run.distance_from(reference) for run in runs)
        self.rows[name].setdefault("changes", {})[change] = {"error": error, **counts}
        self._save(self.rows)

    def _cancel_a_run(self, patcher: Any) -> int | None:
        """The number of pages that stay pinned, where this aimdo can tell."""
        timer = threading.Timer(1.0, comfy.model_management.interrupt_current_processing)
        timer.start()
        try:
            sample(patcher, self.model.latent, steps=200)
        except comfy.model_management.InterruptProcessingException:
            pages = patcher._vbar_get()
            return (
                sum(bool(page & PINNED) for page in pages.get_residency()) if hasattr(pages, "get_residency") else None
            )
        finally:
            timer.cancel()
        raise RuntimeError("The run could not be cancelled.")

    @contextmanager
    def _ballast(self) -> Iterator[None]:
        """A real allocation that leaves room for about a third of the weights."""
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        sample(self.eager, self.model.latent)
        activations = torch.cuda.max_memory_allocated() - held
        self.eager._vbar_get().free_memory(self.eager.model_size() * 2)
        comfy.model_management.soft_empty_cache()
        size = torch.cuda.mem_get_info()[0] - self.eager.model_size() // 3 - activations - SLACK
        ballast = torch.empty(max(size, 0), dtype=torch.uint8, device="cuda")
        try:
            yield
        finally:
            del ballast
            comfy.model_management.soft_empty_cache()


def _uses_sage(name: str) -> bool:
    return name.endswith("+ Sage")


def _median_step(runs: list[Run], *, host: bool = False) -> float:
    # A run's first step also loads the model.
    return 1000 * statistics.median(
        seconds for run in runs for seconds in (run.host_seconds if host else run.seconds)[1:]
    )
