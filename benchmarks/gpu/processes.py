"""Runs a measurement in a process of its own, with a real ComfyUI, empty caches and a log."""

import importlib
import multiprocessing
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor

from compile_kit.runtime.shims import DISABLE_VARIABLE
from compile_kit.runtime.state import runtime

from . import comfyui
from .cases import Figures, Settings
from .stack import call_in_one_chunk


def measure(function: str, settings: Settings, *names: str, with_shims: bool = True) -> Figures:
    """`function` is "module.name", since its module can be imported only once ComfyUI has started."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_in_child, function, settings, names, with_shims).result()
    except Exception as error:
        return {"failure": str(error).partition("\n")[0]}


def _in_child(function: str, settings: Settings, names: tuple[str, ...], with_shims: bool) -> Figures:
    with (settings.out / "-".join([function, *names, f"{'fast' if with_shims else 'stock'}.log"])).open("wb") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    module, _, name = function.partition(".")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = cache
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # As on Windows.
        os.environ[DISABLE_VARIABLE] = "" if with_shims else "all"
        try:
            comfyui.start(settings.comfyui)
            work = getattr(importlib.import_module(f"{__package__}.{module}"), name)
            with sys.modules["torch"].inference_mode():
                figures: Figures = call_in_one_chunk(work, settings, *names)
        except Exception as error:  # The parent could not unpickle ComfyUI's or torch's own.
            traceback.print_exc()
            raise RuntimeError(f"{type(error).__name__}: {error}") from None
    if stepped_aside := runtime.features.stepped_aside():
        raise RuntimeError(f"Shims stepped aside, so the figures are not theirs: {stepped_aside}")
    return figures
