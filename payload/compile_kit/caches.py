"""Gives Triton and Inductor caches that no other install shares. Runs at every start, so it imports almost nothing."""

import os
import sys
from binascii import crc32

CACHE_VARIABLE = "COMFY_BUNDLE_COMPILE_CACHE"
# Inductor puts up to 125 characters below its folder, and Windows allows 259.
LONGEST_INDUCTOR_FOLDER = 130
_KEYED_BY = ("torch-", "triton_windows-", "triton-")


def point_at_private_caches(root: str, site_packages: str) -> None:
    key = cache_key(site_packages)
    folders = [os.path.join(os.path.abspath(base), key) for base in _candidates(root)]
    short = (folder for folder in folders if len(os.path.join(folder, "inductor")) <= LONGEST_INDUCTOR_FOLDER)
    folder = next(filter(_is_writable, short), None) or next(filter(_is_writable, folders), folders[-1])
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(folder, "inductor")
    # A kernel's name can take 150 characters, which passes the limit from any folder.
    os.environ["TRITON_CACHE_DIR"] = without_length_limit(os.path.join(folder, "triton"))


def cache_key(site_packages: str) -> str:
    """Changes with the Python, torch and Triton that are installed now, whatever the manifest says."""
    names = (name.lower() for name in os.listdir(site_packages))
    installed = sorted(name for name in names if name.startswith(_KEYED_BY) and name.endswith(".dist-info"))
    return f"py{sys.version_info[0]}{sys.version_info[1]}-{_short_hash(repr([sys.version, installed]))}"


def without_length_limit(path: str) -> str:
    if os.name != "nt" or path.startswith("\\\\?\\"):
        return path
    return "\\\\?\\UNC" + path[1:] if path.startswith("\\\\") else "\\\\?\\" + path


def _candidates(root: str) -> list[str]:
    chosen = os.environ.get(CACHE_VARIABLE, "").strip().strip('"')
    homes = filter(None, map(os.environ.get, ("LOCALAPPDATA", "TEMP")))
    outside = [os.path.join(home, "comfy-bundle", _short_hash(os.path.normcase(root))) for home in homes]
    return [*filter(None, [chosen]), os.path.join(root, "cache"), *outside]


def _short_hash(text: str) -> str:
    return f"{crc32(text.encode(errors='backslashreplace')):08x}"


def _is_writable(folder: str) -> bool:
    """Only an attempt tells on Windows, where os.access ignores access lists."""
    probe = os.path.join(folder, "writable")
    try:
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        os.close(os.open(probe, os.O_WRONLY | os.O_CREAT))
    except OSError:
        return False
    return True
