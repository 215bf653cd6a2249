"""Gets a call traced: at once if its run waits, and else as an idle task, on placeholders."""

from collections.abc import Hashable
from typing import Any

import torch

from compile_kit.runtime.blocks.call import PREPARING, Call, Eager
from compile_kit.runtime.compiler import arguments
from compile_kit.runtime.state import Tracer, first_line, runtime


def ask_for_graph(call: Call) -> None:
    tracer, block, signature, host = call.kind.tracer, call.block, call.signature, call.host
    failures = runtime.trace_failures.setdefault(block, {})
    if reason := failures.get(signature) or host.obstacle(block):
        raise Eager(reason)
    if call.waits:
        trace(tracer, call.given, failures, signature)
        return
    any_size = (call.attachments, arguments.signature(call.given, with_numbers=False))
    slots = [slot for _, slot in call.layers]
    kept = arguments.with_placeholders((call.given, [slot.held() for slot in slots]), host.holds_tensors)
    modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def trace_later() -> None:
        given, weights = arguments.with_tensors(kept, host.holds_tensors)
        before = [slot.held() for slot in slots]
        try:
            for slot, tensors in zip(slots, weights, strict=True):
                slot.hold(tensors)
            with torch.inference_mode(modes[0]), torch.set_grad_enabled(modes[1]):
                trace(tracer, given, failures, signature)
        finally:
            for slot, tensors in zip(slots, before, strict=True):
                slot.hold(tensors)
        if signature in failures:
            failures.setdefault(any_size, failures[signature])
        else:
            failures[any_size] = ""

    if torch.is_autocast_enabled(call.device.type):
        raise Eager("it runs under autocast")
    # The same call of the next job takes its place, so that a queue of new prompt lengths does not pile them up.
    task: Hashable = (tracer, runtime.runs_in_job, len(call.kind.eager))
    runtime.idle.add(task, trace_later, "tracing")
    # One trace mostly serves all such blocks, and a share of their credit would never repay it.
    task = call.kind.first_traces.setdefault(signature, task)
    # Nothing is promised for a call that has only ever failed at other sizes.
    raise Eager(failures[any_size]) if failures.get(any_size) else Eager(PREPARING, "preparing", task)


def trace(tracer: Tracer, given: Any, failures: dict[Hashable, str], key: Hashable) -> None:
    try:
        tracer.trace(*given)
    except runtime.cancel_errors:
        raise
    except Exception as error:  # Patches may do anything, and the eager code will meet any real fault again.
        failures[key] = f"it cannot be made one graph: {first_line(error)}"
        runtime.failure = runtime.failure or failures[key]
