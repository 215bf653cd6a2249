"""Compiles a program with Inductor, on tensors that have a shape but no memory."""

import importlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch._inductor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import LocalSource
from torch._inductor import exc
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.fx.node import map_aggregate

from compile_kit.hooks.shims.graphs.programs import Earlier, Program, Step

# Each of these would time kernels: here, on a card that is busy and full, or later in the user's run.
OPTIONS = {
    "triton.autotune_at_compile_time": False,
    "triton.autotune_pointwise": False,
    "dynamic_scale_rblock": False,
    "shape_padding": False,
}
# comfy-kitchen's operators of these kinds are a few multiplications, which Inductor can fuse with their neighbours.
FUSIBLE_KINDS = ("rope", "adaln")


def compile_to(path: Path, program: Program, sizes: Sequence[int], options: dict[str, Any]) -> str:
    """Returns the condition on the sizes under which the result is right."""
    shapes = ShapeEnv()
    mode = FakeTensorMode(shape_env=shapes)
    symbols = {
        symbol: _symbolic(shapes, size, LocalSource(f"t{index}"))
        for index, (symbol, size) in enumerate(zip(program.symbols, sizes, strict=True))
    }
    with torch.no_grad():
        # Only the operators' Python forms can work on sizes that are symbols.
        with mode, enable_python_dispatcher():
            inputs = program.examples(symbols)
            graph = make_fx(lambda *values: _interpret(program, list(values)))(*inputs)
        with torch._guards.tracing(torch._guards.TracingContext(mode)), _terse_inductor():
            compiled = torch._inductor.standalone_compile(
                graph, inputs, dynamic_shapes="from_tracing_context", options={"config_patches": OPTIONS | options}
            )
    compiled.save(path=str(path))
    return shapes.produce_guards_expression(list(symbols.values()), ignore_static=False) or "True"


def _terse_inductor() -> AbstractContextManager[Any]:
    """For a log line that is off, Inductor spells out all that leads to a custom operator. That can take minutes."""
    return mock.patch.object(exc.OperatorIssue, "operator_str", staticmethod(lambda target, *inputs: str(target)))


def _symbolic(shapes: Any, size: int, source: Any) -> Any:
    # Sizes that are equal share a symbol. The condition then says so, and the kernels are simpler.
    symbol = shapes.create_symbol(size, source, DimDynamic.DUCK, positive=True if size > 0 else None)
    return shapes.create_symintnode(symbol, hint=size, source=source)


def _interpret(program: Program, values: list[Any]) -> Any:
    def filled(part: Any) -> Any:
        return map_aggregate(part, lambda item: values[item.index] if isinstance(item, Earlier) else item)

    for step in program.steps:
        args, kwargs = filled(step.args), filled(step.kwargs)
        if isinstance(step.target, str):
            result = getattr(args[0], step.target)(*args[1:], **kwargs)
        elif (plain := _in_plain_torch(step)) is None:
            result = step.target(*args, **kwargs)
        elif not _name(step).endswith("_"):
            result = plain(*args, **kwargs)
        else:
            # Written back into a view, the result would copy the whole tensor behind it. So later steps read the new
            # value instead. Code that relies on the write in another way fails its comparison with eager.
            result, written = None, plain(*args, **kwargs)
            for place, value in zip(step.args, written if isinstance(written, tuple) else [written], strict=False):
                values[place.index] = value
        values.append(result)
    return filled(program.outputs)


def _name(step: Step) -> str:
    return str(step.target).removesuffix(".default")


def _in_plain_torch(step: Step) -> Any:
    namespace, _, name = _name(step).partition(".")
    if namespace != "comfy_kitchen" or not any(kind in name for kind in FUSIBLE_KINDS):
        return None
    return getattr(importlib.import_module("comfy_kitchen.backends.eager"), name.removesuffix("_"), None)
