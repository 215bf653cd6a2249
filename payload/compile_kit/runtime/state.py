"""All that changes: `Runtime` for the process, and `Run` for one sampling run. Nothing here imports torch."""

import itertools
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from compile_kit.environment import FAST_VARIABLE, switch
from compile_kit.runtime.features import Features, Function, log
from compile_kit.runtime.idle import IdleTasks
from compile_kit.runtime.worker import Worker

WAIT_VARIABLE = "COMFY_BUNDLE_WAIT_FOR_COMPILE"

State = Literal["compiled", "compiling", "eager"]
# Why a run, or a part of it, was not compiled. "" if it was.
Why = Literal[
    "", "not-asked", "not-reached", "switched-off", "preparing", "slower", "no-room", "traced-only", "cannot",
    "same-job", "out-of-memory",
]  # fmt: skip
SizeClass = tuple[int, ...]

# The share of a run's work that must be compiled for it to be called so at all, and with no reservation.
MOSTLY, NEARLY_ALL = 0.5, 0.9


def is_fast() -> bool:
    return bool(switch(FAST_VARIABLE))


def waits() -> bool | None:
    """None if the user has not said."""
    return switch(WAIT_VARIABLE)


@dataclass(frozen=True)
class Attention:
    """`fallbacks` are those of the `calls` that PyTorch's attention had to serve or redo, for `reason`."""

    name: str
    calls: int
    fallbacks: int = 0
    reason: str = ""


@dataclass(frozen=True)
class RunRecord:
    """One sampler node's work, for the panel and the log. `reason` says why all or part of it was not compiled.

    The times are of one call of the model, which is a step unless guidance needs several; None if not measured.
    """

    model: str
    state: State
    reason: str = ""
    attention: tuple[Attention, ...] = ()
    step_ms: float | None = None
    eager_step_ms: float | None = None
    finished: bool = True
    why: Why = ""
    # The only call, which also loaded the model.
    is_first_call: bool = False


class Outcome(NamedTuple):
    """Of a block's call. `task` is the key of the idle task that it was waiting for."""

    why: Why = ""
    reason: str = ""
    task: Hashable = None

    @property
    def state(self) -> State:
        return "compiled" if self.why in ("", "traced-only") else "compiling" if self.why == "preparing" else "eager"


@dataclass
class Plan:
    """All that decides a job's bits, and what was said of it.

    `builds` has the build of each call of a block, or "" for an eager one. `kernels` has ours for each size.
    """

    is_stock: bool = False
    builds: list[str] = field(default_factory=list)
    kernels: dict[str, list[str]] = field(default_factory=dict)
    why: Why = ""
    reason: str = ""


@dataclass
class Build:
    """A compiled form of a graph. It runs only at sizes for which it has been compared with eager and approved."""

    name: str = ""
    function: Function | None = None
    ready_since: int = -1
    failure: str = ""
    approved: set[SizeClass] = field(default_factory=set)
    rejected: dict[SizeClass, Outcome] = field(default_factory=dict)
    task: Hashable = None
    # Those that it was asked for.
    sizes: tuple[int, ...] = ()
    # When VRAM ran out while it was compiled or loaded, counted as `ready_since` and runs are.
    shortages: list[int] = field(default_factory=list)


class Tracer(NamedTuple):
    """Dynamo's cache of graphs for one kind of block. `compiler.trace.new_tracer` describes the two functions."""

    run: Function
    trace: Function
    makes_kernels: bool


@dataclass
class BlockKind:
    """How blocks of one class and size have fared in a run."""

    tracer: Tracer
    parameters: int
    has_run: bool = False
    eager: dict[Hashable, Outcome] = field(default_factory=dict)
    # For each signature, the task that traces the first call which had no graph.
    first_traces: dict[Hashable, Hashable] = field(default_factory=dict)


@dataclass
class AttentionChoice:
    """For one size: the kernels to use, best first, and those that have been right on this run's inputs."""

    kernels: list[str]
    checked: set[str] = field(default_factory=set)


@dataclass
class Choices:
    """Each holds until the run ends, so that an image is made with one set of kernels."""

    models: set[Any] = field(default_factory=set)
    kinds: dict[Hashable, BlockKind] = field(default_factory=dict)
    # Each block's kind, and the signature of what is attached to it.
    blocks: dict[Any, tuple[BlockKind, Hashable]] = field(default_factory=dict)
    # Each with its work.
    eager_calls: dict[Hashable, tuple[Outcome, float]] = field(default_factory=dict)
    attention: dict[Hashable, AttentionChoice] = field(default_factory=dict)
    int8_tiles: dict[Hashable, str | None] = field(default_factory=dict)


@dataclass
class Run:
    number: int = -1
    steps: int = 1
    blocks: int = 1
    thread: int = field(default_factory=threading.get_ident)
    choices: Choices = field(default_factory=Choices)
    # Whether the fast launcher or a compile node is at work, and on which model and size of latent.
    is_fast: bool = False
    size: tuple[Any, ...] = ()
    # What this run has used so far, and what its job used when it ran before.
    plan: Plan = field(default_factory=Plan)
    earlier: Plan | None = None
    # The build that the present call of a block must use, if any, and the one that it has used.
    wanted_build: str = ""
    used_build: str = ""
    work: defaultdict[Outcome, float] = field(default_factory=lambda: defaultdict(float))
    attention_calls: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)
    fallback_reasons: dict[str, str] = field(default_factory=dict)

    def note(self, why: Why, reason: str = "") -> None:
        self.work[Outcome(why, reason)] += 1

    @property
    def states(self) -> dict[State, str]:
        return {outcome.state: outcome.reason for outcome in reversed(self.work)}

    def kernels_for(self, size: object, choose: Callable[[], list[str]]) -> list[str]:
        key = str(size)
        return self.plan.kernels.setdefault(key, self.earlier.kernels.get(key, []) if self.earlier else choose())

    def fell_back(self, attention: str, reason: str, calls: int = 1) -> None:
        self.fallbacks[attention] += calls
        self.fallback_reasons.setdefault(attention, reason)

    def summary(self) -> tuple[State, str, Why]:
        """By the share of the work, so that a small block cannot speak for the model."""
        if not self.work:
            return "eager", "no block of the model was called", "not-reached"
        largest_first = sorted(self.work, key=self.work.__getitem__, reverse=True)
        compiled = [outcome for outcome in largest_first if outcome.state == "compiled"]
        share = sum(map(self.work.__getitem__, compiled)) / sum(self.work.values())
        main = compiled[0] if share >= NEARLY_ALL else next(each for each in largest_first if each not in compiled)
        return "compiled" if share >= MOSTLY else main.state, main.reason, main.why

    def attention(self) -> tuple[Attention, ...]:
        return tuple(
            Attention(name, calls, self.fallbacks[name], self.fallback_reasons.get(name, ""))
            for name, calls in self.attention_calls.most_common()
        )


class Runtime:
    def __init__(self) -> None:
        self.features = Features()
        self.idle = IdleTasks()
        self.worker = Worker()
        self.numbers = itertools.count()
        self.said: set[str] = set()

        # The first run serves code that samples in a way of its own, such as WanVideoWrapper.
        self.run = self.last_run = Run()
        self._runs = [self.run]
        self.last_record: RunRecord | None = None
        # Called in the sampling thread when a run ends, also by an error or a cancel.
        self.listeners: list[Callable[[RunRecord], None]] = []
        self.runs_in_job = 0
        # Why preparing has failed since the last run began, if it has.
        self.failure = ""
        # For each model and its patches and inputs, what a call took when nothing of ours was at work.
        self.eager_ms: WeakKeyDictionary[Any, dict[Hashable, float]] = WeakKeyDictionary()

        # From the adapter: the attention that ours must beat, the file that holds it, and how a user's cancel arrives.
        self.stock_attention: Function | None = None
        self.stock_source: Path | None = None
        self.cancel_errors: tuple[type[BaseException], ...] = ()
        # Also from it: the bytes of weights that a device can evict, and a way out of ComfyUI's allocation recorder.
        self.evictable: Callable[[Any], int] = lambda device: 0
        self.pause_recorder: Callable[[], AbstractContextManager[Any]] = nullcontext

        # The most VRAM that the last job took. For each size of run that has run out, what was spare then.
        self.earlier_peak = 0
        self.too_tight: dict[tuple[Any, ...], float] = {}
        self.is_retrying = self.is_recorder_paused = False
        # What each of the nodes' objects, and each decoder, adds to the name of a job.
        self.described: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

        # The adapter's layers by their handles, each model's blocks, and the layers of each block that are hoisted.
        self.layers: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self.blocks: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()
        self.hoisted: WeakKeyDictionary[Any, list[tuple[Any, Any]]] = WeakKeyDictionary()

        self.is_tracing = False
        self.caller_checks_graphs = False
        self.sage_kernels: dict[str, Function] = {}
        # For each attention and card, on the card: the number of the last call that was repaired, and how many were.
        self.repair_counts: dict[tuple[str, Any], Any] = {}
        self.forget_what_was_learnt()

    def forget_what_was_learnt(self) -> None:
        """What a restart loses, or reads again from the cache."""
        self.tracers: dict[Hashable, Tracer] = {}
        self.graphs: dict[str, Function] = {}
        self.builds: dict[str, dict[Path, Build]] = {}
        # For each block, why calls of a signature could not be traced.
        self.trace_failures: WeakKeyDictionary[Any, dict[Hashable, str]] = WeakKeyDictionary()
        self.cache_folders: dict[Any, Path] = {}
        self.cache_marks: list[Path] = []
        self.timings: dict[Any, dict[str, dict[str, float]]] = {}
        # For each question that has no answer yet, the seconds of one call of ComfyUI's kernel.
        self.stock_seconds: dict[str, float] = {}
        # The kernels that each device has crashed on, and those that have run at a size.
        self.left_out: dict[Any, set[str]] = {}
        self.used_kernels: set[tuple[str, object]] = set()
        # Why a kernel cannot serve a kind of call.
        self.refusals: dict[Hashable, str] = {}

    @property
    def is_sampling(self) -> bool:
        return self.run.number >= 0

    @contextmanager
    def sampling(self, steps: int = 1) -> Iterator[Run]:
        run = self.run = Run(next(self.numbers), steps)
        self._runs.append(run)
        try:
            yield run
        finally:
            self._runs.remove(run)  # Runs in different threads may end in any order.
            self.last_run, self.run = run, self._runs[-1]
            run.choices = Choices()  # They hold the model.

    def publish(self, record: RunRecord) -> None:
        self.last_record = record
        for listener in self.listeners:
            try:
                listener(record)
            except Exception:  # A reader must never cost the user an image.
                log.exception("[comfy-bundle] A reader of the last run's record failed.")

    def say_once(self, message: str, level: int = logging.WARNING) -> None:
        if message not in self.said:
            self.said.add(message)
            log.log(level, "[comfy-bundle] %s", message)


runtime = Runtime()


def first_line(error: BaseException) -> str:
    """Of the error that torch.compile has wrapped, if it has."""
    error = getattr(error, "inner_exception", error)
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
