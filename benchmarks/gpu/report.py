"""The results as Markdown tables."""

from typing import Any

from .cases import EAGER
from .models import MODELS
from .targets import Results, Verdict

COLUMNS = {
    "Graphs": ("graphs", "d"),
    "Breaks": ("breaks", "d"),
    "First step, s": ("first_step_s", ".0f"),
    "Step, ms": ("step_ms", ".0f"),
    "Of that, issuing": ("host_ms", ".0f"),
    "Under pressure, ms": ("pressure_ms", ".0f"),
    "Of that, issuing under pressure": ("pressure_host_ms", ".0f"),
    "Error": ("error", ".4f"),
}


def markdown(results: Results, verdicts: list[Verdict]) -> str:
    failures = [f"{name} failed: {result['failure']}" for name, result in results.items() if "failure" in result]
    return "\n\n".join([_variants(results), _changes(results), _targets(verdicts), *failures])


def _label(result: dict[str, Any]) -> str:
    return f"{MODELS[result['model']].title}, {result['versions']['ComfyUI']}"


def _variants(results: Results) -> str:
    rows = [
        [_label(result), variant, *("" if row.get(key) is None else format(row[key], f) for key, f in COLUMNS.values())]
        for result in results.values()
        for variant, row in result["rows"].items()
    ]
    return _table(["Model, ComfyUI", "Variant", *COLUMNS], rows)


def _changes(results: Results) -> str:
    changed = [
        (_label(result), variant, row["changes"])
        for result in results.values()
        for variant, row in result["rows"].items()
        if "changes" in row and not variant.startswith(EAGER)
    ]
    names = list(dict.fromkeys(name for *_, changes in changed for name in changes))
    rows = [
        [
            label,
            variant,
            *(f"{changes[n]['error']:.4f} ({changes[n]['graphs']})" if n in changes else "" for n in names),
        ]
        for label, variant, changes in changed
    ]
    return _table(["Error (new graphs)", "Variant", *names], rows)


def _targets(verdicts: list[Verdict]) -> str:
    words = {True: "met", False: "MISSED", None: "not measured"}
    rows = [[v.target, v.limit, "" if v.measured is None else f"{v.measured:.3g}", words[v.met]] for v in verdicts]
    return _table(["Target", "Limit", "Measured", "Result"], rows)


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))
