"""A long list of rules, packed so that only those about the tests at hand are ever unpacked.

A selector ends in a word that also ends some part of every id that it covers, unless it has
wildcards or names a whole file or folder. Rules are filed under that word.
"""

from __future__ import annotations

import base64
import bisect
import hashlib
import json
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pytest_quarantine.core import rules
from pytest_quarantine.core.rules import Rule

# A rule's position in its list, its fields, and its origin.
Row = Sequence[Any]

_ROWS_PER_BOX = 64


def last_word(text: str) -> str:
    if text.isidentifier():
        return text
    return text.rpartition(".")[2].rpartition("/")[2].rpartition(":")[2]


def _code(word: str) -> int:
    return zlib.crc32(word.encode("utf-8", "surrogatepass"))


def digest_of(listed: Iterable[Mapping[str, Any]]) -> str:
    """Return what is the same for two lists of rules' fields exactly if they hold the same."""
    lines = {"\0".join([*fields, *map(str, fields.values())]) for fields in listed}
    text = "\0\n".join(sorted(lines)).encode("utf-8", "surrogatepass")
    return hashlib.blake2b(text, digest_size=32).hexdigest()


class Shelf:
    def __init__(self, parts: Sequence[bytes]) -> None:
        """`parts` are a shelf's own, as `pack` has made them."""
        self.parts = parts
        summary, codes, *self._boxes = parts
        self.count: int
        # The rules that are filed under no word, and so must be held against every test.
        self.loose: list[Row]
        self.digest: str
        self.count, self.loose, self.digest = json.loads(summary)
        self._codes = struct.unpack(f">{len(codes) // 4}I", codes)
        self._opened: dict[int, dict[str, list[Row]]] = {}

    @classmethod
    def pack(cls, rows: Sequence[tuple[str | None, Row]]) -> Shelf:
        """Each row comes with its word, or None."""
        boxes: list[dict[str, list[Row]]] = [{} for _ in range(len(rows) // _ROWS_PER_BOX + 1)]
        codes, loose = set(), []
        for word, row in rows:
            if word is None:
                loose.append(row)
            else:
                codes.add(code := _code(word))
                boxes[code % len(boxes)].setdefault(word, []).append(row)
        summary = json.dumps([len(rows), loose, digest_of(row[1] for _, row in rows)]).encode()
        packed = (zlib.compress(json.dumps(box, check_circular=False).encode(), 1) for box in boxes)
        return cls([summary, struct.pack(f">{len(codes)}I", *sorted(codes)), *packed])

    def may_name(self, parts: Iterable[str]) -> bool:
        """Say whether a filed rule may be about an id with these folders, files or names."""
        return any(map(self._has, map(_code, map(last_word, parts))))

    def _has(self, code: int) -> bool:
        position = bisect.bisect_left(self._codes, code)
        return position < len(self._codes) and self._codes[position] == code

    def filed_under(self, word: str) -> list[Row]:
        code = _code(word)
        return self._open(code % len(self._boxes)).get(word, []) if self._has(code) else []

    def _open(self, number: int) -> dict[str, list[Row]]:
        if number not in self._opened:
            self._opened[number] = json.loads(zlib.decompress(self._boxes[number]))
        return self._opened[number]

    def rows(self) -> Iterator[Row]:
        """Yield every row, in no order."""
        yield from self.loose
        for number in range(len(self._boxes)):
            for rows in self._open(number).values():
                yield from rows


RuleOrBatch = Rule | Shelf


def any_has_issue(listed: Sequence[RuleOrBatch]) -> bool:
    return any(getattr(each, "issue", True) for each in listed)


def digest(listed: Sequence[RuleOrBatch]) -> str:
    if len(listed) == 1 and isinstance(listed[0], Shelf):
        return listed[0].digest
    return digest_of(fields for each in listed for fields in _fields_of(each))


def _fields_of(each: RuleOrBatch) -> list[dict[str, Any]]:
    return [rules.to_fields(each)] if isinstance(each, Rule) else [row[1] for row in each.rows()]


def to_data(listed: Sequence[RuleOrBatch]) -> list[Any]:
    return [
        [base64.b64encode(part).decode() for part in each.parts]
        if isinstance(each, Shelf)
        else rules.to_data(each)
        for each in listed
    ]


def from_data(data: list[Any]) -> list[RuleOrBatch]:
    return [
        Shelf([base64.b64decode(part) for part in each])
        if isinstance(each, list)
        else rules.from_data(each)
        for each in data
    ]
