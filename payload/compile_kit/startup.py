"""Shields the bundle's Python from the host. A .pth runs this at every start, so it imports almost nothing."""

import os
import site
import sys

from compile_kit import caches, guard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

HOST_COMPILER_VARIABLE = "COMFY_BUNDLE_HOST_COMPILER"

# What makes Triton and Inductor prefer the host's compiler, SDK and CUDA toolkit to the bundled ones.
HOST_COMPILER_SETTINGS = (
    *("CC", "CXX", "VCINSTALLDIR", "VCTOOLSVERSION", "VSCMD_ARG_HOST_ARCH", "VSCMD_ARG_TGT_ARCH", "PLATFORM"),
    *("WINDOWSSDKDIR", "WINDOWSSDKVERSION", "WINDOWSSDKVER", "CUDA_PATH", "CUDA_HOME"),
    # TinyCC searches these before its own headers and libraries.
    *("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH"),
    *("TRITON_PTXAS_PATH", "TRITON_PTXAS.EXE_PATH", "TRITON_PTXAS_BLACKWELL_PATH", "TRITON_PTXAS_BLACKWELL.EXE_PATH"),
    *("TRITON_LIBCUDA_PATH", "TRITON_LIBDEVICE_PATH", "TRITON_CUDACRT_PATH", "TRITON_CUDART_PATH"),
    *("PTXAS_OPTIONS", "DISABLE_PTXAS_OPT", "TRITON_MOCK_PTX_VERSION", "TRITON_OVERRIDE_ARCH"),
)
_CACHE_SETTINGS = ("TRITON_HOME", "TRITON_CACHE_MANAGER", "TRITON_REMOTE_CACHE_BACKEND", "TRITON_OVERRIDE_DIR")
HOOKED_LIBRARIES = ("torch", "triton", "sageattention", "comfy", "comfy_api", "comfyui_workflow_templates")
_SITE_PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def isolate() -> None:
    _drop_user_site()
    keeps_host_compiler = os.environ.get(HOST_COMPILER_VARIABLE, "").strip() not in ("", "0")
    for name in _CACHE_SETTINGS if keeps_host_compiler else (*_CACHE_SETTINGS, *HOST_COMPILER_SETTINGS):
        os.environ.pop(name, None)
    caches.point_at_private_caches(os.path.dirname(os.path.abspath(sys.prefix)), _SITE_PACKAGES)
    # That launcher has the driver open cache files by ANSI path, and before torch 2.10 it cuts stream handles
    # to 32 bits on Windows. Triton's own launcher does neither.
    os.environ.setdefault("TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER", "0")
    guard.apply(sys.prefix)
    sys.meta_path.insert(0, _HooksOnFirstUse())


def _drop_user_site() -> None:
    """`._pth` does not keep the user's site-packages out, and `site` has already put it ahead of ours."""
    os.environ["PYTHONNOUSERSITE"] = "1"
    paths = [os.path.normcase(path) for path in sys.path]
    if site.ENABLE_USER_SITE and (user_site := os.path.normcase(site.USER_SITE or "?")) in paths:
        # What its .pth files added follows it directly.
        start, ours = paths.index(user_site), os.path.normcase(_SITE_PACKAGES)
        del sys.path[start : paths.index(ours, start) if ours in paths[start:] else None]
    site.ENABLE_USER_SITE = False


class _HooksOnFirstUse:
    """Installs the import hooks when a library that they wrap is first asked for, which pip and scripts never do."""

    def __init__(self) -> None:
        self._is_spent = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if self._is_spent or name not in HOOKED_LIBRARIES:
            return None
        self._is_spent = True
        from compile_kit import library_hooks

        library_hooks.install(_SITE_PACKAGES)
        # The import under way has already passed the place of the finder that was just added.
        finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
