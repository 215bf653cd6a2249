"""A call of a block, and what the adapter does for it."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from compile_kit.runtime.cache import digest
from compile_kit.runtime.compiler import arguments
from compile_kit.runtime.compiler.trace import Request, new_tracer
from compile_kit.runtime.features import Function
from compile_kit.runtime.state import BlockKind, Outcome, Why, runtime, waits

PREPARING = "its kernels are compiled in the background, for a later run"


class Host(NamedTuple):
    """What the adapter does for a block.

    `hoisted` gives its layers whose weights are inputs of its graph, each with the slot that `paged` fills with them.
    `obstacle` says why it must run eagerly, and `traced_keywords` leaves out what would needlessly multiply graphs.
    """

    hoisted: Callable[[Any], Sequence[tuple[Any, Any]]]
    paged: Callable[[Any, Any], AbstractContextManager[bool]]
    pages_itself: Callable[[Any], bool]
    obstacle: Callable[[Any], str | None]
    traced_keywords: Callable[[Any, dict[str, Any]], dict[str, Any]]
    holds_tensors: Callable[[Any], bool]


class Eager(Exception):
    """Why no graph serves a call."""

    def __init__(self, reason: str, why: Why = "cannot", task: Hashable = None) -> None:
        self.outcome = Outcome(why, reason, task)


@dataclass
class Call:
    host: Host
    request: Request
    block: Any
    forward: Function
    device: Any
    args: Any
    kwargs: Any
    # The build that this call had when its job ran before.
    wanted: str = ""

    def __post_init__(self) -> None:
        block, choices = self.block, runtime.run.choices
        self.given = (self.forward, self.args, self.host.traced_keywords(block, self.kwargs))
        self.layers = self.host.hoisted(block)
        if block not in choices.blocks:
            shapes = tuple(tuple(weight.shape) for weight in block.parameters())
            key: Any = (type(block), shapes, self.device, repr(self.request))
            if key not in runtime.tracers:
                is_saved = self.request.is_for_background(self.device)
                runtime.tracers[key] = new_tracer(self.request, self.device, digest(key)[:24] if is_saved else "")
            kind = choices.kinds.setdefault(key, BlockKind(runtime.tracers[key], sum(map(math.prod, shapes))))
            choices.blocks[block] = kind, arguments.signature_of_attachments(block)
        self.kind, self.attachments = choices.blocks[block]

    @cached_property
    def signature(self) -> Hashable:
        forward, args, kwargs = self.given
        return self.attachments, arguments.signature([forward, args, list(kwargs.items())])

    @property
    def waits(self) -> bool:
        return bool(waits()) or not self.request.is_for_background(self.device)

    def eager(self) -> Any:
        return self.forward(*self.args, **self.kwargs)
