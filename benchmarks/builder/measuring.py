"""Times whole commands."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

# The kernel counts a child's peak from its parent's size at the fork, so a small Python stands between.
_REPORT_USAGE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
"""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    peak_memory: float

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.wall + other.wall, self.cpu + other.cpu, max(self.peak_memory, other.peak_memory))

    def __str__(self) -> str:
        return f"{self.wall:6.2f} s wall {self.cpu:6.2f} s CPU {self.peak_memory / 1e6:5.0f} MB peak"


def measure(command: Sequence[str | Path], cwd: Path | None = None) -> Cost:
    # Otherwise one run pays for writing out what the one before left in memory.
    subprocess.run(["sync"], check=True)
    # Warm caches include the builder's own bytecode.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-ISc", _REPORT_USAGE, *command], cwd=cwd, env=environment, capture_output=True, text=True
    )
    wall = time.perf_counter() - start
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr}")
    cpu, peak = map(float, done.stdout.split())
    return Cost(wall, cpu, peak)


def read_into_memory(paths: Iterable[Path]) -> None:
    """A virtual machine may drop files from its page cache while the other side runs."""
    for path in paths:
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def median(costs: Sequence[Cost]) -> Cost:
    wall, cpu = statistics.median(cost.wall for cost in costs), statistics.median(cost.cpu for cost in costs)
    return Cost(wall, cpu, max(cost.peak_memory for cost in costs))


def comfy_bundle(*arguments: str | Path) -> list[str | Path]:
    return [sys.executable, "-m", "comfy_bundle", *arguments]
