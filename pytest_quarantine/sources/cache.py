"""Keep downloaded lists in a folder that many processes may share.

`remote` decides when a cached copy is used. This module only stores the copies, detects damaged
ones, and provides the lock that lets one process download for all.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.system import clock
from pytest_quarantine.system.files import replace_file

_VERSION = 1
# Machines that share a cache may have clocks that differ by this many seconds.
_MAX_CLOCK_SKEW = 60


class CachedCopy(NamedTuple):
    """A downloaded list, with what is needed to ask the server whether it has changed."""

    body: bytes
    etag: str
    # This is the `clock.timestamp()` at which the server last sent or confirmed the body.
    checked_at: float
    # The count lets the next download warn if the list has become empty.
    rule_count: int

    @property
    def age(self) -> float:
        """Return the seconds since the server last sent or confirmed the body."""
        return clock.timestamp() - self.checked_at


class CacheFile:
    """The file that caches one source. It holds a header line of JSON, and then the body."""

    def __init__(self, folder: Path, key: str) -> None:
        # The name is a hash, because the key may be a URL with credentials in it.
        self.path = folder / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]

    def read(self) -> CachedCopy | None:
        """Return the copy, or None if there is no usable one. Raise ValueError if it is damaged."""
        try:
            first_line, _, body = self.path.read_bytes().partition(b"\n")
        except OSError:
            return None
        try:
            header = json.loads(first_line)
            copy = CachedCopy(
                body, str(header["etag"]), float(header["checked"]), int(header["rules"])
            )
            is_intact = header["sha256"] == hashlib.sha256(body).hexdigest()
            version = header["version"]
        except (KeyError, TypeError) as error:
            raise ValueError("no header") from error
        if not is_intact:
            raise ValueError("wrong checksum")
        # A copy that is dated in the future is ignored, because it would not expire on time.
        return copy if version == _VERSION and copy.age > -_MAX_CLOCK_SKEW else None

    def write(self, copy: CachedCopy) -> None:
        """Replace the file atomically, so that other processes never read half of it."""
        header = {
            "version": _VERSION,
            "etag": copy.etag,
            "checked": copy.checked_at,
            "rules": copy.rule_count,
            "sha256": hashlib.sha256(copy.body).hexdigest(),
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.path, json.dumps(header).encode() + b"\n" + copy.body)

    @contextlib.contextmanager
    def locked(self, timeout: float) -> Iterator[None]:
        """Hold a lock so that one process downloads at a time, or go on without the lock.

        Writes are atomic, so the lock only saves requests. We therefore continue if another process
        holds it for more than `timeout` seconds, or if the folder is read-only.
        """
        import filelock

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError, NotImplementedError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.path.with_suffix(".lock"), timeout))
            yield
