"""Wrappers that keep torch.compile working in ComfyUI, installed by import hooks. docs/shims.md is the manual.

A shim's own module is loaded only when something that it wraps is imported.
"""

from __future__ import annotations

import os

from compile_kit.hooks.shims import import_hooks, status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

DISABLE_VARIABLE = "COMFY_BUNDLE_DISABLE_SHIMS"

# A shim is named after what it prevents, and so is its module.
# Each entry is: a module that it wraps, and the shim's function that is given that module.
SHIMS = {
    "aimdo-recompiles": {
        "comfy.ops": "check_ops",
        "comfy.model_patcher": "wrap_patcher",
        "comfy_api.latest._io": "watch_for_node",
    },
    "sage-graph-break": {
        "sageattention": "wrap_kernels",
        "sageattn3": "wrap_sage_3",
        "comfy.ldm.modules.attention": "wrap_containers",
        "comfy.sd": "guard_patches",
    },
    "cpu-inductor-needs-msvc": {"torch._inductor.compile_fx": "wrap_inductor"},
    "cudagraphs-malloc-async": {
        "torch._inductor.compile_fx": "wrap_inductor",
        "torch._dynamo.backends.cudagraphs": "wrap_backend",
    },
    # After the two above, so that it sees only the failures that they do not mend.
    "unchecked-graphs": {"torch": "wrap_compile", "torch._inductor.compile_fx": "wrap_inductor"},
    "slow-sampling": {"comfy.samplers": "wrap_sampler", "execution": "wrap_queue"},
}


def install() -> None:
    """Register the import hooks. A second call does nothing."""
    if status.states:
        return
    disabled = disabled_names()
    for shim, targets in SHIMS.items():
        if shim in disabled or "all" in disabled:
            status.states[shim] = status.SWITCHED_OFF
            continue
        status.states[shim] = status.WAITING
        for target, function in targets.items():
            import_hooks.after_import(target, _applier(shim, function))


def disabled_names() -> set[str]:
    return set(os.environ.get(DISABLE_VARIABLE, "").lower().replace(",", " ").split())


def _applier(shim: str, function: str) -> Callable[[ModuleType], None]:
    def apply(target: ModuleType) -> None:
        if status.states[shim] == status.STEPPED_ASIDE:
            return
        try:
            getattr(__import__(f"{__name__}.{shim.replace('-', '_')}", fromlist=[function]), function)(target)
        except Exception as error:  # A shim must never be the reason that an import fails.
            status.step_aside(shim, error)
        else:
            if status.states[shim] == status.WAITING:
                status.states[shim] = status.ACTIVE

    return apply
