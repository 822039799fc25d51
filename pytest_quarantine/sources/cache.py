"""Fetched lists, kept in a folder that many processes share."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.system.files import replace_file

_VERSION = 1


class CachedCopy(NamedTuple):
    body: bytes
    etag: str
    # When the server last vouched for it, by `time.time`.
    checked: float
    rules: int

    @property
    def age(self) -> float:
        return time.time() - self.checked


class CacheFile:
    """The place of one URL in the cache: a line of JSON, then the body."""

    def __init__(self, folder: Path, url: str) -> None:
        # Only a digest, since the URL may hold credentials.
        self.path = folder / hashlib.sha256(os.fsencode(url)).hexdigest()[:32]

    def read(self) -> CachedCopy | None:
        """Return the copy, or None if there is none. Raises ValueError if it is damaged."""
        try:
            head, _, body = self.path.read_bytes().partition(b"\n")
        except OSError:
            return None
        try:
            meta = json.loads(head)
            copy = CachedCopy(body, str(meta["etag"]), float(meta["checked"]), int(meta["rules"]))
            whole = meta["sha256"] == hashlib.sha256(body).hexdigest()
            version = meta["version"]
        except (KeyError, TypeError) as error:
            raise ValueError("no header") from error
        if not whole:
            raise ValueError("wrong checksum")
        # A copy from the future would never grow old.
        return copy if version == _VERSION and copy.age > -60 else None

    def write(self, copy: CachedCopy) -> None:
        meta = {
            "version": _VERSION,
            "etag": copy.etag,
            "checked": copy.checked,
            "rules": copy.rules,
            "sha256": hashlib.sha256(copy.body).hexdigest(),
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.path, json.dumps(meta).encode() + b"\n" + copy.body)

    @contextlib.contextmanager
    def locked(self, seconds: float) -> Iterator[None]:
        """Let one process fetch at a time.

        The lock only saves requests, since writes are atomic. So a stuck holder or a
        read-only folder is no reason to stop.
        """
        import filelock

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError, NotImplementedError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.path.with_suffix(".lock"), seconds))
            yield
