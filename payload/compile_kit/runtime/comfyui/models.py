"""Compiles a diffusion model block by block: one graph serves all blocks of a kind, so compiling is quick."""

import functools
import threading
from contextlib import nullcontext
from typing import Any

import comfy.model_management
import torch

from compile_kit.runtime.blocks.call import Host
from compile_kit.runtime.blocks.running import call_block, stay_eager
from compile_kit.runtime.comfyui import attention, kjnodes, layers, paging
from compile_kit.runtime.comfyui.probes import ATTENTION, BLOCK_COMPILE, OPTIONS, OVERRIDE, PAGING, UNET_GRAPHS
from compile_kit.runtime.compiler.trace import Request
from compile_kit.runtime.state import runtime

# Where a UNet's block is in the model. Its code looks this up among the patches, so each place would get its own graph.
PLACE = ("block", "block_index", "transformer_index")


def find_blocks(diffusion_model: Any) -> list[Any]:
    """The members of the model's own module lists, if they are most of the model. A UNet's lists hold sequences that
    it steps through itself, and its blocks are in the lists inside those."""
    blocks = _listed(diffusion_model)
    if 2 * sum(map(_size, blocks)) <= _size(diffusion_model):
        blocks = _listed_within(diffusion_model)
    return list(dict.fromkeys(blocks))


def _blocks_of(diffusion_model: Any) -> list[Any]:
    if diffusion_model not in runtime.blocks:
        runtime.blocks[diffusion_model] = find_blocks(diffusion_model)
    return runtime.blocks[diffusion_model]


def _listed(module: Any) -> list[Any]:
    lists = (child for child in module.children() if isinstance(child, torch.nn.ModuleList))
    return [block for members in lists for block in members if _is_block(block)]


def _listed_within(module: Any) -> list[Any]:
    if isinstance(module, torch.nn.ModuleList) and (blocks := list(filter(_is_block, module))):
        return blocks
    return [block for child in module.children() for block in _listed_within(child)]


def _is_block(module: Any) -> bool:
    return (
        isinstance(module, torch.nn.Module)
        and not isinstance(module, torch.nn.Sequential)
        and type(module).forward is not torch.nn.Module.forward
        and any(True for _ in module.children())
    )


def _size(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


class BlockCompiler:
    """A wrapper for ComfyUI's `apply_model`. Clones share one model, so its blocks are compiled only during a call."""

    def __init__(self, backend: str, mode: str | None = None, dynamic: bool | None = None, options: Any = None) -> None:
        # No guard is filtered out: the nodes' filter makes a graph ignore patches that are attached later.
        kept = {name: value for name, value in (options or {}).items() if name != "guard_filter_fn"}
        self._request = Request(backend, mode, dynamic, kept, counters=("block_index",))

    def __call__(self, executor: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        with nullcontext() if runtime.is_sampling else runtime.sampling():
            # With hooks or several GPUs, ComfyUI runs a copy of the model that the node was given.
            model = executor.class_obj.diffusion_model
            if obstacle := _obstacle(model):
                stay_eager(type(model).__name__, obstacle)
                return executor(x, *args, **kwargs)
            _adopt_once(model)
            # Other nodes patch a block by giving it a `forward` of its own.
            patched = {block: vars(block).get("forward") for block in _blocks_of(model)}
            try:
                for block in patched:
                    vars(block)["forward"] = functools.partial(
                        call_block, HOST, self._request, block, block.forward, x.device
                    )
                return executor(x, *args, **kwargs)
            finally:
                for block, forward in patched.items():
                    vars(block).pop("forward", None)
                    if forward is not None:
                        vars(block)["forward"] = forward


def _obstacle(model: Any) -> str | None:
    if not runtime.features.is_on(BLOCK_COMPILE):
        return "compiling by block has stepped aside"
    if not _blocks_of(model):
        return "it is not made of repeated blocks"
    if comfy.model_management.in_training:
        return "it is being trained"
    if threading.get_ident() != runtime.run.thread:
        return "it runs in several threads, and Dynamo in only one"
    return None


def _adopt_once(model: Any) -> None:
    """A model with dynamic VRAM was adopted when it was loaded. Others are left alone until they are compiled."""
    if model not in runtime.run.choices.models:
        runtime.run.choices.models.add(model)
        runtime.run.blocks = len(_blocks_of(model))
        if not any(hasattr(layer, "_v") for layer in model.modules()):
            with runtime.features.guarding(PAGING):
                layers.adopt(model)


def _objection_of_a_patch(block: Any) -> str | None:
    reasons = (getattr(vars(layer).get("forward"), kjnodes.EAGER_BECAUSE, None) for layer in block.modules())
    return next(filter(None, reasons), None)


def _without_place(block: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a UNet's block, less its place where no patch can ask for that."""
    options = kwargs.get(OPTIONS)
    if (type(block).__module__, type(block).__name__) != (ATTENTION, "BasicTransformerBlock"):
        return kwargs
    if not options or not options.get("block") or not runtime.features.is_on(UNET_GRAPHS):
        return kwargs
    places = (options["block"], (*options["block"], options.get("block_index", 0)))
    is_replaced = any(place in table for table in options.get("patches_replace", {}).values() for place in places)
    is_patched = any(name.startswith(("attn", "middle")) for name in options.get("patches", ()))
    if is_replaced or is_patched or options.get(OVERRIDE, attention.override) is not attention.override:
        return kwargs
    left_out = (*PLACE, "patches", "patches_replace")
    return kwargs | {OPTIONS: {key: value for key, value in options.items() if key not in left_out}}


HOST = Host(
    hoisted=paging.hoistable_layers,
    paged=paging.weights_in_slots,
    pages_itself=paging.pages_itself,
    obstacle=_objection_of_a_patch,
    traced_keywords=_without_place,
    # Models pass tensors in small classes of their own.
    holds_tensors=lambda value: type(value).__module__.startswith("comfy.ldm.") and hasattr(value, "__slots__"),
)
