"""Runs a call by the build that it had when its job ran before."""

from collections.abc import Iterator
from typing import Any

from compile_kit.runtime.blocks.admission import approved_for_now, decide, dropped, problem_with
from compile_kit.runtime.blocks.call import Call, Eager
from compile_kit.runtime.blocks.tracing import trace
from compile_kit.runtime.compiler import checking
from compile_kit.runtime.compiler.graph import Unchecked
from compile_kit.runtime.compiler.trace import NO_GRAPH, new_tracer
from compile_kit.runtime.state import Tracer, runtime


def as_before(call: Call) -> Any:
    """The run waits for that very build, since one for other sizes may round in another way."""
    for tracer in _tracers_of(call, call.wanted.partition("-")[0]):
        try:
            result = tracer.run(*call.given)
        except Unchecked as unchecked:
            if unchecked.build.name != call.wanted:
                continue
            result = _admit_again(call, unchecked, tracer)
        if result is not NO_GRAPH:
            return result
    raise Eager("the graph that this job had before cannot be made again, so its picture may differ")


def _tracers_of(call: Call, program: str) -> Iterator[Tracer]:
    yield call.kind.tracer
    if (key := (call.kind.tracer, program)) not in runtime.tracers:
        runtime.tracers[key] = new_tracer(call.request, call.device)
    yield runtime.tracers[key]
    failures = runtime.trace_failures.setdefault(call.block, {})
    if (program, call.signature) not in failures:
        trace(runtime.tracers[key], (*call.given, program), failures, (program, call.signature))
        yield runtime.tracers[key]


def _admit_again(call: Call, unchecked: Unchecked, tracer: Tracer) -> Any:
    """It has been right on this very job, so it also runs if it is slow, or if there is no room to compare."""
    build, size_class = unchecked.build, unchecked.size_class
    runtime.idle.do_now(build.task)
    if build.function is None:
        raise Eager(f"the graph that this job had before cannot be loaded, so its picture may differ: {build.failure}")
    if not unchecked.is_judged and (problem := problem_with(call, unchecked, tracer, {})) != checking.NO_ROOM:
        decide(unchecked, dropped(problem))
    if (objection := build.rejected.get(size_class)) and objection.why != "slower":
        raise Eager(objection.reason)
    with approved_for_now(unchecked):
        return tracer.run(*call.given)
