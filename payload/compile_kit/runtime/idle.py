"""Work that needs ComfyUI's own thread but that nobody should wait for: tracing, loading graphs, timing kernels.

It is done while the queue is empty, and gives way to a prompt. In a full queue a task is done once it repays its time.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Literal

from compile_kit.runtime.features import log

POLL_SECONDS = 0.1

Kind = Literal["loading", "tracing", "compiling", "timing"]
# What each takes of ComfyUI's thread. A trace must also pay for loading its graph, and a timing for Triton's compiles.
USUAL_SECONDS: dict[Kind, float] = {"loading": 2, "tracing": 2.5, "compiling": 0.5, "timing": 3}
# It returns True if it only looked, and wants to be called again.
Work = Callable[[], bool | None]


class Interrupted(BaseException):
    """Leaves a task, which is begun again later."""


@dataclass
class _Task:
    work: Work
    kind: Kind
    cost: float
    # The seconds that it would have saved, had it been done: in all, in this job and in the one before.
    missed: float = 0.0
    in_this_job: float = 0.0
    in_last_job: float = 0.0

    def profit(self, jobs_ahead: int) -> float:
        """What was missed counts too, since a program that sends one job at a time never shows a queue."""
        return self.missed + max(self.in_this_job, self.in_last_job) * jobs_ahead - self.cost


class IdleTasks:
    def __init__(self) -> None:
        self._tasks: dict[Hashable, _Task] = {}
        self._is_prompt_waiting: Callable[[], bool] = bool
        # How many jobs like the present one are waiting.
        self.jobs_ahead: Callable[[], int] = int
        # Raises if the user has cancelled the run.
        self.check_cancel: Callable[[], None] = lambda: None
        # With one thread, work that is asked for again waits for its first try, and finds that in a cache.
        self._helper = ThreadPoolExecutor(1, "comfy-bundle")

    def add(self, key: Hashable, work: Work, kind: Kind, extra_seconds: float = 0.0) -> None:
        """Newer work takes the place of older with the same key, and keeps its credit."""
        self._tasks.setdefault(key, _Task(work, kind, USUAL_SECONDS[kind] + extra_seconds)).work = work

    def credit(self, key: Hashable, seconds: float) -> None:
        if task := self._tasks.get(key):
            task.missed += seconds
            task.in_this_job += seconds

    def next_job(self) -> None:
        for task in self._tasks.values():
            task.in_last_job, task.in_this_job = task.in_this_job, 0.0

    def drop_all(self) -> None:
        self._tasks.clear()

    def pending(self) -> dict[str, int]:
        """How many there are of each kind. Any thread may ask."""
        return dict(Counter(task.kind for task in self._tasks.copy().values()))

    def repays(self, key: Hashable) -> bool:
        return key in self._tasks and self._tasks[key].profit(self.jobs_ahead()) > 0

    def do_now(self, key: Hashable) -> None:
        if key in self._tasks:
            self._do(key)

    def do_what_repays(self, but: Kind | None = None) -> None:
        for key in self._best_first():
            if self._tasks[key].kind != but and self.repays(key):
                self.check_cancel()
                self._do(key)

    def do_next(self, is_prompt_waiting: Callable[[], bool] = bool) -> bool:
        """False if every task is waiting for something."""
        self._is_prompt_waiting = is_prompt_waiting
        try:
            return any(map(self._do, self._best_first()))
        except Interrupted:
            return True
        finally:
            self._is_prompt_waiting = bool

    def do_all(self) -> None:
        while self.pending():
            self.check_cancel()
            if not self.do_next():
                time.sleep(POLL_SECONDS)

    def give_way(self) -> None:
        """A task calls this wherever it can be left with no harm: for a prompt, or as its run is cancelled."""
        self.check_cancel()
        if self._is_prompt_waiting():
            raise Interrupted

    def aside(self, work: Callable[[], Any]) -> Future[Any]:
        """For work that cannot be left halfway. Another thread does it, and goes on if the task gives way."""
        future = self._helper.submit(work)
        while not wait([future], POLL_SECONDS / 5).done:
            self.give_way()
        future.result()
        return future

    def _best_first(self) -> list[Hashable]:
        return sorted(self._tasks, key=lambda key: -self._tasks[key].missed / self._tasks[key].cost)

    def _do(self, key: Hashable) -> bool:
        try:
            if self._tasks[key].work():
                return False
        except Exception:  # The eager model does not depend on any task.
            log.warning("[comfy-bundle] Preparing faster kernels failed.", exc_info=True)
        self._tasks.pop(key, None)
        return True
