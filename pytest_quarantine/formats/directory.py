"""Read a directory with one file for each test, which is how PyTorch keeps expected failures.

A file's name is the selector. Its content may be empty, or hold a reason and the same
`Field: value` lines as an issue's body, which `issue_body` parses.
"""

from __future__ import annotations

import re
from pathlib import Path

from pytest_quarantine.core.errors import MAX_BYTES, InputError, check_size
from pytest_quarantine.formats import base, issue_body, reading
from pytest_quarantine.formats.base import ParsedList, check_count

_IGNORED_NAME = re.compile(
    r"\..*|readme(\.\w+)?|thumbs\.db|desktop\.ini|__pycache__", re.IGNORECASE
)


def read(folder: Path, parsed: ParsedList) -> None:
    """Add the rules of each file in the folder. The size limit applies to all files together."""
    names = sorted(path.name for path in folder.iterdir())
    names = [name for name in names if not _IGNORED_NAME.fullmatch(name)]
    check_count(len(names))
    total_size = 0
    for name in names:
        source = f"{parsed.name.rstrip('/')}/{name}"
        if not (folder / name).is_file():
            base.drop_entry(parsed, "", "it is not a file, and folders below are not read", source)
            continue
        try:
            with (folder / name).open("rb") as file:
                data = file.read(MAX_BYTES + 1 - total_size)
        except OSError as error:
            base.drop_entry(parsed, "", f"it cannot be read: {error.strerror}", source)
            continue
        total_size += len(data)
        check_size(total_size)
        _add_file(parsed, name, source, data)


def _add_file(parsed: ParsedList, name: str, source: str, data: bytes) -> None:
    """Add a rule for each `Test:` line of a file, or for the file's name if it has no such line."""
    try:
        body = issue_body.parse(reading.decode(data))
    except InputError as error:
        base.drop_entry(parsed, "", str(error), source)
        return
    for test in body.tests or [name]:
        place = f'the line "Test: {test}"' if len(body.tests) > 1 else ""
        base.add_entry(parsed, place, {"reason": body.prose, **body.fields, "test": test}, source)
