"""Holds the results to what the launcher promises. A promise whose trials did not run is neither met nor missed."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean

from .cases import FAST, SAGE, STOCK, Figures

# Two eager runs are 1.4 times as far apart as each is from the exact result, so this is twice eager's own error.
ALLOWED_NOISE = 1.4


@dataclass(frozen=True)
class Verdict:
    target: str
    limit: str
    measured: float | None
    met: bool | None


def judge(results: dict[str, Figures]) -> list[Verdict]:
    models = [figures for name, figures in results.items() if name.startswith("errors:") and "failure" not in figures]
    changes = [(model, change) for model in models for change in model["changes"].values()]

    def gains(what: str, *names: str) -> list[float]:
        return [results[f"queue:{name}"][STOCK][what] / results[f"queue:{name}"][FAST][what] for name in names]

    def cold(name: str, baseline: str) -> float:
        return float(results[f"queue:{name}"][FAST]["cold"] / results[f"queue:{name}"][baseline]["cold"])

    def total(key: str, trial: str, *names: str) -> float:
        return float(sum(results[f"{trial}:{name}"][key] for name in names))

    def worst_decoder(what: str) -> float:
        decoders = (sides for name, sides in results["decoders"].items() if name != "failure")
        return float(max(sides[FAST][what] / sides[STOCK][what] for sides in decoders))

    def worst_error() -> float:
        return float(max(change["error"] / change.get("noise", model["noise"]) for model, change in changes))

    def least_effect() -> float:
        return float(min(change["effect"] / model["noise"] for model, change in changes if "effect" in change))

    def eager_warm_queues() -> float:
        return sum(not results[f"queue:{name}"][FAST]["warm_compiled"] for name in ("z-image", "krea-2", "wan", "h3"))

    def last_compiled() -> float:
        return float(results["queue:z-image"][FAST]["last_compiled"])

    return [
        _at_most("Trials that failed", 0, lambda: sum("failure" in trial for trial in results.values())),
        _at_most("Failures on a full card, Wan", 0, lambda: total("failures", "full-card", "wan")),
        _at_most("Failures on a full card, H3", 0, lambda: total("failures", "full-card", "h3")),
        _at_most("Repeated jobs whose bits differ", 0, lambda: total("differing", "queue", "z-image", "wan")),
        _at_most("Warm queues that were not compiled", 0, eager_warm_queues),
        _at_most("10 videos on an empty cache / stock with Sage", 1.05, lambda: cold("wan", SAGE)),
        _at_most("100 pictures on an empty cache / stock", 1, lambda: cold("z-image", STOCK)),
        _at_least("The last of them that were compiled", 50, last_compiled),
        _at_least("Warm speed / stock, H3 and Wan", 1.25, lambda: geometric_mean(gains("warm", "h3", "wan"))),
        _at_least("The same, Z-Image and Krea 2", 1.15, lambda: geometric_mean(gains("warm", "z-image", "krea-2"))),
        _at_least("Decoding's speed / stock, worse video", 1.3, lambda: min(gains("decode", "h3", "wan"))),
        _at_least("The same, worse picture", 1.8, lambda: min(gains("decode", "z-image", "krea-2"))),
        _at_most("Decoding's distance from fp32 / stock's, worst", 1, lambda: worst_decoder("error")),
        _at_most("Decoding's VRAM / stock's, worst", 1, lambda: worst_decoder("gib")),
        _at_most("Seconds that a prompt waited, worst of 10", 0.5, lambda: max(results["waits:z-image"]["seconds"])),
        _at_most("Worst error / eager's noise", ALLOWED_NOISE, worst_error),
        _at_least("Least effect of a LoRA, patch or hook / noise", 2 * ALLOWED_NOISE, least_effect),
        _at_most("A comparison was not compiled", 0, lambda: max(c["state"] != "compiled" for _, c in changes)),
        _at_most("A plain run differs from stock's in a bit", 0, lambda: max(m["differs_from_stock"] for m in models)),
        _at_most("Share of the weights in VRAM when evicted", 0.6, lambda: max(m.get("resident", 0) for m in models)),
    ]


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
