"""Remembers which kernels each job had, so that it gives the same bits whenever it is run again.

A job is one sampler's work. Two jobs that are taken for one only share their kernels, while one that is taken for two
may change its picture. So a job's name is made only of what a restart gives again.
"""

import itertools
import json
import sqlite3
import zlib
from contextlib import closing, suppress
from dataclasses import asdict
from typing import Any

import torch

from compile_kit.runtime.cache import cache_folder, digest
from compile_kit.runtime.state import Plan, first_line, runtime

FILE = "jobs.db"
SAMPLED_VALUES = 4096
# Into a node's objects: far enough for the picture of a ControlNet or an IPAdapter.
OBJECT_DEPTH = 3


def name_of(plain: Any, objects: Any) -> str:
    """Numbers and text count in `plain`. In `objects`, where nodes keep counters and ids, only tensors do."""
    return digest(_described(plain, True, 1), _described(objects, False, 1))[:32]


def _described(value: Any, with_numbers: bool, depth: int) -> Any:
    if isinstance(value, torch.Tensor):
        if type(value) is not torch.Tensor or value.is_meta or value.element_size() == 1:
            return tuple(value.shape)
        # An odd stride does not keep to one column.
        sample = value.detach().flatten()[:: value.numel() // SAMPLED_VALUES | 1]
        packed = sample.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return digest(value.shape, packed.view(torch.uint8).numpy().tobytes())
    if isinstance(value, int | float | str | None):
        return value if with_numbers else None
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [found for item in items if (found := _described(item, with_numbers, depth)) not in (None, [])]
    kind = getattr(value, "__qualname__", type(value).__qualname__)
    if depth > OBJECT_DEPTH or isinstance(value, torch.nn.Module) or hasattr(value, "model_options"):
        return kind
    # As it was when first met, since a patch may keep tensors from run to run.
    with suppress(TypeError):
        if value not in runtime.described:
            runtime.described[value] = _described(vars(value), False, depth + 1)
        return kind, runtime.described[value]
    return kind


def recall(device: Any, name: str) -> Plan | None:
    with suppress(sqlite3.Error, OSError, zlib.error), closing(_open(device)) as jobs:
        for (packed,) in jobs.execute("SELECT plan FROM jobs WHERE name = ?", (name,)):
            stored = json.loads(zlib.decompress(packed))
            return Plan(**stored | {"builds": [build for build, calls in stored["builds"] for _ in range(calls)]})
    return None


def remember(device: Any, name: str, plan: Plan) -> None:
    """The first plan stays, so that running out of VRAM once does not cost a job its picture."""
    builds = [(build, len(list(calls))) for build, calls in itertools.groupby(plan.builds)]
    packed = zlib.compress(json.dumps(asdict(plan) | {"builds": builds}).encode())
    try:
        with closing(_open(device)) as jobs, jobs:
            jobs.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?)", (name, packed))
    except (sqlite3.Error, OSError) as error:
        where = f"{cache_folder(device) / FILE}: {first_line(error)}"
        runtime.say_once(f"A job that is run again may give another picture, because of {where}")
        if type(error) is sqlite3.DatabaseError:  # It is damaged. A lock or a full disk raises a subclass.
            with suppress(OSError):
                (cache_folder(device) / FILE).unlink()
                remember(device, name, plan)


def _open(device: Any) -> sqlite3.Connection:
    cache_folder(device).mkdir(parents=True, exist_ok=True)
    jobs = sqlite3.connect(cache_folder(device) / FILE)
    try:
        jobs.execute("CREATE TABLE IF NOT EXISTS jobs (name TEXT PRIMARY KEY, plan BLOB)")
    except sqlite3.Error:
        jobs.close()
        raise
    return jobs
