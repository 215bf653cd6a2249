"""A release's checks and its text. Standard library only.

release.py tag REF                        fails unless REF is the tag that names this version
release.py comfyui                        prints the ComfyUI that the recipes name
release.py text FOLDER ASKED LOCKS TRIED  prints the text for the bundles in FOLDER

ASKED is `latest`, `pin` or a tag, and TRIED the tag that it led to. LOCKS is `wanted`, or `pin` if the pin was built.
"""

import json
import re
import sys
import textwrap
import tomllib
import zipfile
from collections.abc import Sequence
from pathlib import Path
from string import Template

CHECKOUT = Path(__file__).parents[2]
ROOT = "ComfyUI_windows_portable"
MACHINES = {
    "cuda-13.0": "RTX 20 to 50, driver 580 or later",
    "studio": "The same, with a dozen common node packs",
    "cuda-12.8": "RTX 20 to 50, an older driver",
    "cpu": "No NVIDIA card",
}
# Of a bundle's README.txt, so that the two cannot disagree.
SHARED_SECTIONS = ("First steps", "Never run on real Windows", "Releases")


def wrong_tag(ref: str) -> str | None:
    [version] = re.findall(r'__version__ = "(.+)"', (CHECKOUT / "payload/compile_kit/__init__.py").read_text("utf-8"))
    if ref == f"refs/tags/v{version}":
        return None
    return f"This is version {version}, so it is released from the tag v{version}, and not from {ref}."


def named_comfyui() -> str:
    return str(tomllib.loads((CHECKOUT / "recipes/cpu.toml").read_text("utf-8"))["comfyui"]["ref"])


def parts_of(folder: Path, recipe: str) -> list[Path]:
    return [*folder.glob(f"{ROOT}-{recipe}.zip"), *sorted(folder.glob(f"{ROOT}-{recipe}.part*.zip"))]


def read_member(parts: Sequence[Path], name: str) -> str:
    for part in parts:
        with zipfile.ZipFile(part) as archive:
            if f"{ROOT}/{name}" in archive.namelist():
                return archive.read(f"{ROOT}/{name}").decode().replace("\r\n", "\n")
    sys.exit(f"{parts[0].name} has no {name}.")


def as_markdown(readme: str, title: str) -> str:
    """GitHub keeps the line breaks of a release's text, so each item becomes one line.

    A section that a maintainer has taken out must not stop a release whose builds are done."""
    found = re.search(rf"(?m)^{title}\n((?:\n* .*\n)+)", readme)
    return f"## {title}\n\n" + re.sub(r"(?<=.)\n +", " ", textwrap.dedent(found[1])) if found else ""


def about_comfyui(built: str, asked: str, locks: str, tried: str) -> str:
    if asked.lower() != "latest":  # As the workflow compares.
        return f"With ComfyUI {built}, which was chosen for this release."
    if locks == "wanted" or tried == f"v{built}":
        return f"With ComfyUI {built}, the newest stable one when this was built."
    newest = f"The newest stable ComfyUI, {tried}," if tried else "The newest stable ComfyUI"
    return (
        f"**With the pinned ComfyUI, {built}.** {newest} did not build and verify, so updating to it may break things."
    )


def text(folder: Path, asked: str, locks: str, tried: str) -> str:
    bundles = {recipe: parts for recipe in MACHINES if (parts := parts_of(folder, recipe))}
    manifests = {recipe: json.loads(read_member(parts, "bundle/manifest.json")) for recipe, parts in bundles.items()}
    versions = {manifest["comfyui"]["version"].removeprefix("v") for manifest in manifests.values()}
    if len(versions) != 1:
        sys.exit(
            f"A release has one ComfyUI, but the bundles in {folder} have: {', '.join(sorted(versions)) or 'none'}."
        )
    readme = read_member(next(iter(bundles.values())), "README.txt")
    return Template((CHECKOUT / ".github/release-notes.md").read_text("utf-8")).substitute(
        comfyui=about_comfyui(versions.pop(), asked, locks, tried),
        bundles="\n".join(f"| {MACHINES[name]} | `{ROOT}-{name}` | {manifests[name]['version']} |" for name in bundles),
        left_out="" if "studio" in bundles else "`studio` did not build and verify, so this release has none.",
        readme="\n".join(as_markdown(readme, title) for title in SHARED_SECTIONS),
    )


def main(arguments: Sequence[str]) -> str | None:
    match arguments:
        case ["tag", ref]:
            return wrong_tag(ref)
        case ["comfyui"]:
            print(named_comfyui())
        case ["text", folder, asked, locks, tried]:
            print(text(Path(folder), asked, locks, tried))
        case _:
            return __doc__
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
