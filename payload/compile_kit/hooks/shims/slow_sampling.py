"""Follows each sampling run: gives it the fast launcher's kernels, records what ran, and uses the idle time after it.

Without the fast launcher or a compile node it only counts and times, so results keep their bits.
"""

import importlib
import inspect
import statistics
import sys
import threading
import time
import weakref
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch

from compile_kit.hooks import last_run
from compile_kit.hooks.shims import status
from compile_kit.hooks.shims.aimdo_recompiles import state as paging
from compile_kit.hooks.shims.kernels import finite, warm_up
from compile_kit.hooks.shims.runs import chores, current, settings
from compile_kit.hooks.shims.wrapping import Function, require_function, standing_in_for

SHIM = "slow-sampling"
# ComfyUI's names for the wrappers of `apply_model`, for the compile node's among them, and for that node's settings.
STAGE, COMPILE_KEY, COMPILE_SETTINGS = "apply_model", "torch.compile", "torch_compile_kwargs"
OVERRIDE = "optimized_attention_override"

# For each model and shape of latent, what a call took when nothing of ours was at work.
_eager_ms: weakref.WeakKeyDictionary[Any, dict[Any, float]] = weakref.WeakKeyDictionary()


def wrap_sampler(samplers: ModuleType) -> None:
    stock = require_function(samplers.CFGGuider, "outer_sample", "self", "noise", "latent_image", "sampler", "sigmas")

    @standing_in_for(stock)
    def outer_sample(
        self: Any, noise: Any, latent_image: Any, sampler: Any, sigmas: Any, *args: Any, **kwargs: Any
    ) -> Any:
        model, watch, finished = self.model_patcher.model, _Stopwatch(), False
        with current.sampling(max(len(sigmas) - 1, 1)) as run:
            try:
                _prepare(self.model_options, model, watch)
            except Exception as error:  # Sampling does not depend on any of it.
                status.say_once(SHIM, f"a model runs as ComfyUI has set it up: {status.first_line(error)}")
            try:
                result = stock(self, noise, latent_image, sampler, sigmas, *args, **kwargs)
                finished = True
                return result
            finally:
                with suppress(RuntimeError):  # After a fault of the card it answers no more, and that fault matters.
                    finite.collect()
                    _publish(run, model, watch, finished)

    samplers.CFGGuider.outer_sample = outer_sample
    _count(sys.modules.get("comfy.ops"), "scaled_dot_product_attention", "PyTorch")
    for name in ("int8_attention", "int8_attention_from_prequantized"):
        _count(sys.modules.get("comfy_kitchen"), name, "comfy-kitchen")
    if settings.is_fast():
        chores.add(SHIM, _load_ahead)


def _load_ahead() -> None:
    """ComfyUI is idle after its start, so the first run need not pay for this."""
    from compile_kit.hooks.shims.runs import measurements

    device = sys.modules["comfy.model_management"].get_torch_device()
    measurements.folder(device)
    if paging.is_active():
        importlib.import_module("compile_kit.hooks.shims.aimdo_recompiles.blocks")
    warm_up.load_usual_kernels(device)


def _count(module: ModuleType | None, name: str, attention: str) -> None:
    if (stock := getattr(module, name, None)) is None:
        return

    @standing_in_for(stock)
    def counted(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and current.is_sampling():
            current.run().attention_calls[attention] += 1
        return stock(*args, **kwargs)

    vars(counted)["counts"] = attention
    setattr(module, name, counted)


def _prepare(model_options: dict[str, Any], model: Any, watch: "_Stopwatch") -> None:
    """`model_options` is this run's own copy."""
    options = model_options.setdefault("transformer_options", {})
    wrappers = options.setdefault("wrappers", {}).setdefault(STAGE, {})
    # Outermost, so that chores are done while no wrapper has changed the model.
    wrappers = options["wrappers"][STAGE] = {SHIM: [watch], **wrappers}
    if settings.is_fast() and OVERRIDE not in options and not _chooses_its_attention(model):
        from compile_kit.hooks.shims.kernels.attention import override

        options[OVERRIDE] = override
    if COMPILE_KEY not in wrappers and not settings.is_fast():
        return
    if not paging.is_active():
        reason = f"the shim {paging.SHIM} is not at work"
        current.run().note(*(("compiled", "") if COMPILE_KEY in wrappers else ("eager", reason)))
        return
    from compile_kit.hooks.shims.aimdo_recompiles.blocks import BlockCompiler
    from compile_kit.hooks.shims.sage_graph_break import allow_tracing

    # KJNodes' and others' compile nodes leave their settings where ComfyUI's own helper does.
    if (asked := model_options.get(COMPILE_SETTINGS)) or COMPILE_KEY not in wrappers:
        asked = asked or {}
        chosen = (asked.get("backend", "inductor"), asked.get("mode"), asked.get("dynamic"), asked.get("options"))
        wrappers[COMPILE_KEY] = [BlockCompiler(*chosen)]
    if inspect.isfunction(options.get(OVERRIDE)):
        allow_tracing(options[OVERRIDE])


def _chooses_its_attention(model: Any) -> bool:
    """A checkpoint may name an attention, which an override would silence."""
    return any(type(part).__name__ == "ComfyAttention" and part.function for part in model.modules())


class _Stopwatch:
    """A wrapper for `apply_model`. It never waits for the card during the run."""

    def __init__(self) -> None:
        self._marks: list[tuple[Any, Any]] = []
        self._last_call = time.perf_counter()
        self._thread = threading.get_ident()
        self.shape: Any = None

    def __call__(self, executor: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == self._thread:
            chores.earn(time.perf_counter() - self._last_call)
            self._last_call = time.perf_counter()
        start = self._mark(x.device)
        result = executor(x, *args, **kwargs)
        self._marks.append((start, self._mark(x.device)))
        self.shape = x.shape
        return result

    @staticmethod
    def _mark(device: Any) -> Any:
        if device.type != "cuda":
            return time.perf_counter()
        return torch.cuda.current_stream(device).record_event(torch.cuda.Event(enable_timing=True))

    def median_ms(self) -> float | None:
        """The first call also loads the model."""
        times = []
        for start, end in self._marks[1:]:
            if isinstance(end, float):
                times.append(1000 * (end - start))
            else:
                end.synchronize()
                times.append(start.elapsed_time(end))
        return statistics.median(times) if times else None


def _publish(run: current.Sampling, model: Any, watch: _Stopwatch, finished: bool) -> None:
    state, reason = run.summary()
    step_ms, known = watch.median_ms(), _eager_ms.setdefault(model, {})
    eager_ms = known.get(watch.shape)
    if step_ms and state != "compiled" and set(run.attention_calls) <= {"PyTorch"}:
        known[watch.shape], eager_ms = step_ms, None
    last_run.publish(last_run.Run(type(model).__name__, state, reason, run.attention(), step_ms, eager_ms, finished))


def wrap_queue(execution: ModuleType) -> None:
    if not hasattr(execution, "PromptQueue"):  # Some other module of that name.
        return
    stock: Function = require_function(execution.PromptQueue, "get", "self", "timeout", exact=True)

    @standing_in_for(stock)
    def get(self: Any, timeout: float | None = None) -> Any:
        with suppress(RuntimeError):
            finite.collect()  # For nodes with a sampler of their own.
        deadline = None if timeout is None else time.monotonic() + timeout
        while chores.pending():
            if (item := stock(self, chores.POLL_SECONDS)) is not None:
                return item
            chores.do_next()
            # The caller has work of its own when its time is up or a flag is set, such as unloading the models.
            if deadline is not None and (time.monotonic() >= deadline or getattr(self, "flags", None)):
                return stock(self, 0)
        return stock(self, None if deadline is None else max(deadline - time.monotonic(), 0))

    execution.PromptQueue.get = get
