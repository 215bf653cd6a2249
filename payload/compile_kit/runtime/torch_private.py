"""Every private or experimental name of torch that the runtime uses. A new torch can break only this file.

The table of features reads it before torch is imported, so each function imports what it needs.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from compile_kit.runtime.features import Function, Patches

INDUCTOR = "torch._inductor.compile_fx"
INDUCTOR_ENTRY = "compile_fx(model_, example_inputs_, inner_compile, config_patches, ...)"
CUDA_GRAPHS_BACKEND = "torch._dynamo.backends.cudagraphs"
CUDA_GRAPHS_ENTRY = "cudagraphs(dynamo_model, dynamo_inputs)"
# With this option Inductor calls torch's own kernel for every operation whose result is on the CPU.
NO_CPP = "disable_cpp_codegen"
CUDA_GRAPHS = "triton.cudagraphs"

Options = dict[str, Any]
CompileWith = Callable[[Options], Any]


def wrap_inductor(module: ModuleType, patches: Patches, around: Callable[[Any, Options, CompileWith], Any]) -> None:
    """`around` gets the graph, the caller's options, and a function that compiles it with the options given.
    Inductor's entry calls itself once its options are set, so `around` sees a graph twice."""

    def wrapping(stock: Function) -> Function:
        def compile_fx(
            model_: Any,
            example_inputs_: Any,
            inner_compile: Any = None,
            config_patches: Any = None,
            *more: Any,
            **named: Any,
        ) -> Any:
            def compile_with(options: Options) -> Any:
                inner = inner_compile or module.compile_fx_inner
                return stock(model_, example_inputs_, inner, options or None, *more, **named)

            return around(model_, config_patches or {}, compile_with)

        return compile_fx

    patches.wrap(module, "compile_fx", wrapping)


def inductor_option(name: str, options: Options) -> Any:
    from torch._inductor import config

    return options[name] if name in options else attrgetter(name)(config)


def known_options(options: Options) -> Options:
    """Without those that this torch is too old for."""
    from torch._inductor import list_options

    known = list_options()
    return {name: value for name, value in options.items() if name in known}


def cpp_compiler() -> str:
    from torch._inductor.cpp_builder import get_cpp_compiler

    return str(get_cpp_compiler())


def is_cpp_failure(error: BaseException) -> bool:
    from torch._inductor.exc import CppCompileError, InvalidCxxCompiler

    cause = getattr(error, "inner_exception", error)
    # Older releases raise a plain RuntimeError on Windows.
    return isinstance(cause, CppCompileError | InvalidCxxCompiler) or str(cause).startswith("Compiler: ")


def is_restart(error: BaseException) -> bool:
    """Whether Dynamo raised it in order to trace again."""
    from torch._dynamo.exc import RestartAnalysis

    return isinstance(error, RestartAnalysis)


def import_compiler() -> None:
    """What the first trace and the first load of a graph would, in one piece that cannot give way to a prompt."""
    import torch._inductor.compile_fx  # noqa: F401


def start_triton() -> None:
    """Before its first kernel, Triton builds its driver's module and hashes its own library."""
    from torch.utils._triton import has_triton, triton_hash_with_backend

    if has_triton():
        triton_hash_with_backend()


def guard_on_hooks() -> None:
    from torch._dynamo import config

    config.skip_nnmodule_hook_guards = False


def strict_dynamo(graphs: int) -> AbstractContextManager[Any]:
    """Keeps `graphs` for each function, guards on hooks, and hides no error."""
    from torch._dynamo import config

    patch: AbstractContextManager[Any] = config.patch(
        cache_size_limit=max(graphs, config.cache_size_limit),
        accumulated_cache_size_limit=sys.maxsize,  # It also counts the traces that gave way to a prompt.
        skip_nnmodule_hook_guards=False,
        specialize_float=True,  # A float that varies would become a tensor on the CPU, and need C++.
        capture_scalar_outputs=False,
        suppress_errors=False,
    )
    return patch


def any_number_under(keys: Sequence[str]) -> AbstractContextManager[Any]:
    """Dynamo takes an integer for a constant until it has seen a second value, but not one under such a key."""
    from torch.compiler import config

    sources = [config.dynamic_sources, *(rf".*\['{key}'\]$" for key in keys)]
    patch: AbstractContextManager[Any] = config.patch(dynamic_sources=",".join(filter(None, sources)))
    return patch


def before_each_instruction(call: Callable[[], None]) -> AbstractContextManager[Any]:
    """That Dynamo traces. A BaseException from `call` ends the trace as Ctrl-C would."""
    from unittest import mock

    from torch._dynamo.symbolic_convert import InstructionTranslatorBase

    stock = InstructionTranslatorBase.step

    def step(translator: Any) -> Any:
        call()
        return stock(translator)

    return mock.patch.object(InstructionTranslatorBase, "step", step)


def varying_sizes(function: Function) -> Any:
    """What Dynamo has learnt of the sizes that vary between calls of `function`. Its next trace follows this."""
    from torch._dynamo import pgo

    return pgo.get_code_state()[pgo.CodeId.make(function.__code__)].automatic_dynamic


def forget_numbers(function: Function, keys: Sequence[str]) -> bool:
    """The next trace takes the integers under these keys for constants. False if no trace has read one."""
    varying, ends = varying_sizes(function), tuple(f"['{key}']" for key in keys)
    read = [source for source in varying if source.endswith(ends)]
    for source in read:
        del varying[source]
    return bool(read)


def without_tracing(function: Function) -> Function:
    """Runs a graph that `function` already has, and else its Python."""
    from torch._dynamo import run

    runner: Function = run(function)
    return runner


def trace_has_effects() -> bool:
    """Whether the call that Dynamo is tracing changes an object that was there before it."""
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._dynamo.variables.base import AttributeMutationExisting, ValueMutationExisting

    changed = InstructionTranslator.current_tx().output.side_effects._get_modified_vars()
    return any(isinstance(value.mutation_type, AttributeMutationExisting | ValueMutationExisting) for value in changed)


def is_hidden_from_dynamo(function: object) -> bool:
    return bool(getattr(function, "_torchdynamo_disable", False))


def compile_now(graph_module: Any, inputs: list[Any], backend: Any, mode: str | None, options: Options) -> Any:
    from torch._dynamo import lookup_backend

    if backend != "inductor":
        return lookup_backend(backend)(graph_module, inputs)
    from torch._inductor import compile_fx, list_mode_options

    return compile_fx.compile_fx(graph_module, inputs, config_patches=list_mode_options(mode or "default") | options)


def can_compile_to_file() -> bool:
    import torch._inductor

    return hasattr(torch._inductor, "standalone_compile")


def compile_to_file(
    path: Path, function: Function, make_inputs: Function, sizes: Sequence[int], options: Options
) -> str:
    """Compiles on tensors that have a shape but no memory, which `make_inputs` makes from a symbol for each size.
    Returns the condition on the sizes under which the result is right."""
    from unittest import mock

    import torch._inductor.exc
    from torch._dispatch.python import enable_python_dispatcher
    from torch._dynamo.source import LocalSource
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

    shapes, symbols = ShapeEnv(), []
    mode = FakeTensorMode(shape_env=shapes)
    for index, size in enumerate(sizes):
        source = LocalSource(f"t{index}")
        # Sizes that are equal share a symbol. The condition then says so, and the kernels are simpler.
        symbol = shapes.create_symbol(size, source, DimDynamic.DUCK, positive=True if size > 0 else None)
        symbols.append(shapes.create_symintnode(symbol, hint=size, source=source))
    # For a log line that is off, Inductor spells out all that leads to a custom operator. That can take minutes.
    terse = mock.patch.object(torch._inductor.exc.OperatorIssue, "operator_str", staticmethod(lambda op, *_: str(op)))
    with torch.no_grad():
        # Only the operators' Python forms can work on sizes that are symbols.
        with mode, enable_python_dispatcher():
            inputs = make_inputs(symbols)
            graph = make_fx(lambda *values: function(*values))(*inputs)
        with torch._guards.tracing(torch._guards.TracingContext(mode)), terse:
            compiled = torch._inductor.standalone_compile(
                graph, inputs, dynamic_shapes="from_tracing_context", options={"config_patches": options}
            )
    compiled.save(path=str(path))
    return shapes.produce_guards_expression(symbols, ignore_static=False) or "True"


def load_compiled(path: Path) -> Function:
    from torch._inductor import CompiledArtifact

    loaded: Function = CompiledArtifact.load(path=str(path))
    return loaded


def condition_holds(condition: str, sizes: Sequence[int]) -> bool:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    return bool(ShapeEnv().evaluate_guards_expression(condition, sizes))


def evaluate(expression: Any, symbols: Mapping[Any, Any]) -> Any:
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    return sympy_interp(PythonReferenceAnalysis, symbols, expression)


def is_operator(value: object) -> bool:
    from torch._ops import OpOverload, OpOverloadPacket

    return isinstance(value, OpOverload | OpOverloadPacket)


def intercepting_operators(call: Function) -> AbstractContextManager[Any]:
    """`call` gets each operator, its arguments and its keywords, in place of the operator's own kernel."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Intercepting(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return call(operator, args, kwargs or {})

    return Intercepting()


def tensors_in(values: Any) -> list[Any]:
    from torch import Tensor
    from torch.utils._pytree import tree_leaves

    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def hooks_of(layer: Any) -> list[Function]:
    return [*layer._forward_hooks.values(), *layer._forward_pre_hooks.values()]


def fp8_matmul() -> Function:
    from torch import _scaled_mm

    product: Function = _scaled_mm
    return product


def counted(group: str, event: str) -> int:
    """How often torch's compilers have done something in this process, such as ("stats", "unique_graphs")."""
    from torch._dynamo.utils import counters

    return int(counters[group][event])


def without_caches() -> AbstractContextManager[Any]:
    from torch._inductor import config

    patch: AbstractContextManager[Any] = config.patch(force_disable_caches=True)
    return patch


def generated_kernels() -> int:
    from torch._inductor import metrics

    return int(metrics.generated_kernel_count)


def refuse_to_start_cuda() -> None:
    """All of torch's ways to start CUDA, those from C++ too, end in `_cuda_init` or count the cards."""
    extension: Any = sys.modules.get("torch._C")

    def refuse() -> None:
        raise RuntimeError("No CUDA GPUs are available")

    if hasattr(extension, "_cuda_getDeviceCount"):
        extension._cuda_init, extension._cuda_getDeviceCount = refuse, lambda: 0
        extension._ensureCUDADeviceGuardSet = lambda: None  # Tracing calls it, and it counts the cards in C++.


def stand_in_for_a_card(properties: Any) -> None:
    """Makes Inductor write code for a card with these `properties`, in a process that has none and runs no kernel."""
    import torch
    from torch._dynamo.device_interface import CudaInterface
    from torch._inductor.fx_passes import joint_graph
    from torch._inductor.runtime import triton_helpers
    from torch._subclasses import fake_tensor

    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": properties,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_name": properties.name,
        "get_rng_state": torch.get_rng_state(),
        "set_rng_state": None,
        "is_bf16_supported": True,
        "set_device": None,
        "synchronize": None,
        "_exchange_device": 0,
        "_maybe_exchange_device": 0,
    }
    for name, answer in answers.items():
        answering = staticmethod(lambda *arguments, answer=answer, **options: answer)
        setattr(torch.cuda, name, answering)
        setattr(CudaInterface, name.lstrip("_"), answering)
    triton_helpers.set_driver_to_gpu = fake_tensor.init_gpu_context = lambda *device: None
    torch._C._cuda_getCurrentRawStream = lambda device: 0
    joint_graph.lazy_init = lambda *device: None  # It traces patterns for fusing, on small tensors of the card.
