"""Runs the chosen trials, and keeps their figures beside those of earlier runs into the same folder."""

import json
import os
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

from .cases import GIB, Figures, Settings
from .evening.trials import TRIALS, Bench
from .models import MODELS
from .processes import measure

NAMES = [*(f"errors:{name}" for name in MODELS), "decoders"]
NAMES += [f"{trial}:{name}" for trial, (_, names) in TRIALS.items() for name in names]
# What the comparisons of one model take, with its compiling process.
VRAM_FOR_A_MODEL = 7 * GIB


def run(settings: Settings, names: list[str]) -> dict[str, Figures]:
    settings.out.mkdir(parents=True, exist_ok=True)
    saved = settings.out / "results.json"
    results: dict[str, Figures] = json.loads(saved.read_bytes()) if saved.exists() else {}
    for name, figures in _trials(settings, names):
        print(time.strftime("%X"), name, figures.get("failure", "is done"), file=sys.stderr, flush=True)
        results[name] = figures
        saved.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    return results


def _trials(settings: Settings, names: list[str]) -> Iterator[tuple[str, Figures]]:
    import torch

    # Nothing is timed in these, so they run side by side.
    errors = [name for name in names if name.startswith("errors:")]
    room = min(os.cpu_count() or 1, torch.cuda.mem_get_info()[0] // VRAM_FOR_A_MODEL)
    with ThreadPoolExecutor(max(room, 1)) as pool:
        started = {pool.submit(_errors, settings, name): name for name in errors}
        yield from ((started[ended], ended.result()) for ended in as_completed(started))
    if "decoders" in names:
        yield "decoders", measure("decoders.compare_all", settings)
    for name in names:
        trial, _, workflow = name.partition(":")
        if trial in TRIALS:
            yield name, _behind_the_server(settings, trial, workflow)


def _errors(settings: Settings, name: str) -> Figures:
    model = name.partition(":")[2]
    stock = measure("errors.plain_bits", settings, model, with_shims=False)
    figures = stock | measure("errors.compare_all", settings, model)
    return figures | {"differs_from_stock": figures.pop("bits", None) != stock.get("bits")}


def _behind_the_server(settings: Settings, trial: str, workflow: str) -> Figures:
    is_written = (settings.base / f"{workflow}.written").exists()
    if not is_written and (failure := measure("checkpoints.write", settings, workflow)):
        return failure
    try:
        with closing(Bench(settings)) as bench:
            return TRIALS[trial][0](bench, workflow)
    except RuntimeError as error:
        traceback.print_exc()
        return {"failure": str(error)}
