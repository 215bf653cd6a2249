"""The checks that only read files, so they also work on a bundle whose Python does not start."""

import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from compile_kit.diagnosis.checks.result import Result, failed, passed, skipped
from compile_kit.install.disk import Disk
from compile_kit.install.launch_arguments import OWN_FLAGS, as_declared, declared_flags
from compile_kit.install.manifest import PYTHON_DIR, ROOT_NAME, SITE_PACKAGES, Manifest
from compile_kit.install.records import is_own_file, recorded_files
from compile_kit.matched_set.compatibility import table
from compile_kit.matched_set.matching import find_mismatches
from compile_kit.system import dlls
from compile_kit.versions import Release, installed_versions, minor, release

WINDOWS_PATH_LIMIT = 259
# Characters that must be left for the folder that holds the bundle, as in C:\Users\name\Downloads\archive-name\.
PARENT_ALLOWANCE = 60
REQUIRED_RUNTIME = ("msvcp140.dll", "vcruntime140.dll", "vcruntime140_1.dll")

_FAULT_IF_ABSENT = {"torch": "bundle-damaged", "triton-windows": "triton-missing", "sageattention": "sage-missing"}
_ESSENTIAL = ("torch/", "triton/", "sageattention/", "comfy_aimdo/")
# Modules for the other vendor's cards, and profilers, that these packages load only on request.
_OPTIONAL = re.compile(r"comfy_aimdo/.*(rocm|hip)|triton/.*proton")


def run(root: Path, manifest: Manifest) -> Iterator[Result]:
    yield check_matched_set(root, manifest)
    yield check_headers(root, manifest.python)
    binaries = list(dlls.read_binaries(root / PYTHON_DIR))
    yield check_vc_runtime(root / PYTHON_DIR, binaries)
    yield check_imports(root, binaries)
    yield check_path_length(root)
    if manifest.comfyui:
        yield check_launcher_flags(root, manifest)


def is_essential(path: str) -> bool:
    """Whether a file, given below the root, belongs to Python, torch, Triton, Sage or aimdo."""
    if not path.startswith(f"{SITE_PACKAGES}/"):
        return path.startswith(f"{PYTHON_DIR}/") and not path.startswith(f"{PYTHON_DIR}/Scripts/")
    inside = path.removeprefix(f"{SITE_PACKAGES}/")
    return inside.startswith(_ESSENTIAL) and not _OPTIONAL.match(inside)


def check_matched_set(root: Path, manifest: Manifest) -> Result:
    versions = installed_versions(root / SITE_PACKAGES)
    for name, fault in _FAULT_IF_ABSENT.items():
        if name not in versions and (name in manifest.versions or name == "triton-windows"):
            return failed("matched-set", f"{name} is not installed", fault)
    mismatches = find_mismatches(versions, manifest.gpus)
    if faults := [found for found in mismatches if found.fault]:
        return failed("matched-set", " ".join(found.message for found in faults), faults[0].fault)
    detail = ", ".join(f"{name} {versions[name]}" for name in _FAULT_IF_ABSENT if name in versions)
    return passed("matched-set", detail, *(found.message for found in mismatches))


def check_headers(root: Path, version: str) -> Result:
    """Their text may differ from what was shipped, since guides have users copy an include folder over it."""
    disk, include = Disk(root), f"{PYTHON_DIR}/include/"
    library = f"libs/python{minor(version).replace('.', '')}.lib"
    shipped = [path for path in recorded_files(root) if path.startswith(include) and is_own_file(path)]
    for path in (f"{include}Python.h", f"{include}pyconfig.h", f"{PYTHON_DIR}/{library}", *shipped):
        if (is_missing := disk.size(path) is None) or disk.is_blank(path):
            fault = "python-headers-missing" if path.startswith(include) else "python-libs-missing"
            return failed("python-headers", f"{path} is {'missing' if is_missing else 'empty'}", fault)
    return passed("python-headers", f"include and {library} are there")


def check_vc_runtime(python_folder: Path, binaries: Sequence[dlls.Binary] = ()) -> Result:
    present = {
        path.name.lower(): path for path in python_folder.glob("*") if dlls.VC_RUNTIME.fullmatch(path.name.lower())
    }
    if missing := [name for name in REQUIRED_RUNTIME if name not in present]:
        return failed("vc-runtime", f"{', '.join(missing)} is not beside python.exe", "vcredist-outdated")
    versions = {name: dlls.file_version(path) for name, path in sorted(present.items())}
    version = max(versions.values())
    if odd := [f"{name} is {_dotted(found)}" for name, found in versions.items() if found != version]:
        return failed("vc-runtime", f"the runtime is {_dotted(version)}, but {', '.join(odd)}", "vcredist-outdated")
    if version < release(oldest := table()["vc_runtime"]):
        return failed("vc-runtime", f"the runtime is {_dotted(version)}, older than {oldest}", "vcredist-outdated")
    newer = [binary for binary in binaries if binary.linker[0] == 14 and binary.linker > version[:2]]
    newer = [binary for binary in newer if any(name.startswith("msvcp140.") for name in binary.imports)]
    warnings = [f"{binary.path.name} was linked for runtime {_dotted(binary.linker)}" for binary in newer]
    return passed("vc-runtime", f"{len(versions)} DLLs, all {_dotted(version)}", *warnings)


def check_imports(root: Path, binaries: list[dlls.Binary]) -> Result:
    cut = [binary.path.relative_to(root).as_posix() for binary in binaries if not binary.is_whole]
    if damaged := next(filter(is_essential, cut), None):
        return failed("dll-imports", f"{damaged} is cut short or damaged", "bundle-damaged")
    misses: dict[str, list[str]] = {}
    for binary, name in dlls.unresolved_imports(binaries, root / PYTHON_DIR):
        misses.setdefault(binary.path.relative_to(root).as_posix(), []).append(name)
    lines = {
        path: f"{path.removeprefix(SITE_PACKAGES + '/')} needs {', '.join(names)}" for path, names in misses.items()
    }
    if essential := [path for path in misses if is_essential(path)]:
        is_runtime = any(dlls.VC_RUNTIME.fullmatch(name) for path in essential for name in misses[path])
        more = f"; and {len(essential) - 3} more" if len(essential) > 3 else ""
        detail = "; ".join(lines[path] for path in essential[:3]) + more
        return failed("dll-imports", detail, "vcredist-outdated" if is_runtime else "dll-missing")
    if not any(binary.path == root / PYTHON_DIR / "python.exe" for binary in binaries):
        return failed("dll-imports", f"{PYTHON_DIR}/python.exe is missing or damaged", "bundle-damaged")
    warnings = [f"optional module {line}" for line in lines.values()]
    warnings += [f"{path} is cut short or damaged" for path in cut]
    return passed("dll-imports", f"{len(binaries)} x64 binaries read; Python and the matched set resolve", *warnings)


def check_path_length(root: Path) -> Result:
    """Of what was shipped, and of what pip has installed since."""
    paths = set(recorded_files(root))
    for folder, _, names in os.walk(root / SITE_PACKAGES):
        below = Path(folder).relative_to(root).as_posix()
        paths.update(f"{below}/{name}" for name in names if not name.endswith(".pyc"))
    room = {path: WINDOWS_PATH_LIMIT - len(f"{ROOT_NAME}/{path}") for path in paths}
    tight = sorted((left, path) for path, left in room.items() if left < PARENT_ALLOWANCE)
    notes = {path: f"{path} leaves {left} characters, not {PARENT_ALLOWANCE}" for left, path in tight}
    if essential := next(filter(is_essential, notes), None):
        return failed("path-length", notes[essential], "path-too-long")
    least = min(room.values(), default=WINDOWS_PATH_LIMIT)
    detail = f"the longest path leaves {least} characters for the folder that holds the bundle"
    return passed("path-length", detail, *list(notes.values())[:3])


def check_launcher_flags(root: Path, manifest: Manifest) -> Result:
    """Read, since only run_cpu.bat can be started without a card. A launcher that the user has edited is left out."""
    if not (declared := declared_flags(root)):
        return skipped("launcher-flags", "there is no ComfyUI with a comfy/cli_args.py")
    launchers = {}
    for path, (_, crc, *_) in recorded_files(root).items():
        if path.endswith(".bat") and path.count("/") < 2 and (root / path).is_file():
            content = (root / path).read_bytes()
            if zlib.crc32(content) == crc and b"main.py" in content:
                launchers[path] = content.partition(b"main.py")[2].splitlines()[0].decode().split()
    # argparse takes the start of a flag too. Only a recipe may mean that: a dropped --fast is not --fast-disk.
    unknown = _unknown_flags(manifest.launcher_args, declared)
    unknown = [flag for flag in unknown if sum(name.startswith(flag) for name in declared) != 1]
    refused = [f"{flag} in the recipe's launcher_args" for flag in unknown]
    refused += [f"{flag} in {path}" for path, words in launchers.items() for flag in _unknown_flags(words, declared)]
    if refused:
        return failed("launcher-flags", f"this ComfyUI has no {', '.join(refused)}", "comfyui-start-failed")
    return passed("launcher-flags", f"ComfyUI knows the flags of {len(launchers)} launchers")


def _unknown_flags(arguments: Iterable[str], declared: Collection[str]) -> list[str]:
    flags = (word.partition("=")[0] for word in as_declared(arguments, declared) if word.startswith("--"))
    known = {*declared, *OWN_FLAGS, *(f"--no{flag[1:]}" for flag in declared)}
    return [flag for flag in flags if flag not in known]


def _dotted(version: Release) -> str:
    return ".".join(map(str, version)) or "of no version"
