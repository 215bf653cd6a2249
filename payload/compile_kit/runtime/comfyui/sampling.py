"""Follows each sampling run: gives it the fast launcher's kernels, or those that its job had before.

Without the fast launcher or a compile node it only counts and times, so results keep their bits.
"""

import inspect
import itertools
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import comfy.model_management
import comfy.ops
import torch
from torch.nn import functional

from compile_kit.runtime import jobs, memory, torch_private
from compile_kit.runtime.cache import cache_folder, start_anew_if_deleted
from compile_kit.runtime.comfyui import attention, kjnodes, probes, queue
from compile_kit.runtime.comfyui.probes import COMPILE_KEY, COMPILE_SETTINGS, OPTIONS, OVERRIDE, STAGE
from compile_kit.runtime.comfyui.stopwatch import Stopwatch
from compile_kit.runtime.features import Function, Patches
from compile_kit.runtime.idle import Kind
from compile_kit.runtime.kernels import finite
from compile_kit.runtime.state import Run, first_line, is_fast, runtime, waits

STOPWATCH_KEY = "comfy-bundle"
SWITCHED_OFF = "the shims that would compile it are off"
# The share of a block's time that its graph is expected to save.
GRAPH_GAIN = 0.12
# Enough to tell one set of LoRAs from another.
PATCHES_IN_A_NAME = 4
HEAD_SIZES = (64, 128)
# For fewer numbers than 8 heads of these hold, ComfyUI chooses its attention in another way.
WARM_UP_TOKENS = 256


def wrap_sampler(samplers: ModuleType, patches: Patches) -> None:
    def wrapping(stock: Function) -> Function:
        def outer_sample(
            self: Any, noise: Any, latent_image: Any, sampler: Any, sigmas: Any, *args: Any, **kwargs: Any
        ) -> Any:
            if not runtime.features.is_on(probes.RUNS):
                return stock(self, noise, latent_image, sampler, sigmas, *args, **kwargs)
            patcher, watch, job, finished = self.model_patcher, Stopwatch(), "", False
            runtime.runs_in_job, runtime.failure = runtime.runs_in_job + 1, ""
            if not runtime.is_sampling and not runtime.is_retrying:
                start_anew_if_deleted()
                if runtime.idle.pending():
                    _prepare_what_repays(patcher.load_device)
            with runtime.sampling(max(len(sigmas) - 1, 1)) as run:
                try:
                    if _is_wanted(self.model_options, watch):
                        job = _name_of_job(self, noise, latent_image, sampler, sigmas)
                        _plan(run, job, patcher, noise)
                        _prepare(run, self.model_options, patcher.model)
                except Exception as error:  # Sampling does not depend on any of it.
                    runtime.say_once(f"A model runs as ComfyUI has set it up: {first_line(error)}")
                try:
                    result = stock(self, noise, latent_image, sampler, sigmas, *args, **kwargs)
                    finished = True
                    return result
                finally:
                    with suppress(RuntimeError):  # After a fault of the card it answers no more, and that matters.
                        _finish(run, job, patcher, watch, finished)

        return outer_sample

    patches.wrap(samplers.CFGGuider, "outer_sample", wrapping)
    patches.set(
        runtime.idle, "check_cancel", lambda: comfy.model_management.throw_exception_if_processing_interrupted()
    )
    patches.set(runtime, "cancel_errors", (comfy.model_management.InterruptProcessingException,))
    patches.set(runtime, "stock_source", Path(str(comfy.ops.__file__)))


def _prepare_what_repays(device: Any) -> None:
    queue.share_card(device)
    with torch.inference_mode(False):  # As in idle time.
        # A trace is of no use while there is no room to compile it.
        but: Kind | None = "tracing" if runtime.worker.is_held else None
        runtime.idle.do_what_repays(but)


def _wrappers(model_options: dict[str, Any]) -> dict[str, Any]:
    wrappers: dict[str, Any] = model_options.setdefault(OPTIONS, {}).setdefault("wrappers", {}).setdefault(STAGE, {})
    return wrappers


def _is_wanted(model_options: dict[str, Any], watch: Stopwatch) -> bool:
    """Whether anything of ours is asked for. `model_options` is this run's own copy, and gets the stopwatch."""
    wrappers, is_on = _wrappers(model_options), runtime.features.is_on
    is_wanted = COMPILE_KEY in wrappers or (is_fast() and is_on(probes.FAST_LAUNCHER))
    if is_wanted or is_on(probes.RUN_RECORD):
        model_options[OPTIONS]["wrappers"][STAGE] = {STOPWATCH_KEY: [watch], **wrappers}
    if not is_wanted and is_fast():
        runtime.run.note("switched-off", SWITCHED_OFF)
    elif not is_wanted:
        runtime.run.note("not-asked", "the workflow has no compile node, and this is not the fast launcher")
    return is_wanted


def _name_of_job(guider: Any, *inputs: Any) -> str:
    patcher, options = guider.model_patcher, guider.model_options
    _, loaded_from, *_ = getattr(patcher, "cached_patcher_init", None) or (None, ())
    files = [Path(argument).name for argument in loaded_from if isinstance(argument, str)]
    patches = getattr(patcher, "patches", {})
    loras = [patches[key] for key in sorted(patches)[:PATCHES_IN_A_NAME]]
    ours = (is_fast(), waits(), COMPILE_KEY in _wrappers(options), options.get(COMPILE_SETTINGS))
    plain = (type(patcher.model), files, loras, guider.conds, getattr(guider, "cfg", None), inputs, ours)
    return jobs.name_of(plain, [options[OPTIONS].get(key) for key in ("patches", "patches_replace", OVERRIDE)])


def _plan(run: Run, job: str, patcher: Any, noise: Any) -> None:
    run.size = (type(patcher.model), noise.shape)
    if not runtime.is_retrying:
        run.earlier = jobs.recall(patcher.load_device, job)
    if run.earlier:
        run.plan.is_stock = run.earlier.is_stock
    elif runtime.is_retrying:
        run.plan.is_stock = True
    elif run.size in runtime.too_tight:
        run.plan.is_stock = memory.spare(patcher.load_device) < runtime.too_tight[run.size] + memory.MARGIN
    run.is_fast = not run.plan.is_stock


def _prepare(run: Run, model_options: dict[str, Any], model: Any) -> None:
    is_on, options, wrappers = runtime.features.is_on, model_options[OPTIONS], _wrappers(model_options)
    if run.plan.is_stock:
        wrappers.pop(COMPILE_KEY, None)
        run.note("out-of-memory", "VRAM ran out at this size while our kernels were at work")
        return
    has_node, nodes_override = COMPILE_KEY in wrappers, options.get(OVERRIDE)
    if is_fast() and is_on(probes.FAST_ATTENTION) and not attention.is_chosen_by(model):
        attention.put_behind_node(options)
    if not is_on(probes.BLOCK_COMPILE):
        run.note(*(("", "") if has_node else ("switched-off", SWITCHED_OFF)))
        return
    from compile_kit.runtime.comfyui.models import BlockCompiler

    # KJNodes' and others' compile nodes leave their settings where ComfyUI's own helper does.
    if (asked := model_options.get(COMPILE_SETTINGS) or {}) or not has_node:
        chosen = (asked.get("backend", "inductor"), asked.get("mode"), asked.get("dynamic"), asked.get("options"))
        wrappers[COMPILE_KEY] = [BlockCompiler(*chosen)]
    if inspect.isfunction(nodes_override):
        kjnodes.allow_tracing(nodes_override)


def _finish(run: Run, job: str, patcher: Any, watch: Stopwatch, finished: bool) -> None:
    finite.collect()
    if any(outcome.task for outcome in run.work):
        saved = GRAPH_GAIN * watch.seconds() / sum(run.work.values())
        for outcome, work in run.work.items():
            runtime.idle.credit(outcome.task, saved * work)
    if job and finished and not run.earlier:
        _, run.plan.reason, run.plan.why = run.summary()
        jobs.remember(patcher.load_device, job, run.plan)
    if runtime.features.is_on(probes.RUN_RECORD):
        runtime.publish(watch.record(run, patcher.model, getattr(patcher, "patches_uuid", None), finished))


def load_ahead_when_idle(samplers: ModuleType, patches: Patches) -> None:
    """ComfyUI is idle after its start, so that no run need load our code, the compilers or CUDA's libraries."""
    if is_fast():
        runtime.idle.add(_load_ahead, _load_ahead, "loading")


def _load_ahead() -> None:
    if runtime.features.is_on(probes.FAST_LAUNCHER):
        device = comfy.model_management.get_torch_device()
        cache_folder(device)
        if runtime.features.is_on(probes.BLOCK_COMPILE):
            import compile_kit.runtime.comfyui.models  # noqa: F401
        load_usual_kernels(device)
        if device.type == "cuda" and runtime.features.is_on(probes.BLOCK_COMPILE):
            runtime.idle.give_way()
            torch_private.import_compiler()
            runtime.idle.aside(torch_private.start_triton)


def load_usual_kernels(device: Any) -> None:
    """CUDA loads each library and each family of kernels at its first call. These are the ones that models share."""
    types = {
        torch.float16: comfy.model_management.should_use_fp16,
        torch.bfloat16: comfy.model_management.should_use_bf16,
    }
    for dtype, size in itertools.product([dtype for dtype, is_used in types.items() if is_used(device)], HEAD_SIZES):
        runtime.idle.give_way()
        x = torch.zeros(1, 8, WARM_UP_TOKENS, size, device=device).to(dtype)
        weight, bias = x[0, 0, :size], x[0, 0, 0]
        functional.conv2d(x, x[..., :3, :3].contiguous())
        normed = functional.rms_norm(functional.layer_norm(x, [size]), [size], bias) * (1 + bias)
        q = functional.linear(functional.linear(normed, weight, bias), weight)
        attended = comfy.ops.scaled_dot_product_attention(q, q, q)
        torch.cat(
            [torch.addcmul(x, functional.silu(bias), attended), functional.gelu(x, approximate="tanh")], 2
        ).float()
