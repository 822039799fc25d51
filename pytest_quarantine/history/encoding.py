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
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from pytest_quarantine.core import error_patterns, signatures
from pytest_quarantine.core.attempts import Failure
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


def check_blob(body: bytes) -> None:
    """Raise an error unless some bytes are a cause, which is plain JSON, or are compressed."""
    if body.startswith((b"{", b"[")):
        for failure in _unpack_cause(body)["failures"]:
            reading.parse_failure(failure)
    else:
        zlib.decompress(body)


def pack_cause(failures: Iterable[Failure]) -> bytes:
    """Encode a cause, which is the list of distinct failures that one test had in one run.

    The result is a JSON object. Its `failures` have the keys that they have in a run record, with
    enough text for a rule to match them. `packages` has no versions, since the run has those.
    """
    rows = {json.dumps(row): row for row in map(_failure_to_fields, failures)}
    kept = list(rows.values())
    if len(kept) > _MAX_FAILURES:
        # The many values of one error, as a probe may see them, must not crowd out another error.
        seen: Counter[str] = Counter()

        def count_alike(row: Mapping[str, Any]) -> int:
            kind = _kind_of(error_patterns.error_pattern([reading.parse_failure(row)]))
            seen[kind] += 1
            return seen[kind]

        kept = sorted(kept, key=count_alike)[:_MAX_FAILURES]
    return json.dumps({"failures": kept}).encode()


def with_wider_pattern(body: bytes, pattern: str) -> bytes:
    """Return a cause that stands for all failures with this pattern. Its own are then examples."""
    return json.dumps(json.loads(body) | {"pattern": pattern}).encode()


class StoredCauses:
    """Answers the policy's questions about causes, given the bytes of each cause by its digest.

    A history may hold many causes and few are looked at, so each is decoded on first use.
    """

    def __init__(self, bodies: Mapping[int, bytes]) -> None:
        self._decode = functools.cache(lambda cause: _unpack_cause(bodies[cause]))
        self.failures = functools.cache(self._decode_failures)
        self._pattern = functools.cache(self._find_pattern)
        self.is_covered = functools.cache(self._is_covered)
        self.kind = functools.cache(lambda cause: _kind_of(self._pattern(cause)))

    def error_pattern(self, cause: int) -> str | None:
        """Return the narrowest exact pattern for a cause, or None if too little is known of it.

        Release 3.0 kept only pytest's text of an assertion, which may lack the values. A pattern
        from such a text would hide every failure of the statement, so there is none.
        """
        pattern = self._pattern(cause)
        if pattern and self._decode(cause).get("from_release_3_0") and _lacks_values(pattern):
            return None
        return pattern

    def first_error(self, cause: int) -> str:
        """Return the error of the cause's first failure, or "" if no failure is known."""
        rows = self._decode(cause)["failures"]
        return str(rows[0]["error"]) if rows else ""

    def _is_covered(self, cause: int, error: str) -> bool:
        """Return whether a rule's `error` matches every failure that has this cause."""
        wider_pattern = self._decode(cause).get("pattern")
        if wider_pattern and error_patterns.is_exact(error):
            return error_patterns.covers(error, wider_pattern)
        failures = self.failures(cause)
        return bool(failures) and all(failure.matches(error) for failure in failures)

    def _find_pattern(self, cause: int) -> str | None:
        wider_pattern: str | None = self._decode(cause).get("pattern")
        return wider_pattern or error_patterns.error_pattern(self.failures(cause))

    def _decode_failures(self, cause: int) -> tuple[Failure, ...]:
        return tuple(map(reading.parse_failure, self._decode(cause)["failures"]))


def _kind_of(pattern: str | None) -> str:
    return error_patterns.kind_of(pattern) if pattern else ""


def _lacks_values(pattern: str) -> bool:
    errors = (each.partition(signatures.AT)[0] for each in signatures.alternatives(pattern))
    return any(error.startswith("AssertionError") and signatures.ANY in error for error in errors)


def _failure_to_fields(failure: Failure) -> dict[str, Any]:
    other_errors = (error.text for error, *_ in failure.leaves[1:_MAX_FAILURES])
    fields = {
        "statement": failure.statement[:_MAX_ERROR_LENGTH],
        "other_errors": [text[:_MAX_ERROR_LENGTH] for text in other_errors],
        "signatures": failure.signed(),
        "packages": [package.partition("==")[0] for package in failure.packages],
    }
    return {
        "phase": failure.phase,
        "kind": failure.kind.value,
        "error": failure.error[:_MAX_ERROR_LENGTH],
        **{name: value for name, value in fields.items() if value},
    }


def _unpack_cause(body: bytes) -> dict[str, Any]:
    """Decode a cause into the form that `pack_cause` writes.

    Release 3.0 wrote an array: a pattern, and then `[phase, kind, error, statement, *other_errors]`
    for each failure. That pattern had no values, so we drop it and derive one from the failures.
    """
    cause = json.loads(body.decode())
    if isinstance(cause, dict):
        return cause
    keys = ("phase", "kind", "error", "statement")
    rows = [dict(zip(keys, row, strict=False), other_errors=row[4:]) for row in cause[1:]]
    return {"failures": rows, "from_release_3_0": True}
