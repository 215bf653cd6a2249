"""Runs one call of a block: by its graph if that is ready, right and faster, and else by its own Python."""

import gc
import weakref
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import comfy.model_management
import torch

from compile_kit.hooks import last_run
from compile_kit.hooks.shims import comparing
from compile_kit.hooks.shims.aimdo_recompiles import hoisting, outlines
from compile_kit.hooks.shims.aimdo_recompiles.state import SHIM
from compile_kit.hooks.shims.graphs import blanks
from compile_kit.hooks.shims.graphs.builds import Untried
from compile_kit.hooks.shims.graphs.tracing import NO_GRAPH, Request, Tracer
from compile_kit.hooks.shims.kernels import attention
from compile_kit.hooks.shims.kernels.choosing import WORTHWHILE
from compile_kit.hooks.shims.runs import chores, current, measurements, settings
from compile_kit.hooks.shims.status import first_line, say_once
from compile_kit.hooks.shims.wrapping import EAGER_BECAUSE, Function

PREPARING = "its kernels are compiled in the background, for a later run"
TRACED_ONLY = "its graphs use torch's own kernels, since the CPU has no C++ compiler"

_tracers: dict[tuple[Any, ...], Tracer] = {}
# For each block, why calls of an outline could not be traced.
_failures: weakref.WeakKeyDictionary[Any, dict[Hashable, str]] = weakref.WeakKeyDictionary()


class _Eager(Exception):
    def __init__(self, reason: str, state: last_run.State = "eager") -> None:
        self.reason, self.state = reason, state


@dataclass
class _Untimed(Exception):
    """Leaves the paging, which is part of what is to be timed."""

    untried: Untried
    writable: list[Any]


@dataclass
class _Kind:
    """How blocks of one class and size have fared in this run."""

    tracer: Tracer
    has_run: bool = False
    eager: set[Hashable] = field(default_factory=set)


def stay_eager(name: str, reason: str) -> None:
    current.run().note("eager", reason)
    say_once(SHIM, f"{name} runs eagerly, since {reason}.")


def call_block(request: Request, block: Any, forward: Function, device: Any, /, *args: Any, **kwargs: Any) -> Any:
    # ComfyUI looks for a cancelled run in every layer, but not in compiled ones.
    comfy.model_management.throw_exception_if_processing_interrupted()
    # Where the CPU is the limit, even telling calls apart would make an eager run slower than stock.
    roughly = (block, *[value.shape for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)])
    if roughly in current.run().decided:
        return forward(*args, **kwargs)
    call = _Call(request, block, forward, device, args, kwargs)
    kind = call.kind
    if kind.eager and (call.outline in kind.eager or (block, call.outline) in kind.eager):
        if not kind.has_run:
            current.run().decided[roughly] = "eager"
        return forward(*args, **kwargs)
    try:
        return call.paged_and_run()
    except _Untimed as untimed:
        call.time(untimed.untried, untimed.writable)
    return call.paged_and_run()


class _Call:
    def __init__(self, request: Request, block: Any, forward: Function, device: Any, args: Any, kwargs: Any) -> None:
        self._request, self._block, self._forward, self._device = request, block, forward, device
        self._args, self._kwargs = args, kwargs
        self._given = (forward, args, outlines.without_place(block, kwargs, attention.override))
        self.layers = hoisting.hoistable_layers(block)
        decided = current.run().decided
        if block not in decided:
            key = (type(block), tuple(tuple(weight.shape) for weight in block.parameters()), device, repr(request))
            if key not in _tracers:
                _tracers[key] = Tracer(request, device)
            decided[block] = decided.setdefault(key, _Kind(_tracers[key])), outlines.of_attachments(block)
        self.kind: _Kind = decided[block][0]

    @cached_property
    def outline(self) -> Hashable:
        forward, args, kwargs = self._given
        return current.run().decided[self._block][1], outlines.of_value([forward, args, list(kwargs.items())])

    @property
    def _waits(self) -> bool:
        return bool(settings.waits()) or not self._request.is_for_background(self._device)

    def paged_and_run(self) -> Any:
        with hoisting.weights_in_slots(self.layers, self._device):
            try:
                return self._compiled()
            except _Eager as eager:
                if eager.state == "eager":
                    stay_eager(type(self._block).__name__, eager.reason)
                else:
                    current.run().note(eager.state, eager.reason)
            # Its like would fare no better, unless graphs differ from block to block.
            self.kind.eager.add((self._block, self.outline) if self.kind.has_run else self.outline)
            return self._eager()

    def _eager(self) -> Any:
        return self._forward(*self._args, **self._kwargs)

    def _compiled(self) -> Any:
        if not self.layers and any("_prefetch" in vars(layer) for layer in self._block.modules()):
            raise _Eager("it pages its own weights, in a format that compiled code could only call layer by layer")
        has_traced = False
        while True:
            try:
                result = self.kind.tracer.run(*self._given)
            except Untried as untried:
                self._admit(untried)
                continue
            if result is not NO_GRAPH:
                break
            if has_traced:
                _failures.setdefault(self._block, {}).setdefault(
                    self.outline, "no graph fits even the call it was made of"
                )
            self._ask_for_graph()
            has_traced = True
        if not self.kind.has_run:
            self.kind.has_run = True
            current.run().note("compiled", "" if self.kind.tracer.makes_kernels else TRACED_ONLY)
            way = "before each block" if self.layers else "layer by layer"
            say_once(SHIM, f"{type(self._block).__name__} is compiled, with weights paged in {way}.", warning=False)
        return result

    def _ask_for_graph(self) -> None:
        if failure := _failures.get(self._block, {}).get(self.outline):
            raise _Eager(failure)
        for layer in self._block.modules():
            if reason := getattr(vars(layer).get("forward"), EAGER_BECAUSE, ""):
                raise _Eager(reason)
        tracer, block, outline = self.kind.tracer, self._block, self.outline
        if self._waits:
            _trace(tracer, block, outline, self._given)
            return
        slots = [slot for _, slot in self.layers]
        kept = blanks.emptied((self._given, [slot.held() for slot in slots]))
        modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

        def trace_later() -> None:
            given, weights = blanks.refilled(kept)
            before = [slot.held() for slot in slots]
            try:
                for slot, tensors in zip(slots, weights, strict=True):
                    slot.hold(tensors)
                with torch.inference_mode(modes[0]), torch.set_grad_enabled(modes[1]):
                    _trace(tracer, block, outline, given)
            finally:
                for slot, tensors in zip(slots, before, strict=True):
                    slot.hold(tensors)
            gc.collect()  # Tracing leaves so many objects that Python would soon stop a run to look at them all.

        if torch.is_autocast_enabled(self._device.type):
            raise _Eager("it runs under autocast")
        chores.add((block, outline), trace_later)
        raise _Eager(PREPARING, "compiling")

    def _admit(self, untried: Untried) -> None:
        """Returns once there is a point in calling the graph again."""
        build = untried.build
        if build.function is None and not build.failure and self._waits:
            chores.do_all(comfy.model_management.throw_exception_if_processing_interrupted)
            return
        if build.failure:
            raise _Eager(f"it failed to compile: {build.failure}")
        if build.function is None or (build.ready_since > current.run().number and not self._waits):
            raise _Eager(PREPARING, "compiling")
        if untried.size_class not in build.verdicts:
            self._judge(untried)
        if verdict := build.verdicts[untried.size_class]:
            raise _Eager(verdict)

    def _judge(self, untried: Untried) -> None:
        verdicts, size_class = untried.build.verdicts, untried.size_class
        weights = {id(tensor) for _, slot in self.layers for tensor in slot.held()}
        writable = [value for value in untried.inputs if id(value) not in weights]
        spent: dict[str, float] = {}

        def timed(name: str, work: Function, *given: Any) -> Any:
            start = measurements.clock_ms(self._device)
            result = work(*given)
            spent[name] = measurements.clock_ms(self._device) - start
            return result

        compiled = partial(timed, "compiled", self.kind.tracer.run, *self._given)
        verdicts[size_class] = ""  # For now, so that it runs.
        try:
            problem = comparing.problem_with(compiled, partial(timed, "eager", self._eager), untried.inputs, writable)
        finally:
            del verdicts[size_class]
        if problem == comparing.NO_ROOM:  # A later run may have more.
            raise _Eager(problem)
        verdicts[size_class] = problem and f"its graph was dropped: {problem}"
        # Timings vary, so they must not decide for a user who waits in order to get the same bits every time.
        if problem or self._waits:
            return
        if not self.kind.tracer.makes_kernels:  # Both sides would run the same kernels.
            return
        if times := measurements.recall(self._device, _question(untried)):
            verdicts[size_class] = _slowness(times)
        elif measurements.STEADY_MS < spent["compiled"] < WORTHWHILE * spent["eager"]:
            return  # Long calls are dear to repeat, and these two have shown enough.
        # Weights that do not stay in VRAM would be uploaded at each repeat, and a prefetched one patched again.
        elif all(slot.resident or not slot.paged for _, slot in self.layers):
            raise _Untimed(untried, writable)

    def time(self, untried: Untried, writable: list[Any]) -> None:
        def compiled() -> Any:
            with hoisting.weights_in_slots(self.layers, self._device):
                return self.kind.tracer.run(*self._given)

        with suppress(torch.OutOfMemoryError), comparing.undone(writable):
            times = measurements.side_by_side({"eager": self._eager, "compiled": compiled}, self._device)
            measurements.remember(self._device, _question(untried), times)
            untried.build.verdicts[untried.size_class] = _slowness(times)


def _question(untried: Untried) -> str:
    return f"block {untried.build.name} {untried.size_class}"


def _slowness(times: dict[str, float]) -> str:
    compiled, eager = times.get("compiled", 0), times.get("eager", 0)
    return f"it takes {compiled:.3g} ms compiled and {eager:.3g} ms eagerly on this card" if compiled > eager else ""


def _trace(tracer: Tracer, block: Any, outline: Hashable, given: Any) -> None:
    try:
        tracer.trace(*given)
    except Exception as error:  # Patches may do anything, and the eager code will meet any real fault again.
        _failures.setdefault(block, {})[outline] = f"it cannot be made one graph: {first_line(error)}"
