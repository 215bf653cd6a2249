"""What the benchmark runs. A case is one process with empty compile caches."""

from dataclasses import dataclass
from pathlib import Path

# The variants of a model. With the shims the stock node hoists paging; torch.compile on a block gets layer operators.
EAGER = "eager"
NODE = "node"
LAYER_OPS = "torch.compile per block"
WHOLE_MODEL = "torch.compile, whole model"
KJNODES = "KJNodes"
STOCK_NODE = "node, no shims"
AIMDO_OFF = "per block, no shims, dynamic VRAM off"
STORM = "per block, no shims"
SAGE = " + Sage"
FULLGRAPH = ", fullgraph"


@dataclass(frozen=True)
class Case:
    """`procedure` names a function in `procedures`; `needs` names the setting without which the case is skipped."""

    suite: str
    model: str
    procedure: str
    shims: bool = True
    needs: str | None = None


@dataclass(frozen=True)
class Settings:
    comfyui: Path
    old_comfyui: Path | None
    old_packages: Path | None
    kjnodes: Path | None
    checkpoints: Path
    out: Path

    def checkpoint(self, model: str) -> Path:
        return self.checkpoints / f"{model}.safetensors"


CASES = {
    "flux": Case("speed", "flux", "shimmed"),
    "flux-fp8": Case("speed", "flux-fp8", "shimmed"),
    "wan": Case("speed", "wan", "shimmed"),
    "flux-stock": Case("speed", "flux", "stock", shims=False),
    "storm": Case("compatibility", "flux", "storm", shims=False),
    "storm-old": Case("compatibility", "flux", "storm", shims=False, needs="old_comfyui"),
    "old": Case("compatibility", "flux-short", "node_alone", needs="old_comfyui"),
    "kjnodes": Case("compatibility", "flux-short", "kjnodes", needs="kjnodes"),
    "whole-model": Case("compatibility", "flux-short", "whole_model"),
    "cudagraphs": Case("compatibility", "flux-short", "cudagraphs"),
}
