"""Measures the fast launcher beside stock ComfyUI on this machine's NVIDIA card.

Run it with a Python that has ComfyUI's requirements. Exit status: 0 fine, 1 a target was missed, 2 bad input.
"""

import argparse
import importlib.util
import json
import os
import sys
from pathlib import Path

from compile_kit.system import hardware

from . import report, targets
from .cases import Figures, Settings
from .running import NAMES, run

WITH_GGUF = "errors:flux-gguf"


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.report:
        if not options.report.is_file():
            parser.error(f"{options.report} does not exist")
        return _present(json.loads(options.report.read_text(encoding="utf-8")))
    if not options.comfyui:
        parser.error("name a ComfyUI folder, or set COMFYUI_DIR")
    for folder, marker in ((options.comfyui, "comfy"), (options.gguf, "dequant.py"), (options.kjnodes, "nodes")):
        if folder and not (folder / marker).exists():
            parser.error(f"{folder} has no {marker}")
    machine = hardware.probe()
    if machine is None or not machine.cards:
        parser.error("no NVIDIA card was found")
    if missing := [name for name in ("torch", "triton", "comfy_aimdo") if not importlib.util.find_spec(name)]:
        parser.error(f"this Python lacks {', '.join(missing)}; use the one that runs ComfyUI")

    os.environ["PYTHONPATH"] = os.pathsep.join(
        [str(Path(__file__).with_name("like_windows")), os.environ["PYTHONPATH"]]
    )
    names = [name for chosen in options.only for name in NAMES if chosen in (name, name.partition(":")[0])]
    if WITH_GGUF in names and not options.gguf:
        print(f"Skipping {WITH_GGUF}: it needs --gguf.", file=sys.stderr)
        names.remove(WITH_GGUF)
    return _present(run(Settings(options.comfyui, options.gguf, options.kjnodes, options.out), names))


def _parser() -> argparse.ArgumentParser:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(prog="scripts/bench gpu", description=__doc__)
    add = parser.add_argument
    add("comfyui", nargs="?", type=path, default=os.environ.get("COMFYUI_DIR"), help="default: COMFYUI_DIR")
    add("--gguf", type=path, metavar="DIR", help="ComfyUI-GGUF, to run a GGUF model")
    add("--kjnodes", type=path, metavar="DIR", help="ComfyUI-KJNodes, to run its compile and Sage nodes too")
    trials = list(dict.fromkeys(name.partition(":")[0] for name in NAMES))
    some = f"some of: {', '.join(trials)}; or one model's, such as queue:wan"
    add("--only", nargs="+", choices=[*trials, *NAMES], default=trials, metavar="TRIAL", help=some)
    add("--out", type=path, default="build/gpu-benchmark", metavar="DIR", help="default: %(default)s")
    add("--report", type=path, metavar="FILE", help="only print the tables of an earlier results.json")
    return parser


def _present(results: dict[str, Figures]) -> int:
    verdicts = targets.judge(results)
    print(report.markdown(results, verdicts))
    return int(any(verdict.met is False for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
