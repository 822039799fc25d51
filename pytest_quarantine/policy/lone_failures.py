"""Recognise the flakes that outlast retries, and the failures that an upgrade has mended.

A bad runner, or a service that is down for a minute, makes a test fail every attempt of one run.
The test passes on the next commit. One such *lone failure* looks just like a bad commit that was
mended at once. The difference is that a flake keeps returning with the same error.

`findings` uses this module when it counts a test's flakes.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from pytest_quarantine.policy.runs import (
    History,
    Observation,
    earliest_run,
    latest_run,
    newest_first,
    runs_before,
    runs_since,
)

# Lone failures are looked for in a window that is this many times as long as the usual one. Each
# of them turns a build red, so they deserve a rule even if they are rare.
WINDOW_SCALE = 4
# Lone failures are flakes once the very same error has occurred on this many commits.
_COMMITS_WITH_SAME_ERROR = 3
# Several bugs may well fail one assertion with different values. An error whose values vary must
# therefore occur on more commits, and with so many values that the variation is its own.
_COMMITS_WITH_VARYING_ERROR = 6
_VALUES_OF_VARYING_ERROR = 3
# We compare this many passing runs to learn which packages change all the time.
_PASSES_COMPARED = 20


def is_lone(history: History, run: int, passes: int, failed_runs: int) -> bool:
    """Return whether a test passed just before and just after a failed run, with no upgrade's help.

    `passes` and `failed_runs` are the test's sets of runs in the job of that run.
    """
    results = passes | failed_runs
    before = latest_run(runs_before(results, run))
    after = earliest_run(runs_since(results, run + 1))
    if min(before, after) < 0 or not (passes >> before & passes >> after & 1):
        return False
    return not was_mended_by_packages(history, run, passes, failed_runs)


def was_mended_by_packages(history: History, run: int, passes: int, failed_runs: int) -> bool:
    """Return whether a package changed between the failures around `run` and the next pass.

    A package that also changes between most passing runs explains nothing, and does not count.
    That is usually the project itself, if its version is derived from the commit.
    """
    next_pass = earliest_run(runs_since(passes, run))
    if next_pass < 0:
        return False
    changed = _changed_packages(history, latest_run(runs_before(failed_runs, next_pass)), next_pass)
    return bool(changed and changed - _always_changing_packages(history, passes, failed_runs))


def recurring(
    history: History, lone: Sequence[Observation], flakes: Sequence[Observation]
) -> list[Observation]:
    """Return those of a test's `lone` failures whose error keeps returning.

    The test's other `flakes` count as occurrences of their errors too. We count commits and not
    runs, because one bad commit fails every job of a matrix.
    """
    causes = history.causes
    commits: dict[str, dict[str, set[Hashable]]] = defaultdict(lambda: defaultdict(set))
    for failure in (*lone, *flakes):
        if pattern := causes.error_pattern(failure.cause):
            run = history.runs[failure.run]
            commits[causes.kind(failure.cause)][pattern].add(run.commit or run.batch or failure.run)
    return [
        failure
        for failure in lone
        if (pattern := causes.error_pattern(failure.cause))
        and _keeps_returning(pattern, commits[causes.kind(failure.cause)])
    ]


def _keeps_returning(pattern: str, commits_by_pattern: Mapping[str, set[Hashable]]) -> bool:
    """Judge one error, given the commits of all errors that differ from it only in their values."""
    if len(commits_by_pattern[pattern]) >= _COMMITS_WITH_SAME_ERROR:
        return True
    return (
        len(commits_by_pattern) >= _VALUES_OF_VARYING_ERROR
        and len(set().union(*commits_by_pattern.values())) >= _COMMITS_WITH_VARYING_ERROR
    )


def _changed_packages(history: History, first: int, second: int) -> set[str]:
    """Return the packages that differ between two runs, if both runs recorded their packages."""
    one, other = history.runs[first], history.runs[second]
    if one.packages_digest == other.packages_digest or not (one.packages and other.packages):
        return set()
    return {name for name, _ in one.packages.items() ^ other.packages.items()}


def _always_changing_packages(history: History, passes: int, failed_runs: int) -> set[str]:
    """Return the packages that mostly differ when the test passes on two commits in a row."""
    pairs = (
        (earlier, later)
        for later, earlier in itertools.pairwise(newest_first(passes | failed_runs))
        if passes >> earlier & passes >> later & 1
        and history.runs[earlier].commit != history.runs[later].commit
    )
    changes = [
        _changed_packages(history, *pair) for pair in itertools.islice(pairs, _PASSES_COMPARED)
    ]
    counts = Counter(name for changed in changes for name in changed)
    return {name for name, count in counts.items() if count > len(changes) / 2}
