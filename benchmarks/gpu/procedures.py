"""The steps of each case. Each `with alone()` waits until no other case is using the GPU."""

import comfy.ldm.modules.attention
import torch

from . import variants
from .cases import (
    AIMDO_OFF,
    EAGER,
    FULLGRAPH,
    KJNODES,
    LAYER_OPS,
    NODE,
    SAGE,
    STOCK_NODE,
    STORM,
    WHOLE_MODEL,
    Settings,
)
from .experiment import Experiment
from .turns import Alone

# The limit that third-party compile nodes set.
torch._dynamo.config.cache_size_limit = 64


def shimmed(experiment: Experiment, settings: Settings, alone: Alone) -> None:
    """Every graph is compiled under `fullgraph`. The same graphs are timed without it, as the nodes run them."""
    eager = experiment.eager
    nodes = variants.stock_node(eager, settings.comfyui), variants.stock_node(eager, settings.comfyui)
    per_block = variants.each_block(eager), variants.each_block(eager, fullgraph=False)
    with variants.full_graphs():
        experiment.add(NODE, *nodes)  # First, so that its first step includes the upload, as the stock node's does.
    experiment.add_eager(EAGER)
    experiment.add(LAYER_OPS, *per_block)
    experiment.add(LAYER_OPS + FULLGRAPH, per_block[0])
    if comfy.ldm.modules.attention.SAGE_ATTENTION_IS_AVAILABLE:
        experiment.add_eager(EAGER + SAGE)
        experiment.add(NODE + SAGE, *map(variants.with_sage, nodes))
        experiment.add(LAYER_OPS + SAGE, *map(variants.with_sage, per_block))
    _measure(experiment, alone, NODE, LAYER_OPS)
    experiment.try_new_graphs(NODE)
    with alone():
        experiment.time_second_size(EAGER, NODE)


def stock(experiment: Experiment, settings: Settings, alone: Alone) -> None:
    node = variants.stock_node(experiment.eager, settings.comfyui)
    experiment.add(STOCK_NODE, node)
    experiment.add(AIMDO_OFF, variants.each_block(node, fullgraph=False))
    experiment.time_steps(alone)


def storm(experiment: Experiment, settings: Settings, alone: Alone) -> None:
    experiment.add(STORM, variants.each_block(experiment.eager, fullgraph=False))
    experiment.add_eager(EAGER)
    experiment.time_steps(alone)


def node_alone(experiment: Experiment, settings: Settings, alone: Alone) -> None:
    with variants.full_graphs():
        experiment.add(NODE, variants.stock_node(experiment.eager, settings.comfyui))
    experiment.add_eager(EAGER)
    _measure(experiment, alone, NODE)


def kjnodes(experiment: Experiment, settings: Settings, alone: Alone) -> None:
    assert settings.kjnodes
    experiment.add_eager(EAGER)  # Before the node, so that it puts its own wrappers around the shim's.
    experiment.add(KJNODES, variants.kjnodes_node(experiment.eager, settings.kjnodes))
    _measure(experiment, alone, KJNODES)


def whole_model(experiment: Experiment, settings: Settings, alone: Alone) -> None:
    experiment.add(WHOLE_MODEL, variants.whole_model(experiment.eager))
    experiment.add_eager(EAGER)
    _measure(experiment, alone, WHOLE_MODEL)


def cudagraphs(experiment: Experiment, settings: Settings, alone: Alone) -> None:
    """Both ways of asking for CUDA graphs, under the allocator and the evictions that would crash them."""
    experiment.add_eager(EAGER)
    experiment.add(f"{NODE}, backend cudagraphs", variants.stock_node(experiment.eager, settings.comfyui, "cudagraphs"))
    experiment.add(f"{LAYER_OPS}, reduce-overhead", variants.each_block(experiment.eager, mode="reduce-overhead"))
    _measure(experiment, alone)


def _measure(experiment: Experiment, alone: Alone, *compiled: str) -> None:
    experiment.time_steps(alone)
    with alone():
        experiment.time_steps_under_pressure(*compiled)
    experiment.try_changes(*compiled)
