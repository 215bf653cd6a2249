"""The bundle's own tools, without torch: TinyCC, the assembler for every GPU of the recipe, and git."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from compile_kit.diagnosis.checks import git
from compile_kit.diagnosis.checks.result import CheckFailed, Result, attempt, failed, passed, skipped
from compile_kit.environment import CACHE_VARIABLE, HOST_COMPILER_VARIABLE, switch
from compile_kit.install.manifest import PYTHON_DIR, Manifest
from compile_kit.matched_set.compatibility import fp8_compiles_on, is_amd
from compile_kit.system.executables import COMPILERS
from compile_kit.versions import is_rocm

_TINYCC, _PTXAS = COMPILERS
# The limited API, as in the sources of older Tritons, whose TinyCC cannot read all of Python 3.13's headers.
_MODULE = """
#define Py_LIMITED_API 0x03090000
#include <Python.h>
static PyObject *twice(PyObject *self, PyObject *number) { return PyLong_FromLong(2 * PyLong_AsLong(number)); }
static PyMethodDef methods[] = {{"twice", twice, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "probe", NULL, -1, methods};
PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&definition); }
"""
# No single ANSI code page has all of these.
_NON_ASCII_NAME = "é 工具 ж"
_COMPILE = """
import sys
from compile_kit.diagnosis.checks import compilers, kernels
for stream in (sys.stdout, sys.stderr):  # A failure is reported with its paths.
    stream.reconfigure(encoding="utf-8")
compilers.build_and_load_module()
kernels.compile_kernel("elementwise", sys.argv[1])
"""


def run(root: Path, manifest: Manifest) -> Iterator[Result]:
    from compile_kit.diagnosis.checks.reading import check_headers  # The non-ASCII copy has no use for pefile.

    likely_fault = check_headers(root, manifest.python).fault or "c-compiler-missing"
    module = attempt("c-module", build_and_load_module, likely_fault)
    if module.status == "failed" and is_rocm(manifest.versions.get("torch", "")):
        # Not the bundle's fault, and nothing that a bundle may ship.
        module = skipped("c-module", "on AMD, Triton builds with ROCm's clang-cl, which needs Visual Studio's headers")
    yield module
    if not all(map(is_amd, manifest.gpus)):
        yield attempt("triton-driver", build_driver_module, likely_fault)
    for gpu in manifest.gpus:
        yield attempt(f"kernels-{gpu}", partial(compile_kernels, gpu), "triton-lacks-gpu-arch")
    yield from git.run(root, manifest)


def build_and_load_module() -> str:
    folder = Path(tempfile.mkdtemp())
    (folder / "probe.c").write_text(_MODULE, encoding="ascii")
    spec = importlib.util.spec_from_file_location("probe", _build("probe", folder / "probe.c", [], [], []))
    assert spec
    if (answer := importlib.util.module_from_spec(spec).twice(21)) != 42:
        raise CheckFailed(f"the compiled module says that twice 21 is {answer}", "c-compiler-missing")
    return "Triton's C compiler built a Python module, which loads and runs"


def build_driver_module() -> str:
    from triton.backends.nvidia import driver

    from compile_kit.system.dlls import read_binary

    includes = getattr(driver, "include_dirs", None) or driver.include_dir
    built = _build("cuda_utils", Path(driver.dirname, "driver.c"), driver.library_dirs(), includes, driver.libraries)
    binary = read_binary(Path(built))
    if binary is None or "nvcuda.dll" not in binary.imports:
        raise CheckFailed("Triton's driver module was built, but does not link to the NVIDIA driver", "ptxas-missing")
    return "Triton's driver module builds and links to nvcuda.dll (not loaded: that takes a driver)"


def compile_kernels(gpu: str) -> str:
    import triton

    from compile_kit.diagnosis.checks.kernels import KERNELS, compile_kernel

    if not is_amd(gpu):
        _require_bundled(_PTXAS, "ptxas-missing")
    names = [name for name in KERNELS if "fp8" not in name or fp8_compiles_on(gpu, triton.__version__)]
    for name in names:
        compile_kernel(name, gpu)
    return f"{', '.join(names)}: {'hsaco' if is_amd(gpu) else 'cubin'} for {gpu}"


def _build(name: str, source: Path, library_dirs: list[str], include_dirs: list[str], libraries: list[str]) -> str:
    """Through the one function that every Triton release builds its launchers with."""
    from triton.runtime.build import _build as build

    _require_bundled(_TINYCC, "c-compiler-missing")
    flags: list[list[str]] = [[]] if "ccflags" in build.__code__.co_varnames[: build.__code__.co_argcount] else []
    return str(build(name, str(source), tempfile.mkdtemp(), library_dirs, include_dirs, libraries, *flags))


def _require_bundled(compiler: str, fault: str) -> None:
    """Triton would fall back to a compiler of the host, which the next machine lacks."""
    import triton

    if not (Path(triton.__file__).parents[1] / compiler).is_file() and not switch(HOST_COMPILER_VARIABLE):
        raise CheckFailed(f"{compiler} is missing", fault)


def run_non_ascii(root: Path, manifest: Manifest) -> Iterator[Result]:
    """Compiles with the bundle, TEMP and the user's name all outside the system's code page."""
    if is_rocm(manifest.versions.get("torch", "")):
        yield skipped("non-ascii", "it tests TinyCC and ptxas, which an AMD bundle does not use")
        return
    folder = Path(tempfile.mkdtemp(), _NON_ASCII_NAME)
    python = _small_copy(root / PYTHON_DIR, folder / PYTHON_DIR)
    environment = {name: value for name, value in os.environ.items() if name not in (CACHE_VARIABLE, "PYTHONUTF8")}
    environment |= dict.fromkeys(("TEMP", "TMP", "TMPDIR", "USERPROFILE", "LOCALAPPDATA"), str(folder))
    environment |= dict.fromkeys(("USERNAME", "USER", "LOGNAME"), _NON_ASCII_NAME)
    arguments = ["-c", _COMPILE, manifest.gpus[0]]
    is_ascii = f"{root}{tempfile.gettempdir()}".isascii()
    # Without UTF-8 mode, as a user's own launcher starts it.
    done = subprocess.run([python, *arguments], env=environment, capture_output=True)
    problem = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[-1:])[:300]
    if done.returncode == 0:
        yield passed("non-ascii", "TinyCC and ptxas work with non-ASCII folder, TEMP and user names")
    elif is_ascii and subprocess.run([sys.executable, *arguments], capture_output=True).returncode:
        yield skipped("non-ascii", "compiling fails from the bundle's own folder too")
    else:
        yield failed("non-ascii", problem, "non-ascii-path")


def _small_copy(source: Path, target: Path) -> Path:
    """Python, Triton and the kit at a new path. The rest is imported from where it is."""
    site = Path("Lib", "site-packages")
    for folder in ("include", "libs", site / "triton", site / "compile_kit"):
        if (source / folder).is_dir():
            shutil.copytree(source / folder, target / folder, copy_function=_link_or_copy)
    for file in (*source.glob("*.dll"), source / "python.exe", source / site / "compile_kit.pth"):
        _link_or_copy(str(file), str(target / file.relative_to(source)))
    search = [str(site), *(path for path in sys.path if path.lower().startswith(str(source).lower())), "import site"]
    (target / "python._pth").write_text("\n".join(search) + "\n", encoding="utf-8")
    return target / "python.exe"


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
