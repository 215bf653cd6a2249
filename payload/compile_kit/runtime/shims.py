"""The shims that users know by name, as the features that make them up."""

from compile_kit.environment import setting
from compile_kit.runtime import torch_private
from compile_kit.runtime.comfyui import probes
from compile_kit.runtime.features import Feature
from compile_kit.runtime.state import runtime

DISABLE_VARIABLE = "COMFY_BUNDLE_DISABLE_SHIMS"

SAGE = Feature("Sage repair", patches={"sageattention": "compile_kit.runtime.kernels.sage:wrap_kernels"})
SAGE_3 = Feature("Sage 3 repair", patches={"sageattn3": "compile_kit.runtime.kernels.sage:wrap_sage_3"})
CPU_GRAPHS = Feature(
    "CPU graphs without C++",
    needs={torch_private.INDUCTOR: (torch_private.INDUCTOR_ENTRY, f"config.{torch_private.NO_CPP}")},
    patches={torch_private.INDUCTOR: "compile_kit.runtime.compiler.cpu_graphs:wrap_inductor"},
)

_SHARING_VRAM = (probes.RETRY, probes.NO_RECORDER, probes.NODE_CLEAN_UP, probes.SPARE_VRAM)
SHIMS = {
    "aimdo-recompiles": (
        *(probes.PAGING, probes.BLOCK_COMPILE, probes.COMPILE_NODE, probes.UNET_GRAPHS, probes.GROUPED_KEYS),
        *_SHARING_VRAM,
        *(probes.HOISTING, probes.RESIDENT_WEIGHTS, probes.FP8_WEIGHTS, probes.INT8_WEIGHTS),
    ),
    "sage-graph-break": (SAGE, SAGE_3, probes.CONTAINERS, probes.KJNODES_SAGE),
    "cpu-inductor-needs-msvc": (CPU_GRAPHS,),
    "cudagraphs-malloc-async": (probes.NO_CUDA_GRAPHS, probes.NO_CUDA_GRAPHS_WHEN_PAGING),
    # After the two above, so that it sees only the failures that they do not mend.
    "unchecked-graphs": (probes.KEPT_GUARDS, probes.GRAPH_CHECKS),
    "slow-sampling": (
        probes.RUN_RECORD,
        probes.FAST_LAUNCHER,
        probes.FAST_ATTENTION,
        probes.FAST_DECODING,
        probes.FAST_H3_DECODING,
        *_SHARING_VRAM,
    ),
}


def install() -> None:
    """Registers the import hooks. A feature's own code is loaded only when something that it patches is imported."""
    runtime.features.install(*(feature for shim in switched_on() for feature in SHIMS[shim]))


def disabled_names() -> set[str]:
    return set(setting(DISABLE_VARIABLE).lower().replace(",", " ").split())


def switched_on() -> list[str]:
    return [shim for shim in SHIMS if not disabled_names() & {shim, "all"}]
