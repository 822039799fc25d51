"""Decode a list's bytes, detect its format, and call that format's reader.

`sources` passes the content of each file or download to `read`. The format is detected from the
content, because a URL need not have an extension. Each reader is imported only when a list has its
format, so that a run pays only for the formats that it uses.
"""

from __future__ import annotations

import contextlib
import gc
import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from pytest_quarantine.core.errors import MAX_BYTES, SourceError, check_size
from pytest_quarantine.formats.base import ParsedList

GZIP = b"\x1f\x8b"
# This finds the first line that is neither blank nor a comment.
_FIRST_LINE = re.compile(r"^[^\S\n]*([^#\s].*)", re.MULTILINE)
_TOML_HEADER_OR_KEY = re.compile(r"""\[\[?\s*["']?[A-Za-z]|["']?[\w-]+["']?\s*=""")
# A test's id or a pytest option can start like TOML, as `[gw0] FAILED t.py::a` and `a=b/t.py` do.
_TEST_OR_OPTION = re.compile(r"""--|[^"'#{]*(?:::|\.py\b)""")
# tomllib's time and memory grow with the square of the number of parts in a key such as `a.b.c`.
_LONG_DOTTED_KEY = r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.){0,99}"|'[^'\n]*')[ \t]*){32}"""
# A parser can need 50 times as much memory as its text. So before we parse a download, we add up
# a cost for each character that can start a new object. The cost is roughly the object's bytes.
# It is higher in TOML, whose parser is also much slower. The empty string counts every character.
_MAX_COST = 400_000_000
_PLAIN_TEXT_COSTS = {"\n": 200}
_JSON_COSTS = {"{": 200, "[": 80, ",": 120}
_TOML_COSTS = {"": 15, "[": 300, "{": 300, ".": 700, ",": 200, "=": 150, "\n": 100, "\\": 100}
# A JSON object with at least this many keys can only be a table of tests.
_MIN_KEYS_OF_TABLE = 20


def read(data: bytes, parsed: ParsedList) -> None:
    """Add the rules in a file's content to `parsed`. Raise SourceError if it is not a list."""
    with contextlib.suppress(MemoryError), _garbage_collection_paused():
        _read_text(decode(unpack(data)), parsed)
        return
    # We raise this outside the block, where the memory of the failed attempt has been freed.
    raise SourceError("there is not enough memory to read it")


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, drop a byte order mark, and turn all line ends into LF."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SourceError(f"line {line} is not {encoding} text; save the file as UTF-8") from None
    if "\0" in text:
        raise SourceError("it is not a text file")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text


def unpack(data: bytes) -> bytes:
    """Decompress the data if it is gzip, and refuse it if the result is over the size limit."""
    # We try twice, because a server may compress a file that is already compressed.
    for _ in range(2):
        if data.startswith(GZIP):
            data = _gunzip(data)
    check_size(len(data))
    return data


def parse_toml(text: str) -> dict[str, Any]:
    """Parse the text of a TOML list. Raise SourceError if it is invalid or has too many rules."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    from pytest_quarantine.formats import native

    native.check_toml_rule_count(text)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"it is not valid TOML: {error}") from None


def _gunzip(data: bytes) -> bytes:
    """Decompress at most one byte more than the size limit, so that memory use stays bounded."""
    import gzip
    import io
    import zlib

    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise SourceError("its gzip data is damaged or cut short") from None


@contextlib.contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Pause the garbage collector, which would walk a growing list many times and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_text(text: str, parsed: ParsedList) -> None:
    """Choose the format by the first line that is not a comment, or by a name ending in .toml."""
    found = _FIRST_LINE.search(text)
    line = found[1] if found else ""
    if line.startswith("<"):
        raise SourceError("it is an HTML or XML page, not a list")
    if line.startswith(("```", "~~~", "//", "/*")):
        raise SourceError(f'it starts with "{line[:10]}", which is no part of a list; remove that')
    # A line that starts with `["` could be a quoted TOML header, but a JSON array is more likely.
    looks_like_toml = _TOML_HEADER_OR_KEY.match(line) and not line.startswith('["')
    is_plain_text = _TEST_OR_OPTION.match(line)
    if parsed.name.lower().endswith(".toml") or (looks_like_toml and not is_plain_text):
        from pytest_quarantine.formats import native

        _check_cost(text, _TOML_COSTS, parsed)
        if parsed.is_download and re.search(_LONG_DOTTED_KEY, text):
            raise SourceError("it has a key with more than the limit of 32 parts")
        native.read(parse_toml(text), parsed)
    elif line.startswith(("{", "[")) and not is_plain_text:
        _check_cost(text, _JSON_COSTS, parsed)
        _read_json(text, parsed)
    else:
        from pytest_quarantine.formats import plain_text

        _check_cost(text, _PLAIN_TEXT_COSTS, parsed)
        plain_text.read(text, parsed)


def _check_cost(text: str, costs: dict[str, int], parsed: ParsedList) -> None:
    """Refuse a download that could take too much memory or time to parse."""
    if parsed.is_download and sum(cost * text.count(c) for c, cost in costs.items()) > _MAX_COST:
        raise SourceError("it has more lines or values than the limit for a downloaded list")


def _read_json(text: str, parsed: ParsedList) -> None:
    """Read an issue search, our own JSON format or a PyTorch table, depending on the top keys."""
    from pytest_quarantine.formats import pytorch

    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"it is not valid JSON, or is cut short: {error}") from None
    if isinstance(document, list):
        if not all(isinstance(item, dict) and "title" in item for item in document):
            raise SourceError('it is a JSON array; write {"version": 1, "rules": [{"test": ...}]}')
        document = {"items": document}
    keys = {}
    if len(document) < _MIN_KEYS_OF_TABLE:
        keys = {key.strip().lower(): key for key in document}
    if "items" in keys:
        pytorch.read_search(document[keys["items"]], parsed)
    elif keys.keys() & {"rules", "rule", "version"}:
        from pytest_quarantine.formats import native

        del document
        native.read(json.loads(text, object_pairs_hook=_keep_repeated_keys), parsed)
    else:
        pytorch.read_table(document, parsed)


def _keep_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object in which a repeated key gets a trailing space and so keeps its value.

    `json` would silently keep only the last value. `rules.from_fields` strips the space, sees the
    field twice, and refuses the rule.
    """
    fields: dict[str, Any] = {}
    for key, value in pairs:
        fields[f"{key} " if key in fields else key] = value
    return fields
