"""Decide whether a failure belongs to the change under test, or was there without it.

The baseline check runs a failed or muted test again on two sides: the *base*, which is the merge
base with another branch, and the *change*. `next_step` takes the counts of those runs, and returns
either the side that must run next or the finding. The failure that started the check is not
counted, because it was chosen for being a failure.

This module can turn a red run green. docs/baseline.md states its error rates, and a test computes
them from the code below.
"""

from __future__ import annotations

from typing import NamedTuple

from pytest_quarantine.core.attempts import FailureKind
from pytest_quarantine.core.statistics import fisher
from pytest_quarantine.core.values import Action, StrEnum
from pytest_quarantine.core.verdicts import Mode, Result, Verdict

# A test counts as broken on the base once it has had the same error this often, and no pass.
RUNS_TO_CONFIRM = 6
# A race may give a broken test another error now and then. This many such runs are ignored.
_MAX_OTHER_ERRORS = 3
# No test runs more often than this on one side.
MAX_RUNS = 20
# If one side has had the same outcome this many times, we stop waiting for it to have another.
_RUNS_TO_GIVE_UP = 5
# A flaky test must show its error on the base at least this often.
_MIN_FAILURES_ON_BASE = 2
# In `MAX_RUNS` runs, the change may fail this many more times than the base by chance.
_EXTRA_FAILURES = 3
# After this many runs on each side, a flaky test is excused early if the change is no worse.
_RUNS_TO_COMPARE_EARLY = 10
# A muted test gets this many chances to pass on the change, before the base is checked out for it.
_RUNS_BEFORE_BASE = 2
# A mute is overruled only if chance explains the difference between the sides at most this often.
_MAX_CHANCE = 0.001


class Side(StrEnum):
    """The code on which a test runs."""

    BASE = "base"
    CHANGE = "change"


class Finding(StrEnum):
    """What the check has found out about one test."""

    # The test fails on the base with the same error, and about as often.
    PREEXISTING = "preexisting"
    # The test passes on the base, always or clearly more often than on the change.
    PASSES_ON_BASE = "passes-on-base"
    # The test fails on both sides, but the change has an error that the base does not have.
    OTHER_ERROR = "other-error"
    # The base lacks the test or does not run it, or has other parameters under the test's id.
    NOT_ON_BASE = "not-on-base"
    # A rule on the base tolerates the failure, and the change has removed that rule.
    QUARANTINED_ON_BASE = "quarantined-on-base"
    # A muted test never passes on the change, but passes on the base.
    BROKEN_BY_CHANGE = "broken-by-change"
    # A muted test still passes at times, or fails on both sides.
    STAYS_MUTED = "stays-muted"
    CANNOT_BE_TOLD = "cannot-be-told"

    def verdict_for(self, verdict: Verdict) -> Verdict:
        """Return the final verdict of a test that had this verdict before the check."""
        if self is Finding.PREEXISTING:
            return Verdict.PREEXISTING
        return Verdict.FAILED if self is Finding.BROKEN_BY_CHANGE else verdict


class Tally(NamedTuple):
    """How the check's runs of one test have ended on one side."""

    passed: int = 0
    # These runs failed with the error that started the check.
    same_error: int = 0
    other_error: int = 0

    @property
    def failed(self) -> int:
        return self.same_error + self.other_error

    @property
    def runs(self) -> int:
        return self.passed + self.failed


def may_be_checked(result: Result) -> bool:
    """Return whether the check may change this result.

    Stressed, probed and re-enabled tests and expected failures exist to be strict, so they are left
    as they are. So is any failure that no rule may hide.
    """
    if result.verdict not in (Verdict.FAILED, Verdict.MUTED) or result.mode is not Mode.RETRY:
        return False
    if any(rule.action == Action.XFAIL for rule in result.rules):
        return False
    kinds = {failure.kind for attempt in result.attempts for failure in attempt.failures}
    return bool(kinds) and kinds <= {FailureKind.ORDINARY, FailureKind.CRASH}


def next_step(
    change: Tally, base: Tally, *, is_muted: bool, has_new_error: bool = False
) -> Side | Finding:
    """Return the side on which the test must run once more, or the finding if it has run enough.

    `has_new_error` says that some run on the change had an error that no run on the base had.
    """
    if is_muted:
        return _next_step_if_muted(change, base)
    if not base.runs:
        return Side.BASE
    if not change.runs:
        return Side.CHANGE
    if base.same_error and not base.passed and base.other_error <= _MAX_OTHER_ERRORS:
        # The change cannot fail more often than always, so only the error is left to compare.
        if base.same_error < RUNS_TO_CONFIRM:
            return Side.BASE
        return Finding.OTHER_ERROR if has_new_error else Finding.PREEXISTING
    if change.same_error == change.runs or (base.passed and not change.passed):
        # The base has had another outcome, and the change has not. This also covers a test that
        # fails alone on both sides, but not in the base's first run, after all the tests before it.
        return Side.CHANGE if change.runs < _RUNS_TO_GIVE_UP else _not_excused(base)
    return _compare_rates(change, base, has_new_error)


def _compare_rates(change: Tally, base: Tally, has_new_error: bool) -> Side | Finding:
    """Take the next step for a test whose outcome varies on both sides."""
    if base.same_error < _MIN_FAILURES_ON_BASE:
        has_only_other_errors = base.other_error == base.runs >= _RUNS_TO_GIVE_UP
        return _not_excused(base) if has_only_other_errors or base.runs >= MAX_RUNS else Side.BASE
    extra_failures = max(change.failed - base.failed, change.same_error - base.same_error)
    if change.runs == base.runs == _RUNS_TO_COMPARE_EARLY:
        is_frequent = base.same_error > _MIN_FAILURES_ON_BASE
        if is_frequent and extra_failures <= 0 and not has_new_error:
            return Finding.PREEXISTING
    if min(change.runs, base.runs) < MAX_RUNS:
        return _side_with_fewer_runs(change, base)
    if has_new_error:
        return Finding.OTHER_ERROR
    return Finding.PREEXISTING if extra_failures <= _EXTRA_FAILURES else _not_excused(base)


def _next_step_if_muted(change: Tally, base: Tally) -> Side | Finding:
    if change.passed:
        return Finding.STAYS_MUTED
    if change.runs < _RUNS_BEFORE_BASE:
        return Side.CHANGE
    if not base.passed:
        return Side.BASE if base.runs < _RUNS_TO_GIVE_UP else Finding.STAYS_MUTED
    if change.runs == base.runs and fisher(change.runs, base.failed, base.runs) <= _MAX_CHANCE:
        return Finding.BROKEN_BY_CHANGE
    # We stop as soon as the base has failed too often for any further runs to blame the change.
    if fisher(MAX_RUNS, base.failed, MAX_RUNS) > _MAX_CHANCE:
        return Finding.STAYS_MUTED
    return _side_with_fewer_runs(change, base)


def _side_with_fewer_runs(change: Tally, base: Tally) -> Side:
    """Let the sides take turns, so that an outage that starts or ends meanwhile affects both."""
    return Side.CHANGE if change.runs < base.runs else Side.BASE


def _not_excused(base: Tally) -> Finding:
    return Finding.PASSES_ON_BASE if base.passed else Finding.OTHER_ERROR
