"""Combine the breakages of all jobs into incidents, and say when an incident is over.

A breakage belongs to one job, so one bad commit causes as many breakages as the CI has jobs.
`sync --report-broken` files one issue for all of them. The jobs do not run at the same times, so
they may reveal an incident hours apart, and may each see another commit as the first bad one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_quarantine.policy import breakages
from pytest_quarantine.policy.breakages import Breakage
from pytest_quarantine.policy.findings import SingleTestHistory, Streak
from pytest_quarantine.policy.runs import History, latest_run, runs_before
from pytest_quarantine.policy.settings import DAY


class FiledIncident(NamedTuple):
    """What an existing issue says about its incident."""

    # This is the issue's number.
    key: int
    # These are the commit and the start time of the first bad run.
    commit: str
    since: float
    tests: frozenset[str]
    # This is None while the issue is open.
    closed_at: float | None = None


@dataclass
class Incident:
    """Breakages that probably have one cause, and the issue that has been filed for them."""

    filed: FiledIncident | None = None
    # The breakage that began first comes first. The list is empty if no test is broken any more.
    breakages: list[Breakage] = field(default_factory=list)

    @property
    def tests(self) -> list[str]:
        """The tests that are broken now."""
        return list(dict.fromkeys(s.test for each in self.breakages for s in each.streaks))


class Recovery(NamedTuple):
    """The tests of an incident that is over."""

    passing: list[str]
    # These tests have not run for `idle_days`, because they were removed, renamed or skipped.
    idle: list[str]


def find_incidents(
    history: History, broken_streaks: Iterable[Streak], filed: Sequence[FiledIncident]
) -> list[Incident]:
    """Return an incident for each filed issue, followed by the incidents that have no issue."""
    # A streak in probes or stress runs says nothing about the ordinary runs of trunk.
    ordinary = (streak for streak in broken_streaks if streak.is_in_ordinary_runs(history))
    found = sorted(breakages.find_breakages(history, ordinary), key=_start_of)
    incidents = [Incident(issue) for issue in filed]
    # The breakages that an issue describes are placed first, because others may then join them.
    others = []
    for breakage in found:
        described = (each for each in incidents if _is_described(history, breakage, each.filed))
        if incident := next(described, None):
            incident.breakages.append(breakage)
        else:
            others.append(breakage)
    for breakage in others:
        incident = next((each for each in incidents if _joins(history, breakage, each)), None)
        if incident is None:
            incidents.append(incident := Incident())
        incident.breakages.append(breakage)
        incident.breakages.sort(key=_start_of)
    return incidents


def needs_issue(history: History, incident: Incident) -> bool:
    """Return whether an incident has no issue, and has a test whose failures no rule mutes.

    Whoever muted a broken test knows about it. A likely regression is reported on its rule's issue.
    """
    streaks = (streak for breakage in incident.breakages for streak in breakage.streaks)
    return incident.filed is None and any(
        not breakages.latest_failure(history, streak).muted for streak in streaks
    )


def has_passed_since(history: History, streak: Streak, moment: float) -> bool:
    """Return whether the pass before a streak was later than `moment`, so that the streak is new.

    We compare the last pass, and not the first failure. A job that runs only at night fails for the
    first time long after the others, and so does every job after the history has been lost.
    """
    last_good = streak.last_good
    if last_good < 0:
        # The test never passed in this job, as happens when the job has moved to a new Python.
        passes = history.runs_with_result(streak.test) & ~history.failed_runs.get(streak.test, 0)
        last_good = latest_run(runs_before(passes, streak.first_bad))
    return last_good >= history.first_run_after(moment)


def recovery_of(history: History, tests: Collection[str], since: float) -> Recovery | None:
    """Return how the tests that broke at the time `since` have recovered, or None if one has not.

    A test has recovered if it has passed since then, and is not failing in any job or on any
    platform. A test or a platform that has not run for `idle_days` is not waited for.
    """
    idle_days = history.policy.idle_days
    first_recent = history.first_run_of_last_days(idle_days)
    recovery = Recovery([], [])
    for test in sorted(tests):
        results = SingleTestHistory(history, test)
        ran, failed = results.runs_with_result, history.failed_runs.get(test, 0)
        latest = (latest_run(ran & runs) for runs in history.runs_by_platform.values())
        if any(results.streaks()) or any(n >= first_recent and failed >> n & 1 for n in latest):
            return None
        if (ran & ~failed) >> max(history.first_run_after(since), first_recent):
            recovery.passing.append(test)
        elif history.latest_start - since > idle_days * DAY:
            recovery.idle.append(test)
        else:
            return None
    return recovery


def _start_of(breakage: Breakage) -> float:
    return breakage.first_bad.started


def _is_described(history: History, breakage: Breakage, filed: FiledIncident | None) -> bool:
    """Return whether an issue was filed for this very breakage, even if it is closed now."""
    if filed is None or (filed.closed_at is not None and filed.closed_at < _start_of(breakage)):
        return False
    return _has_failed_ever_since(history, breakage, filed.tests, filed.since)


def _joins(history: History, breakage: Breakage, incident: Incident) -> bool:
    """Return whether a breakage belongs to an incident that is still going on.

    It does if it began at the same commit, if it has no test that the incident lacks, or if one of
    the incident's tests has not passed in this job since the incident began.
    """
    tests = set(incident.tests)
    filed = incident.filed
    if filed and filed.closed_at is None:
        commit, since = filed.commit, filed.since
        tests |= filed.tests
    elif incident.breakages:
        first_bad = incident.breakages[0].first_bad
        commit, since = first_bad.commit, first_bad.started
    else:
        return False
    commits = {commit, *(each.first_bad.commit for each in incident.breakages)} - {""}
    return (
        breakage.first_bad.commit in commits
        or all(streak.test in tests for streak in breakage.streaks)
        or _has_failed_ever_since(history, breakage, tests, since)
    )


def _has_failed_ever_since(
    history: History, breakage: Breakage, tests: Collection[str], moment: float
) -> bool:
    """Return whether one of `tests` is in the breakage, and has not passed there since `moment`."""
    return any(
        streak.test in tests and not has_passed_since(history, streak, moment)
        for streak in breakage.streaks
    )
