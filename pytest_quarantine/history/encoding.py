"""How sets of tests, tables and failures become the bytes that the history stores."""

from __future__ import annotations

import functools
import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.core.text import encodable
from pytest_quarantine.policy import runs
from pytest_quarantine.records import reading

_LONGEST_ERROR = 500
_MOST_FAILURES = 8


class Detail(NamedTuple):
    """What is kept of a failure for a while."""

    error: str
    traceback: str
    repro: str


def digest(body: bytes) -> int:
    return int.from_bytes(hashlib.sha256(body).digest()[:8], "big", signed=True)


def storable(text: str | None) -> str:
    """PostgreSQL takes no NUL, and neither database a lone surrogate."""
    return encodable(text or "").replace("\0", "\\x00")


def pack_set(numbers: Collection[int]) -> bytes:
    members = runs.run_set(numbers)
    return zlib.compress(members.to_bytes((members.bit_length() + 7) // 8, "little"))


def unpack_set(body: bytes) -> bytes:
    """Return bytes in which member n is bit `n % 8` of byte `n // 8`."""
    return zlib.decompress(body)


def pack_json(value: object) -> bytes:
    return zlib.compress(json.dumps(value, sort_keys=True).encode())


def unpack_json(body: bytes) -> Any:
    return json.loads(zlib.decompress(body))


def pack_cause(failures: Iterable[Failure]) -> bytes:
    """Return the `error` that a rule would have, then each failure once, for rules to match."""
    rows = dict.fromkeys(
        (
            failure.phase,
            failure.kind.value,
            *(text[:_LONGEST_ERROR] for text in (failure.error, failure.statement)),
            *(leaf[0].text[:_LONGEST_ERROR] for leaf in failure.leaves[1:_MOST_FAILURES]),
        )
        for failure in failures
    )
    kept = list(rows)[:_MOST_FAILURES]
    return json.dumps([error_pattern(list(map(_failure, kept))), *kept]).encode()


def _failure(row: Sequence[str]) -> Failure:
    named = dict(zip(("phase", "kind", "error", "statement"), row, strict=False))
    return reading.failure({**named, "other_errors": row[4:]})


class StoredCauses:
    """Unpacks a cause when it is first asked about."""

    def __init__(self, bodies: Mapping[int, bytes]) -> None:
        self._read = functools.cache(lambda cause: json.loads(bodies[cause].decode()))
        self.failures = functools.cache(lambda cause: tuple(map(_failure, self._read(cause)[1:])))

    def signature(self, cause: int) -> str | None:
        found: str | None = self._read(cause)[0]
        return found

    def error(self, cause: int) -> str:
        unpacked = self._read(cause)
        return str(unpacked[1][2]) if len(unpacked) > 1 else ""
