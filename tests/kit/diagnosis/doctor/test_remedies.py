"""The printed commands are carried out on a model of pip, which knows only what the table lists as published."""

import io
import re
import shlex
from urllib.parse import unquote

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from comfy_bundle import resources
from comfy_bundle.cli.arguments import make_parser
from comfy_bundle.model.lock import read_lock
from compile_kit.diagnosis.doctor.command_lines import PACKAGE_OF, TORCH_FAULTS
from compile_kit.diagnosis.doctor.remedies import findings_of, remedy_for
from compile_kit.diagnosis.findings import Diagnosis, Setup
from compile_kit.diagnosis.logs import diagnose_log
from compile_kit.diagnosis.torch_builds import oldest_torch
from compile_kit.diagnosis.version_faults import drop_forbidden_advice, version_faults
from compile_kit.faults import catalogue
from compile_kit.matched_set import compatibility, libraries
from compile_kit.matched_set.compatibility import table
from compile_kit.matched_set.matching import find_mismatches
from compile_kit.versions import cuda_of, cuda_tag, release

PYTHON = r"D:\cui\python_embeded\python.exe"
TORCHES = table()["torch"]
WHEELS = {wheel.url: wheel for name in table()["libraries"] for wheel in libraries.wheels(name)}


def published(name, index):
    """Oldest first. Every torch is taken to have had the patches .0 and .1."""
    if index:
        rows = [(minor, row) for minor, row in TORCHES.items() if index in map(cuda_tag, row["cuda"])]
        if name == "torchaudio":  # Its last release came with the torch of the same number.
            rows = [(minor, row) for minor, row in rows if row[name] == minor]
        return [f"{row.get(name, minor)}.{patch}+{index}" for minor, row in rows for patch in (0, 1)]
    if name == "triton-windows":
        return [row["triton_pin"] for row in TORCHES.values()]
    if name == "torchaudio":
        return [table()["recommended"][name]]
    row = table()["libraries"][name]
    return [row["portable"]] if "portable" in row else list(row["releases"])


def carry_out(command, versions):
    words = shlex.split(command.partition(" -m pip ")[2])
    if words[0] == "uninstall":
        versions.pop(words[1], None)
        return
    index = words.pop().rpartition("/")[2] if "--index-url" in words else None
    for word in (word for word in words[1:] if not word.startswith("-")):
        if word.startswith("https:"):
            url, _, digest = word.partition("#sha256=")
            assert WHEELS[url].sha256 == digest
            name, version = unquote(url.rpartition("/")[2]).split("-")[:2]
        else:
            need = Requirement(word)
            name, choices = need.name, list(need.specifier.filter(published(need.name, index)))
            assert choices, f"{word} is not published at {index or 'PyPI'}"
            version = choices[-1]
            if "--force-reinstall" not in words and name in versions and versions[name] in need.specifier:
                continue
        versions[name] = version


@st.composite
def setups(draw):
    def maybe(values):
        return draw(st.sampled_from([None, *values]))

    builds = ["cpu", *map(cuda_tag, table()["cuda"])]
    minor, build = draw(st.sampled_from(list(TORCHES))), draw(st.sampled_from(builds))
    patch, row = draw(st.integers(0, 1)), TORCHES[minor]
    other_minor, other_build = draw(st.sampled_from(list(TORCHES.values()))), draw(st.sampled_from(builds))
    versions = {
        "torch": f"{minor}.{patch}+{build}",
        "triton-windows": maybe([row["triton_pin"], other_minor["triton_pin"]]),
        "sageattention": maybe(["1.0.6", *(wheel.version for wheel in libraries.sage_wheels())]),
        "xformers": maybe(table()["libraries"]["xformers"]["releases"]),
        "torchcodec": maybe(["0.7.0", "0.10.0"]),
        "flash-attn": maybe(["2.8.3+cu128torch2.8.0", "2.8.3+cu130torch2.10.0"]),
    }
    for name in ("torchvision", "torchaudio"):
        versions[name] = maybe([f"{row[name]}.{patch}+{build}", f"{other_minor[name]}.0+{other_build}"])
    comfyui = maybe(["0.3.40", "0.33.0"])
    return Setup(
        PYTHON,
        maybe(["3.12", "3.13"]),
        {name: version for name, version in versions.items() if version},
        gpu=maybe(gpu for gpu in table()["gpu"] if gpu.startswith("sm_")),
        driver=maybe(["472.12", "537.58", "572.16", "580.88", "591.86"]),
        comfyui=comfyui,
        oldest_torch=oldest_torch(comfyui=comfyui),
    )


SEEN_IN_A_LOG = st.sets(st.sampled_from([*PACKAGE_OF, "torch-too-old", "kitchen-needs-cu130"]), max_size=2)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(setups(), SEEN_IN_A_LOG)
def test_every_install_command_leads_to_a_published_set_that_check_accepts(setup, seen):
    before = dict(setup.versions)
    evidence = dict.fromkeys([*sorted(seen), *(["cpu-torch"] if "+cpu" in before["torch"] else [])], "seen")
    evidence |= version_faults(setup)
    drop_forbidden_advice(setup, evidence)
    lines = [line for finding in findings_of(Diagnosis(setup, evidence)) for line in finding.remedy.splitlines()]
    commands = [line for line in lines if " -m pip " in line]
    assume(any(" pip install " in command for command in commands))
    after = dict(before)
    for command in commands:
        carry_out(command, after)

    torch, cuda = after["torch"], cuda_of(after["torch"])
    assert [found.message for found in find_mismatches(after, [setup.gpu] if setup.gpu else [])] == []
    assert cuda in compatibility.torch_row(torch)["cuda"]
    assert compatibility.driver_runs(setup.driver or "999", cuda)
    assert release(torch) >= release(setup.oldest_torch or "")
    allows_13 = compatibility.cuda_covers("13.0", setup.gpu or "sm_89") and release(setup.driver or "999") >= (580,)
    assert torch == before["torch"] or cuda == "13.0" or not allows_13


def remedies(log):
    return {finding.id: finding.remedy for finding in findings_of(diagnose_log(io.BytesIO(log.encode())))}


@pytest.mark.parametrize(
    ("torch", "more", "fault", "wanted"),
    [
        ("2.10.0+cpu", "Device: cuda:0 NVIDIA GeForce RTX 4090 :", "cpu-torch", r"torch==2\.10.*whl/cu130"),
        ("2.10.0+cpu", "Device: cuda:0 NVIDIA GeForce GTX 1080 :", "cpu-torch", r"torch==2\.10.*whl/cu126"),
        ("2.6.0+cu126", "Device: cuda:0 NVIDIA GeForce RTX 5070 Ti :", "torch-lacks-gpu-arch", r"torch==2\.9.*cu130"),
        ("2.6.0+cpu", "ComfyUI version: 0.33.0", "cpu-torch", r"torch==2\.9.*whl/cu130"),
        ("2.6.0+cu128", "No module named 'torchaudio'", "torchaudio-missing", r"torchaudio==2\.9.*whl/cu130"),
        ("2.13.0+cu132", "No module named 'torchaudio'", "torchaudio-missing", r'"torchaudio==2\.11\.1"$'),
    ],
)
def test_the_build_fits_the_card_the_driver_and_comfyui(torch, more, fault, wanted):
    assert re.search(wanted, remedies(f"pytorch version: {torch}\nDriver Version: 591.86\n{more}")[fault], re.M)


@pytest.mark.parametrize(
    ("fault", "kind", "first"),
    [
        ("aimdo-recompiles", {}, r"comfy-bundle retrofit D:\cui"),
        ("kitchen-needs-cu130", {}, r"comfy-bundle retrofit D:\cui --replace-torch"),
        ("kitchen-needs-cu130", {"is_bundle": True}, r"comfy-bundle upgrade D:\cui --to cuda-13.0"),
        ("cpu-torch", {"is_bundle": True}, r"D:\cui\repair.bat"),
        ("extension-mismatch", {"is_retrofit": True, "drifted": {"torch"}}, r"D:\cui\repair.bat"),
        ("requirements-outdated", {}, r"cd /d D:\cui\update && update_comfyui.bat"),
        ("requirements-outdated", {"is_bundle": True}, rf"{PYTHON} -m pip install -r D:\cui\ComfyUI\requirements.txt"),
        ("cpu-torch", {"is_retrofit": True, "needs_repair": True}, r"comfy-bundle retrofit D:\cui --replace-torch"),
        ("torchcodec-missing", {}, r"comfy-bundle retrofit D:\cui"),
    ],
)
def test_our_own_command_comes_first_where_it_is_the_cure(fault, kind, first):
    assert remedy_for(fault, Setup(PYTHON, "3.13", {"torch": "2.10.0+cu128"}, **kind)).splitlines()[1] == first


def test_the_command_line_accepts_each_of_our_commands():
    kinds = [{}, {"is_retrofit": True}, {"is_bundle": True}]
    setups = [Setup(PYTHON, "3.13", {"torch": "2.10.0+cu128"}, mended_by="builder", **kind) for kind in kinds]
    lines = {line for setup in setups for fault in catalogue() for line in remedy_for(fault, setup).splitlines()[1:]}
    commands = [line.split()[1:] for line in lines if line.startswith("comfy-bundle ")]
    assert {words[0] for words in commands} == {"retrofit", "repair", "upgrade"}
    for words in commands:
        assert str(make_parser().parse_args(words).path) == r"D:\cui"


@pytest.mark.parametrize("python", ["3.12", "3.13"])
def test_numpy_1_is_offered_only_where_it_has_a_wheel(python):
    assert ("numpy==1.26.4" in remedy_for("numpy-abi-mismatch", Setup(PYTHON, python))) == (python == "3.12")


def test_an_amd_install_is_never_sent_to_a_cuda_build():
    setup = Setup(PYTHON, "3.12", {"torch": "2.9.1+rocm7.2.1"})
    for fault in {*catalogue(), *TORCH_FAULTS}:
        assert "whl/cu" not in remedy_for(fault, setup)


@pytest.mark.parametrize(
    ("recipe", "wanted"),
    [
        ("cuda-12.8", r"\ncomfy-bundle upgrade .* --to cuda-13"),
        ("mine", r"\nrem Set extends"),
        ("retrofit", "retrofit D"),
    ],
)
def test_a_logs_recipe_decides_how_torch_is_moved_so_that_no_node_of_theirs_goes(recipe, wanted):
    log = f"{PYTHON}\n[comfy-bundle] 0.1.0, recipe {recipe}. The side bar\nYou need pytorch with cu130"
    assert re.search(wanted, remedies(log)["kitchen-needs-cu130"])


@pytest.mark.parametrize("lock", sorted(resources.RECIPES.glob("*.lock")), ids=lambda path: path.stem)
def test_no_shipped_set_is_at_fault(lock):
    versions = {file.name: file.version for file in read_lock(lock).downloads}
    assert version_faults(Setup(versions=versions, oldest_torch="2.7")) == {}


@pytest.mark.parametrize("fault", ["python-headers-missing", "python-libs-missing", "vcredist-outdated"])
def test_lost_files_of_python_come_back_by_repair_in_a_bundle_and_by_retrofit_elsewhere(fault):
    advice, *commands = remedy_for(fault, Setup(python=PYTHON, is_bundle=True)).splitlines()
    assert "repair.bat" in advice and commands == [r"D:\cui\repair.bat"]
    remedy = remedy_for(fault, Setup(python=PYTHON, is_retrofit=True, needs_repair=True))
    assert r"comfy-bundle retrofit D:\cui" in remedy and "repair.bat" not in remedy
