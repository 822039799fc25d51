"""Store the causes of failures, and keep their number small for an error whose values always vary.

A cause is the list of distinct failures that one test had in one run. Equal causes are stored once.
But an error such as `assert 0.1387 < 0.1` is new in every run, and would need a new cause each
time. So we track each *family* of causes: those of one test that differ only in their values. Once
a family is large, later failures share a cause whose pattern has wildcards for the varying values.

`storing` calls this module inside the transaction of a record.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from pytest_quarantine.core import error_patterns
from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.history import encoding
from pytest_quarantine.history.database import Database

# A family keeps this many patterns with their values, before it starts to use wildcards.
MAX_EXACT_CAUSES = 20


class CauseWriter:
    """Writes causes to a history, and says under which digest each can be found."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # These are the members of large families, which are needed again for run after run.
        self._bodies: dict[int, bytes] = {}
        self._causes = encoding.StoredCauses(self._bodies)

    def store(self, packed_causes: Mapping[str, bytes]) -> list[int]:
        """Store the cause of each test, and return the digests for their rows, in order."""
        digests = list(map(encoding.digest, packed_causes.values()))
        known = set(self._database.read_blobs(digests))
        for index, (test, body) in enumerate(packed_causes.items()):
            if digests[index] not in known:
                digests[index] = self._store_new(test, body)
                known.add(digests[index])
        return digests

    def _store_new(self, test: str, body: bytes) -> int:
        """Store a cause that the history does not have, unless a stored one can stand for it."""
        cause = encoding.digest(body)
        new = encoding.StoredCauses({cause: body})
        family = _family_of(test, new.kind(cause), new.failures(cause))
        members: dict[int, bytes] = dict(
            self._database.execute(
                "SELECT digest, body FROM quarantine_families "
                "JOIN quarantine_blobs ON digest = cause WHERE family = ? ORDER BY digest",
                family,
            )
        )
        pattern = new.error_pattern(cause)
        if pattern and len(members) >= MAX_EXACT_CAUSES:
            self._bodies.update(members)
            by_pattern = {self._causes.error_pattern(member) or "": member for member in members}
            shared = _shared_pattern(pattern, by_pattern)
            if shared in by_pattern:
                return by_pattern[shared]
            if shared != pattern:
                body = encoding.with_wider_pattern(body, shared)
                cause = encoding.digest(body)
        self._database.insert("blobs", [(cause, body)])
        self._database.insert("families", [(family, cause)])
        return cause


def _family_of(test: str, kind: str, failures: Iterable[Failure]) -> int:
    """Return a digest of the test, and of what the policy reads in a cause besides its values."""
    places = {(failure.phase, failure.kind.value, failure.packages) for failure in failures}
    return encoding.digest(ascii((test, kind, sorted(places))).encode())


def _shared_pattern(pattern: str, family: Collection[str]) -> str:
    """Return the pattern under which a large family stores a failure that has this `pattern`."""
    if pattern in family or len(family) < MAX_EXACT_CAUSES:
        return pattern

    def count_covered(wide: str) -> int:
        return sum(error_patterns.covers(wide, member) for member in family)

    candidates = [member for member in family if error_patterns.covers(member, pattern)]
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        # It is enough to cover most of the family. The others may be from a bug that changed a
        # value which is usually steady, and that value should not become a wildcard.
        pairs = {error_patterns.merge([member, pattern]) for member in family}
        candidates = sorted(wide for wide in pairs if count_covered(wide) > len(family) / 2)
    return min(candidates, key=count_covered, default="") or error_patterns.merge(
        [*family, pattern]
    )
