"""Step times as bars: one panel for each model, with the weights resident and under memory pressure."""

from pathlib import Path

from matplotlib.figure import Figure

from .cases import EAGER, LAYER_OPS, NODE, SAGE
from .models import MODELS
from .targets import Results

COLOURS = {EAGER: "#8c8c8c", LAYER_OPS: "#e69f00", NODE: "#0072b2"}
CONDITIONS = {"step_ms": "weights in VRAM", "pressure_ms": "under memory pressure"}


def draw(results: Results, path: Path) -> None:
    cases = [
        results[name] for name in ("flux", "flux-fp8", "wan") if name in results and "failure" not in results[name]
    ]
    if not cases:
        return
    figure = Figure(figsize=(1.8 + 3 * len(cases), 5), layout="constrained")
    panels = figure.subplots(len(CONDITIONS), len(cases), sharey=True, sharex="row", squeeze=False)
    for line, (key, condition) in zip(panels, CONDITIONS.items(), strict=True):
        for panel, result in zip(line, cases, strict=True):
            names = [base + sage for sage in ("", SAGE) for base in COLOURS if base + sage in result["rows"]]
            times = [result["rows"][name][key] for name in names]
            bars = panel.barh(names, times, color=[COLOURS[name.removesuffix(SAGE)] for name in names])
            panel.bar_label(bars, fmt="%.0f", padding=3, fontsize=9)
            panel.set_title(f"{MODELS[result['model']].title}, {condition}", fontsize=10, loc="left")
            panel.margins(x=0.15)
            panel.spines[["top", "right"]].set_visible(False)
    panels[0][0].invert_yaxis()
    figure.supxlabel(
        f"Milliseconds a step with dynamic VRAM on, less is better ({cases[0]['machine']['gpu']})", size=10
    )
    figure.savefig(path, dpi=110)
