"""Installed outside the checkout, the builder makes the very bundle that the checkout makes."""

import shutil
import sys

import pytest

from comfy_bundle.resources import uv_program
from entry_points.checkouts import CHECKOUT, built_sha256, program_in, succeed
from support.repositories import commit

pytestmark = pytest.mark.real


def built_wheel(source):
    # By way of the source archive, so that a file missing from either is noticed.
    succeed(uv_program(), "build", "--system-certs", "--python", sys.executable, cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    commit(source, {})
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package_of", [built_wheel, git_url])
def test_it_builds_the_toolchain(package_of, set_up_checkout, toolchain_sha256, tmp_path):
    source = shutil.copytree(set_up_checkout, tmp_path / "source", ignore=shutil.ignore_patterns(".build-env"))
    environment = tmp_path / "environment"
    succeed(uv_program(), "venv", "--python", sys.executable, environment)
    install = [uv_program(), "pip", "install", "--system-certs", "--python", environment, package_of(source)]
    succeed(*install, "--constraints", "requirements/builder.txt", cwd=CHECKOUT)
    source.rename(tmp_path / "out of reach")

    succeed(program_in(environment, "comfy-bundle"), "build", "--offline", "--no-verify", cwd=tmp_path)
    assert built_sha256(tmp_path / "dist") == toolchain_sha256
