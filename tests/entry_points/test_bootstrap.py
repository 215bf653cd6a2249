import hashlib
import os
import re
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from entry_points.checkouts import CHECKOUT, run, succeed
from support.packages import wheel


def bootstrap(checkout):
    return sys.executable, checkout / "scripts/lib/bootstrap.py"


def pins(*groups):
    text = "".join((CHECKOUT / f"requirements/{group}.txt").read_text() for group in groups)
    return dict(re.findall(r"(?m)^([\w.-]+)==(\S+).*\\\n +--hash=sha256:", text))


@pytest.mark.parametrize("group", ["builder", "dev", "freeze"])
def test_the_pins_meet_pyproject(group):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    pinned = pins("builder", group)
    for wanted in map(Requirement, project["optional-dependencies"].get(group, project["dependencies"])):
        version = pinned.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{wanted} is not pinned. Run scripts/pin."
    assert "://" not in (CHECKOUT / f"requirements/{group}.txt").read_text()


def test_a_mirror_that_serves_other_bytes_is_refused_and_the_next_run_starts_over(checkout, mirror):
    name, content = wheel("tiny", "1.0")
    mirror.publish("/simple", name, content + b"\0", with_hash=False)
    pin = f"tiny==1.0 --hash=sha256:{hashlib.sha256(content).hexdigest()}\n"
    (checkout / "requirements/builder.txt").write_text(pin)
    env = {"COMFY_BUNDLE_SOURCE_PYPI": f"{mirror.url}/simple", "PIP_CONFIG_FILE": os.devnull}
    done = run(*bootstrap(checkout), "run", "builder", "-c", "print('ran')", env=env)
    assert (done.returncode, done.stdout) == (3, "")
    assert "DO NOT MATCH THE HASHES" in done.stderr
    assert "COMFY_BUNDLE_SOURCE_PYPI" in done.stderr
    assert run(*bootstrap(checkout), "ready", "builder").returncode == 1


@pytest.mark.real
def test_the_environment_holds_the_pins_and_the_checkout(set_up_checkout):
    code = "import comfy_bundle.resources as r, requests; print(ascii(str(r.RECIPES)), requests.__version__)"
    printed = succeed(*bootstrap(set_up_checkout), "run", "builder", "-I", "-c", code)
    assert printed.strip() == f"{str(set_up_checkout / 'recipes')!a} {pins('builder')['requests']}"


@pytest.mark.real
def test_changed_pins_and_a_move_each_call_for_a_new_set_up(set_up_checkout):
    def is_ready(folder, group="builder"):
        return run(*bootstrap(folder), "ready", group).returncode == 0

    assert is_ready(set_up_checkout)
    assert not is_ready(set_up_checkout, "dev")

    path = set_up_checkout / "requirements/builder.txt"
    before = path.read_bytes()
    path.write_bytes(before + b"six==1.16.0\n")
    ready_with_other_pins = is_ready(set_up_checkout)
    path.write_bytes(before)
    moved = set_up_checkout.rename(set_up_checkout.with_name("moved"))
    ready_elsewhere = is_ready(moved)
    moved.rename(set_up_checkout)
    assert (ready_with_other_pins, ready_elsewhere) == (False, False)
