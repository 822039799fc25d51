"""Choose the `error` of a test's rule, and widen it when the test's flakes show other values.

An error starts as an exact pattern, such as `assert 0 == 6`. A value in it becomes a wildcard only
if it varies by itself. A bug that gives `5 == 6` at the same statement must still fail the build.

Every function here takes the flakes of one test. Two tests that fail with different values show
nothing about how either value varies.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pytest_quarantine.core import error_patterns
from pytest_quarantine.policy import findings
from pytest_quarantine.policy.runs import History, Observation

# A `rerun` rule for more kinds of error than this names none, and so retries any failure.
_MAX_KINDS = 5


def error_to_hide(history: History, flakes: Sequence[Observation]) -> str | None:
    """Return the `error` for a `mute` or `skip` rule, or None if no flake's error is known.

    Such a rule names only one kind of error. That is the kind which failed the most runs, or else
    the commonest kind.
    """
    known = [group.failures for group in findings.error_groups(history, flakes) if group.pattern]
    worst = max(known, key=lambda alike: sum(flake.fails_run for flake in alike), default=())
    return _error_of_kind(history, worst)


def error_to_retry(
    history: History, flakes: Sequence[Observation], error: str | None = None
) -> str | None:
    """Return an `error` for a `rerun` rule that names every kind of error among the flakes.

    Retries cannot hide a test that always fails, so the rule may be this wide. If the rule has an
    `error` already, the result covers that too. The result is None, for any failure, if no exact
    pattern will do.
    """
    if error and not error_patterns.is_exact(error):
        return None
    error = error and widen_error(history, error, flakes)
    uncovered = _not_covered(history, flakes, error) if error else flakes
    groups = findings.error_groups(history, uncovered)
    if len(groups) > _MAX_KINDS or not all(group.pattern for group in groups):
        return None
    # A kind that the error names already has been widened as far as the evidence allows.
    new_kinds = [
        pattern
        for group in groups
        if (pattern := _error_of_kind(history, group.failures))
        and not (error and _with_values_of(error, pattern))
    ]
    return error_patterns.merge([error, *new_kinds] if error else new_kinds)


def widen_error(history: History, error: str, flakes: Sequence[Observation]) -> str:
    """Return `error` with a wildcard for each value that the flakes have shown to vary.

    If a retry passed, the code was fine, so one such flake with another value is enough. A flake
    that failed every attempt may really have been a bad commit. Other values in such flakes count
    only once they have occurred on `min_flakes` commits.

    Another kind of error is never added, and a pattern that is not exact stays as it is.
    """
    if not error_patterns.is_exact(error):
        return error
    for group in findings.error_groups(history, _not_covered(history, flakes, error)):
        error = _widen_to(history, error, [flake for flake in group.failures if flake.passed])
        others = _not_covered(history, group.failures, error)
        commits = {history.runs[flake.run].commit or flake.run for flake in others}
        if len(commits) >= history.policy.min_flakes:
            error = _widen_to(history, error, others)
    return error


def _error_of_kind(history: History, alike: Sequence[Observation]) -> str | None:
    """Return the pattern for flakes whose errors differ at most in their values.

    We start from the commonest values, and prefer those of the flakes that passed on a retry.
    """
    surest = [flake for flake in alike if flake.passed] or alike
    counts = Counter(history.causes.error_pattern(flake.cause) for flake in surest)
    commonest = max(counts, key=counts.__getitem__, default=None)
    return commonest and widen_error(history, commonest, alike)


def _not_covered(history: History, flakes: Sequence[Observation], error: str) -> list[Observation]:
    return [flake for flake in flakes if not findings.is_covered(history, flake, error)]


def _widen_to(history: History, error: str, flakes: Sequence[Observation]) -> str:
    for pattern in dict.fromkeys(history.causes.error_pattern(flake.cause) for flake in flakes):
        error = (pattern and _with_values_of(error, pattern)) or error
    return error


def _with_values_of(error: str, pattern: str) -> str | None:
    """Return `error` widened to cover `pattern`, or None if that takes another kind of error."""
    wider = error_patterns.widen(error, pattern)
    is_same_kind = wider and error_patterns.kind_of(wider) == error_patterns.kind_of(error)
    return wider if is_same_kind else None
