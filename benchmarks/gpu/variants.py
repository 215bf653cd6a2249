"""The ways to compile or patch a model. Each returns a clone, as a node does."""

import functools
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import comfy.ldm.modules.attention
import comfy.sd
import torch
from comfy_api.torch_helpers import set_torch_compile_wrapper

from .comfyui import load_node_file


def full_graphs() -> AbstractContextManager[Any]:
    """The stock node has no `fullgraph` input. If its first run is inside this, it has that setting for good."""
    return mock.patch.object(torch, "compile", functools.partial(torch.compile, fullgraph=True))


def stock_node(patcher: Any, comfyui: Path, backend: str = "inductor") -> Any:
    node = load_node_file(comfyui / "comfy_extras" / "nodes_torch_compile.py").TorchCompileModel
    return node.EXECUTE_NORMALIZED(model=patcher, backend=backend).result[0]


def kjnodes_node(patcher: Any, kjnodes: Path) -> Any:
    node = load_node_file(kjnodes / "nodes" / "model_optimization_nodes.py").TorchCompileModelAdvanced()
    return node.patch(
        patcher,
        backend="inductor",
        fullgraph=True,
        mode="default",
        dynamic="false",
        dynamo_cache_size_limit=64,
        compile_transformer_blocks_only=True,
        debug_compile_keys=False,
    )[0]


def each_block(patcher: Any, *, fullgraph: bool = True, mode: str | None = None) -> Any:
    """What third-party compile nodes do: torch.compile on every block, through ComfyUI's helper."""
    lists = patcher.get_model_object("diffusion_model").named_children()
    keys = [
        f"diffusion_model.{name}.{i}" for name, child in lists if name.endswith("blocks") for i in range(len(child))
    ]
    clone = patcher.clone()
    set_torch_compile_wrapper(clone, backend="inductor", keys=keys, fullgraph=fullgraph, mode=mode, dynamic=False)
    return clone


def whole_model(patcher: Any) -> Any:
    clone = patcher.clone()
    # Inductor otherwise skips a rounding in Flux's guidance embedding, which changes the result far beyond noise.
    set_torch_compile_wrapper(clone, backend="inductor", fullgraph=True, options={"emulate_precision_casts": True})
    return clone


def with_lora(patcher: Any, lora: dict[str, Any]) -> Any:
    return comfy.sd.load_lora_for_models(patcher, None, lora, 1.0, 0.0)[0]


def with_sage(patcher: Any) -> Any:
    """The function that --use-sage-attention selects, chosen for one clone so that one process can compare both."""
    return _with_override(patcher, _sage_attention)


def with_altered_attention(patcher: Any) -> Any:
    return _with_override(patcher, _altered_attention)


def _sage_attention(stock: Any, *args: Any, **kwargs: Any) -> Any:
    return comfy.ldm.modules.attention.attention_sage(*args, **kwargs)


def _altered_attention(stock: Any, *args: Any, **kwargs: Any) -> Any:
    return -stock(*args, **kwargs)


def _with_override(patcher: Any, override: Any) -> Any:
    clone = patcher.clone()
    clone.model_options["transformer_options"]["optimized_attention_override"] = override
    return clone
