"""Keeps the few archives in use open, since entries in path order come mostly from one wheel at a time."""

from io import BufferedReader
from pathlib import Path

_MOST_OPEN = 16


class OpenArchives:
    def __init__(self) -> None:
        self._open: dict[Path, BufferedReader] = {}

    def __enter__(self) -> "OpenArchives":
        return self

    def __exit__(self, *exception: object) -> None:
        for handle in self._open.values():
            handle.close()

    def get(self, path: Path) -> BufferedReader:
        if (handle := self._open.get(path)) is None:
            if len(self._open) >= _MOST_OPEN:
                self._open.pop(next(iter(self._open))).close()
            handle = self._open[path] = path.open("rb")
        return handle
