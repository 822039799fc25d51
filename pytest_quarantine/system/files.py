"""Work with paths, find the project's quarantine.toml, and write files safely.

Every pytest run imports this module, so it must not import anything that pytest has not loaded.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable

# A test or a conftest may have mocked these. Importing them by name keeps the real ones for us.
from os import lstat, sep
from os.path import relpath
from pathlib import Path
from time import sleep

from pytest_quarantine.core.errors import MAX_BYTES, InputError

DEFAULT_FILE = "quarantine.toml"
# The top folder of a Git, Mercurial, Jujutsu or Sapling repository holds one of these.
_REPOSITORY_MARKERS = (".git", ".hg", ".jj", ".sl")
# These paths stand for a stream that is already open, even if that stream leads to a regular file.
_STREAM_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
# A rename that is denied is tried again after each of these pauses, which add up to five seconds.
_RENAME_PAUSES = (0.05,) * 10 + (0.25,) * 18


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
        _rename_patiently(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _rename_patiently(source: Path, target: Path) -> None:
    """Rename a file over another, and keep trying for a few seconds if that is denied.

    Windows denies the rename while any process has either file open. Such a process is usually a
    virus scanner or a pytest that is reading the list, and soon closes the file.
    """
    for pause in _RENAME_PAUSES:
        try:
            source.replace(target)
        except PermissionError:
            sleep(pause)
        else:
            return
    source.replace(target)


def _exists(path: Path) -> bool:
    """Say whether a path exists. A broken link does, so that it is reported and not ignored."""
    try:
        lstat(path)
    except OSError:
        return False
    return True


def is_stream(path: Path) -> bool:
    """Say whether a path is a pipe, a device or an open stream, such as /dev/stdout."""
    if path.as_posix().startswith(_STREAM_PATHS):
        return True
    return path.exists() and not (path.is_file() or path.is_dir())


def check_replaceable(path: Path, kind: str, is_of_kind: Callable[[bytes], bool]) -> None:
    """Raise InputError if writing an output to `path` would destroy a file of another kind.

    This guards against a forgotten value, as in `-o tests/test_a.py`. `kind` names the output for
    the message, as in "a report". `is_of_kind` gets the content of an existing file, and says
    whether it is such an output. A stream and an empty file may always be written, except for an
    empty Python file such as `__init__.py`.
    """
    try:
        if is_stream(path) or not path.is_file():
            return
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: it cannot be read: {error.strerror}") from None
    is_replaceable = is_of_kind(content) if content.strip() else path.suffix != ".py"
    if not is_replaceable:
        raise InputError(
            f"{path} exists and is not {kind}, so it was left as it is; "
            "choose another file, or delete this one first"
        )


def write_output_file(path: Path, text: str) -> None:
    """Write a command's output file atomically, and create its folder if that is missing.

    A stream cannot be replaced, so the text is appended to it.
    """
    content = text.encode("utf-8", "backslashreplace")
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(content)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content)
    except OSError as error:
        raise InputError(f"{path}: it cannot be written: {error.strerror}") from None
