"""The benchmark's judgement, on saved results."""

import importlib
import json
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def missed(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    judge = importlib.import_module("benchmarks.gpu.targets").judge
    return lambda results: {verdict.target for verdict in judge(results) if verdict.met is False}


@pytest.fixture
def results():
    return json.loads((CHECKOUT / "docs" / "gpu-benchmark.json").read_text(encoding="utf-8"))


def test_the_page_shows_every_miss(missed, results):
    page = (CHECKOUT / "docs" / "gpu-benchmark.md").read_text(encoding="utf-8")
    assert {line.split("|")[1].strip() for line in page.splitlines() if ", missed**" in line} == missed(results)


@pytest.mark.parametrize(
    ("change", "key", "value", "target"),
    [
        ("eviction", "error", 0.48, "Worst error / the model's noise"),
        ("lora", "graphs", 1, "Recompiles on eviction, LoRA, step count or cancel"),
        ("lora", "effect", 0.0, "Least effect of a LoRA or override / noise"),
        ("cfg", "breaks", 1, "Graph breaks"),
        ("resolution", "graphs", 3, "Graphs for one resolution"),
        ("after cancel", "pages_left_pinned", 1, "Pages pinned after a cancel"),
    ],
)
def test_a_worse_result_misses_its_target(missed, results, change, key, value, target):
    before = missed(results)
    results["wan"]["rows"]["node"]["changes"][change][key] = value
    assert missed(results) - before == {target}


def test_a_crashed_case_is_a_miss_and_nothing_else_is_judged(missed):
    assert missed({"wan": {"model": "wan", "rows": {}, "failure": "its process crashed"}}) == {"Cases that failed"}
