"""`changed_since`: ask git what has changed, and say which tests that makes new or edited."""

from __future__ import annotations

import functools
import inspect
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import Target
from pytest_quarantine.sources.paths import relative

# For each changed file, by its path from the rootdir: `core.edits.compare`'s answer.
Changes = dict[str, dict[str, bool]]


def since(ref: str, rootdir: Path) -> Changes:
    """Compare the working tree with the commit at which it left `ref`."""
    from pytest_quarantine.core import edits

    if (up := _git(rootdir, "rev-parse", "--show-cdup")) is None:
        raise InputError(f"changed_since: {rootdir} is not in a repository that git can read")
    top = rootdir / os.fsdecode(up).strip()
    commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    if commit is None:
        raise InputError(f'changed_since: git does not know "{ref}"; a shallow clone must fetch it')
    # What others have added to `ref` since then is no change of ours.
    base = (_git(top, "merge-base", commit.decode().strip(), "HEAD") or commit).decode().strip()
    changes: Changes = {}
    for old_name, name in _changed_files(top, base):
        names: dict[str, bool] = {}
        if name.endswith(".py") and (top / name).is_file():
            old = _git(top, "cat-file", "blob", f"{base}:{old_name}") if old_name else None
            names = edits.compare(old, (top / name).read_bytes())
        changes[relative(top.resolve() / name, rootdir.resolve())] = names
    return changes


def _changed_files(top: Path, base: str) -> Iterator[tuple[str, str]]:
    """Yield the old name, or "", and the present name of each file whose content is new."""
    tracked = _git(top, "diff", "--name-status", "-M", "-z", "--diff-filter=d", base, "--")
    untracked = _git(top, "ls-files", "--others", "--exclude-standard", "-z")
    if tracked is None or untracked is None:
        raise InputError("changed_since: git could not list the changed files")
    words = iter(os.fsdecode(tracked).split("\0")[:-1])
    for status in words:
        first = next(words)
        name = next(words) if status[0] in "RC" else first
        if status != "R100":
            yield ("" if status[0] in "AC" else first), name
    yield from (("", name) for name in os.fsdecode(untracked).split("\0")[:-1])


def _git(folder: Path, *arguments: str) -> bytes | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except OSError as error:
        raise InputError(f"changed_since needs git: {error.strerror}") from None
    return done.stdout if done.returncode == 0 else None


@functools.cache
def _real(path: Path, rootdir: Path) -> str:
    return relative(path.resolve(), rootdir.resolve())


def touches(changes: Changes, item: pytest.Item, target: Target) -> bool:
    # An inherited or generated test is written elsewhere than its id says.
    function = inspect.unwrap(item.function) if isinstance(item, pytest.Function) else None
    written = None
    if function is not None and hasattr(function, "__code__"):
        home = _real(Path(function.__code__.co_filename), item.config.rootpath)
        written = changes.get(home, {}).get(function.__qualname__)
    known = changes.get(_real(item.path, item.config.rootpath))
    if written or known is None:
        return bool(written)
    for depth in range(len(target.names), 0, -1):
        if (name := ".".join(target.names[:depth])) in known:
            return known[name]
    # Nothing in the file goes by the test's name, so any change to the file may be its own.
    return written is None
