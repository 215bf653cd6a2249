"""Gives the environment that runs this the checkout's packages and the `comfy-bundle` command.

`pip install --editable` would fetch an unpinned build backend, and write absolute paths, which Python 3.11 misreads
from a .pth file when they are not ASCII.
"""

import os
import sys
import sysconfig
from pathlib import Path

from installer.scripts import Script

CHECKOUT = Path(__file__).resolve().parents[2]


def main() -> None:
    site_packages = Path(sysconfig.get_path("purelib"))
    lines = [os.path.relpath(CHECKOUT / name, site_packages) + "\n" for name in ("builder", "payload")]
    (site_packages / "comfy_bundle_checkout.pth").write_text("".join(lines))
    script = Script("comfy-bundle", "comfy_bundle.cli", "main", "console")
    name, content = script.generate(sys.executable, "win-amd64" if os.name == "nt" else "posix")
    command = Path(sysconfig.get_path("scripts")) / name
    command.write_bytes(content)
    command.chmod(0o755)


if __name__ == "__main__":
    main()
