"""The sides that are compared, and where a run finds its inputs and leaves its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

GIB = 2**30
STOCK, SAGE, FAST = "stock", "sage", "fast"
# What a trial has measured, by name.
Figures = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    comfyui: Path
    gguf: Path | None
    kjnodes: Path | None
    out: Path

    @property
    def base(self) -> Path:
        """ComfyUI's `--base-directory`."""
        return self.out / "base"
