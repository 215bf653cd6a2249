"""The ways to start or patch a model. A patch returns a clone, as a node does."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import comfy.ldm.modules.attention
import comfy.sd
import torch

from compile_kit.environment import FAST_VARIABLE
from compile_kit.runtime.state import WAIT_VARIABLE

from .comfyui import load_node_file


def fast_launcher() -> AbstractContextManager[Any]:
    """With the setting to wait, under which even a slower graph is used."""
    return mock.patch.dict(os.environ, {FAST_VARIABLE: "1", WAIT_VARIABLE: "1"})


def with_kitchens_attention(patcher: Any) -> Any:
    """What `--use-ck-attention` selects, for one clone."""
    function = comfy.ldm.modules.attention.attention_comfy_kitchen_int8

    def override(stock: Any, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    vars(override)["container_function"] = function.container_function
    return _with_override(patcher, override)


def with_launchers_attention(patcher: Any) -> Any:
    from compile_kit.runtime.comfyui.attention import override

    return _with_override(patcher, override)


def with_altered_attention(patcher: Any) -> Any:
    return _with_override(patcher, _altered_attention)


def _altered_attention(stock: Any, *args: Any, **kwargs: Any) -> Any:
    return -stock(*args, **kwargs)


def _with_override(patcher: Any, override: Any) -> Any:
    clone = patcher.clone()
    clone.model_options["transformer_options"]["optimized_attention_override"] = override
    return clone


def with_lora(patcher: Any, lora: dict[str, Any]) -> Any:
    return comfy.sd.load_lora_for_models(patcher, None, lora, 1.0, 0.0)[0]


@contextmanager
def hooks_on(patcher: Any) -> Iterator[None]:
    """On the widest linear layer of each block."""
    from compile_kit.runtime.comfyui.models import find_blocks

    handles = []
    for block in find_blocks(patcher.model.diffusion_model):
        if layers := [layer for layer in block.modules() if hasattr(layer, "out_features")]:
            handles.append(max(layers, key=lambda layer: layer.out_features).register_forward_hook(_negated))
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def _negated(layer: Any, inputs: Any, output: Any) -> Any:
    return torch.neg(output)


def stock_node(patcher: Any, comfyui: Path) -> Any:
    node = load_node_file(comfyui / "comfy_extras" / "nodes_torch_compile.py").TorchCompileModel
    return node.execute(patcher, "inductor").result[0]


def kjnodes_sage(patcher: Any, kjnodes: Path) -> Any:
    return _kjnodes(kjnodes).PathchSageAttentionKJ().patch(patcher, "auto")[0]


def kjnodes_compile(patcher: Any, kjnodes: Path) -> Any:
    return (
        _kjnodes(kjnodes)
        .TorchCompileModelAdvanced()
        .patch(patcher, "inductor", False, "default", "false", 64, True, False)[0]
    )


def _kjnodes(folder: Path) -> Any:
    return load_node_file(folder / "nodes" / "model_optimization_nodes.py")
