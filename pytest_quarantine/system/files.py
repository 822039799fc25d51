"""Paths as users see them, and where the repository keeps its quarantine.toml."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

DEFAULT_FILE = "quarantine.toml"


def absolute(path: str, folder: Path) -> str:
    return os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111 (never raises)


def relative(path: Path, start: Path) -> str:
    """Return a path as seen from `start`, with forward slashes, where there is a way."""
    # By text alone where that will do: a running test may have patched pathlib or os.path.
    text, top = str(path), f"{start}{os.sep}"
    if text.startswith(top) and ".." not in text:
        text = text[len(top) :]
    else:
        with contextlib.suppress(ValueError):  # Another drive.
            text = os.path.relpath(text, start)
    return text.replace(os.sep, "/")


def find_default_list(rootdir: Path) -> Path | None:
    """Return the quarantine.toml in the rootdir, or the nearest one above it in the repository."""
    folders = [rootdir, *rootdir.parents]
    found = (
        folder / DEFAULT_FILE for folder in folders[: folders.index(repository_root(rootdir)) + 1]
    )
    return next((path for path in found if os.path.lexists(path)), None)


def repository_root(rootdir: Path) -> Path:
    """Return the top of the repository, or the rootdir if it is in none."""
    return next(filter(_is_checkout, [rootdir, *rootdir.parents]), rootdir)


def _is_checkout(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (".git", ".hg", ".jj", ".sl"))


# FORMER MODULE: Write a file that others may be reading.


def replace_file(path: Path, content: bytes) -> None:
    """Whenever this is cut short, the file is whole: the old one or the new."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
