"""Where graphs, timings and the kernels of past jobs are saved."""

import hashlib
import importlib.metadata
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from compile_kit.runtime.state import runtime

PACKAGES = ("triton", "triton-windows", "comfy-kitchen", "sageattention")
MARK = "not-deleted"


def cache_folder(device: Any) -> Path:
    """Keyed by what saved graphs depend on: the card, the libraries and the runtime's own code. So an upgrade that
    changes none of them keeps the graphs, and two builds of one version never share them by mistake."""
    if device not in runtime.cache_folders:
        found = (next(iter(importlib.metadata.distributions(name=name)), None) for name in PACKAGES)
        versions = [torch.__version__, *(package and package.version for package in found)]
        card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        code = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
        home = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or os.path.join(tempfile.gettempdir(), "comfy-bundle")
        folder = runtime.cache_folders[device] = Path(home, f"card-{digest(card, versions, code)[:12]}")
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / MARK).touch()
            runtime.cache_marks.append(folder / MARK)
    return runtime.cache_folders[device]


def start_anew_if_deleted() -> None:
    """What is in memory would point to files that are gone."""
    if not all(mark.exists() for mark in runtime.cache_marks):
        runtime.worker.drop_jobs()
        runtime.idle.drop_all()
        runtime.forget_what_was_learnt()


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
