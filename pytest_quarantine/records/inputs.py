"""Find the run records and JUnit files in the paths that `ingest` and `report` are given.

A path may be a file, a folder or a zip, since a CI often delivers its artifacts as zips. The work
has two steps: list the files on disk, then open each file and yield the inputs that it holds. Zips
are read in memory and never extracted. A file that cannot be read does not stop the others.
"""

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

MAX_BYTES = 128 << 20
_CHUNK_BYTES = 8 << 20
_INPUT_SUFFIXES = (".jsonl", ".xml", ".zip")
_ZIP_SIGNATURE = b"PK"
# A zip inside a zip is read, but a third level is not.
_MAX_ZIP_DEPTH = 2
_TOO_LARGE = f"it is larger than the limit of {MAX_BYTES >> 20} MB"
_DAMAGED = "it is damaged, cut short or encrypted"
# Reading a damaged or encrypted zip can raise any of these.
_READ_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


class InputFile(NamedTuple):
    """A file on disk or inside a zip that should be a run record or JUnit XML."""

    # Messages use this name. For a file inside a zip it is like `artifact.zip!junit.xml`.
    name: str
    # This returns the content, or raises InputError. It must be called before the iteration moves
    # on to the next input, because the file is closed then.
    read: Callable[[], bytes]
    # The modification time is in seconds since 1970.
    modified: float = 0.0
    # This is true if the user named the file itself, and false if we found it in a folder or zip.
    was_named: bool = False

    def parse(self, origin: junit.JUnitOrigin, checkout: junit.Checkout) -> reading.Record:
        """Read and parse the file, or raise InputError.

        The first character decides the format. The suffix decides only if that is not `<` or `{`.
        The arguments are for JUnit, except that a record without a rootdir takes that of `origin`.
        """
        data = self.read()
        start = data[:400].decode(json.detect_encoding(data), "ignore").lstrip()
        if start.startswith("<") or (_has_xml_suffix(self.name) and not start.startswith("{")):
            return junit.parse(data, self.name, origin, checkout, self.modified)
        record = reading.parse(data, self.name, quickly=True)
        record.rootdir = record.rootdir or origin.rootdir
        return record


def find_files(names: Iterable[str]) -> list[tuple[Path, bool]]:
    """Return the files at or below these paths, each with whether the user named it directly.

    XML files come last. Records hold exact test ids, which help to recover the ids in JUnit files.
    """
    found: list[tuple[Path, bool]] = []
    for path in map(Path, names):
        if path.is_dir():
            candidates = (file for file in sorted(path.rglob("*")) if _has_input_name(file.name))
            found += ((file, False) for file in candidates if file.is_file())
        else:
            found.append((path, True))
    return sorted(found, key=lambda path_and_flag: path_and_flag[0].suffix.lower() == ".xml")


def inputs_in_file(path: Path, was_named: bool) -> Iterator[InputFile]:
    """Yield the file itself as an input or, if it is a zip, each input that it holds.

    A file that cannot be opened is yielded too, and raises InputError when it is read. The caller
    can then handle every bad input in one place.
    """
    name = str(path)
    try:
        with path.open("rb") as file:
            yield from _inputs_in_stream(name, file, path.stat().st_mtime, was_named, depth=0)
    except OSError as error:
        yield _unreadable_input(name, f"it cannot be read: {error.strerror}")
    except _READ_ERRORS:
        yield _unreadable_input(name, _DAMAGED)


def _inputs_in_stream(
    name: str, file: IO[bytes], modified: float, was_named: bool, depth: int
) -> Iterator[InputFile]:
    """Yield the inputs in an open file. `depth` is the number of zips that enclose the file."""
    start = file.read(len(_ZIP_SIGNATURE))
    if start != _ZIP_SIGNATURE:
        yield InputFile(name, functools.partial(_read_rest, name, start, file), modified, was_named)
        return
    if depth == _MAX_ZIP_DEPTH:
        yield _unreadable_input(name, f"zips can be nested at most {_MAX_ZIP_DEPTH} deep")
        return
    # zipfile seeks back and forth, which is slow in a compressed member of another zip.
    seekable = io.BytesIO(_read_rest(name, start, file)) if depth else file
    with zipfile.ZipFile(seekable) as archive:
        members = [member for member in archive.infolist() if _has_input_name(member.filename)]
        # As in a folder, the XML files come last.
        for member in sorted(members, key=lambda member: _has_xml_suffix(member.filename)):
            member_name = f"{name}!{member.filename}"
            if member.file_size > MAX_BYTES:
                yield _unreadable_input(member_name, _TOO_LARGE)
                continue
            try:
                with archive.open(member) as content:
                    written = calendar.timegm(member.date_time)
                    yield from _inputs_in_stream(member_name, content, written, False, depth + 1)
            except _READ_ERRORS:
                yield _unreadable_input(member_name, _DAMAGED)


def _read_rest(name: str, start: bytes, file: IO[bytes]) -> bytes:
    """Return `start`, which was read already, and the rest of the file, up to the size limit."""
    chunks, size = [start], 0
    try:
        while size <= MAX_BYTES and (chunk := file.read(_CHUNK_BYTES)):
            chunks.append(chunk)
            size += len(chunk)
    except _READ_ERRORS:
        raise InputError(f"{name}: {_DAMAGED}") from None
    if size > MAX_BYTES:
        raise InputError(f"{name}: {_TOO_LARGE}")
    return b"".join(chunks)


def _unreadable_input(name: str, reason: str) -> InputFile:
    """Return an input that raises InputError with this reason when it is read."""

    def fail() -> bytes:
        raise InputError(f"{name}: {reason}")

    return InputFile(name, fail)


def _has_input_name(name: str) -> bool:
    # When macOS makes an archive, it adds a metadata file `._NAME` for each file.
    is_metadata = name.rpartition("/")[2].startswith("._")
    return name.lower().endswith(_INPUT_SUFFIXES) and not is_metadata


def _has_xml_suffix(name: str) -> bool:
    return name.lower().endswith(".xml")
