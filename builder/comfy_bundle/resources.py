"""Where the shipped recipes and payload lie: in a checkout, an installed wheel or the frozen program."""

import os
from pathlib import Path

import compile_kit

_PACKAGED = Path(__file__).parent / "data"
_CHECKOUT = Path(__file__).parents[2]

IN_CHECKOUT = not _PACKAGED.is_dir()
RECIPES = _CHECKOUT / "recipes" if IN_CHECKOUT else _PACKAGED / "recipes"
ROOT_FILES = _CHECKOUT / "payload" / "root" if IN_CHECKOUT else _PACKAGED / "root"
KIT = Path(compile_kit.__file__).parent


def uv_program() -> str:
    if (frozen := _PACKAGED / ("uv.exe" if os.name == "nt" else "uv")).is_file():
        return str(frozen)
    from uv import find_uv_bin

    return find_uv_bin()
