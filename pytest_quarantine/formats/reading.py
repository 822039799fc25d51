"""Turn bytes into text, and tell the list formats apart by their content."""

from __future__ import annotations

import json
import re
import sys
import zlib
from typing import Any

from pytest_quarantine.core.errors import MAX_BYTES, SourceError, check_size
from pytest_quarantine.formats import native, plain_text, pytorch
from pytest_quarantine.formats.base import ParsedList

GZIP = b"\x1f\x8b"
_FIRST_LINE = re.compile(r"^[^\S\n]*([^#\s].*)", re.MULTILINE)
_TOML_LINE = re.compile(r"""\[\[?\s*["']?[A-Za-z]|["']?[\w-]+["']?\s*=""")


def read(data: bytes, listing: ParsedList) -> None:
    """Add the rules in a file's content to `listing`."""
    text = decode(unpack(data))
    first = _FIRST_LINE.search(text)
    line = first[1] if first else ""
    if line.startswith("<"):
        raise SourceError("it is an HTML or XML page, not a list")
    if line.startswith(("```", "~~~", "//", "/*")):
        raise SourceError(f'it starts with "{line[:10]}", which is no part of a list; remove that')
    if listing.name.lower().endswith(".toml") or (_TOML_LINE.match(line) and line[:2] != '["'):
        native.read(parse_toml(text), listing)
    elif line.startswith(("{", "[")):
        _read_json(text, listing)
    else:
        plain_text.read(text, listing)


def decode(data: bytes) -> str:
    """Return UTF-8, UTF-16 or UTF-32 as text, without its BOM and with plain line ends."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SourceError(f"line {line} is not {encoding} text; save the file as UTF-8") from None
    if "\0" in text:
        raise SourceError("it is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def unpack(data: bytes) -> bytes:
    # Twice: a server may compress a file that is already gzip.
    for _ in range(2):
        if data.startswith(GZIP):
            data = _gunzip(data)
    check_size(len(data))
    return data


def _gunzip(data: bytes) -> bytes:
    import gzip
    import io

    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise SourceError("its gzip data is damaged or cut short") from None


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    native.check_headers(text)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"it is not valid TOML: {error}") from None


def _read_json(text: str, listing: ParsedList) -> None:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"it is not valid JSON, or is cut short: {error}") from None
    if isinstance(document, list):
        if not all(isinstance(item, dict) and "title" in item for item in document):
            raise SourceError('it is a JSON array; write {"version": 1, "rules": [{"test": ...}]}')
        document = {"items": document}
    keys = {key.strip().lower(): key for key in document} if len(document) < 20 else {}
    if "items" in keys:
        pytorch.read_search(document[keys["items"]], listing)
    elif keys.keys() & {"rules", "rule", "version"}:
        native.read(json.loads(text, object_pairs_hook=_keeping_repeats), listing)
    else:
        pytorch.read_table(document, listing)


def _keeping_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keep both values of a key that is given twice, so that the rule is refused for it."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        found[f"{key} " if key in found else key] = value
    return found
