"""Writes requirements/*.txt from pyproject.toml: exact versions with hashes, for every host and Python."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from comfy_bundle.resources import uv_program

CHECKOUT = Path(__file__).parents[2]
EXTRAS = ("dev", "freeze")


def compile_pins(group: str, *options: str) -> None:
    command = [
        *(uv_program(), "pip", "compile", "pyproject.toml", "--output-file", f"requirements/{group}.txt"),
        *("--universal", "--python-version", "3.11", "--python", sys.executable, "--only-binary", ":all:"),
        *("--generate-hashes", "--no-annotate", "--custom-compile-command", "scripts/pin"),
        *("--no-config", "--system-certs", "--quiet", *options),
    ]
    if subprocess.call(command, cwd=CHECKOUT):
        sys.exit(f"error: requirements/{group}.txt could not be resolved; uv says why above.")
    print(f"Wrote requirements/{group}.txt")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/pin", description=__doc__)
    parser.add_argument("--upgrade", action="store_true", help="take the newest of everything")
    upgrade = ["--upgrade"] if parser.parse_args().upgrade else []
    compile_pins("builder", *upgrade)
    # An extra is installed on top of builder.txt, so it leaves out what that file pins for every host.
    everywhere = re.findall(r"(?m)^([\w.-]+)==\S+ \\$", (CHECKOUT / "requirements/builder.txt").read_text())
    omitted = [f"--no-emit-package={name}" for name in everywhere]
    for extra in EXTRAS:
        compile_pins(extra, "--extra", extra, "--constraints", "requirements/builder.txt", *omitted, *upgrade)


if __name__ == "__main__":
    main()
