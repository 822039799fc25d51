"""Convert sets of tests, package versions and failures to and from the bytes in the database.

`storing` packs these values, and `loading` unpacks them. Most are stored as blobs under their
digest, so a value that many runs share takes up space only once. The bytes are part of the stored
format: a change here needs a new schema version.
"""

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

_MAX_ERROR_LENGTH = 500
# A cause keeps at most this many failures, and this many errors of each exception group.
_MAX_FAILURES = 8


class FailureDetail(NamedTuple):
    """The texts that show a failure to a person. They are large, so they are dropped when old."""

    error: str
    traceback: str
    repro: str


def digest(body: bytes) -> int:
    """Return a hash of some bytes that fits a BIGINT column: 64 bits of SHA-256, with a sign."""
    return int.from_bytes(hashlib.sha256(body).digest()[:8], "big", signed=True)


def storable(text: str | None) -> str:
    """Escape the characters that a TEXT column cannot hold, and turn None into "".

    PostgreSQL refuses a NUL character, and both databases refuse a lone surrogate.
    """
    return encodable(text or "").replace("\0", "\\x00")


def pack_set(numbers: Collection[int]) -> bytes:
    """Return a set of test numbers as a compressed bitmap."""
    bits = runs.run_set(numbers)
    return zlib.compress(bits.to_bytes((bits.bit_length() + 7) // 8, "little"))


def unpack_set(body: bytes) -> bytes:
    """Return the bitmap of a packed set, in which test n is bit `n % 8` of byte `n // 8`."""
    return zlib.decompress(body)


def unpack_set_as_int(body: bytes) -> int:
    """Return a packed set as an int in which test n is bit n, for use with `&` and `|`."""
    return int.from_bytes(unpack_set(body), "little")


def pack_json(value: object) -> bytes:
    """Return compressed JSON. The keys are sorted, so that equal values have equal digests."""
    return zlib.compress(json.dumps(value, sort_keys=True).encode())


def unpack_json(body: bytes) -> Any:
    return json.loads(zlib.decompress(body))


def pack_cause(failures: Iterable[Failure]) -> bytes:
    """Encode a cause, which is the list of distinct failures that one test had in one run.

    The result is a JSON array. Its first item is the `error` pattern that a rule for these failures
    would have, or null. Each other item is one failure, with enough text for a rule to match it:
    `[phase, kind, error, statement, *other_errors]`.
    """
    rows = list(dict.fromkeys(map(_failure_to_row, failures)))[:_MAX_FAILURES]
    # The pattern is made from the shortened rows, so that it matches what is read back.
    pattern = error_pattern([_failure_from_row(row) for row in rows])
    return json.dumps([pattern, *rows]).encode()


class StoredCauses:
    """Answers the policy's questions about causes, given the bytes of each cause by its digest.

    A history may hold many causes and few are looked at, so each is decoded on first use.
    """

    def __init__(self, bodies: Mapping[int, bytes]) -> None:
        self._decode = functools.cache(lambda cause: json.loads(bodies[cause].decode()))
        self.failures = functools.cache(self._decode_failures)

    def error_pattern(self, cause: int) -> str | None:
        """Return the `error` pattern that a rule for this cause would have, if there is one."""
        pattern: str | None = self._decode(cause)[0]
        return pattern

    def kind(self, cause: int) -> str:
        """Return a key that is equal for causes whose errors differ only in their values."""
        return self.error_pattern(cause) or ""

    def first_error(self, cause: int) -> str:
        """Return the error of the cause's first failure, or "" if no failure is known."""
        _pattern, *rows = self._decode(cause)
        if not rows:
            return ""
        _phase, _kind, error, *_ = rows[0]
        return str(error)

    def _decode_failures(self, cause: int) -> tuple[Failure, ...]:
        _pattern, *rows = self._decode(cause)
        return tuple(map(_failure_from_row, rows))


def _failure_to_row(failure: Failure) -> tuple[str, ...]:
    other_errors = (error.text for error, *_ in failure.leaves[1:_MAX_FAILURES])
    texts = (failure.error, failure.statement, *other_errors)
    return (failure.phase, failure.kind.value, *(text[:_MAX_ERROR_LENGTH] for text in texts))


def _failure_from_row(row: Sequence[str]) -> Failure:
    phase, kind, error, statement, *other_errors = row
    return reading.parse_failure(
        {
            "phase": phase,
            "kind": kind,
            "error": error,
            "statement": statement,
            "other_errors": other_errors,
        }
    )
