"""Keeps one process compiling for as long as there are jobs."""

import atexit
import json
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import compile_kit
from compile_kit.system.files import write_atomically
from compile_kit.system.processes import ProcessTree

COMMAND = ("-P", "-X", "utf8", "-m", "compile_kit.runtime.compiler.background")
# A process may be killed for no fault of its job, but a job that crashes it must not start it for ever.
ATTEMPTS = 2


class Worker:
    def __init__(self) -> None:
        self.child: ProcessTree | None = None
        self._jobs: list[Path] = []
        self._listed: list[Path] = []
        self._crashes: Counter[Path] = Counter()
        # While a job needs its VRAM, and once a job has run out beside it.
        self.is_held = self.only_when_idle = False
        atexit.register(self.stop)

    def submit(self, job: Path, content: bytes) -> None:
        job.with_suffix(".error").unlink(missing_ok=True)
        write_atomically(job, content)
        self._jobs.append(job)
        with suppress(OSError):  # `is_busy_with` meets it again.
            self.tend()

    def is_busy_with(self, job: Path) -> bool:
        try:
            self.tend()
        except OSError:
            self._jobs.remove(job)
            raise
        return job in self._jobs

    def tend(self) -> None:
        """Gives the process its jobs, and starts it if need be."""
        status = self.child.process.poll() if self.child else None
        for finished in [job for job in self._jobs if has_result(job)]:
            self._forget(finished)
        if status is not None:
            self.stop()
            if status and self._jobs:
                self._blame(self._jobs[0], status)
        if self._jobs and not self.is_held:
            listing = self._jobs[0].with_name(f"compiler-{os.getpid()}.json")
            if self._listed != self._jobs:
                write_atomically(listing, json.dumps(list(map(str, self._jobs))).encode())
                self._listed = list(self._jobs)
            self.child = self.child or _start(listing)

    def hold(self) -> None:
        """Frees its VRAM. Inductor's cache keeps part of what it had done."""
        self.is_held = True
        self.stop()

    def drop_jobs(self) -> None:
        self.stop()
        self._jobs, self._listed = [], []

    def stop(self) -> None:
        if self.child:
            self.child.kill()
            self.child = None

    def _blame(self, job: Path, status: int) -> None:
        self._crashes[job] += 1
        if self._crashes[job] >= ATTEMPTS:
            self._forget(job)
            write_atomically(job.with_suffix(".error"), f"the compiling process ended with status {status}".encode())

    def _forget(self, job: Path) -> None:
        self._jobs.remove(job)
        job.unlink(missing_ok=True)


def _start(listing: Path) -> ProcessTree:
    paths = [str(Path(compile_kit.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    settings = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    return ProcessTree([sys.executable, *COMMAND, str(listing)], listing.with_suffix(".log"), env=os.environ | settings)


def has_result(job: Path) -> bool:
    return job.with_suffix(".guard").exists() or job.with_suffix(".error").exists()
