"""Each check is seen to fail, on a real bundle broken in the way that users' installs are."""

import ast
import json
import os
import re
import shutil
from pathlib import Path

import psutil
import pytest

from comfy_bundle.cli import main
from compile_kit.diagnosis import checks
from compile_kit.diagnosis.checks.groups import RUNNING_GROUPS
from compile_kit.system import dlls
from support.breaks import SCENES
from support.bundles import Bundle, faults
from support.sharing import long
from support.world import SITE

pytestmark = pytest.mark.real

WORKER = f"{SITE}/compile_kit/diagnosis/checks/compilers.py"


@pytest.fixture
def bundle(toolchain, tmp_path):
    return toolchain.clone(tmp_path / "bundle").with_manifest(gpus=["sm_120"])


@pytest.mark.parametrize("scene", SCENES.values(), ids=SCENES)
def test_each_break_is_found_and_named(scene, request, tmp_path):
    results = scene.verify(request.getfixturevalue(scene.fixture).clone(tmp_path / "bundle"))
    assert faults(results) == {broken.check: broken.fault for broken in scene.breaks if broken.fault}
    for broken in scene.breaks:
        assert broken.says in results[broken.check].detail, broken.what


def check_ids(module, seen):
    """Those that can pass, in a module of checks and in the others that it imports."""
    seen.add(module)
    for node in ast.walk(ast.parse(Path(checks.__file__).with_name(f"{module}.py").read_bytes())):
        match node:
            case ast.Call(ast.Name("passed" | "attempt"), [ast.Constant(check), *_]):
                yield check
            case ast.Call(ast.Name("passed" | "attempt"), [ast.JoinedStr([ast.Constant(start), *_]), *_]):
                yield f"{start}GPU"
            case ast.Call(ast.Name("passed" | "attempt")) if module != "result":
                pytest.fail(f"line {node.lineno} of {module}.py does not spell out its check's id")
            case ast.ImportFrom(source, names) if source.startswith(checks.__name__):
                imported = [name.name for name in names] if source == checks.__name__ else [source.split(".")[-1]]
                yield from (check for name in imported if name not in seen for check in check_ids(name, seen))


def test_every_check_has_a_break():
    """The checks of `shims` and `gpu` need a ComfyUI or a card, and have tests of their own."""
    modules = {RUNNING_GROUPS[group].partition(":")[0] for group in RUNNING_GROUPS.keys() - {"shims", "gpu"}}
    ids = {check for module in ("reading", *modules) for check in check_ids(module, set())}
    breaks = [broken for scene in SCENES.values() if scene.fixture == "toolchain" for broken in scene.breaks]
    seen_to_fail = {re.sub(r"(sm_|gfx)\w+", "GPU", broken.check) for broken in breaks if broken.fault}
    # A group fails under its own name when its process crashes.
    assert ids == seen_to_fail - {"compilers"}


def test_without_msvcp140(bundle, capsys):
    (bundle.root / "python_embeded/msvcp140.dll").unlink()
    assert main(["verify", str(bundle.root), "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert {check["fault"] for check in report["checks"] if check["status"] == "failed"} == {"vcredist-outdated"}
    assert not report["ok"]
    if os.name != "nt":
        # Wine's own copy must not stand in.
        assert bundle.python("-c", "import triton").returncode == 1


def test_a_missing_dll_only_warns_for_numpy(bundle):
    next((bundle.root / SITE).glob("numpy.libs/*openblas*.dll")).unlink()
    result = bundle.verify("reading")["dll-imports"]
    assert result.status == "passed" and "openblas" in result.warnings[0]


def test_a_binary_that_is_cut_short_anywhere(bundle):
    """No other binary imports this one."""
    path = "python_embeded/DLLs/_lzma.pyd"
    whole = (bundle.root / path).read_bytes()
    for size in (0, 100, 600, 2000, len(whole) // 2):
        bundle.replace(path, whole[:size])
        assert not dlls.read_binary(bundle.root / path).is_whole, size
    result = bundle.verify("reading")["dll-imports"]
    assert (result.fault, result.detail) == ("bundle-damaged", f"{path} is cut short or damaged")


def test_a_lost_inner_header_is_not_blamed_on_the_compiler(bundle):
    (bundle.root / "python_embeded/include/object.h").unlink()
    found = faults(bundle.verify("reading", "compilers"))
    assert found == dict.fromkeys(("python-headers", "c-module", "triton-driver"), "python-headers-missing")


@pytest.mark.parametrize("ending", ['"', "/python_embeded"])
def test_it_takes_a_folder_as_doctor_does(toolchain, ending):
    assert main(["verify", f"{toolchain.root}{ending}", "--only", "reading"]) == 0


def test_require_gpu_fails_where_the_gpu_checks_are_skipped(bundle):
    assert {result.status for result in bundle.verify("gpu").values()} == {"skipped"}
    assert "gpu-triton" in faults(bundle.verify(require_gpu=True))


def test_a_check_that_crashes(bundle):
    bundle.replace(WORKER, "import os\ndef run(root, manifest):\n    os.abort()\n    yield")
    assert faults(bundle.verify("compilers")) == {"compilers": "check-crashed"}


def test_a_python_that_does_not_start(bundle):
    shutil.rmtree(bundle.root / "python_embeded/Lib/encodings")
    assert faults(bundle.verify("compilers")) == {"python": "check-crashed"}


def running_from(folder):
    commands = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    return [command for command in commands if folder.name in command and "python.exe" in command]


def test_a_check_that_hangs_is_ended_with_its_children(bundle, tmp_path, monkeypatch):
    sleeper = "subprocess.run([sys.executable, '-c', 'import time; time.sleep(600)'])"
    bundle.replace(WORKER, f"import subprocess, sys\ndef run(root, manifest):\n    yield {sleeper}")
    monkeypatch.setenv("COMFY_BUNDLE_CHECK_TIMEOUT", "4")
    assert "did not finish in 4 s" in bundle.verify("compilers")["compilers"].detail
    assert running_from(tmp_path) == []


@long
@pytest.mark.parametrize(
    ("triton", "gpu", "group", "check", "fault"),
    [
        ("3.3.1", "sm_89", "torch", "inductor-sm_89", "torch-triton-mismatch"),
        ("3.2", "sm_120", "compilers", "kernels-sm_120", "ptxas-too-old"),
    ],
)
def test_verification_catches_what_check_would_have(host, tmp_path, monkeypatch, triton, gpu, group, check, fault):
    recipe = tmp_path / "old.toml"
    recipe.write_text(f'extends = "toolchain"\ngpus = ["{gpu}"]\n[packages]\ntorch = "2.6.0"\ntriton = "{triton}"')
    monkeypatch.setattr("comfy_bundle.recipe.matched_set.find_mismatches", lambda versions, gpus: [])
    assert main(["build", str(recipe), "--no-verify", "--format", "dir", "--out", str(tmp_path)]) == 0
    assert faults(Bundle(tmp_path / "ComfyUI_windows_portable-old", host).verify(group))[check] == fault
