"""`[PLATFORM=]LOCATION`: what users write to name a source."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core import platforms
from pytest_quarantine.core.text import without_credentials

DEFAULT_FILE = "quarantine.toml"
TOKEN_VARIABLE = "PYTEST_QUARANTINE_TOKEN"

_PREFIX = re.compile(r"([\w.+-]+)=(.*)", re.DOTALL)
_TRACKER = re.compile(r"(github|gitlab|gitea):", re.IGNORECASE)
_URL = re.compile(r"https?://", re.IGNORECASE)


class Location(NamedTuple):
    where: str
    platform: str = ""

    @classmethod
    def parse(cls, text: str) -> Location:
        prefixed = _PREFIX.match(text)
        if prefixed is None:
            return cls(text)
        return cls(prefixed[2].strip(), platforms.platform(prefixed[1]))

    def __str__(self) -> str:
        return f"{self.platform}={self.where}" if self.platform else self.where

    @property
    def is_tracker(self) -> bool:
        return _TRACKER.match(self.where) is not None

    @property
    def is_remote(self) -> bool:
        return self.is_tracker or _URL.match(self.where) is not None

    def anchored(self, folder: Path) -> Location:
        """Return the location with a relative path taken from `folder`."""
        if "://" in self.where or self.is_tracker or not self.where:
            return self
        return self._replace(where=absolute(self.where, folder))

    def shown(self, start: Path) -> str:
        """Return the location as it may be printed and recorded."""
        if self.is_tracker:
            label = re.search(r"[?&](label=[^&?]*)", self.where)
            name = without_credentials(self.where.partition("?")[0])
            return f"{name}?{label[1]}" if label else name
        if "://" in self.where:
            return without_credentials(self.where.replace(" ", "%20"))
        return relative(Path(self.where), start)


def absolute(path: str, folder: Path) -> str:
    return os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111 (never raises)


def relative(path: Path, start: Path) -> str:
    """Return a path as seen from `start`, with forward slashes, where there is a way."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # Another drive.
        return path.as_posix()


def find_default(rootdir: Path) -> Path | None:
    """Return the quarantine.toml in the rootdir, or the nearest one above it in the repository."""
    folders = [rootdir, *rootdir.parents]
    found = (folder / DEFAULT_FILE for folder in folders[: folders.index(top_of(rootdir)) + 1])
    return next((path for path in found if os.path.lexists(path)), None)


def top_of(rootdir: Path) -> Path:
    """Return the top of the repository, or the rootdir if it is in none."""
    return next(filter(_is_checkout, [rootdir, *rootdir.parents]), rootdir)


def _is_checkout(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (".git", ".hg", ".jj", ".sl"))
