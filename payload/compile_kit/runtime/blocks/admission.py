"""Lets a build run at a size once it has been compared with eager there, and is no slower."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from compile_kit.runtime import crashes, memory, timings
from compile_kit.runtime.blocks.call import PREPARING, Call, Eager
from compile_kit.runtime.compiler import checking
from compile_kit.runtime.compiler.graph import Unchecked
from compile_kit.runtime.features import Function
from compile_kit.runtime.state import Outcome, Tracer, runtime


@dataclass
class Untimed(Exception):
    """Leaves the paging, which is part of what is to be timed."""

    unchecked: Unchecked
    writable: list[Any]


def admit(call: Call, unchecked: Unchecked) -> None:
    """Returns once there is a point in calling the graph again."""
    build = unchecked.build
    if build.function is None and not build.failure and call.waits:
        runtime.worker.is_held = False
        runtime.idle.do_all()
        return
    if build.failure:
        raise Eager(f"it failed to compile: {build.failure}")
    if build.function is None or (build.ready_since > runtime.run.number and not call.waits):
        raise Eager(PREPARING, "preparing", build.task)
    if not unchecked.is_judged:
        _compare_with_eager(call, unchecked)
    if objection := build.rejected.get(unchecked.size_class):
        raise Eager(objection.reason, objection.why)


def _writable(call: Call, unchecked: Unchecked) -> list[Any]:
    weights = {id(tensor) for _, slot in call.layers for tensor in slot.held()}
    return [value for value in unchecked.inputs if id(value) not in weights]


def problem_with(call: Call, unchecked: Unchecked, tracer: Tracer, spent: dict[str, float]) -> str | None:
    def timed(name: str, work: Function, *given: Any) -> Any:
        start = timings.clock_ms(call.device)
        result = work(*given)
        spent[name] = timings.clock_ms(call.device) - start
        return result

    compiled, eager = partial(timed, "compiled", tracer.run, *call.given), partial(timed, "eager", call.eager)
    name = unchecked.build.name
    noted = crashes.first_use(call.device, name, unchecked.size_class) if name else nullcontext()
    with approved_for_now(unchecked), noted:
        return checking.problem_with(compiled, eager, unchecked.inputs, _writable(call, unchecked))


def _compare_with_eager(call: Call, unchecked: Unchecked) -> None:
    spent: dict[str, float] = {}
    problem = problem_with(call, unchecked, call.kind.tracer, spent)
    if problem == checking.NO_ROOM:  # A later run may have more.
        raise Eager(problem, "no-room")
    decide(unchecked, dropped(problem))
    # Timings vary, so they must not decide for a user who waits in order to get the same bits every time.
    if problem or call.waits:
        return
    if not call.kind.tracer.makes_kernels:  # Both sides would run the same kernels.
        return
    if times := timings.recall(call.device, _question(unchecked)):
        decide(unchecked, _slowness(times))
    elif timings.STEADY_MS < spent["compiled"] < timings.WORTHWHILE * spent["eager"]:
        return  # Long calls are dear to repeat, and these two have shown enough.
    # Weights that do not stay in VRAM would be uploaded at each repeat, and a prefetched one patched again.
    elif all(slot.resident or not slot.paged for _, slot in call.layers):
        raise Untimed(unchecked, _writable(call, unchecked))


def time_both(call: Call, unchecked: Unchecked, writable: list[Any]) -> None:
    def compiled() -> Any:
        with call.host.paged(call.block, call.device):
            return call.kind.tracer.run(*call.given)

    try:
        with checking.trial_on(writable), checking.undone(writable):
            times = timings.side_by_side({"eager": call.eager, "compiled": compiled}, call.device)
            timings.remember(call.device, _question(unchecked), times)
    except Exception as error:
        if not memory.is_exhausted(error):
            raise
    decide(unchecked, _slowness(timings.recall(call.device, _question(unchecked)) or {}))


@contextmanager
def approved_for_now(unchecked: Unchecked) -> Iterator[None]:
    approved, before = unchecked.build.approved, set(unchecked.build.approved)
    approved.add(unchecked.size_class)
    try:
        yield
    finally:
        approved &= before


def dropped(problem: str | None) -> Outcome | None:
    return Outcome("cannot", f"its graph was dropped: {problem}") if problem else None


def decide(unchecked: Unchecked, objection: Outcome | None) -> None:
    if objection:
        unchecked.build.approved.discard(unchecked.size_class)
        unchecked.build.rejected[unchecked.size_class] = objection
    else:
        unchecked.build.approved.add(unchecked.size_class)


def _question(unchecked: Unchecked) -> str:
    return f"block {unchecked.build.name} {unchecked.size_class}"


def _slowness(times: dict[str, float]) -> Outcome | None:
    compiled, eager = times.get("compiled", 0), times.get("eager", 0)
    reason = f"it takes {compiled:.3g} ms compiled and {eager:.3g} ms eagerly on this card"
    return Outcome("slower", reason) if compiled > eager else None
