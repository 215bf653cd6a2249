"""Decides how each call runs, and counts its work."""

import logging
import math
from typing import Any

import torch

from compile_kit.runtime.blocks.admission import Untimed, admit, time_both
from compile_kit.runtime.blocks.call import Call, Eager, Host
from compile_kit.runtime.blocks.repeating import as_before
from compile_kit.runtime.blocks.tracing import ask_for_graph
from compile_kit.runtime.compiler.graph import Unchecked
from compile_kit.runtime.compiler.trace import NO_GRAPH, Request
from compile_kit.runtime.features import Function
from compile_kit.runtime.state import Outcome, runtime

SAME_JOB = Outcome("same-job", "this job has run before, and keeps the kernels that it had, to give the same picture")
TRACED_ONLY = Outcome("traced-only", "its graphs use torch's own kernels, since the CPU has no C++ compiler")


def stay_eager(name: str, reason: str) -> None:
    runtime.run.note("cannot", reason)
    runtime.say_once(f"{name} runs eagerly, since {reason}.")


def call_block(
    host: Host, request: Request, block: Any, forward: Function, device: Any, /, *args: Any, **kwargs: Any
) -> Any:
    # ComfyUI looks for a cancelled run in every layer, but not in compiled ones.
    runtime.idle.check_cancel()
    run = runtime.run
    place = len(run.plan.builds)
    run.plan.builds.append("")
    # Where the CPU is the limit, even telling calls apart would make an eager run slower than stock.
    shapes = [value.shape for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
    if known := run.choices.eager_calls.get((block, *shapes)):
        run.work[known[0]] += known[1]
        return forward(*args, **kwargs)
    call = Call(host, request, block, forward, device, args, kwargs)
    kind, largest = call.kind, max(shapes, key=math.prod, default=())
    work = kind.parameters * math.prod(largest[:-1]) or 1
    # Only builds from the background are saved, and so can be had again.
    if run.earlier and request.is_for_background(device) and kind.tracer.makes_kernels:
        call.wanted = run.earlier.builds[place] if place < len(run.earlier.builds) else ""
        if not call.wanted:
            lasting = run.earlier.why in ("cannot", "slower")
            run.work[Outcome(run.earlier.why, run.earlier.reason) if lasting else SAME_JOB] += work
            return forward(*args, **kwargs)
    elif kind.eager and (outcome := kind.eager.get(call.signature) or kind.eager.get((block, call.signature))):
        if not kind.has_run:
            run.choices.eager_calls[block, *shapes] = outcome, work
        run.work[outcome] += work
        return forward(*args, **kwargs)
    try:
        result, outcome = _paged_and_run(call)
    except Untimed as untimed:
        time_both(call, untimed.unchecked, untimed.writable)
        result, outcome = _paged_and_run(call)
    run.work[outcome] += work
    run.plan.builds[place] = run.used_build if outcome.state == "compiled" else ""
    return result


def _paged_and_run(call: Call) -> tuple[Any, Outcome]:
    with call.host.paged(call.block, call.device) as is_staged:
        try:
            return _compiled(call), Outcome() if call.kind.tracer.makes_kernels else TRACED_ONLY
        except Eager as eager:
            outcome = eager.outcome
        if outcome.state == "eager":
            runtime.say_once(f"{type(call.block).__name__} runs eagerly, since {outcome.reason}.")
        # Its like would fare no better, unless graphs differ from block to block.
        call.kind.eager[(call.block, call.signature) if call.kind.has_run else call.signature] = outcome
        if is_staged:
            return call.eager(), outcome
    # Out here it needs no more VRAM than stock, since the graph's copies of the weights are gone.
    return call.eager(), outcome


def _compiled(call: Call) -> Any:
    if not call.layers and call.host.pages_itself(call.block):
        raise Eager("it pages its own weights, in a format that compiled code could only call layer by layer")
    runtime.run.wanted_build = call.wanted
    try:
        result = as_before(call) if call.wanted else _by_any_graph(call)
    finally:
        runtime.run.wanted_build = ""
    if not call.kind.has_run:
        call.kind.has_run = True
        way = "before each block" if call.layers else "layer by layer"
        runtime.say_once(f"{type(call.block).__name__} is compiled, with weights paged in {way}.", logging.INFO)
    return result


def _by_any_graph(call: Call) -> Any:
    has_traced = False
    while True:
        try:
            result = call.kind.tracer.run(*call.given)
        except Unchecked as unchecked:
            admit(call, unchecked)
            continue
        if result is not NO_GRAPH:
            return result
        if has_traced:
            failures = runtime.trace_failures.setdefault(call.block, {})
            failures.setdefault(call.signature, "no graph fits even the call it was made of")
        ask_for_graph(call)
        has_traced = True
