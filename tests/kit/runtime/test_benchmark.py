"""The benchmark's judgement, on saved results, and what keeps its timings fair."""

import functools
import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    return lambda module: importlib.import_module(f"benchmarks.gpu.{module}")


@pytest.fixture
def sound(benchmark):
    side = {"first_two": 9.0, "cold": 100, "warm": 2.0, "sample": 1.0, "decode": 2.0}
    ours = side | {"warm": 1.0, "decode": 1.0, "last_compiled": 50, "warm_compiled": True}
    changes = {"LoRA": {"error": 0.01, "effect": 0.3, "state": "compiled"}}
    decode = {"seconds": 1.0, "gib": 2.0, "error": 0.01}
    figures = {
        "errors": {"noise": 0.01, "resident": 0.3, "differs_from_stock": False, "changes": changes},
        "decoders": {"Flux": {"stock": decode, "fast": decode}},
        "full-card": {"failures": 0},
        "queue": {"stock": side, "sage": side, "fast": ours, "differing": 0},
        "waits": {"seconds": [0.1, 0.5]},
    }
    return json.loads(json.dumps({name: figures[name.partition(":")[0]] for name in benchmark("running").NAMES}))


def test_the_page_shows_the_saved_results(benchmark):
    saved = json.loads((CHECKOUT / "docs" / "dev" / "gpu-benchmark.json").read_bytes())
    page = (CHECKOUT / "docs" / "dev" / "gpu-benchmark.md").read_text(encoding="utf-8")
    for table in benchmark("report").markdown(saved, benchmark("targets").judge(saved)).split("\n\n"):
        assert table in page


def test_the_readme_shows_the_saved_seconds():
    saved = json.loads((CHECKOUT / "docs" / "dev" / "gpu-benchmark.json").read_bytes())
    speed = (CHECKOUT / "README.md").read_text(encoding="utf-8").partition("## Speed")[2].partition("\n## ")[0]
    rows = [line.split("|")[2:-1] for line in speed.splitlines() if re.search(r"\| [\d.]+ \|$", line)]
    short, long = ("warm", "first_two"), ("warm", "first_two", "cold")
    shown = {"wan": long, "h3": short, "z-image": long, "krea-2": short}
    measured = [(name, key) for name, keys in shown.items() for key in keys]
    for (name, key), cells in zip(measured, rows, strict=True):
        for side, cell in zip(("stock", "sage", "fast"), cells, strict=True):
            assert cell.isspace() or float(cell) == pytest.approx(saved[f"queue:{name}"][side][key], rel=0.005)


@pytest.mark.parametrize(
    ("place", "value", "target"),
    [
        ("full-card:h3/failures", 1, "full card"),
        ("queue:wan/differing", 1, "bits differ"),
        ("queue:wan/fast/warm_compiled", False, "Warm queues that were not"),
        ("queue:wan/fast/cold", 106, "10 videos"),
        ("queue:z-image/fast/cold", 101, "100 pictures"),
        ("queue:z-image/fast/last_compiled", 49, "The last of them"),
        ("queue:wan/fast/warm", 4.0, "H3 and Wan"),
        ("queue:krea-2/fast/warm", 4.0, "Krea 2"),
        ("queue:h3/fast/decode", 1.9, "worse video"),
        ("queue:z-image/fast/decode", 1.2, "worse picture"),
        ("decoders/Flux/fast/error", 0.011, "distance from fp32"),
        ("decoders/Flux/fast/gib", 2.1, "Decoding's VRAM"),
        ("waits:z-image/seconds", [0.6, 0.1], "waited"),
        ("waits:z-image/failure", "it hangs", "Trials that failed"),
        ("errors:sdxl/changes/LoRA/error", 0.48, "Worst error"),
        ("errors:sdxl/changes/LoRA/effect", 0.0, "Least effect"),
        ("errors:sdxl/changes/LoRA/state", "eager", "was not compiled"),
        ("errors:flux/differs_from_stock", True, "differs from stock's"),
        ("errors:flux/resident", 1.0, "Share of the weights"),
    ],
)
def test_a_worse_result_misses_its_target(benchmark, sound, place, value, target):
    judge = benchmark("targets").judge
    assert all(verdict.met for verdict in judge(sound))
    *folders, key = place.split("/")
    functools.reduce(dict.get, folders, sound)[key] = value
    (found,) = [verdict.target for verdict in judge(sound) if not verdict.met]
    assert target in found


def test_a_crashed_trial_is_a_miss_and_meets_no_other_target(benchmark, sound):
    crashed = {name: {"failure": "it crashed"} for name in sound}
    verdicts = benchmark("targets").judge(crashed)
    assert [(verdict.target, verdict.met) for verdict in verdicts if verdict.met is not None] == [
        ("Trials that failed", False)
    ]
    assert "queue:wan failed: it crashed" in benchmark("report").markdown(crashed, verdicts)


def output_of(script, folder):
    (folder / "script.py").write_text(f"import sys\nsys.path.insert(0, {str(CHECKOUT)!r})\n{script}")
    return subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="counts page faults with getrusage")
def test_in_one_chunk_no_depth_maps_memory_at_each_call(tmp_path):
    script = """
from resource import RUSAGE_SELF, getrusage
from benchmarks.gpu.stack import call_in_one_chunk

def larger_frame(a=0, b=0, c=0, d=0, e=0, f=0, g=0, h=0, i=0, j=0, k=0, m=0):
    pass

def faults(depth):
    if depth:
        return faults(depth - 1)
    before = getrusage(RUSAGE_SELF).ru_minflt
    for _ in range(1000):
        larger_frame()
    return getrusage(RUSAGE_SELF).ru_minflt - before

print(max(call_in_one_chunk(faults, depth) for depth in range(600)))
"""
    assert int(output_of(script, tmp_path)) < 100
