"""Work with paths, find the project's quarantine.toml, and replace files atomically.

Every pytest run imports this module, so it must not import anything that pytest has not loaded.
"""

from __future__ import annotations

import os
import shutil

# A test or a conftest may have mocked these. Importing them by name keeps the real ones for us.
from os import lstat, sep
from os.path import relpath
from pathlib import Path

from pytest_quarantine.core.errors import InputError

DEFAULT_FILE = "quarantine.toml"
# The top folder of a Git, Mercurial, Jujutsu or Sapling repository holds one of these.
_REPOSITORY_MARKERS = (".git", ".hg", ".jj", ".sl")


def absolute(path: str, folder: Path) -> str:
    """Return a path that the user wrote, with `~` expanded and a relative path joined to `folder`.

    Symbolic links are not resolved, and the file need not exist.
    """
    # Unlike `Path.expanduser`, this function does not raise for an unknown user.
    return os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111


def relative(path: Path, start: Path) -> str:
    """Return `path` relative to the folder `start`, with forward slashes.

    On Windows, a path on another drive has no relative form, and is returned in full.
    """
    text, prefix = str(path), f"{start}{sep}"
    # Most paths lie below `start`. We handle that case with string methods alone, because `relpath`
    # calls other functions of `os.path`, which a test may have mocked.
    if text.startswith(prefix) and ".." not in text:
        return text.removeprefix(prefix).replace(sep, "/")
    try:
        return relpath(text, start).replace(sep, "/")
    except ValueError:
        return text.replace(sep, "/")


def find_default_list(rootdir: Path) -> Path | None:
    """Return the quarantine.toml in the rootdir, or the nearest one above it in the repository."""
    top = repository_root(rootdir)
    for folder in (rootdir, *rootdir.parents):
        if _exists(folder / DEFAULT_FILE):
            return folder / DEFAULT_FILE
        if folder == top:
            break
    return None


def repository_root(rootdir: Path) -> Path:
    """Return the top folder of the repository, or the rootdir if it is not in a repository."""
    for folder in (rootdir, *rootdir.parents):
        if any(_exists(folder / marker) for marker in _REPOSITORY_MARKERS):
            return folder
    return rootdir


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically, so that a reader sees either the old content or the new.

    The content goes to a temporary file in the same folder, which is then renamed. An existing
    file keeps its permissions. If `path` is a symbolic link, the link's target is replaced.
    """
    path = path.resolve()
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _exists(path: Path) -> bool:
    """Say whether a path exists. A broken link does, so that it is reported and not ignored."""
    try:
        lstat(path)
    except OSError:
        return False
    return True


def write_output_file(path: Path, text: str) -> None:
    """Write a command's output file atomically, and create its folder if that is missing."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise InputError(f"{path}: it cannot be written: {error.strerror}") from None
