"""Adds to the catalogue's remedy the commands that carry it out: ours first where one is the cure, then by hand."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import PurePath, PureWindowsPath

from compile_kit.diagnosis.doctor import command_lines
from compile_kit.diagnosis.doctor.command_lines import (
    PACKAGE_OF,
    TORCH_FAULTS,
    in_comfyui,
    pip,
    portable_root,
    python,
    quoted,
)
from compile_kit.diagnosis.doctor.explanations import explanation_of
from compile_kit.diagnosis.findings import Diagnosis, Finding, RaisedError, Setup
from compile_kit.diagnosis.torch_builds import TorchBuild, allows, has_triton
from compile_kit.environment import LIFT_VARIABLE
from compile_kit.faults import ErrorKind, describe
from compile_kit.install.finder import RETROFIT_PYTHONS
from compile_kit.matched_set.compatibility import MATCHED_SET, is_amd
from compile_kit.versions import is_rocm, release

_FOR_BUNDLES = " In a bundle, run repair.bat."
_GARBLED = "rem A path in the log is garbled. For the commands, pass its code page, such as --encoding cp1252 or cp936."
_NOT_OURS = "Look in the virus scanner's quarantine. Otherwise unpack or install the named part again."
_NO_BUILD = "rem No current torch runs with this card, driver and Python. Update the driver, then run doctor again."
_BY_HAND = "rem Or, by hand:"
_RECIPE_CUDAS = ("13.0", "12.8")
_DAMAGE = ("bundle-damaged", "dll-missing")
_LACKING_FILES = ("python-headers-missing", "python-libs-missing", "vcredist-outdated")
# What the kit's start-up settings and hooks keep from happening.
_PREVENTED = (
    *("aimdo-recompiles", "sage-graph-break", "cudagraphs-malloc-async", "cpu-inductor-needs-msvc"),
    *("static-launcher-overflow", "stale-compile-cache", "cc-env-broken", "path-too-long", "torchcodec-missing"),
)


def findings_of(diagnosis: Diagnosis) -> list[Finding]:
    return [
        Finding(fault, evidence, describe(fault).cause, remedy_for(fault, diagnosis.setup, diagnosis.evidence))
        for fault, evidence in diagnosis.evidence.items()
    ]


def remedy_for(fault: str, setup: Setup, others: Collection[str] = (), *, is_running: bool = True) -> str:
    """The first line says what to do; each further line is for cmd.exe. `others` are the faults found with it."""
    return _written(*_remedy(fault, setup, {fault, *others}), is_running=is_running)


def advice_for(error: RaisedError, setup: Setup) -> str:
    """In the form of a remedy, for an error that no fault explains."""
    kind = explanation_of(error)
    return _written(kind.advice, _commands_of(kind, error, setup), is_running=not error.has_ended_comfyui)


def _commands_of(kind: ErrorKind, error: RaisedError, setup: Setup) -> list[str]:
    if kind.pip is None:
        return command_lines.start(setup, kind.start_with, kind.start_without)
    requirements = in_comfyui(
        setup, f"custom_nodes/{error.pack}/requirements.txt" if error.pack else "requirements.txt"
    )
    return [pip(setup, kind.pip.format(requirements=requirements))]


def _written(advice: str, commands: list[str], *, is_running: bool) -> str:
    if is_running and any(not line.startswith("rem ") for line in commands) and "Close ComfyUI" not in advice:
        advice += " Close ComfyUI first."
    whole = [command for command in commands if "\ufffd" not in command]
    return "\n".join([advice, *whole, *([_GARBLED] if whole != commands else [])])


def _remedy(fault: str, setup: Setup, faults: set[str]) -> tuple[str, list[str]]:
    advice, root = describe(fault).remedy, portable_root(setup)
    # A retrofit locks the torch that it finds, so restoring a faulty one that has not drifted cures nothing.
    is_restored = setup.is_bundle or (setup.needs_repair and fault not in TORCH_FAULTS)
    is_locked = advice.endswith(_FOR_BUNDLES) and is_restored and fault not in _LACKING_FILES
    if root and (is_locked or _is_drift(fault, setup)):
        return "Run repair.bat, which restores the locked packages.", [quoted(root / "repair.bat")]
    if fault in _DAMAGE or (setup.is_bundle and fault in _LACKING_FILES):
        if not (setup.is_bundle or setup.needs_repair):
            return _NOT_OURS, []
        return (
            _mend(setup, root) if root and setup.mended_by else (advice, [quoted(root / "repair.bat")] if root else [])
        )
    if setup.python:
        advice = advice.removesuffix(_FOR_BUNDLES)
    if fault == "node-import-failed" and setup.culprits.get(fault):
        return _failed_nodes(setup)
    if culprits := setup.culprits.get(fault) if fault in _NAMES_CULPRITS else None:
        advice = f"{_NAMES_CULPRITS[fault]}: {'; '.join(culprits)}. {advice}"

    build = command_lines.build_to_move_to(setup, faults)
    by_hand = _by_hand(fault, setup, faults, build)
    if root is None:
        return advice, by_hand
    first = _our_command(fault, setup, root, build)
    if (setup.is_bundle or setup.is_retrofit) and any(map(_is_guarded, by_hand)):
        by_hand = [f'set "{LIFT_VARIABLE}=1"', *by_hand, f"{quoted(root / 'repair.bat')} --keep"]
    return advice, [*first, *([_BY_HAND] if first and by_hand else []), *by_hand]


def _failed_nodes(setup: Setup) -> tuple[str, list[str]]:
    """Each gets the advice for its own error."""
    sentences, commands = [], []
    for described in setup.culprits["node-import-failed"]:
        pack, _, message = described.partition(" (")
        error = RaisedError(message, pack, frames="load_custom_node")
        kind = explanation_of(error)
        sentences.append(f"Failed: {described}. {kind.advice}")
        commands += _commands_of(kind, error, setup) if kind.pip else []
    return " ".join(sentences), list(dict.fromkeys(commands))


def _mend(setup: Setup, root: PurePath) -> tuple[str, list[str]]:
    repair = quoted(root / "repair.bat")
    if setup.mended_by == "parts":
        return "Put all zips of this release beside the bundle's folder, and start a launcher: it unpacks them.", []
    if setup.mended_by == "repair":
        return "Close ComfyUI and run repair.bat.", [repair]
    if setup.is_retrofit:
        return "Close ComfyUI and retrofit it again.", [f"comfy-bundle retrofit {quoted(root)}"]
    with_zip = "" if setup.has_own_release else ", put the zip that this bundle came in beside its folder,"
    from_outside = ["rem If that does not start:", f"comfy-bundle repair {quoted(root)}"]
    needs_builder = setup.mended_by == "builder" and not setup.has_exe
    return f"Close ComfyUI{with_zip} and run repair.bat.", [repair, *(from_outside if needs_builder else [])]


def _is_drift(fault: str, setup: Setup) -> bool:
    """Whether the fault lies in a package that is no longer as it was locked."""
    packages = ["torch"] if fault in TORCH_FAULTS else [PACKAGE_OF.get(fault), *setup.culprits.get(fault, ())]
    is_of_the_set = fault in PACKAGE_OF or fault == "extension-mismatch"
    return not setup.drifted.isdisjoint(packages) or (is_of_the_set and "torch" in setup.drifted)


def _is_guarded(command: str) -> bool:
    arguments = command.partition(" -m pip ")[2]
    return any(name in arguments.replace("_", "-") for name in MATCHED_SET) and " -r " not in arguments


def _our_command(fault: str, setup: Setup, root: PurePath, build: TorchBuild | None) -> list[str]:
    moves_torch = build is not None and (fault in TORCH_FAULTS or fault in PACKAGE_OF)
    if fault == "requirements-outdated":
        # A bundle's updater installs nothing when ComfyUI is current, as it is after a pull by the Manager or git.
        return [] if setup.is_bundle else [f"cd /d {quoted(root / 'update')} && update_comfyui.bat"]
    if setup.is_bundle:
        recipe = next((f"cuda-{cuda}" for cuda in _RECIPE_CUDAS if allows(setup, cuda)), None)
        if moves_torch and recipe:
            upgrade = f"comfy-bundle upgrade {quoted(root)} --to"
            if setup.recipe in (None, "cpu", *(f"cuda-{cuda}" for cuda in _RECIPE_CUDAS)):
                return [f"{upgrade} {recipe}"]
            # A shipped recipe lacks the nodes and files of their own.
            return [f'rem Set extends = "{recipe}" in your recipe, lock it, and run: {upgrade} RECIPE']
        return []
    is_amd_install = is_rocm(setup.torch) or is_amd(setup.gpu or "")
    if is_amd_install or not has_triton(setup.gpu) or setup.python_version not in (None, *RETROFIT_PYTHONS):
        return []
    is_cure = not setup.is_retrofit if fault in _PREVENTED else fault in _LACKING_FILES or fault in PACKAGE_OF
    retrofit = f"comfy-bundle retrofit {quoted(root)}{' --replace-torch' if build else ''}"
    return [retrofit] if is_cure or moves_torch else []


def _by_hand(fault: str, setup: Setup, faults: set[str], build: TorchBuild | None) -> list[str]:
    if fault == "extension-mismatch":
        return _extensions(setup, faults, build)
    if fault not in TORCH_FAULTS and fault not in PACKAGE_OF:
        if fault in _COMMANDS:
            return _COMMANDS[fault](setup)
        return command_lines.start(setup, describe(fault).start_with, describe(fault).start_without)
    if build:
        instead = ["rem To keep this driver instead:"] if fault == "driver-too-old" else []
        return instead + command_lines.whole_set(setup, build, faults)
    if command_lines.torch_can_stay(setup, faults):
        return command_lines.beside_this_torch(setup, PACKAGE_OF[fault])
    # While torch has to go and no other can be chosen, nothing is fitted to it.
    return [_NO_BUILD] if setup.driver and setup.gpu and not is_rocm(setup.torch) else []


def _extensions(setup: Setup, faults: set[str], build: TorchBuild | None) -> list[str]:
    commands = command_lines.whole_set(setup, build, faults) if build else []
    if build:
        setup = replace(setup, versions={**setup.versions, "torch": build.last_patch})
    for name in setup.culprits.get("extension-mismatch", ()):
        if name.startswith("comfy") or name in setup.required:
            # ComfyUI cannot do without it, and PyPI has its build for each Python.
            commands.append(_reinstall(setup, name))
        elif name in MATCHED_SET and "+" in setup.torch and (build or command_lines.torch_can_stay(setup, faults)):
            commands += command_lines.beside_this_torch(replace(setup, versions={name: "0", **setup.versions}), name)
        else:
            commands.append(pip(setup, f"uninstall {quoted(name)}"))
    return list(dict.fromkeys(commands))


def _reinstall(setup: Setup, name: str) -> str:
    version = setup.others.get(name)
    return pip(setup, f"install --force-reinstall --no-deps {quoted(f'{name}=={version}' if version else name)}")


def _requirements(setup: Setup) -> list[str]:
    where = [] if setup.comfyui_folder or portable_root(setup) else ["rem In ComfyUI's folder:"]
    return [*where, pip(setup, f"install -r {in_comfyui(setup, 'requirements.txt')}")]


def _earlier_library(setup: Setup) -> list[str]:
    """Release 5 of transformers broke most packs that were written before it."""
    is_on_5 = release(setup.others.get("transformers", "5")) >= (5,)
    is_culprit = "transformers" in setup.culprits.get("pack-dependency-version", ())
    return [pip(setup, 'install "transformers<5"')] if is_culprit and is_on_5 else []


def _older_numpy(setup: Setup) -> list[str]:
    if setup.is_bundle or release(setup.python_version) >= (3, 13):
        return []
    condition = [] if setup.python_version else ["rem Only if this prints 3.12 or older:", python(setup, "--version")]
    return [*condition, pip(setup, "install --only-binary numpy numpy==1.26.4")]


def _clear_caches(setup: Setup) -> list[str]:
    usual = [r'"%USERPROFILE%\.triton\cache"', r'"%TEMP%\torchinductor_%USERNAME%"']
    installed = [PureWindowsPath(path) for path in (setup.python, setup.comfyui_folder) if path]
    caches = (cache for cache in setup.caches if not any(path.is_relative_to(cache) for path in installed))
    return [f"rmdir /s /q {folder}" for folder in (*map(quoted, caches), *usual)]


def _shorten_paths(setup: Setup) -> list[str]:
    return [
        "rem As administrator:",
        r"reg add HKLM\SYSTEM\CurrentControlSet\Control\FileSystem /v LongPathsEnabled /t REG_DWORD /d 1 /f",
    ]


_NAMES_CULPRITS = {
    "package-half-updated": "Raised in",
    "pack-dependency-version": "Raised in",
    "extension-mismatch": "Does not fit",
    "numpy-abi-mismatch": "Raised in",
}
_COMMANDS: dict[str, Callable[[Setup], list[str]]] = {
    "stale-compile-cache": _clear_caches,
    "cc-env-broken": lambda _: ["rem For this window only:", 'set "CC="', 'set "VCINSTALLDIR="'],
    "path-too-long": _shorten_paths,
    "static-launcher-overflow": lambda _: ['set "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER=0"'],
    "locale-decode-error": lambda _: ['set "PYTHONUTF8=1"'],
    "package-half-updated": lambda setup: [
        _reinstall(setup, name) for name in setup.culprits.get("package-half-updated", ()) if name not in MATCHED_SET
    ],
    "kitchen-backend-broken": _requirements,
    "pack-dependency-version": _earlier_library,
    "xformers-lacks-gpu-arch": lambda setup: (
        command_lines.start(setup, ["--disable-xformers"]) or [pip(setup, "uninstall xformers")]
    ),
    "requirements-outdated": _requirements,
    "numpy-abi-mismatch": _older_numpy,
}
