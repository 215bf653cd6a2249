"""The compiled forms of a graph. Dynamo calls the graph, which runs a build only once that has been checked."""

import hashlib
import pickle
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from compile_kit.hooks.shims.graphs.background import compiler
from compile_kit.hooks.shims.graphs.programs import Program
from compile_kit.hooks.shims.graphs.rehearsal import rehearse
from compile_kit.hooks.shims.runs import chores, current, measurements, settings
from compile_kit.hooks.shims.status import first_line
from compile_kit.hooks.shims.wrapping import Function

# The attention that a graph calls directly, by a part of its name. Our own operators count their calls themselves.
ATTENTION_CALLS = {"scaled_dot_product_attention": "PyTorch", "comfy_kitchen.int8_attention": "comfy-kitchen"}


class Build:
    """`verdicts` says, for each class of sizes that has been tried, why not to use it there; "" if it is good."""

    def __init__(self, name: str = "", function: Function | None = None) -> None:
        self.name, self.function = name, function
        self.ready_since = -1
        self.failure = ""
        self.verdicts: dict[tuple[int, ...], str] = {}


class Untried(Exception):
    """Leaves the compiled frame before it has had any effect."""

    def __init__(self, build: Build, sizes: tuple[int, ...], inputs: Sequence[Any]) -> None:
        self.build, self.inputs = build, inputs
        self.size_class = _size_class(sizes)


class Graph:
    """One that was compiled in this process, where Dynamo's own guards cover the sizes."""

    # False while the inputs are not real.
    may_run = True

    def __init__(self, graph_module: Any, build: Build | None = None) -> None:
        targets = [str(node.target) for node in graph_module.graph.nodes if node.op == "call_function"]
        self._attention = Counter(name for part, name in ATTENTION_CALLS.items() for text in targets if part in text)
        self._builds: dict[tuple[int, ...], Build] = {(): build} if build else {}

    def __call__(self, *inputs: Any) -> Any:
        sizes = self._sizes(inputs)
        build = self._builds.get(sizes) or self._builds.setdefault(sizes, self._find(sizes))
        if build.function is None or build.verdicts.get(_size_class(sizes)) != "" or not Graph.may_run:
            raise Untried(build, sizes, inputs)
        current.run().attention_calls.update(self._attention)
        return build.function(*inputs)

    def _sizes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        return ()

    def _find(self, sizes: tuple[int, ...]) -> Build:
        return self._builds[()]


class BackgroundGraph(Graph):
    """One that another process compiles, or has compiled before a restart."""

    def __init__(self, graph_module: Any, program: Program, name: str, device: Any, options: dict[str, Any]) -> None:
        super().__init__(graph_module)
        self._program, self._name, self._device, self._options = program, name, device, options
        self._folder = measurements.folder(device)
        self._known: dict[Path, Build] = {}

    def _sizes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        return self._program.sizes(inputs)

    def _find(self, sizes: tuple[int, ...]) -> Build:
        guards = sorted(self._folder.glob(f"{self._name}-*.guard"))
        fitting = next((guard for guard in guards if _holds(guard, sizes)), None)
        # What failed for some sizes would fail for others, and what is under way will probably fit them.
        unfinished = next((build for build in self._known.values() if build.function is None), None)
        if not fitting and unfinished:
            return unfinished
        path = fitting or self._folder / f"{self._name}-{hashlib.sha256(repr(sizes).encode()).hexdigest()[:8]}"
        job = path.with_suffix(".job")
        if job not in self._known:
            if not fitting:
                job.with_suffix(".guard").unlink(missing_ok=True)
                compiler.submit(job, pickle.dumps((self._program.pickled(), self._device, sizes, self._options)))
            self._known[job] = Build(job.stem)
            chores.add(job, lambda: self._load(job, sizes))
        return self._known[job]

    def _load(self, job: Path, sizes: tuple[int, ...]) -> bool:
        build = self._known[job]
        try:
            if compiler.is_busy_with(job):
                return True
            if job.with_suffix(".error").exists():
                build.failure = job.with_suffix(".error").read_text(encoding="utf-8")
            else:
                build.function = torch._inductor.CompiledArtifact.load(path=str(job.with_suffix(".bin")))
                if not settings.waits():
                    with suppress(Exception):  # A fault shows again at the first real call, which reports it.
                        rehearse(build.function, self._program, sizes, self._device)
                build.ready_since = current.next_number()
        except Exception as error:  # Whatever is wrong with its files, the next start makes them again.
            build.failure = first_line(error)
            job.with_suffix(".guard").unlink(missing_ok=True)
        self._builds.clear()  # Sizes that were only waiting for this build are now held to its guard.
        return False


def _size_class(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return (max(sizes).bit_length(),) if sizes else ()


def _holds(guard: Path, sizes: tuple[int, ...]) -> bool:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    try:
        return bool(ShapeEnv().evaluate_guards_expression(guard.read_text(encoding="utf-8"), sizes))
    except Exception:  # A file that was cut short or deleted.
        return False
