"""How build.ps1 comes by a Python. The archive is a stand-in, whose python.exe starts this machine's Python."""

import base64
import hashlib
import json
import zipfile

import pytest

from entry_points.checkouts import posix_only, real_python, record_instead_of_running, run, shell_program
from support.packages import zipped
from support.server import cut_after, status

pytestmark = posix_only

FILE = "python-3.13.17-amd64.zip"
ADDRESS = f"/3.13.17/{FILE}"


@pytest.fixture
def archive(checkout, tmp_path):
    """Pinned in the checkout in place of python.org's."""
    real_python(tmp_path / "python.exe")
    content = zipped(
        [(zipfile.ZipInfo.from_file(tmp_path / "python.exe", "python.exe"), (tmp_path / "python.exe").read_bytes())]
    )
    pin = checkout / "requirements/python.json"
    pin.write_text(json.dumps(json.loads(pin.read_text()) | {"sha256": hashlib.sha256(content).hexdigest()}))
    return content


@pytest.fixture
def build(powershell, checkout, mirror, tmp_path):
    """Runs build.ps1 as on a Windows machine with no Python."""
    record_instead_of_running(checkout)
    bare = tmp_path / "bare"
    bare.mkdir()

    def start(*arguments, source=mirror.url, path=()):
        env = {
            "OS": "Windows_NT",
            "COMFY_BUNDLE_SOURCE_PYTHON_ORG": source,
            "TEST_PATH": ":".join(map(str, [*path, bare])),
        }
        typed = f"$env:PATH = $env:TEST_PATH; ./build.ps1 -Recipe toolchain {' '.join(arguments)}; exit $LASTEXITCODE"
        return run(*powershell, "-Command", typed, cwd=checkout, env=env)

    return start


def kept(checkout):
    return sorted(path.name for path in checkout.glob(".build-env/*"))


def test_it_is_downloaded_once_through_failures_and_a_login(build, archive, mirror, checkout):
    mirror.files[ADDRESS], mirror.faults[ADDRESS] = archive, [status(503), status(502)]
    mirror.login = "Basic " + base64.b64encode(b"me:secret").decode()
    first = build(source=mirror.url.replace("//", "//me:secret@"))
    assert first.returncode == 0, first.stderr
    assert "comfy_bundle" in first.stdout
    assert "secret" not in first.stdout + first.stderr
    assert build().returncode == 0
    assert len(mirror.requests) == 3
    assert kept(checkout) == ["python-3.13.17"]


@pytest.mark.parametrize("below", ["", "3.13.17"])
def test_a_folder_serves_offline_and_replaces_a_damaged_python(build, archive, checkout, tmp_path, below):
    shell_program(checkout / ".build-env/python-3.13.17/python.exe", "exit 1")
    (tmp_path / "files" / below).mkdir(parents=True)
    (tmp_path / "files" / below / FILE).write_bytes(archive)
    done = build("-Offline", source="../files")
    assert done.returncode == 0, done.stderr
    assert "comfy_bundle" in done.stdout


@pytest.mark.parametrize("fault", ["wrong bytes", "missing", "cut short", "offline"])
def test_a_failed_source_is_named_and_leaves_nothing(build, archive, mirror, checkout, fault):
    if fault != "missing":
        mirror.files[ADDRESS] = archive + b"x" if fault == "wrong bytes" else archive
    if fault == "cut short":
        mirror.faults[ADDRESS] = [cut_after(20)] * 3
    done = build(*["-Offline"] * (fault == "offline"))
    assert done.returncode == 3
    assert "COMFY_BUNDLE_SOURCE_PYTHON_ORG" in done.stderr
    assert bool(mirror.requests) == (fault != "offline")
    assert kept(checkout) == []


def test_the_store_stub_is_never_started_and_an_unfit_python_is_passed_over(build, mirror, tmp_path):
    shell_program(tmp_path / "WindowsApps/python", f': > "{tmp_path}/store opened"')
    shell_program(tmp_path / "old/python", "echo SyntaxError >&2; exit 1")
    real_python(tmp_path / "good/python")
    done = build(path=[tmp_path / name for name in ("WindowsApps", "old", "good")])
    assert (done.returncode, done.stderr.strip()) == (0, "progress goes to standard error")
    assert not (tmp_path / "store opened").exists()
    assert mirror.requests == []


def test_a_dry_run_needs_no_python_at_all(build, mirror):
    done = build("-DryRun")
    assert done.returncode == 0
    assert "triton-windows" in done.stdout
    assert mirror.requests == []
