from comfy_bundle.recipe import load_recipe
from support.repositories import commit, git, write_files
from support.world import SITE


def test_the_starter_is_a_matched_set_and_is_never_overwritten(empty_world):
    assert empty_world.run("init").status == 0
    assert empty_world.run("check", "my-bundle.toml").status == 0
    (empty_world.folder / "my-bundle.toml").write_text("mine")
    assert empty_world.run("init").status == 2
    assert (empty_world.folder / "my-bundle.toml").read_text() == "mine"


def test_from_an_install(empty_world):
    root = empty_world.folder / "old portable"
    installed = ("torch-2.9.1+cu128", "torchvision-0.24.1+cu128", "triton_windows-3.3.1.post21", "mss-9.0")
    write_files(root, {f"{SITE}/{name}.dist-info/METADATA": "" for name in installed})
    write_files(root, {"python_embeded/python312.dll": "", "ComfyUI/main.py": ""})
    nodes = write_files(root / "ComfyUI/custom_nodes", {'plain "x"/__init__.py'.replace('"', "'"): ""})
    write_files(nodes, {"old.disabled/__init__.py": "", "ComfyUI-Manager/__init__.py": ""})
    head = commit(nodes / "cloned", {"__init__.py": "", "requirements.txt": "MSS>=1\ntorch\n"})
    git(nodes / "cloned", "remote", "add", "origin", "https://me:secret@github.com/a/cloned.git")

    assert empty_world.run("init", "copy", "--from", root).status == 0

    recipe = load_recipe("copy.toml")
    assert empty_world.run("check", "copy.toml").status == 0
    assert recipe.python.version == "3.12"
    assert recipe.versions == {
        "torch": "2.9.1+cu128",
        "torchvision": "0.24.1+cu128",
        "torchaudio": "2.9",
        "triton-windows": "3.5.1.post24",
        "sageattention": "2.2.0+cu128torch2.9.1.post6",
        "mss": "9.0",
    }
    assert [(node.name, node.repository, node.commit, node.path) for node in recipe.nodes] == [
        ("cloned", "https://github.com/a/cloned.git", head, None),
        ("plain 'x'", None, None, nodes / "plain 'x'"),
    ]
    assert recipe.comfyui.path == root / "ComfyUI"
