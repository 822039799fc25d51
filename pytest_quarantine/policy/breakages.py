"""What changed when tests stopped passing, and the rule that would cover just that."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pytest_quarantine.core import conditions
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.policy import runs
from pytest_quarantine.policy.findings import Streak
from pytest_quarantine.policy.runs import History, Observation, Run, among, platform_of

# More tests than this are named by their files, and more files by their folder.
_MOST_NAMED = 8


class Changed(NamedTuple):
    package: str
    # None where it was not installed.
    before: str | None
    after: str | None

    def __str__(self) -> str:
        return f"{self.package} {self.before or '(absent)'} -> {self.after or '(absent)'}"


class Breakage(NamedTuple):
    """Tests that stopped passing in the same run."""

    streaks: tuple[Streak, ...]
    last_good: Run | None
    first_bad: Run
    changed: tuple[Changed, ...]


def find_breakages(history: History, streaks: Iterable[Streak]) -> list[Breakage]:
    together: dict[object, list[Streak]] = defaultdict(list)
    for streak in streaks:
        run = history.runs[streak.first_bad]
        # The shards of one build are runs of their own.
        when = run.commit or streak.first_bad
        together[run.lane, when, run.environment, streak.is_broken, streak.is_regression].append(
            streak
        )
    return sorted(
        (_breakage(history, group) for group in together.values()),
        key=lambda each: (not each.streaks[0].is_regression, -len(each.streaks)),
    )


def _breakage(history: History, group: list[Streak]) -> Breakage:
    streak = max(group, key=lambda each: each.last_good)
    bad = history.runs[streak.first_bad]
    passes = history.ran(streak.test) & ~history.lost.get(streak.test, 0)
    if streak.last_good >= 0:
        choices = history.siblings(streak.last_good) & passes | 1 << streak.last_good
    else:
        # A new Python, say, makes a new set of tags.
        earlier = runs.runs_before(
            passes & history.platforms[platform_of(bad.tags)], streak.first_bad
        )
        choices = runs.newest_runs(earlier, 1)
    compared = [
        (_changed(history.runs[number].packages, bad.packages), history.runs[number])
        for number in runs.newest_first(choices)
    ]
    changed, good = min(compared, key=lambda pair: len(pair[0]), default=([], None))
    latest = history.runs[runs.latest_run(streak.runs)].packages
    # One that has gone back, with the test still failing, is cleared.
    suspects = (each for each in changed if latest.get(each.package) != each.before)
    return Breakage(tuple(group), good, bad, tuple(suspects))


def _changed(good: Mapping[str, str], bad: Mapping[str, str]) -> list[Changed]:
    names = sorted(good.keys() | bad.keys()) if good and bad else []
    return [Changed(n, good.get(n), bad.get(n)) for n in names if good.get(n) != bad.get(n)]


def latest_failure(history: History, streak: Streak) -> Observation:
    seen = (history.failures.get(streak.test, ()), history.repeats.get(streak.test, ()))
    return next(each for some in seen for each in among(some, runs.newest_runs(streak.runs, 1)))


def commands(history: History, breakage: Breakage) -> Iterator[list[str]]:
    """Yield the arguments of `add` that would mute these failures under the new versions alone."""
    ranges = [
        found
        for name, before, after in breakage.changed
        if after and (found := conditions.requirement_from_change(name, before, after))
    ]
    by_error: dict[str | None, list[str]] = defaultdict(list)
    for streak in breakage.streaks if ranges else ():
        seen = latest_failure(history, streak)
        if seen.is_own and not seen.muted:
            by_error[history.causes.signature(seen.cause)].append(streak.test)
    platform = platform_of(breakage.first_bad.tags)
    for error, tests in sorted(by_error.items(), key=lambda pair: -len(pair[1])):
        yield [
            *(_few(tests) if error else tests),
            "--action=mute",
            *(word for each in ranges for word in ("--versions", each)),
            *([f"--error={error}"] if error else []),
            *([f"--platform={platform}"] if platform else []),
        ]


def _few(tests: list[str]) -> list[str]:
    if len(tests) <= _MOST_NAMED:
        return tests
    files = sorted({file_of(test) for test in tests})
    if len(files) <= _MOST_NAMED:
        return files
    return sorted({f"{posixpath.dirname(file)}/" if "/" in file else file for file in files})
