"""Holds the results to what the shims promise. A promise whose cases did not run is neither met nor missed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .cases import AIMDO_OFF, CASES, EAGER, NODE, SAGE, STOCK_NODE, STORM
from .models import MODELS

Results = dict[str, dict[str, Any]]

NEEDS_NEW_GRAPHS = ("attention override", "resolution", "cfg")
STORM_RECOMPILES = 100
# Sage rounds to 8 bits, which enlarges every small difference in its inputs.
SAGE_NOISE = 3.9e-2


@dataclass(frozen=True)
class Verdict:
    target: str
    limit: str
    measured: float | None
    met: bool | None


def judge(results: Results) -> list[Verdict]:
    def row(case: str, variant: str) -> dict[str, Any]:
        found: dict[str, Any] = results[case]["rows"][variant]
        return found

    def ratio(case: str, variant: str, key: str, other_case: str, other_variant: str) -> float:
        return float(row(case, variant)[key] / row(other_case, other_variant)[key])

    def against_eager(key: str) -> float:
        pairs = [(case, sage) for case in ("flux", "flux-fp8", "wan") for sage in ("", SAGE)]
        return max(
            ratio(c, NODE + sage, key, c, EAGER + sage)
            for c, sage in pairs
            if not sage or EAGER + sage in results[c]["rows"]
        )

    def fp8_gain(variant: str) -> float:
        if variant.endswith(SAGE) and not results["flux-fp8"]["versions"]["sageattention"].startswith("2"):
            raise KeyError("Sage 2")
        return ratio("flux-fp8", EAGER, "step_ms", "flux-fp8", variant)

    compiled = list(_compiled_rows(results))
    changes = [(noise, name, change) for noise, found in compiled for name, change in found.get("changes", {}).items()]
    first_runs = [found for _, found in compiled] + [change for _, name, change in changes if name == "resolution"]
    errors = [(noise, found) for noise, found in compiled] + [(noise, change) for noise, _, change in changes]
    return [
        _at_most("Cases that failed", 0, lambda: sum("failure" in result for result in results.values())),
        _at_most("Graph breaks", 0, lambda: max(found["breaks"] for _, found in errors)),
        _at_most("Graphs for one resolution", 2, lambda: max(found["graphs"] for found in first_runs)),
        _at_most(
            "Recompiles on eviction, LoRA, step count or cancel",
            0,
            lambda: max(c["graphs"] + c["recompiles"] for _, name, c in changes if name not in NEEDS_NEW_GRAPHS),
        ),
        _at_most("Worst error / the model's noise", 1, lambda: max(found["error"] / noise for noise, found in errors)),
        _at_least(
            "Least effect of a LoRA or override / noise",
            2,
            lambda: min(change["effect"] / noise for noise, _, change in changes if "effect" in change),
        ),
        _at_most(
            "Pages pinned after a cancel",
            0,
            lambda: max(c["pages_left_pinned"] for _, _, c in changes if c.get("pages_left_pinned") is not None),
        ),
        _at_most(
            "Different eager outputs with and without the shims",
            0,
            lambda: int(row("flux", EAGER)["digest"] != row("storm", EAGER)["digest"]),
        ),
        _at_most(
            "Flux bf16 step / compiled with dynamic VRAM off",
            1.03,
            lambda: max(ratio("flux", NODE, "step_ms", "flux-stock", other) for other in (STOCK_NODE, AIMDO_OFF)),
        ),
        _at_most(
            "Flux bf16 first step / without the shims",
            0.5,
            lambda: ratio("flux", NODE, "first_step_s", "flux-stock", STOCK_NODE),
        ),
        _at_least("Flux fp8 speed / eager", 1.25, lambda: fp8_gain(NODE)),
        _at_least("Flux fp8 speed with Sage 2 / eager", 1.4, lambda: fp8_gain(NODE + SAGE)),
        _at_most(
            "Share of the weights in VRAM under pressure",
            0.6,
            lambda: max(
                found["pressure_resident_gib"] / found["resident_gib"]
                for result in results.values()
                for found in result["rows"].values()
                if "pressure_resident_gib" in found
            ),
        ),
        _at_most("Node's step / eager, worst model", 1.03, lambda: against_eager("step_ms")),
        _at_most("The same under memory pressure", 1.03, lambda: against_eager("pressure_ms")),
        _at_most(
            "The same at a second size",
            1.03,
            lambda: max(ratio(case, NODE, "second_size_ms", case, EAGER) for case in ("flux", "flux-fp8", "wan")),
        ),
        _at_least("Recompiles without the shims", STORM_RECOMPILES, lambda: row("storm", STORM)["recompiles"]),
        _at_least("The same on the old ComfyUI", STORM_RECOMPILES, lambda: row("storm-old", STORM)["recompiles"]),
    ]


def _compiled_rows(results: Results) -> Iterator[tuple[float, dict[str, Any]]]:
    """Each variant that was compiled with the shims, and the error that it is allowed."""
    for name, result in results.items():
        noise = MODELS[result["model"]].noise
        for variant, row in result["rows"].items():
            if CASES[name].shims and not variant.startswith(EAGER):
                yield max(noise, SAGE_NOISE) if variant.endswith(SAGE) else noise, row


def _at_most(target: str, limit: float, measure: Callable[[], float]) -> Verdict:
    value = _if_measured(measure)
    return Verdict(target, f"at most {limit}", value, None if value is None else value <= limit)


def _at_least(target: str, limit: float, measure: Callable[[], float]) -> Verdict:
    value = _if_measured(measure)
    return Verdict(target, f"at least {limit}", value, None if value is None else value >= limit)


def _if_measured(measure: Callable[[], float]) -> float | None:
    try:
        return measure()
    except (KeyError, ValueError):  # A missing row, or the maximum of nothing.
        return None
