"""A traced graph as plain data, which another process can compile with no model, weight or custom node."""

import hashlib
import importlib
import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_aggregate
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis


class NotPortable(Exception):
    pass


@dataclass(frozen=True)
class Earlier:
    """The value of an input or a step, by its place among both."""

    index: int


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: Any
    device: Any


@dataclass(frozen=True)
class Step:
    """`target` is a function, or the name of a method of the first argument."""

    target: Any
    args: Any
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Program:
    """Sizes that may vary are SymPy expressions. `symbols` gives each symbol the place of the input that holds it."""

    inputs: tuple[Any, ...]
    symbols: dict[Any, int]
    steps: tuple[Step, ...]
    outputs: Any

    def sizes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        return tuple(inputs[place] for place in self.symbols.values())

    def examples(self, sizes: dict[Any, Any]) -> list[Any]:
        """Its inputs, given each symbol's size. The tensors' memory is not filled."""
        return [_example(described, sizes) for described in self.inputs]

    def pickled(self) -> bytes:
        stream = io.BytesIO()
        pickler = _Pickler(stream)
        pickler.fast = True  # Without its memo, equal programs give equal bytes.
        try:
            pickler.dump(self)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise NotPortable(str(error)) from error
        return stream.getvalue()

    def digest(self) -> str:
        return hashlib.sha256(self.pickled()).hexdigest()[:24]


def _example(described: Any, symbols: dict[Any, Any]) -> Any:
    if isinstance(described, TensorInput):
        shape, strides = ([_example(size, symbols) for size in sizes] for sizes in (described.shape, described.strides))
        return torch.empty_strided(shape, strides, dtype=described.dtype, device=described.device)
    return described if isinstance(described, int) else sympy_interp(PythonReferenceAnalysis, symbols, described)


def program_of(graph_module: Any) -> Program:
    nodes = list(graph_module.graph.nodes)
    holders = [node for node in nodes if node.op == "placeholder"]
    calls = [node for node in nodes if node.op in ("call_function", "call_method")]
    if len(holders) + len(calls) + 1 != len(nodes):
        raise NotPortable("its graph holds constants or subgraphs")
    if any("triton_kernel" in str(node.target) for node in calls):
        raise NotPortable("a node has put a Triton kernel of its own into it")
    places = {node: Earlier(index) for index, node in enumerate([*holders, *calls])}

    def plain(values: Any) -> Any:
        return map_aggregate(values, lambda value: places[value] if isinstance(value, torch.fx.Node) else value)

    inputs = tuple(_describe(node.meta["example_value"]) for node in holders)
    symbols = {value: place for place, value in enumerate(inputs) if getattr(value, "is_Symbol", False)}
    steps = tuple(Step(node.target, plain(node.args), dict(plain(node.kwargs))) for node in calls)
    return Program(inputs, symbols, steps, plain(nodes[-1].args[0]))


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        shape, strides = (tuple(map(_describe, sizes)) for sizes in (value.shape, value.stride()))
        return TensorInput(shape, strides, value.dtype, value.device)
    if isinstance(value, torch.SymInt):
        return int(value.node.expr) if value.node.expr.is_number else value.node.expr
    if isinstance(value, int):
        return value
    raise NotPortable(f"its graph takes a {type(value).__name__}")


# What defines the operators of each namespace.
OPERATOR_MODULES = {
    "comfy_bundle": (
        "compile_kit.hooks.shims.aimdo_recompiles.layer_ops",
        "compile_kit.hooks.shims.kernels.attention",
        "compile_kit.hooks.shims.kernels.int8",
        "compile_kit.hooks.shims.sage_graph_break",
    ),
    "comfy_kitchen": ("comfy_kitchen",),
}


def operator_named(name: str) -> Any:
    found = torch.ops
    for module in OPERATOR_MODULES.get(name.partition(".")[0], ()):
        importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return operator_named, (str(value),)
        return NotImplemented
