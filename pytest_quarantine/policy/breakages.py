"""Group the tests that stopped passing together, and find the packages that changed at that time.

`findings` supplies the streaks. `status`, `sync` and `report` show the result, with an `add`
command that would mute the failures. The bot never runs that
command itself, because a person should decide whether to hide a broken test.
"""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pytest_quarantine.core import conditions
from pytest_quarantine.policy import findings, runs
from pytest_quarantine.policy.findings import Streak
from pytest_quarantine.policy.runs import History, Observation, Run, observations_in, platform_of

# To learn which values of a broken test's error vary, we compare this many of its latest runs.
_RUNS_COMPARED = 50


class PackageChange(NamedTuple):
    """A package whose version differs between two runs. The field names are keys in JSON output."""

    package: str
    # A version is None if the package was not installed in that run.
    before: str | None
    after: str | None

    def __str__(self) -> str:
        return f"{self.package} {self.before or '(absent)'} -> {self.after or '(absent)'}"


class Breakage(NamedTuple):
    """Tests that stopped passing at the same commit in the same job, probably for one reason."""

    streaks: tuple[Streak, ...]
    # This is None if the history has no pass to compare with.
    last_good: Run | None
    first_bad: Run
    # These are the package changes between the two runs that may have caused the failures.
    package_changes: tuple[PackageChange, ...]

    @property
    def id(self) -> str:
        """The short name by which `add --broken` finds these tests. Later runs do not change it."""
        run = self.first_bad
        start = (sorted(run.tags), run.job, run.commit or run.started, run.packages_digest)
        return hashlib.sha256(ascii(start).encode()).hexdigest()[:8]


class SharedError(NamedTuple):
    """The tests of a breakage whose errors are the same, or differ only in their values."""

    # This is the latest error of the first test.
    example: str
    streaks: tuple[Streak, ...]


class BrokenTest(NamedTuple):
    """A test of a breakage that turns builds red, with the `error` of a rule that would mute it."""

    test: str
    error: str
    # This is the latest run in which the test failed.
    run: Run


def find_breakages(history: History, streaks: Iterable[Streak]) -> list[Breakage]:
    """Group streaks into breakages. Likely regressions come first, and then the largest groups."""
    groups: dict[object, list[Streak]] = defaultdict(list)
    for streak in streaks:
        run = history.runs[streak.first_bad]
        # Each shard of a build is a run of its own, so we group by commit if the commit is known.
        start = run.commit or streak.first_bad
        key = (run.job_key, start, run.packages_digest, streak.is_broken, streak.is_regression)
        groups[key].append(streak)
    return sorted(
        (_build_breakage(history, group) for group in groups.values()),
        key=lambda breakage: (not breakage.streaks[0].is_regression, -len(breakage.streaks)),
    )


def latest_failure(history: History, streak: Streak) -> Observation:
    """Return the test's observation in the streak's latest run, which may be a probe."""
    latest = runs.newest_runs(streak.failed_runs, 1)
    ordinary = observations_in(history.failures.get(streak.test, ()), latest)
    probes = observations_in(history.repeats.get(streak.test, ()), latest)
    return ordinary[0] if ordinary else probes[0]


def errors_of(history: History, breakage: Breakage) -> list[SharedError]:
    """Group the tests of a breakage by the kind of their latest error, the largest group first."""
    by_kind: dict[str, list[Streak]] = defaultdict(list)
    for streak in breakage.streaks:
        by_kind[history.causes.kind(latest_failure(history, streak).cause)].append(streak)
    return [
        SharedError(
            history.causes.first_error(latest_failure(history, alike[0]).cause), tuple(alike)
        )
        for alike in sorted(by_kind.values(), key=len, reverse=True)
    ]


def tests_to_mute(history: History, breakage: Breakage) -> list[BrokenTest]:
    """Return the tests of a breakage that are not muted yet, and that a rule could mute.

    A test's error keeps the values that have stayed the same since it broke. A test whose error is
    not known is left out, because its rule would hide every failure.
    """
    tests = []
    for streak in breakage.streaks:
        latest = latest_failure(history, streak)
        if latest.muted or not latest.is_coverable:
            continue
        compared = runs.newest_runs(streak.failed_runs, _RUNS_COMPARED)
        failures = observations_in(history.failures.get(streak.test, ()), compared)
        for group in findings.error_groups(history, failures):
            if group.pattern and group.failures[-1] == latest:
                tests.append(BrokenTest(streak.test, group.pattern, history.runs[latest.run]))
    return tests


def versions_to_blame(history: History, breakage: Breakage) -> list[str]:
    """Return requirements, such as `numpy>=2.4`, for the changed packages that are likely at fault.

    Those are the changed packages in the tracebacks. A traceback has none if a test uses a name
    that a package has dropped, or checks a value that it returned. We then take the changed
    packages that the errors name, and failing that, the only package that changed.
    """
    changes = breakage.package_changes
    if not changes:
        return []
    causes = {latest_failure(history, streak).cause for streak in breakage.streaks}
    failures = [failure for cause in causes for failure in history.causes.failures(cause)]
    in_tracebacks = (each.partition("==")[0] for failure in failures for each in failure.packages)
    in_errors = (word for failure in failures for word in re.findall(r"[\w-]+", failure.error))
    suspects = _changes_of(in_tracebacks, changes) or _changes_of(in_errors, changes)
    if not suspects and len(changes) == 1:
        suspects = list(changes)
    return [
        requirement
        for name, before, after in suspects
        if after and (requirement := conditions.requirement_from_change(name, before, after))
    ]


def _changes_of(names: Iterable[str], changes: Iterable[PackageChange]) -> list[PackageChange]:
    wanted = set(map(conditions.normalize_package_name, names))
    return [
        change for change in changes if conditions.normalize_package_name(change.package) in wanted
    ]


def _build_breakage(history: History, streaks: list[Streak]) -> Breakage:
    """Compare the packages of the first bad run with those of the last good run."""
    streak = max(streaks, key=lambda streak: streak.last_good)
    bad = history.runs[streak.first_bad]
    # If there are several good runs, the one with the fewest differences is the best comparison.
    good = min(
        (history.runs[number] for number in runs.newest_first(_last_good_runs(history, streak))),
        key=lambda run: len(_package_changes(run.packages, bad.packages)),
        default=None,
    )
    changes = _package_changes(good.packages, bad.packages) if good else []
    # A package is not the cause if it is back at its old version and the test still fails.
    current = history.runs[runs.latest_run(streak.failed_runs)].packages
    suspects = (change for change in changes if current.get(change.package) != change.before)
    return Breakage(tuple(streaks), good, bad, tuple(suspects))


def _last_good_runs(history: History, streak: Streak) -> int:
    """Return the set of passing runs that the streak's first run can be compared with."""
    passes = history.runs_with_result(streak.test) & ~history.failed_runs.get(streak.test, 0)
    if streak.last_good >= 0:
        return (history.matrix_siblings(streak.last_good) & passes) | (1 << streak.last_good)
    # The test never passed with these tags, as happens when a job moves to a new Python. We use
    # its last pass on the same platform instead.
    platform = platform_of(history.runs[streak.first_bad].tags)
    earlier = runs.runs_before(passes & history.runs_by_platform[platform], streak.first_bad)
    return runs.newest_runs(earlier, 1)


def _package_changes(good: Mapping[str, str], bad: Mapping[str, str]) -> list[PackageChange]:
    """Return the packages whose versions differ, or none if a run did not record its packages."""
    if not (good and bad):
        return []
    return [
        PackageChange(name, good.get(name), bad.get(name))
        for name in sorted(good.keys() | bad.keys())
        if good.get(name) != bad.get(name)
    ]
