import json
import shutil

import pytest

from support.repositories import git, write_files


@pytest.fixture
def releases(world):
    world.publish("comfy-aimdo", "0.4.13")
    world.publish("comfy-aimdo", "0.6.0")
    world.publish("torchaudio", "2.11.1")
    commits = {
        "v0.9.0": world.comfyui("torch\ntorchaudio\ncomfy-aimdo==0.4.13\n", "v0.9.0"),
        "v0.10.0": world.comfyui("torch\ncomfy-aimdo==0.6.0\n", "v0.10.0"),
    }
    world.repository("Comfy-Org/ComfyUI", {"unreleased.py": ""})
    world.recipe('comfyui = "v0.9.0"')
    return commits


def manifest_of(files):
    manifest = json.loads(files["bundle/manifest.json"])
    return manifest["comfyui"]["commit"], {package["name"]: package["version"] for package in manifest["packages"]}


def test_a_fetched_comfyui_is_a_clean_shallow_clone_that_can_update(world, releases):
    folder = write_files(world.folder / "unpacked", world.built()) / "ComfyUI"
    assert git(folder, "rev-parse", "HEAD") == releases["v0.9.0"]
    assert git(folder, "status", "--porcelain") == git(folder, "fsck", "--strict") == ""
    assert git(folder, "rev-parse", "--is-shallow-repository") == "true"
    assert git(folder, "remote", "get-url", "origin") == "https://github.com/Comfy-Org/ComfyUI"
    git(folder, "-c", f"url.{world.server.url}/git/.insteadOf=https://github.com/", "pull", "--ff-only")
    assert (folder / "unreleased.py").exists()


@pytest.mark.parametrize("choice", ["latest", "0.10.0", "v0.10.0"])
def test_another_comfyui_is_relocked_around_the_matched_set(world, releases, choice):
    world.built()
    saved = world.lock
    files = world.built("--comfyui", choice)
    commit, versions = manifest_of(files)
    assert (commit, versions["comfy-aimdo"], versions["torch"]) == (releases["v0.10.0"], "0.6.0", "2.14.1")
    assert "torchaudio" not in versions
    assert world.lock == saved
    assert world.built("--comfyui", choice, "--offline") == files


def test_an_unknown_tag_lists_those_that_exist(world, releases):
    assert "v0.9.0, v0.10.0" in world.refused(2, "--comfyui", "v7.0.0")


def test_a_folder_mirror_gives_the_same_bundle_as_a_server(world, releases):
    served = world.built()
    shutil.rmtree(world.cache)
    assert world.built("--source", f"git={world.server.git_root}") == served


def test_a_damaged_git_cache_is_fetched_again(world, releases):
    assert world.run("lock", "my.toml").status == 0
    for pack in world.cache.glob("git/*/objects/pack/*.pack"):
        pack.chmod(0o600)
        pack.write_bytes(pack.read_bytes()[:40])
    assert world.build().status == 3
    assert manifest_of(world.built())[0] == releases["v0.9.0"]


def test_a_missing_repository_names_its_setting(world):
    world.recipe('comfyui = "v1.0.0"')
    assert "--source git=" in world.refused(3)
