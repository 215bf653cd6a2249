"""If VRAM runs out while anything of ours is at work, that work stops and ComfyUI's own is done again as stock.

A sampler starts again from its first step, since caches and other patches keep state that half a step has changed.
"""

import gc
from types import ModuleType
from typing import Any

import comfy.model_management
import torch

from compile_kit.runtime import memory
from compile_kit.runtime.comfyui import probes
from compile_kit.runtime.features import Function, Patches
from compile_kit.runtime.state import runtime


def wrap_sampler(samplers: ModuleType, patches: Patches) -> None:
    def wrapping(stock: Function) -> Function:
        def sample(self: Any, *args: Any, **kwargs: Any) -> Any:
            device, before = self.model_patcher.load_device, runtime.last_run
            generators = [torch.default_generator]
            generators += [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
            states = [generator.get_state() for generator in generators]
            try:
                return stock(self, *args, **kwargs)
            except Exception as error:
                run, had_worker = runtime.last_run, bool(runtime.worker.child)
                # Also a run that we have left to stock: it is near the limit, where a plain run fits only by luck.
                is_ours = had_worker or (run is not before and (run.is_fast or run.plan.is_stock))
                if not is_ours or not memory.is_exhausted(error) or runtime.is_sampling:
                    raise
                if run.plan.is_stock:  # The allocation recorder may be on, and must end before a tensor is freed.
                    clean_up()
            # Out here, the traceback no longer holds the failed step's tensors.
            _make_room()
            if not had_worker:
                runtime.too_tight[run.size] = memory.spare(device)
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
            runtime.is_retrying = True
            try:
                with memory.in_step_with_card(device):
                    return stock(self, *args, **kwargs)
            finally:
                runtime.is_retrying = False

        return sample

    patches.wrap(samplers.CFGGuider, "sample", wrapping)


def wrap_nodes(execution: ModuleType, patches: Patches) -> None:
    """Beside any other node, only the compiling process is ours."""

    def wrapping(stock: Function) -> Function:
        async def get_output_data(*args: Any, **kwargs: Any) -> Any:
            try:
                return await stock(*args, **kwargs)
            except Exception as error:
                if not runtime.worker.child or not memory.is_exhausted(error):
                    raise
            _make_room()
            with memory.in_step_with_card(comfy.model_management.get_torch_device()):
                return await stock(*args, **kwargs)

        return get_output_data

    patches.wrap(execution, "get_output_data", wrapping)


def _make_room() -> None:
    runtime.say_once("VRAM ran out while our own work was on. That work has stopped, and the node runs again as stock.")
    runtime.worker.only_when_idle |= bool(runtime.worker.child)
    runtime.worker.hold()
    comfy.model_management.discard_cuda_async_error()
    gc.collect()
    clean_up()
    comfy.model_management.soft_empty_cache()


def clean_up() -> None:
    if runtime.features.is_on(probes.NODE_CLEAN_UP) and comfy.memory_management.aimdo_enabled:
        finish_node()


def finish_node() -> None:
    """What ComfyUI does after each node under dynamic VRAM, in its later order, which first ends any recording."""
    import comfy.model_prefetch
    import comfy_aimdo.model_vbar

    comfy.model_prefetch.cleanup_prefetch_queues()
    comfy.model_management.reset_cast_buffers()
    comfy_aimdo.model_vbar.vbars_reset_watermark_limits()
