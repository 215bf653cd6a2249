import json
import shutil

import pytest

from comfy_bundle.model.recipe import CheckoutRequest
from comfy_bundle.recipe import load_recipe
from comfy_bundle.recipe.writing import file_stating_comfyui, write_comfyui
from comfy_bundle.sources.fetching import Sources
from comfy_bundle.sources.git import Repository
from support.repositories import git, write_files
from support.server import Server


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


@pytest.mark.parametrize("choice", ["latest", "Latest", "0.10.0", "v0.10.0", "V0.10.0"])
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


@pytest.mark.parametrize("setting", ["HTTP_PROXY", "system", "bypassed"])
def test_git_takes_the_proxy_that_downloads_take(world, releases, setting):
    with Server() as proxy:
        proxy.git_root = world.server.git_root
        for name in ("no_proxy", "http_proxy", "all_proxy"):
            world.monkeypatch.delenv(name, raising=False)
            world.monkeypatch.delenv(name.upper(), raising=False)
        # dulwich alone would take this one, whatever the address.
        world.monkeypatch.setenv("https_proxy", f"{world.server.url}/wrong")
        address = proxy.url.replace("//", "//me:p%40ss@")
        if setting == "system":
            # Where requests gets Windows' setting from.
            world.monkeypatch.setattr("requests.utils.getproxies", lambda: {"http": address})
        else:
            world.monkeypatch.setenv("HTTP_PROXY", address)
        if setting == "bypassed":
            world.monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
        repository = Repository(Sources(), "https://github.com/Comfy-Org/ComfyUI")
        with repository.holding(repository.resolve("latest")[0]) as repo:
            assert releases["v0.10.0"].encode() in repo
    used, unused = (world.server, proxy) if setting == "bypassed" else (proxy, world.server)
    assert used.requests and not unused.requests
    assert all(headers["Proxy-Authorization"] == "Basic bWU6cEBzcw==" for _, headers in proxy.requests)


@pytest.mark.parametrize(
    "stated",
    [
        'comfyui = "v0.9.0"  # why\n',
        'comfyui.ref = "v0.9.0"  # why\n',
        '[comfyui]\nref = "v0.9.0"  # why\nmanager = false\n[packages]\nnumpy = "*"\n',
    ],
)
def test_lock_moves_the_recipe_that_states_comfyui_to_the_newest_release(world, releases, stated):
    world.repository("Comfy-Org/ComfyUI", {"rc.py": ""}, "v0.11.0-rc1")
    parent = write_files(world.folder, {"parent.toml": f'extends = "base.toml"\n{stated}'}) / "parent.toml"
    world.recipe("comfyui.manager = false", "parent.toml")
    child = (world.folder / "my.toml").read_text()
    assert world.run("lock", "my.toml", "--comfyui", "latest").status == 0
    assert all(text in parent.read_text() for text in ('"v0.10.0"', releases["v0.10.0"], "# why"))
    assert (world.folder / "my.toml").read_text() == child
    assert manifest_of(world.built())[0] == releases["v0.10.0"]


def test_a_release_that_does_not_lock_leaves_the_recipe(world, releases):
    world.comfyui("unpublished\n", "v0.11.0")
    before = (world.folder / "my.toml").read_text()
    assert world.run("lock", "my.toml", "--comfyui", "latest").status == 2
    assert (world.folder / "my.toml").read_text() == before


def test_only_a_shipped_recipe_rewrites_a_shipped_one(world):
    world.recipe('[[nodes]]\ngit = "https://github.com/a/b"\n', "cuda-13.0")
    assert file_stating_comfyui(load_recipe("cuda-13.0")).name == "cpu.toml"
    write_comfyui(file_stating_comfyui(load_recipe("my.toml")), CheckoutRequest("ComfyUI", ref="v9", commit="a" * 40))
    assert load_recipe("my.toml").comfyui.ref == "v9" != load_recipe("cpu").comfyui.ref


def test_a_git_server_that_is_down_is_named(world):
    with Server() as gone:
        pass
    world.recipe('comfyui = "v1.0.0"')
    message = world.refused(3, "--source", f"git={gone.url}")
    assert "it is out of reach" in message and "--comfyui FOLDER" in message
