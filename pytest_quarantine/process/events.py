"""The files through which a parent and its child pytest communicate.

Each child has a temporary folder. The parent writes the child's instructions there as one JSON
object. The child appends events to a journal there, one line of JSON each, and the parent reads
them as they arrive. We use files because, unlike extra pipes, they work the same on every system.

An event is a list that holds a name and then values. The names are defined in `crashes`,
`experiment_events` and `plugin.serialization`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from json import JSONEncoder, loads
from os import utime
from pathlib import Path
from typing import Any

Event = list[Any]

# This environment variable gives a child the path of its folder.
FOLDER_VARIABLE = "_QUARANTINE_CHILD_FOLDER"
_INSTRUCTIONS_FILE = "instructions.json"
_JOURNAL_FILE = "journal"

# A test may attach any object to its report, so values that JSON cannot hold are sent as text.
_encode = JSONEncoder(default=str, skipkeys=True, separators=(",", ":")).encode


def write_instructions(folder: Path, instructions: Mapping[str, Any]) -> None:
    (folder / _INSTRUCTIONS_FILE).write_text(_encode(instructions), "ascii")


def take_instructions() -> tuple[Path, dict[str, Any]]:
    """Return this child's folder and its instructions. A child can call this only once.

    The variable that names the folder is removed, so that tests and their subprocesses do not
    inherit it.
    """
    folder = Path(os.environ.pop(FOLDER_VARIABLE))
    return folder, loads((folder / _INSTRUCTIONS_FILE).read_bytes())


class JournalWriter:
    """The child's end of the journal.

    A test may fill the disk for a while. What cannot be written then is kept, and written with the
    next event. Until that works, `has_lost_events` tells the parent that the journal is incomplete.
    """

    def __init__(self, folder: Path) -> None:
        # The file is unbuffered, so that a crash loses no event that was already written.
        self._file = (folder / _JOURNAL_FILE).open("ab", buffering=0)
        self._path = str(folder / _JOURNAL_FILE)
        self._unwritten = bytearray()

    def write(self, event: Event) -> None:
        self._unwritten += _encode(event).encode("ascii") + b"\n"
        self._flush()

    def close(self) -> None:
        self._flush()
        self._file.close()

    def _flush(self) -> None:
        try:
            while self._unwritten:
                del self._unwritten[: self._file.write(self._unwritten)]
        except OSError:
            # Setting the file's time to 0 needs no space, and the next write undoes it.
            with suppress(OSError):
                utime(self._path, (0, 0))


def has_lost_events(folder: Path) -> bool:
    """Say whether the child that had this folder ended with events that it could not write."""
    try:
        return (folder / _JOURNAL_FILE).stat().st_mtime == 0
    except OSError:
        return False


class JournalReader:
    """The parent's end of the journal. It creates the file, before the child starts."""

    def __init__(self, folder: Path) -> None:
        (folder / _JOURNAL_FILE).touch()
        self._file = (folder / _JOURNAL_FILE).open("rb")
        self._unfinished_line = b""

    def read(self) -> Iterator[Event]:
        """Yield the events that the child has finished writing since the last call."""
        while text := self._file.readline():
            line = self._unfinished_line + text
            if line.endswith(b"\n"):
                self._unfinished_line = b""
                yield loads(line)
            else:
                self._unfinished_line = line

    def close(self) -> None:
        self._file.close()
