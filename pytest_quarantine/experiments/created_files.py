"""Track the files that experiments create, so that the scheduler can remove them safely.

A test may delete one of the user's files and write it again, which looks like creating it. We
therefore list the folders before the first experiment, and never remove a path that was there then.

`restoring` protects existing files from the experiments that run two tests at the same time.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

# Listing stops after about this many names, so that a huge project does not delay the start.
_MAX_LISTED_NAMES = 50_000
_UNLISTED_FOLDERS = (".git", "__pycache__", "node_modules", "site-packages")
_MAX_RESTORED_BYTES = 20_000_000


@contextlib.contextmanager
def restoring(paths: Iterable[str]) -> Iterator[None]:
    """Give these files their present content back after the block, unless they have only grown.

    A test may change a file and then put it back. If two such tests overlap, one can take the
    other's change for the original, and the user's file would be lost.
    """
    saved = {}
    for path in map(Path, paths):
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_size <= _MAX_RESTORED_BYTES:
                saved[path] = (path.read_bytes(), path.stat().st_mode)
    try:
        yield
    finally:
        for path, (content, mode) in saved.items():
            with contextlib.suppress(OSError):
                # A file that has grown may be a log, to which another program writes as well.
                if not (path.exists() and path.read_bytes().startswith(content)):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                    path.chmod(mode)


def _resolved(path: str) -> Path:
    """Resolve the folder of a path. The path itself may be a link, which we must not follow."""
    return Path(path).parent.resolve() / Path(path).name


class CreatedFiles:
    """The files and folders that are known to be new since the first experiment started.

    The rootdir is listed with its subfolders, and the temporary folder without them. Nothing is
    ever removed from a folder that was not listed, unless an experiment created that folder too.
    """

    def __init__(self, rootdir: Path) -> None:
        self._original_names: dict[Path, set[str]] = {}
        # These two dicts serve as sets that keep their order.
        self._created: dict[Path, None] = {}
        self.removed: dict[Path, None] = {}
        self._changed_originals: set[Path] = set()
        self._list_folder(Path(tempfile.gettempdir()).resolve())
        folders, name_count = deque([rootdir.resolve()]), 0
        while folders and name_count < _MAX_LISTED_NAMES:
            folder = folders.popleft()
            folders += self._list_folder(folder)
            name_count += len(self._original_names.get(folder, ()))

    def add_if_new(self, reported_path: str) -> None:
        """Remember a path that a test has created, if we can be sure that it was not there."""
        path = _resolved(reported_path)
        if path.parent in self._original_names:
            is_new = path.name.lower() not in self._original_names[path.parent]
        else:
            is_new = path.parent in self._created
        if is_new:
            self._created[path] = None

    def note_change(self, reported_path: str) -> None:
        """Remember that a test has written to a path, or has moved or removed it."""
        path = _resolved(reported_path)
        if path.name.lower() in self._original_names.get(path.parent, ()):
            self._changed_originals.add(path)

    def missing_originals(self) -> list[Path]:
        """Return the paths that were there at the start, and that a test has taken away."""
        return sorted(path for path in self._changed_originals if not os.path.lexists(path))

    def any_can_be_removed(self) -> bool:
        return any(map(os.path.lexists, self._created)) and not self.missing_originals()

    def remove_all(self) -> None:
        """Remove the remembered paths, newest first, so that a folder is empty when its turn comes.

        A path that cannot be removed, such as a folder with an unknown file in it, is left alone.
        While one of the user's files is missing, we remove nothing, because a new file may hold the
        only copy of its content.
        """
        if self.missing_originals():
            return
        while self._created:
            path, _ = self._created.popitem()
            with contextlib.suppress(OSError):
                if path.is_dir() and not path.is_symlink():
                    path.rmdir()
                else:
                    path.unlink()
                self.removed[path] = None

    def _list_folder(self, folder: Path) -> list[Path]:
        """Remember the names in a folder, and return the subfolders that should be listed too."""
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return []
        # Names are stored in lower case, because some file systems ignore case.
        self._original_names[folder] = {entry.name.lower() for entry in entries}
        subfolders = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
        return [Path(entry.path) for entry in subfolders if entry.name not in _UNLISTED_FOLDERS]
