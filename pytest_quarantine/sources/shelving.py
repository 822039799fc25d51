"""Keep what was read from a long list, so that the next run with the same list need not read it.

A kept list is used only for the same bytes, the same defaults and the same code. In any doubt, the
list is read again.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import itertools
import json
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pytest_quarantine.core.rule_lists import Shelf
from pytest_quarantine.formats.base import ParsedList

# A shorter list is read faster than it is looked up.
_FEWEST_RULES, _FEWEST_BYTES = 100, 2000
# The modules that decide what a list means.
_READERS = {
    "core": "conditions matching rules selectors rule_lists values",
    "formats": "base issue_body markdown native plain_text pytorch reading",
}


def read(
    data: bytes, listing: ParsedList, cache: Callable[[], Path | None], parse: Callable[[], None]
) -> None:
    """Fill `listing` from what the folder `cache()` keeps, or else by `parse`."""
    folder = cache() if len(data) >= _FEWEST_BYTES else None
    if folder is None or (key := _key(data, listing)) is None:
        parse()
        return
    # One file for each source, however often its content changes.
    path = folder / f"read-{hashlib.sha256(_defaults(listing)).hexdigest()[:32]}"
    if _restore(path, key, listing):
        return
    with _no_collections():
        parse()
        if listing.count < _FEWEST_RULES:
            return
        from pytest_quarantine.core.matching import shelve
        from pytest_quarantine.system.files import replace_file

        listing.shelf, listing.rules = shelve(listing.rules), []
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(path, _packed(key, listing, listing.shelf.parts))


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """They would walk the growing list again and again, and find nothing to free."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _defaults(listing: ParsedList) -> bytes:
    return json.dumps([listing.name, listing.action, listing.platform, listing.base]).encode()


def _key(data: bytes, listing: ParsedList) -> str | None:
    package = Path(__file__).parents[1]
    key = hashlib.blake2b(sys.version.encode() + _defaults(listing))
    try:
        for folder, names in _READERS.items():
            for name in names.split():
                key.update((package / f"{folder}/{name}.py").read_bytes())
    except OSError:
        return None
    key.update(data)
    return key.hexdigest()


def _packed(key: str, listing: ParsedList, parts: Sequence[bytes]) -> bytes:
    """Return a checksum, a line of JSON, and the shelf's parts."""
    head = [key, listing.problems, listing.notes, listing.native, [len(part) for part in parts]]
    rest = b"".join([json.dumps(head).encode(), b"\n", *parts])
    return _checksum(rest) + b"\n" + rest


def _checksum(data: bytes) -> bytes:
    return b"%08x" % zlib.crc32(data)


def _restore(path: Path, key: str, listing: ParsedList) -> bool:
    try:
        checksum, _, rest = path.read_bytes().partition(b"\n")
    except OSError:
        return False
    if checksum != _checksum(rest) or not rest.startswith(f'["{key}"'.encode()):
        return False
    head, _, body = rest.partition(b"\n")
    _, listing.problems, listing.notes, listing.native, sizes = json.loads(head)
    spans = itertools.pairwise([0, *itertools.accumulate(sizes)])
    listing.shelf = Shelf([body[start:end] for start, end in spans])
    return True
