"""Decide whether a test fails with the same error on the base as on the change.

Two comparisons must both succeed. The failures that started the check must have the signatures of
the check's own runs. And the full texts of those runs must agree between the sides, because a
signature leaves out what merely looks like noise, such as a date.

Texts are compared by their *stable* parts, which are those that occur in every run of one
side. Each stable part of one side must occur on the other. So a random request id does not count,
since it is stable on neither side, but a value that the change has made different does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_
from re import findall
from typing import NamedTuple

from pytest_quarantine.core import signatures
from pytest_quarantine.core.attempts import Attempt, Failure
from pytest_quarantine.core.baseline import Side, Tally

# A decimal number or a time of day is one word, so that its slow-changing start is never stable.
_WORD = r"\s*(?:\w+(?::\d\d)+(?:\.\d+)?(?!\w)|\d+\.\d+(?!\w)|\w+|\S)"
# A part is a run of up to this many words, so that values which change places make a difference.
_MAX_WORDS_IN_PART = 3

# Only failures with equal keys are compared. `_by_key` says what a key holds.
_Key = tuple[object, ...]
_Parts = Counter[str]


class _DescribedFailure(NamedTuple):
    failure: Failure
    parts: _Parts


# These are the failures of one run. A run that passed has none.
_Rerun = dict[_Key, _DescribedFailure]


class ErrorComparison:
    """The check's runs of one test on both sides, counted by how they have ended."""

    def __init__(self, attempts: Iterable[Attempt]) -> None:
        """`attempts` are the test's own, of which at least one has failed."""
        self._originals = [_by_key(attempt.failures) for attempt in attempts if attempt.failures]
        self._runs: dict[Side, list[_Rerun]] = {Side.BASE: [], Side.CHANGE: []}

    def add(self, side: Side, failures: Sequence[Failure], texts: Sequence[str]) -> None:
        """Add one run. `texts` has the full text of each failure, without the paths of its side."""
        keyed = zip(_by_key(failures).items(), texts, strict=True)
        run = {key: _DescribedFailure(failure, _parts_of(text)) for (key, failure), text in keyed}
        self._runs[side].append(run)

    def forget(self, side: Side) -> None:
        self._runs[side].clear()

    def has_repeated_exactly(self, side: Side) -> bool:
        """Say whether a side's first run has the very signatures of the original failure."""
        run = self._runs[side][0]
        return all(
            key in run and run[key].failure.signed() == failure.signed()
            for key, failure in self._originals[0].items()
        )

    def tally(self, side: Side) -> Tally:
        """Count a side's runs. A later run can change the count by showing that a value varies."""
        failed = [run for run in self._runs[side] if run]
        if side is Side.BASE:
            same = len(self._base_runs_with_same_error())
        else:
            same = sum(run.keys() >= self._originals[0].keys() for run in failed)
        return Tally(len(self._runs[side]) - len(failed), same, len(failed) - same)

    def has_new_error(self) -> bool:
        """Say whether the change has had any failure that the base has not."""
        for key in {key for run in self._runs[Side.CHANGE] for key in run}:
            on_base, on_change = self._failures(Side.BASE, key), self._failures(Side.CHANGE, key)
            if not on_base:
                return True
            stable = _stable_parts(on_base)
            if any(not stable <= each.parts for each in on_change):
                return True
        return not all(
            _is_covered(failure, self._failures(Side.BASE, key) + self._failures(Side.CHANGE, key))
            for attempt in self._originals
            for key, failure in attempt.items()
        )

    def _base_runs_with_same_error(self) -> list[_Rerun]:
        runs = self._runs[Side.BASE]
        has_passed_on_change = not all(self._runs[Side.CHANGE])
        for key, original in self._originals[0].items():
            on_change = self._failures(Side.CHANGE, key)
            # A single failure does not show which parts vary. A test that always fails will soon
            # have a second one. For a flaky test, `has_new_error` compares the one that it has.
            is_known = len(on_change) >= (2 if has_passed_on_change else 1)
            stable = _stable_parts(on_change) if is_known else Counter()
            runs = [run for run in runs if key in run and stable <= run[key].parts]
            if not _is_covered(original, [run[key] for run in runs] + on_change):
                return []
        return runs

    def _failures(self, side: Side, key: _Key) -> list[_DescribedFailure]:
        return [run[key] for run in self._runs[side] if key in run]


def _by_key(failures: Sequence[Failure]) -> dict[_Key, Failure]:
    """Key the failures of one run by phase, subtest, type and statement, and number equal keys."""
    keyed: dict[_Key, Failure] = {}
    counts: Counter[_Key] = Counter()
    for failure in failures:
        exception_type = failure.error.partition(":")[0].partition("\n")[0]
        subtest = signatures.in_subtest(failure.subtest)
        key = (failure.phase, failure.kind, subtest, exception_type, failure.statement)
        counts[key] += 1
        keyed[(*key, counts[key])] = failure
    return keyed


def _parts_of(text: str) -> _Parts:
    words = findall(_WORD, text)
    parts = Counter(
        "".join(words[start : start + length])
        for length in range(1, _MAX_WORDS_IN_PART + 1)
        for start in range(len(words) - length + 1)
    )
    # If nothing varies, the whole text is stable, and so the sides must be equal.
    parts[text] += 1
    return parts


def _stable_parts(failures: Sequence[_DescribedFailure]) -> _Parts:
    return reduce(and_, (each.parts for each in failures))


def _is_covered(original: Failure, seen: Sequence[_DescribedFailure]) -> bool:
    """Say whether a failure's signature has all that is stable in the signatures of these."""
    own, *others = (
        _parts_of("\n".join(failure.signed()))
        for failure in (original, *(each.failure for each in seen))
    )
    return bool(others) and reduce(and_, others) <= own
