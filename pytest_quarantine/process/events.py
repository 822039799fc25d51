"""A child's events, as lines of JSON in a file. Unlike a pipe, a file works alike everywhere."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Event = list[Any]

# A test may attach any object to its report.
_encode = json.JSONEncoder(default=str, skipkeys=True, separators=(",", ":")).encode


class JournalWriter:
    def __init__(self, path: Path) -> None:
        # Unbuffered: what has been written outlives the process.
        self._file = path.open("ab", buffering=0)

    def write(self, event: Event) -> None:
        self._file.write(_encode(event).encode("ascii") + b"\n")

    def close(self) -> None:
        self._file.close()


class JournalReader:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._partial = b""

    def read(self) -> Iterator[Event]:
        """Yield the events that have been completed since the last call."""
        while line := self._file.readline():
            line, self._partial = self._partial + line, b""
            if line.endswith(b"\n"):
                yield json.loads(line)
            else:
                self._partial = line

    def close(self) -> None:
        self._file.close()
