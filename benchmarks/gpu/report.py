"""The results as Markdown tables."""

from .cases import FAST, SAGE, STOCK, Figures
from .evening.trials import LONG_QUEUES
from .evening.workflows import WORKFLOWS
from .models import MODELS
from .targets import Verdict

QUEUE_COLUMNS = {"first_two": "First two jobs", "warm": "A warm job", "sample": "Up to its latent", "decode": "Decode"}


def markdown(results: dict[str, Figures], verdicts: list[Verdict]) -> str:
    failures = [f"{name} failed: {figures['failure']}" for name, figures in results.items() if "failure" in figures]
    sound = {name: figures for name, figures in results.items() if "failure" not in figures}
    tables = (_targets(verdicts), _queues(sound), _long_queues(sound), _decoders(sound), _errors(sound))
    return "\n\n".join(filter(None, [*tables, *failures]))


def _targets(verdicts: list[Verdict]) -> str:
    def measured(verdict: Verdict) -> str:
        if verdict.measured is None:
            return "not measured"
        return f"{verdict.measured:.3g}" if verdict.met else f"**{verdict.measured:.3g}, missed**"

    return _table(["Target", "Limit", "Measured"], [[v.target, v.limit, measured(v)] for v in verdicts])


def _queues(results: dict[str, Figures]) -> str:
    rows = [
        [
            flow.model.title,
            *(" / ".join(f"{sides[side][key]:.3g}" for side in (STOCK, SAGE, FAST)) for key in QUEUE_COLUMNS),
        ]
        for name, flow in WORKFLOWS.items()
        if (sides := results.get(f"queue:{name}"))
    ]
    return _table(["Seconds: stock / with Sage / ours", *QUEUE_COLUMNS.values()], rows)


def _long_queues(results: dict[str, Figures]) -> str:
    rows = [
        [
            f"{WORKFLOWS[name].model.title}, {jobs} jobs",
            *(f"{sides[side]['cold']:.1f}" if side in (rival, FAST) else "" for side in (STOCK, SAGE, FAST)),
            str(sides[FAST]["last_compiled"]),
        ]
        for name, (jobs, rival) in LONG_QUEUES.items()
        if (sides := results.get(f"queue:{name}"))
    ]
    return _table(["Seconds on an empty cache", "Stock", "With Sage", "Ours", "The last that were compiled"], rows)


def _decoders(results: dict[str, Figures]) -> str:
    rows = [
        [name, *(f"{sides[STOCK][key]:.3g} / {sides[FAST][key]:.3g}" for key in ("seconds", "gib", "error"))]
        for name, sides in results.get("decoders", {}).items()
    ]
    return _table(["Decoder: stock / ours", "Seconds", "Peak GiB", "Distance from fp32"], rows)


def _errors(results: dict[str, Figures]) -> str:
    measured = [(model, results[f"errors:{name}"]) for name, model in MODELS.items() if f"errors:{name}" in results]
    names = list(dict.fromkeys(name for _, figures in measured for name in figures["changes"]))

    def cell(change: Figures | None) -> str:
        return f"{change['error']:.4f}{'' if change['state'] == 'compiled' else ' (eager)'}" if change else ""

    rows = [
        [
            f"{model.title}, {model.weights}",
            f"{figures['noise']:.4f}",
            *(cell(figures["changes"].get(name)) for name in names),
            f"{figures['attention_error']:.4f}",
        ]
        for model, figures in measured
    ]
    return _table(["Error", "Eager's noise", *names, "Launcher's attention from stock"], rows)


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows) if rows else ()
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
