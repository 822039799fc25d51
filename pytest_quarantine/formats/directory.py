"""A directory with one file per test, as PyTorch keeps its expected failures."""

from __future__ import annotations

import re
from pathlib import Path

from pytest_quarantine.core.errors import MAX_BYTES, InputError, check_size
from pytest_quarantine.formats import base, issue_body, reading
from pytest_quarantine.formats.base import ParsedList, check_count

_PASSED_OVER = re.compile(r"\..*|readme(\.\w+)?|thumbs\.db|desktop\.ini|__pycache__", re.IGNORECASE)


def read(folder: Path, listing: ParsedList) -> None:
    names = sorted(path.name for path in folder.iterdir())
    names = [name for name in names if not _PASSED_OVER.fullmatch(name)]
    check_count(len(names))
    size = 0
    for name in names:
        shown = f"{listing.name.rstrip('/')}/{name}"
        if not (folder / name).is_file():
            base.drop_entry(listing, "", "it is not a file, and folders below are not read", shown)
            continue
        try:
            with (folder / name).open("rb") as file:
                data = file.read(MAX_BYTES + 1 - size)
        except OSError as error:
            base.drop_entry(listing, "", f"it cannot be read: {error.strerror}", shown)
            continue
        size += len(data)
        check_size(size)
        _add_file(listing, name, shown, data)


def _add_file(listing: ParsedList, name: str, shown: str, data: bytes) -> None:
    try:
        body = issue_body.parse(reading.decode(data))
    except InputError as error:
        base.drop_entry(listing, "", str(error), shown)
        return
    for test in body.tests or [name]:
        place = f'the line "Test: {test}"' if len(body.tests) > 1 else ""
        base.add_entry(listing, place, {"reason": body.prose, **body.fields, "test": test}, shown)
