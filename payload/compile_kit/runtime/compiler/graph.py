"""The compiled forms of a graph. Dynamo calls the graph, which runs a build only once that has been checked."""

import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from compile_kit.runtime import crashes, memory, operators, torch_private
from compile_kit.runtime.cache import cache_folder, digest
from compile_kit.runtime.compiler.program import Program
from compile_kit.runtime.features import Function
from compile_kit.runtime.state import Build, SizeClass, first_line, runtime, waits
from compile_kit.runtime.triton_compiles import compiling_aside

# The attention that a graph calls directly, by a part of its name. Our own operators count their calls themselves.
ATTENTION_CALLS = {"scaled_dot_product_attention": "PyTorch", "comfy_kitchen.int8_attention": "comfy-kitchen"}
# For the compiling process, beside CUDA's own context.
VRAM_LIMIT = 64 * 2**20
# How long it waits for room for that context. A run that waits for it frees none.
SECONDS_FOR_ROOM = 300
# A shortage of VRAM may pass, but a graph that needs more than the limit must not be compiled for ever.
SHORTAGES_ALLOWED = 3


class Unchecked(Exception):
    """Leaves the compiled frame before it has had any effect."""

    def __init__(self, build: Build, sizes: tuple[int, ...], inputs: Sequence[Any]) -> None:
        self.build, self.inputs = build, inputs
        self.size_class = _size_class(sizes)
        self.is_judged = self.size_class in build.approved or self.size_class in build.rejected


class Graph:
    """`build_for` finds the build for the sizes that `sizes_of` reads from the inputs."""

    def __init__(self, graph_module: Any, build_for: Callable[[tuple[int, ...]], Build], sizes_of: Function) -> None:
        targets = [str(node.target) for node in graph_module.graph.nodes if node.op == "call_function"]
        self._attention = Counter(name for part, name in ATTENTION_CALLS.items() for text in targets if part in text)
        self._build_for, self._sizes_of = build_for, sizes_of

    def __call__(self, *inputs: Any) -> Any:
        sizes = self._sizes_of(inputs)
        build = self._build_for(sizes)
        run = runtime.run
        is_ready = build.function is not None and _size_class(sizes) in build.approved
        # While tracing, the inputs may not be real.
        if not is_ready or runtime.is_tracing or run.wanted_build not in ("", build.name):
            raise Unchecked(build, sizes, inputs)
        run.attention_calls.update(self._attention)
        run.used_build = build.name
        assert build.function
        return build.function(*inputs)


class BackgroundBuilds:
    """Those of one program, which another process compiles, or has compiled before a restart."""

    def __init__(self, program: Program, name: str, device: Any, options: dict[str, Any]) -> None:
        self._program, self._name, self._device, self._options = program, name, device, options
        self._folder = cache_folder(device)
        self._by_job = runtime.builds.setdefault(name, {})
        self._by_sizes: dict[tuple[tuple[int, ...], str], Build] = {}
        # What the compiling process calls before it compiles.
        self.prepare: Callable[[], None] = partial(_share_card, device, 0 if waits() else SECONDS_FOR_ROOM)

    def for_sizes(self, sizes: tuple[int, ...]) -> Build:
        key = (sizes, runtime.run.wanted_build)
        build = self._by_sizes.get(key) or self._by_sizes.setdefault(key, self._find(*key))
        if build.failure and _gets_another_try(build):
            self._request(self._folder / f"{build.name}.job", build.sizes)
            build.failure = ""
        return build

    def _find(self, sizes: tuple[int, ...], wanted: str) -> Build:
        guards = sorted(self._folder.glob(f"{self._name}-*.guard"), key=lambda guard: (guard.stem != wanted, guard))
        fitting = next((guard for guard in guards if _holds(guard, sizes)), None)
        # What failed for some sizes would fail for others, and what is under way will probably fit them.
        unfinished = next((build for build in self._by_job.values() if build.function is None), None)
        if not fitting and unfinished:
            return unfinished
        job = (fitting or self._folder / f"{self._name}-{digest(sizes)[:8]}").with_suffix(".job")
        if job not in self._by_job:
            self._request(job, sizes)
            self._by_job[job] = Build(job.stem, task=job, sizes=sizes)
        return self._by_job[job]

    def _request(self, job: Path, sizes: tuple[int, ...]) -> None:
        if not _holds(job.with_suffix(".guard"), sizes):
            job.with_suffix(".guard").unlink(missing_ok=True)
            runtime.worker.submit(job, pickle.dumps((self.prepare, self._program.pickled(), sizes, self._options)))
        runtime.idle.add(job, lambda: self._load(job, sizes), "compiling")

    def _load(self, job: Path, sizes: tuple[int, ...]) -> bool:
        build = self._by_job[job]
        try:
            if runtime.worker.is_busy_with(job):
                return True
            if job.with_suffix(".error").exists():
                build.failure = job.with_suffix(".error").read_text(encoding="utf-8")
            elif build.name in crashes.left_out(self._device):
                build.failure = "ComfyUI ended while it was being tried"
            else:
                with compiling_aside(self._device):
                    function = torch_private.load_compiled(job.with_suffix(".bin"))
                if not waits() and not runtime.is_sampling:
                    # A fault shows again at the first real call, which reports it.
                    with suppress(Exception), crashes.first_use(self._device, build.name, "zeros"):
                        warm_up(function, self._program, sizes, self._device)
                build.function = function
                build.ready_since = next(runtime.numbers)
        except Exception as error:
            build.failure = first_line(error)
            if not memory.is_exhausted(error):  # Whatever is wrong with its files, the next start makes them again.
                job.with_suffix(".guard").unlink(missing_ok=True)
        if memory.is_exhausted(build.failure):
            build.shortages.append(next(runtime.numbers))
        runtime.failure = runtime.failure or build.failure
        self._by_sizes.clear()  # Sizes that were only waiting for this build are now held to its guard.
        return False


def _gets_another_try(build: Build) -> bool:
    if not memory.is_exhausted(build.failure):
        return False
    return len(build.shortages) < SHORTAGES_ALLOWED and build.shortages[-1] < runtime.run.number


def _share_card(device: Any, seconds: float) -> None:
    def make_context() -> None:
        torch.cuda.set_device(device)
        torch.cuda.synchronize()

    if device.type == "cuda":
        memory.once_there_is_room(make_context, seconds)
        torch.cuda.set_per_process_memory_fraction(VRAM_LIMIT / torch.cuda.get_device_properties(device).total_memory)


def warm_up(function: Function, program: Program, sizes: Sequence[int], device: Any) -> None:
    """Runs a new build once on zeros, so that its first real call does not tune and load its kernels."""
    generator = torch.Generator(device).manual_seed(0)

    def without_a_model(operator: Any, args: Any, kwargs: Any) -> Any:
        runtime.idle.give_way()
        namespace, _, name = operator.name().partition("::")
        if namespace == operators.NAMESPACE and name.startswith("paged"):  # Its handle leads to no layer.
            shapes = operator(*(value.to("meta") if torch.is_tensor(value) else value for value in args), **kwargs)
            return torch.fx.node.map_aggregate(shapes, partial(torch.zeros_like, device=device))
        if namespace == operators.NAMESPACE and name.endswith("attention"):  # Sage makes NaNs of zeros.
            for tensor in args[:3]:
                tensor.normal_(generator=generator)
        return operator(*args, **kwargs)

    with torch.inference_mode(), runtime.sampling():
        inputs = program.examples(sizes)
        for tensor in torch_private.tensors_in(inputs):
            tensor.untyped_storage().fill_(0)
        with torch_private.intercepting_operators(without_a_model):
            function(*inputs)


def _size_class(sizes: tuple[int, ...]) -> SizeClass:
    return (max(sizes).bit_length(),) if sizes else ()


def _holds(guard: Path, sizes: tuple[int, ...]) -> bool:
    try:
        return torch_private.condition_holds(guard.read_text(encoding="utf-8"), sizes)
    except Exception:  # A file that was cut short or deleted.
        return False
