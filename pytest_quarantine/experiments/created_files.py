"""The files that experiments have created, which are the only ones that may be removed."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import deque
from pathlib import Path

_MOST_LISTED = 50_000
_NOT_LISTED = (".git", "__pycache__", "node_modules", "site-packages")


class CreatedFiles:
    """A test may delete a user's file and write it again, so its making one proves nothing."""

    def __init__(self, rootdir: Path) -> None:
        # What each folder held before the first experiment.
        self._held: dict[Path, set[str]] = {}
        self._created: dict[Path, None] = {}
        self.removed: dict[Path, None] = {}
        self._list(Path(tempfile.gettempdir()).resolve())
        waiting, count = deque([rootdir.resolve()]), 0
        while waiting and count < _MOST_LISTED:
            waiting += self._list(folder := waiting.popleft())
            count += len(self._held.get(folder, ()))

    def _list(self, folder: Path) -> list[Path]:
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return []
        # Names are compared without case, as some file systems do.
        self._held[folder] = {entry.name.lower() for entry in entries}
        below = (each for each in entries if each.is_dir(follow_symlinks=False))
        return [Path(each.path) for each in below if each.name not in _NOT_LISTED]

    def note(self, created: str) -> None:
        path = Path(created).parent.resolve() / Path(created).name
        held = self._held.get(path.parent)
        if path.parent in self._created if held is None else path.name.lower() not in held:
            self._created[path] = None

    def exist(self) -> bool:
        return any(map(os.path.lexists, self._created))

    def remove(self) -> None:
        while self._created:
            path = self._created.popitem()[0]
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
                self.removed[path] = None
