"""Meets a model as it is loaded, and as it passes the stock compile node. Neither loads the compiler's code early."""

import sys
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from compile_kit.runtime.comfyui.probes import (
    COMPILE_KEY,
    COMPILE_NODE,
    COMPILE_SETTINGS,
    MANAGEMENT,
    PAGING,
    SPARE_VRAM,
    STAGE,
)
from compile_kit.runtime.features import Function, Patches, UpstreamChanged, probe, standing_in_for
from compile_kit.runtime.state import runtime

# All that the known node refers to. Its body is replaced, so a node that does more must be left alone.
KNOWN_NAMES = {"clone", "set_torch_compile_wrapper", "skip_torch_compile_dict", "io", "NodeOutput"}


def wrap_load(module: ModuleType, patches: Patches) -> None:
    """Every sampling run loads its model, and only a load changes which layers are paged or patched."""

    def wrapping(stock: Function) -> Function:
        def load(self: Any, *args: Any, **kwargs: Any) -> Any:
            result = stock(self, *args, **kwargs)
            with runtime.features.guarding(PAGING):
                from compile_kit.runtime.comfyui.layers import adopt

                adopt(self.model)
            return result

        return load

    patches.wrap(module.ModelPatcherDynamic, "load", wrapping)


def offer_spare_vram(samplers: ModuleType, patches: Patches) -> None:
    def evictable(device: Any) -> int:
        """Not by aimdo's own count, which prints a warning for each page that a running block has pinned."""
        if not runtime.features.is_on(SPARE_VRAM):
            return 0
        loaded = {patcher.model: patcher for patcher in sys.modules[MANAGEMENT].loaded_models() if patcher}
        return sum(each.loaded_size() for each in loaded.values() if each.is_dynamic() and each.load_device == device)

    def pause_recorder() -> Any:
        """For what we allocate in a run that is not ours, such as the first use of another node's graph."""
        return getattr(sys.modules.get("comfy.model_prefetch"), "pause_malloc_graph", nullcontext)()

    patches.set(runtime, "evictable", evictable)
    patches.set(runtime, "pause_recorder", pause_recorder)


def keep_recorder_off(prefetch: ModuleType, patches: Patches) -> None:
    """From v0.35 on, ComfyUI records a model's allocations. Once one has failed, the next that is freed ends the
    process, unless the recording is ended first. Nor does torch count them, by which we judge the room."""

    def wrapping(stock: Function) -> Function:
        return lambda *args, **kwargs: not (runtime.run.is_fast or runtime.worker.child) and stock(*args, **kwargs)

    if hasattr(prefetch, "malloc_graph_enabled"):
        patches.wrap(prefetch, "malloc_graph_enabled", wrapping)


def watch_for_compile_node(io: ModuleType, patches: Patches) -> None:
    """ComfyUI runs node files by path, which no import hook sees. So the node is caught as its class is made."""
    base = io.ComfyNode
    stock = vars(base).get("__init_subclass__")

    def init_subclass(node: Any, /, **kwargs: Any) -> None:
        (stock.__get__(None, node) if stock else super(base, node).__init_subclass__)(**kwargs)
        if patches.is_in and node.__name__ == "TorchCompileModel" and node.__module__.endswith("nodes_torch_compile"):
            with runtime.features.guarding(COMPILE_NODE):
                _wrap_node(node, io, patches)

    patches.set(base, "__init_subclass__", classmethod(init_subclass))


def _wrap_node(node: Any, io: ModuleType, patches: Patches) -> None:
    """It then keeps dynamic VRAM, and compiles block by block."""
    probe(node, "execute(model, backend)")
    stock = node.execute.__func__
    if unknown := set(stock.__code__.co_names) - KNOWN_NAMES:
        raise UpstreamChanged(f"TorchCompileModel has changed: it now uses {', '.join(sorted(unknown))}")

    @standing_in_for(stock)
    def execute(cls: Any, model: Any, backend: str) -> Any:
        if not runtime.features.is_on(COMPILE_NODE):
            return stock(cls, model, backend)
        from compile_kit.runtime.comfyui.models import BlockCompiler

        clone = model.clone()
        # Under the stock key, so that the last compile node in a chain wins, as it does without us.
        clone.remove_wrappers_with_key(STAGE, COMPILE_KEY)
        clone.add_wrapper_with_key(STAGE, COMPILE_KEY, BlockCompiler(backend))
        settings = {"backend": backend, "options": None, "mode": None, "fullgraph": False, "dynamic": None}
        clone.model_options[COMPILE_SETTINGS] = settings
        return io.NodeOutput(clone)

    patches.set(node, "execute", classmethod(execute))
