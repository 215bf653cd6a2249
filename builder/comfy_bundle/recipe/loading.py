"""Finds a recipe by name or path and folds it onto the one it extends."""

import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from comfy_bundle.model.recipe import (
    COMFYUI_REPOSITORY,
    RECIPE_FORMAT,
    REGISTRY_ID,
    REGISTRY_VERSION,
    CheckoutRequest,
    FileRequest,
    MinGitRequest,
    PackageRequest,
    PythonRequest,
    Recipe,
)
from comfy_bundle.recipe.document import Table, open_document, suggestion
from comfy_bundle.recipe.package_settings import KIT_NEEDS, read_adjustments, read_packages, web_address
from comfy_bundle.resources import RECIPES
from comfy_bundle.sources.addresses import BUILT_IN_SOURCES, is_remote
from comfy_bundle.wheels.metadata import best_wheel
from compile_kit.errors import InputError
from compile_kit.install.manifest import RECIPE_PATH
from compile_kit.matched_set.compatibility import gpu_target
from compile_kit.privacy import redact
from compile_kit.requirements import abi_tag
from compile_kit.system.paths import path_problem
from compile_kit.versions import minor, release

_KEYS = (
    *("format", "extends", "description", "experimental", "gpus", "exclude", "launcher_args", "bytecode"),
    *("python", "packages", "indexes", "comfyui", "nodes", "files"),
    *("also_exclude", "overrides", "workflows", "model_folders", "releases", "mingit"),
)
_NODE_KEYS = ("name", "git", "ref", "commit", "registry", "version", "path", "requirements", "submodules", "needs_gpu")
_LONGEST_CHAIN = 32


def shipped_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def load_recipe(name_or_path: str | Path) -> Recipe:
    text = str(name_or_path)
    path = RECIPES / f"{text}.toml" if text in shipped_names() else Path(text)
    if not path.is_file() and Path(f"{text}.toml").is_file():
        path = Path(f"{text}.toml")
    if not path.is_file():
        raise InputError(f"{text!r} is neither a shipped recipe nor a file.", suggestion(text, shipped_names()))
    recipe = _load(path.absolute(), ())
    for what, wanted in {
        "custom nodes": recipe.nodes,
        "workflows": recipe.workflows,
        "model_folders": recipe.model_folders,
    }.items():
        if wanted and not recipe.comfyui:
            raise InputError(f"{path} has {what} but no ComfyUI.", 'Extend "cpu" or "cuda-13.0".')
    recipe = replace(recipe, packages={name: PackageRequest(name) for name in KIT_NEEDS} | recipe.packages)
    missing = [name for name in ("torch", "triton-windows") if name not in recipe.packages]
    if missing or not recipe.gpus:
        lacks = " or ".join(missing) or "gpus"
        raise InputError(f"{path} names no {lacks}.", 'Start it with extends = "cuda-13.0", or another shipped recipe.')
    for name in filter(None, (request.file_name for request in recipe.packages.values())):
        if not best_wheel([name], recipe.python.version):
            remedy = f"Give the wheel whose name ends in {abi_tag(recipe.python.version)}-win_amd64.whl, or in any.whl."
            raise InputError(f"{name} is not for Python {recipe.python.version} on 64-bit Windows.", remedy)
    return recipe


def comfyui_ref(text: str) -> str:
    if release := re.fullmatch(r"[vV]?(\d+\.\d+\.\d+)", text):
        return f"v{release[1]}"
    return "latest" if text.lower() == "latest" else text


def _load(path: Path, children: tuple[Path, ...]) -> Recipe:
    top = open_document(path)
    if top.text("format") not in (None, *map(str, range(1, RECIPE_FORMAT + 1))):
        top.fail("format", f"this comfy-bundle reads recipe format {RECIPE_FORMAT}.", "Update comfy-bundle.")
    top.allow(*_KEYS)
    base = _load_parent(top, (*children, path))
    indexes = base.indexes | _read_indexes(top.table("indexes"))
    python = _read_python(top, base.python) if "python" in top else base.python
    inherited = base.packages
    if minor(python.version) != minor(base.python.version):
        # The PyTorch index has one file for each Python, and the parent's hashes are of others.
        inherited = {name: replace(p, sha256=None) if p.index == "pytorch" else p for name, p in inherited.items()}
    recipe = replace(
        base,
        name=path.stem,
        path=path,
        description=top.text("description") or "",
        experimental=top.flag("experimental", base.experimental),
        bytecode=top.flag("bytecode", base.bytecode),
        gpus=_read_gpus(top) if "gpus" in top else base.gpus,
        model_folders=top.texts("model_folders") if "model_folders" in top else base.model_folders,
        workflows=tuple(dict.fromkeys((*base.workflows, *top.local_paths("workflows")))),
        launcher_args=top.texts("launcher_args") if "launcher_args" in top else base.launcher_args,
        releases=_read_releases(top) if "releases" in top else base.releases,
        mingit=_read_mingit(top) if "mingit" in top else base.mingit,
        python=python,
        indexes=indexes,
        packages=read_packages(top.table("packages"), inherited, ["pypi", "pytorch", *indexes]),
        nodes=_read_nodes(top, base.nodes),
        files=_read_files(top, base.files),
    )
    recipe = read_adjustments(top, recipe)
    return _read_comfyui(top, recipe) if "comfyui" in top else recipe


def _load_parent(top: Table, children: tuple[Path, ...]) -> Recipe:
    name = top.text("extends")
    if name is None:
        return Recipe("", top.path)
    path = RECIPES / f"{name}.toml" if name in shipped_names() else top.local_path("extends")
    if path is None or not path.is_file():
        top.fail("extends", f"{name!r} is neither a shipped recipe nor a file.", suggestion(name, shipped_names()))
    if any(path.samefile(child) for child in children):
        top.fail("extends", f"{name} extends this recipe in turn.", "Remove one of the two extends lines.")
    if len(children) >= _LONGEST_CHAIN:
        top.fail("extends", f"more than {_LONGEST_CHAIN} recipes extend each other.", "Merge some of them.")
    parent = _load(path, children)
    if path.match(RECIPE_PATH):
        parent = _less_what_was_deleted(parent)
    return replace(parent, parents=(path, *parent.parents))


def _less_what_was_deleted(recipe: Recipe) -> Recipe:
    """A bundle's own recipe names local files by their places in it, and its user may delete those."""
    return replace(
        recipe,
        workflows=tuple(path for path in recipe.workflows if path.exists()),
        files=tuple(file for file in recipe.files if not file.path or file.path.exists()),
        nodes=tuple(node for node in recipe.nodes if not node.path or node.path.exists()),
    )


def _read_gpus(top: Table) -> tuple[str, ...]:
    targets = []
    for name in (name.strip() for text in top.texts("gpus") for name in text.split(",")):
        target = gpu_target(name)
        if target is None:
            remedy = 'Write a target ("sm_120", "12.0", "gfx1201") or a card ("RTX 5090").'
            top.fail("gpus", f"{name!r} is not a GPU that comfy-bundle knows.", remedy, value=name)
        targets.append(target)
    return tuple(dict.fromkeys(targets))


def _read_releases(top: Table) -> str | None:
    """As the bundle's user will see it, so a folder is not looked for on this machine."""
    if top.values["releases"] is False:
        return ""
    place = top.text("releases") or ""
    if not re.fullmatch(r"https?://[^\s/]+(/\S*)?", place) and not PureWindowsPath(place).is_absolute():
        remedy = r"Give an http(s) address, a share such as '\\nas\ai\bundles', or false for none."
        top.fail("releases", f"{place!r} is neither an address nor a full Windows path.", remedy)
    if redact(place) != place:
        top.fail("releases", "releases goes into every bundle, so it may hold no login or query.", "Take that out.")
    return place


def _read_mingit(top: Table) -> MinGitRequest | None:
    if top.values["mingit"] is False:
        return None
    remedy = 'Write { version = "2.56.1", sha256 = "..." } as Git for Windows gives them for its 64-bit zip, or false.'
    if not top.is_table("mingit"):
        top.fail("mingit", "mingit needs a version and a sha256.", remedy)
    table = top.table("mingit")
    table.allow("version", "sha256")
    version, sha256 = table.text("version") or "", table.sha256()
    if not (sha256 and re.fullmatch(r"\d+(\.\d+){2,3}", version, re.ASCII)):
        top.fail("mingit", "mingit needs a full version and a sha256.", remedy)
    return MinGitRequest(version, sha256)


def _read_python(top: Table, inherited: PythonRequest) -> PythonRequest:
    table, key = (top.table("python"), "version") if top.is_table("python") else (top, "python")
    request = PythonRequest(table.text(key) or inherited.version, inherited.source)
    if table is not top:
        table.allow("version", "source", "sha256")
        request = replace(request, source=table.text("source") or inherited.source, sha256=table.sha256())
    if request.source not in ("conda-forge", "python.org"):
        table.fail("source", f"unknown source {request.source!r}.", 'Use "conda-forge" or "python.org".')
    if not re.fullmatch(r"3\.\d+(\.\d+)?", request.version) or release(request.version) < (3, 12):
        table.fail(key, f"Python {request.version} is not supported.", 'Use "3.13" or "3.12".')
    if request.source == "python.org" and len(release(request.version)) < 3:
        table.fail(key, "python.org needs a full version.", 'Write it like "3.13.17".')
    return request


def _read_indexes(table: Table) -> dict[str, str]:
    for name in table.values:
        if name in BUILT_IN_SOURCES or not re.fullmatch(r"[a-z][a-z0-9-]*", name):
            remedy = f"Use lower-case letters, digits and hyphens, and none of: {', '.join(BUILT_IN_SOURCES)}."
            table.fail(name, f"an index cannot be named {name!r}.", remedy)
    return {name: web_address(table, name) or "" for name in table.values}


def _read_checkout(table: Table, name: str | None, repository: str | None) -> CheckoutRequest:
    path, commit = table.local_path("path"), table.text("commit")
    if path and any(key in table for key in ("git", "ref", "commit")):
        table.fail("path", "a local folder has no git, ref or commit.", "Keep either path or git.")
    if commit is not None and not re.fullmatch(r"[0-9a-f]{40}", commit := commit.lower()):
        table.fail("commit", "commit must be all 40 hexadecimal digits.")
    if (address := table.text("git")) is not None:
        repository = address.rstrip("/") if is_remote(address) else str(table.local_path("git"))
    if not path and not repository:
        table.fail(None, "a node needs git, registry or path.")
    name = name or (path.name if path else re.split(r"[\\/]", repository or "")[-1].removesuffix(".git"))
    return CheckoutRequest(_folder_name(table, name), None if path else repository, table.text("ref"), commit, path)


def _folder_name(table: Table, name: str) -> str:
    if problem := "has a slash" if "/" in name else path_problem(name):
        table.fail("name", f"the folder name {name!r} {problem}.", 'Choose another with name = "...".')
    return name


def _read_node(table: Table) -> CheckoutRequest:
    if "registry" not in table:
        if "version" in table:
            table.fail("version", "only a pack from the registry has a version.", "For git, give ref or commit.")
        return _read_checkout(table, table.text("name"), None)
    if other := next((key for key in ("git", "ref", "commit", "path") if key in table), None):
        table.fail(other, f"a pack from the registry has no {other}.", 'Give it only a version, as in "1.2.3".')
    # As people copy it from the pack's page, or from the Manager and comfy-cli.
    stated = re.sub(r"^https://registry\.comfy\.org/(.+/)?nodes/", "", table.text("registry") or "").rstrip("/")
    name, _, version = stated.partition("@")
    if not re.fullmatch(REGISTRY_ID, name):
        table.fail("registry", f"{name!r} is no id of the Comfy Registry.", 'Write it like "comfyui-kjnodes".')
    version = (table.text("version") or version).removeprefix("v").removeprefix("latest")
    if version and not re.fullmatch(REGISTRY_VERSION, version):
        table.fail("version", f"{version!r} is no version of a pack.", 'Write all three numbers, as in "1.2.0".')
    return CheckoutRequest(_folder_name(table, table.text("name") or name), ref=version or None, registry=name)


def _read_comfyui(top: Table, recipe: Recipe) -> Recipe:
    if top.values["comfyui"] is False:
        return replace(
            recipe,
            comfyui=None,
            nodes=(),
            workflows=(),
            model_folders=() if "model_folders" not in top else recipe.model_folders,
        )
    repository = (recipe.comfyui and recipe.comfyui.repository) or COMFYUI_REPOSITORY
    if not top.is_table("comfyui"):
        return replace(recipe, comfyui=CheckoutRequest("ComfyUI", repository, comfyui_ref(top.text("comfyui") or "")))
    table = top.table("comfyui")
    table.allow("git", "ref", "commit", "path", "manager")
    recipe = replace(recipe, manager=table.flag("manager", recipe.manager))
    if recipe.comfyui and set(table.values) <= {"manager"}:
        return recipe
    request = _read_checkout(table, "ComfyUI", repository)
    return replace(recipe, comfyui=replace(request, ref=request.ref and comfyui_ref(request.ref)))


def _read_nodes(top: Table, inherited: tuple[CheckoutRequest, ...]) -> tuple[CheckoutRequest, ...]:
    own: dict[str, CheckoutRequest] = {}
    for table in top.tables("nodes"):
        table.allow(*_NODE_KEYS)
        node = replace(
            _read_node(table),
            requirements=table.texts("requirements") if "requirements" in table else None,
            submodules=table.flag("submodules", True),
            needs_gpu=table.flag("needs_gpu", False),
        )
        if node.name.lower() in (*own, "comfyui"):
            table.fail(None, f"the name {node.name} is taken.", 'Remove this entry, or give it name = "...".')
        own[node.name.lower()] = node
    return tuple(({node.name.lower(): node for node in inherited} | own).values())


def _read_files(top: Table, inherited: tuple[FileRequest, ...]) -> tuple[FileRequest, ...]:
    """Folders with one `to` are merged. A file replaces the parent's."""

    def place(file: FileRequest) -> tuple[str, Path | None]:
        return file.to.lower(), file.path if file.path and file.path.is_dir() else None

    own: dict[tuple[str, Path | None], FileRequest] = {}
    for table in top.tables("files"):
        file = _read_file(table)
        if own.setdefault(place(file), file) != file:
            table.fail("to", f"another file already goes to {file.to}.", "Keep one, or give each its own `to`.")
    return tuple(({place(file): file for file in inherited} | own).values())


def _read_file(table: Table) -> FileRequest:
    table.allow("to", "path", "url", "sha256")
    request = FileRequest("", table.local_path("path"), web_address(table, "url"), table.sha256())
    if "to" not in table or bool(request.path) == bool(request.url):
        table.fail(None, "a file needs `to`, and either path or url.")
    to = (table.text("to") or "").replace("\\", "/").removeprefix("./")
    if to.endswith("/") and request.path and not request.path.is_dir():
        to += request.path.name
    if problem := path_problem(to := to.removesuffix("/") if request.path else to):
        table.fail("to", f"{to!r} {problem}.", 'Name a file below the bundle\'s root, like "ComfyUI/models/vae/x.pt".')
    return replace(request, to=to)
