"""Runs processes side by side while they compile, and one at a time while they measure."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

Alone = Callable[[], AbstractContextManager[None]]


@dataclass(frozen=True)
class Job:
    """`environment` is there when Python starts, which is when a bundle installs its shims."""

    run: Callable[[Alone], None]
    environment: dict[str, str] = field(default_factory=dict)


def run_together(jobs: list[Job]) -> None:
    """A job that crashes closes its pipe, so it never holds up the others."""
    context = multiprocessing.get_context("spawn")
    processes = {}
    for job in jobs:
        ours, theirs = context.Pipe()
        processes[ours] = context.Process(target=_work, args=(job, theirs))
        with mock.patch.dict(os.environ, job.environment):
            processes[ours].start()
        theirs.close()

    def reports(pipe: Any) -> bool:
        try:
            pipe.recv()
        except (EOFError, OSError):
            processes[pipe].join()  # Or it would free its VRAM in the middle of the next job's turn.
            return False
        return True

    pipes = list(processes)
    try:
        while waiting := [pipe for pipe in pipes if reports(pipe)]:
            pipes = [pipe for pipe in waiting if _proceeds(pipe) and reports(pipe)]
            pipes = [pipe for pipe in pipes if _proceeds(pipe)]
    except BaseException:
        for process in processes.values():
            process.kill()
        raise
    finally:
        for process in processes.values():
            process.join()


def _proceeds(pipe: Any) -> bool:
    try:
        pipe.send(None)
    except OSError:
        return False
    return True


def _work(job: Job, pipe: Any) -> None:
    def wait() -> None:
        pipe.send(None)
        pipe.recv()

    @contextmanager
    def alone() -> Iterator[None]:
        wait()  # For the others to stop, and for this job's turn.
        yield
        wait()  # For the others to finish their turns.

    job.run(alone)
