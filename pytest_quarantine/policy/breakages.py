"""Group the tests that stopped passing together, and find the packages that changed at that time.

`findings` supplies the streaks. `status`, `sync` and `report` show the result, with an `add`
command that would mute the failures under the new package versions. The bot never runs that
command itself, because a person should decide whether to hide a broken test.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pytest_quarantine.core import conditions
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.policy import runs
from pytest_quarantine.policy.findings import Streak
from pytest_quarantine.policy.runs import History, Observation, Run, observations_in, platform_of

# A suggested command names files instead of tests if there are more tests than this, and folders
# if there are also more files than this.
_MAX_SELECTORS = 8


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


def arguments_to_mute(history: History, breakage: Breakage) -> Iterator[list[str]]:
    """Yield arguments for `add` that mute a breakage only under the new package versions.

    There is one list of arguments for each distinct error, and the commonest error comes first.
    Nothing is yielded unless a package change can be written as a version range.
    """
    version_options = []
    for name, before, after in breakage.package_changes:
        if after and (requirement := conditions.requirement_from_change(name, before, after)):
            version_options += ["--versions", requirement]
    if not version_options:
        return
    tests_by_error: dict[str | None, list[str]] = defaultdict(list)
    for streak in breakage.streaks:
        failure = latest_failure(history, streak)
        if failure.is_coverable and not failure.muted:
            tests_by_error[history.causes.error_pattern(failure.cause)].append(streak.test)
    platform = platform_of(breakage.first_bad.tags)
    for error in sorted(tests_by_error, key=lambda error: -len(tests_by_error[error])):
        tests = tests_by_error[error]
        # Without an error to limit it, a rule for a whole file would mute unrelated failures.
        selectors = _shorten_to_paths(tests) if error else tests
        arguments = [*selectors, "--action=mute", *version_options]
        if error:
            arguments.append(f"--error={error}")
        if platform:
            arguments.append(f"--platform={platform}")
        yield arguments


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


def _shorten_to_paths(tests: list[str]) -> list[str]:
    """Return the tests, or their files or folders if there are too many tests to list."""
    if len(tests) <= _MAX_SELECTORS:
        return tests
    files = sorted({file_of(test) for test in tests})
    if len(files) <= _MAX_SELECTORS:
        return files
    return sorted({f"{posixpath.dirname(file)}/" if "/" in file else file for file in files})
