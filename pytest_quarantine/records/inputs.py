"""Find the run records and JUnit files in files, folders and zips."""

from __future__ import annotations

import calendar
import functools
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.records import junit, reading
from pytest_quarantine.records.junit_ids import Ids

MAX_BYTES = 128 << 20
_SUFFIXES = (".jsonl", ".xml", ".zip")
_DEEPEST_ZIP = 2
_TOO_LARGE = f"it is larger than the limit of {MAX_BYTES >> 20} MB"
_DAMAGED = "it is damaged, cut short or encrypted"
_UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


class Input(NamedTuple):
    name: str
    # Raises InputError. It works only until the next input is asked for.
    read: Callable[[], bytes]
    modified: float = 0.0
    # A person named it, and so expects it to be read.
    was_named: bool = False

    def record(self, told: junit.JUnitOrigin, ids: Ids) -> reading.Record:
        data = self.read()
        start = data[:400].decode(json.detect_encoding(data), "ignore").lstrip()
        if start.startswith("<") or (self.name.lower().endswith(".xml") and start[:1] != "{"):
            return junit.parse(data, self.name, told, ids, self.modified)
        return reading.parse(data, self.name, quickly=True)


def files(names: Iterable[str]) -> list[tuple[Path, bool]]:
    """Return each file, and whether it was named. Records come first: they know the true ids."""
    found: list[tuple[Path, bool]] = []
    for path in map(Path, names):
        if path.is_dir():
            below = (each for each in sorted(path.rglob("*")) if _is_wanted(each.name))
            found += ((each, False) for each in below if each.is_file())
        else:
            found.append((path, True))
    return sorted(found, key=lambda pair: pair[0].suffix.lower() == ".xml")


def _is_wanted(name: str) -> bool:
    # macOS adds a `._` twin of each file to an archive.
    return name.lower().endswith(_SUFFIXES) and not name.rpartition("/")[2].startswith("._")


def within(path: Path, was_named: bool) -> Iterator[Input]:
    name = str(path)
    try:
        with path.open("rb") as file:
            yield from _inputs(name, file, path.stat().st_mtime, was_named, 0)
    except OSError as error:
        yield _faulty(name, f"it cannot be read: {error.strerror}")
    except _UNREADABLE:
        yield _faulty(name, _DAMAGED)


def _inputs(
    name: str, file: IO[bytes], modified: float, was_named: bool, depth: int
) -> Iterator[Input]:
    start = file.read(2)
    if start != b"PK":
        yield Input(name, functools.partial(_read, name, start, file), modified, was_named)
        return
    if depth == _DEEPEST_ZIP:
        yield _faulty(name, f"zips may lie at most {_DEEPEST_ZIP} deep")
        return
    with zipfile.ZipFile(io.BytesIO(_read(name, start, file)) if depth else file) as archive:
        members = [each for each in archive.infolist() if _is_wanted(each.filename)]
        for member in sorted(members, key=lambda each: each.filename.lower().endswith(".xml")):
            inner = f"{name}!{member.filename}"
            if member.file_size > MAX_BYTES:
                yield _faulty(inner, _TOO_LARGE)
                continue
            try:
                with archive.open(member) as content:
                    when = calendar.timegm(member.date_time)
                    yield from _inputs(inner, content, when, False, depth + 1)
            except _UNREADABLE:
                yield _faulty(inner, _DAMAGED)


def _read(name: str, start: bytes, file: IO[bytes]) -> bytes:
    chunks, size = [start], 0
    try:
        while size <= MAX_BYTES and (chunk := file.read(1 << 23)):
            chunks.append(chunk)
            size += len(chunk)
    except _UNREADABLE:
        raise InputError(f"{name}: {_DAMAGED}") from None
    if size > MAX_BYTES:
        raise InputError(f"{name}: {_TOO_LARGE}")
    return b"".join(chunks)


def _faulty(name: str, why: str) -> Input:
    def fail() -> bytes:
        raise InputError(f"{name}: {why}")

    return Input(name, fail)
