"""Has Dynamo make one graph of a call, and later finds that graph again without ever tracing unasked.

Only a whole call with no effect on Python's objects is taken. It can then be traced at any time, and be run beside
the eager code for comparison, without a patch or a cache noticing.
"""

import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

import torch

from compile_kit.runtime import torch_private
from compile_kit.runtime.cache import cache_folder, digest
from compile_kit.runtime.compiler.checking import checked_by_caller
from compile_kit.runtime.compiler.cpu_graphs import has_cpp_compiler
from compile_kit.runtime.compiler.graph import BackgroundBuilds, Graph, Unchecked
from compile_kit.runtime.compiler.program import program_of
from compile_kit.runtime.features import Function
from compile_kit.runtime.kernels import int8
from compile_kit.runtime.state import Build, Tracer, runtime, waits
from compile_kit.system.files import write_atomically

# Blocks of a kind share one cache of graphs across sizes, batch sizes, patches and models. Dynamo allows it 8.
GRAPHS_PER_CLASS = 64
NO_GRAPH = object()


class HasEffects(Exception):
    pass


@dataclass(frozen=True)
class Request:
    """What a compile node asks for. `counters` are keys whose numbers differ from block to block."""

    backend: Any = "inductor"
    mode: str | None = None
    dynamic: bool | None = None
    options: dict[str, Any] = field(default_factory=dict)
    counters: tuple[str, ...] = ()

    def is_for_background(self, device: Any) -> bool:
        """Other backends are quick, other modes time kernels on real tensors, and the CPU has no core to spare."""
        is_plain = self.backend == "inductor" and self.mode in (None, "default")
        needs_real_tensors = self.options.get("max_autotune") or self.options.get(torch_private.CUDA_GRAPHS)
        is_possible = is_plain and not needs_real_tensors and torch_private.can_compile_to_file()
        return is_possible and (device.type == "cuda" or waits() is False)

    def makes_kernels(self, device: Any) -> bool:
        needs_cpp = self.backend == "inductor" and device.type == "cpu" and not self.options.get(torch_private.NO_CPP)
        return not needs_cpp or has_cpp_compiler()


def _entry(forward: Function, args: Any, kwargs: Any) -> Any:
    return forward(*args, **kwargs) if torch.compiler.is_compiling() else NO_GRAPH


def new_tracer(request: Request, device: Any, kind: str = "") -> Tracer:
    """Its `run` and `trace` take a function, its arguments and its keywords. `run` returns NO_GRAPH where no graph's
    guards hold, and raises `Unchecked` for a graph that may not run yet. `trace` runs nothing. Given the name of a
    program, it lets the same sizes vary as when that was traced, and so makes it again.

    For a `kind` of block, the sizes that varied before a restart vary from the first trace on. That finds the saved
    graph for any size, where a graph for this one size would have to be compiled."""
    # Dynamo keeps graphs with the code object, and which sizes have varied under its name.
    name = f"block_{next(runtime.numbers)}"
    entry = FunctionType(_entry.__code__.replace(co_name=name, co_qualname=name), globals())

    if kind:
        with suppress(Exception):  # There is none yet, or it is damaged.
            _restore_sizes(entry, kind, device)

    def backend(graph_module: Any, inputs: list[Any]) -> Function:
        if kind:
            _save_sizes(entry, kind, device)
        return _graph_of(graph_module, inputs, request, device, entry)

    def trace(forward: Function, args: Any, kwargs: Any, program: str = "") -> None:
        if program:
            _restore_sizes(entry, program, device)
        try:
            with torch_private.any_number_under(request.counters):
                trace_once(forward, args, kwargs)
        except Exception as error:
            # A patch that puts its block's number into a name needs a constant, and so a graph for each block.
            if isinstance(error, runtime.cancel_errors) or not torch_private.forget_numbers(entry, request.counters):
                raise
            trace_once(forward, args, kwargs)

    def trace_once(forward: Function, args: Any, kwargs: Any) -> None:
        # Nodes offer dynamic=False to spare recompiles' cost, which would here leave every new prompt uncompiled.
        dynamic = request.dynamic or None
        runtime.is_tracing = True
        try:
            with (
                torch_private.strict_dynamo(GRAPHS_PER_CLASS),
                torch_private.before_each_instruction(runtime.idle.give_way),
                suppress(Unchecked),
            ):
                torch.compile(entry, backend=backend, fullgraph=True, dynamic=dynamic)(forward, args, kwargs)
        finally:
            runtime.is_tracing = False

    return Tracer(torch_private.without_tracing(entry), trace, request.makes_kernels(device))


def _sizes_file(name: str, device: Any) -> Path:
    return cache_folder(device) / f"{name}.sizes"


def _save_sizes(entry: Function, name: str, device: Any) -> None:
    write_atomically(_sizes_file(name, device), pickle.dumps(dict(torch_private.varying_sizes(entry))))


def _restore_sizes(entry: Function, name: str, device: Any) -> None:
    saved, varying = pickle.loads(_sizes_file(name, device).read_bytes()), torch_private.varying_sizes(entry)
    varying.clear()
    varying.update(saved)


def _graph_of(graph_module: Any, inputs: list[Any], request: Request, device: Any, entry: Function) -> Function:
    if torch_private.trace_has_effects():
        raise HasEffects("a patch or hook in it keeps state")
    if not request.is_for_background(device) or not request.makes_kernels(device):
        with checked_by_caller():
            compiled = torch_private.compile_now(graph_module, inputs, request.backend, request.mode, request.options)
        build = Build(function=compiled)
        # Dynamo's own guards cover the sizes.
        return Graph(graph_module, lambda sizes: build, lambda inputs: ()).__call__
    int8.prepare_for(graph_module)
    program = program_of(graph_module)
    name = digest(program.pickled(), sorted(request.options.items()))[:24]
    if not _sizes_file(name, device).exists():
        _save_sizes(entry, name, device)
    if name not in runtime.graphs:
        builds = BackgroundBuilds(program, name, device, request.options)
        runtime.graphs[name] = Graph(graph_module, builds.for_sizes, program.sizes).__call__
    return runtime.graphs[name]
