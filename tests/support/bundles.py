"""Real bundles to run things in."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from comfy_bundle.verify.host import Host

_EDITED_IN_PLACE = ("bundle", "update")


@dataclass(frozen=True)
class Bundle:
    root: Path
    host: Host

    def python(self, *args, env=None, timeout=300, cwd=None):
        program = self.root / "python_embeded" / "python.exe"
        return self.host.run(program, [str(arg) for arg in args], env=env, timeout=timeout, cwd=cwd or self.root)

    def bat(self, name, *args, env=None, timeout=300, cwd=None):
        """Started by its full path, from `cwd` or the folder above the bundle."""
        env = {"COMFY_BUNDLE_NO_PAUSE": "1", "TEST_BAT": f'"{self.windows_path(self.root / name)}"', **(env or {})}
        # Through a variable, since cmd and the C runtime disagree about quotes on a command line.
        arguments = ["/d", "/c", "call", "%TEST_BAT%", *map(str, args)]
        return self.host.run("cmd", arguments, env=env, timeout=timeout, cwd=cwd or self.root.parent)

    def windows_path(self, path):
        return self.host.windows_path(Path(path))

    def clone(self, destination):
        """Hard links: replace a file in the clone, never write into it."""
        shutil.copytree(self.root, destination, copy_function=self._link, ignore=self._caches)
        return Bundle(Path(destination), self.host)

    def _link(self, source, target):
        if Path(source).relative_to(self.root).parts[0] in _EDITED_IN_PLACE:
            shutil.copy2(source, target)
        else:
            os.link(source, target)

    def _caches(self, folder, names):
        return ["cache"] if Path(folder) == self.root else []
