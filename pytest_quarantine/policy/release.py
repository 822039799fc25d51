"""How far a rule's tests have come toward showing that they are healthy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pytest_quarantine.core import conditions, statistics
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.policy.findings import Case, Flakiness
from pytest_quarantine.policy.remedy import passed_only_alone
from pytest_quarantine.policy.runs import (
    History,
    Observation,
    among,
    earliest_run,
    latest_run,
    run_set,
    runs_before,
    runs_since,
)
from pytest_quarantine.policy.settings import DAY

# None of this many happens one time in twenty.
_FAILURES_EXPECTED = 3


class Progress(NamedTuple):
    """On one platform, of the rule's test that has the longest way to go."""

    # Empty for all runs together.
    platform: str
    passes: int
    needed: int
    # Those that were not in a probe or under stress.
    ordinary: int
    ordinary_needed: int
    # When the quiet days began and when they will be over; 0 if no test has run.
    since: float = 0.0
    until: float = 0.0
    # When the passes may be enough, at the recent pace; None if none are coming.
    likely: float | None = None
    # The platform has had no run for so long that it is left out.
    is_idle: bool = False

    def is_quiet(self, now: float) -> bool:
        """Say whether all is met but, perhaps, the ordinary passes."""
        return self.passes >= self.needed and now >= self.until

    def is_ready(self, now: float) -> bool:
        return self.is_quiet(now) and self.ordinary >= self.ordinary_needed


class ReleaseStatus(NamedTuple):
    platforms: tuple[Progress, ...]
    is_quiet: bool
    is_ready: bool

    @property
    def likely(self) -> float | None:
        dates = [each.likely for each in self.platforms if not each.is_idle]
        return None if None in dates else max(filter(None, dates), default=None)


def release_status(
    history: History, rule: Rule, cases: Sequence[Case], now: float, since: float = 0.0
) -> ReleaseStatus:
    """Nothing before `since` counts, as when a person has just asked for the rule."""
    usable = _with_versions(history, rule) & ~history.outages
    found = []
    for platform in rule.platforms or _failed_on(history, cases):
        there = history.where([platform] if platform else [])
        measured = [_measure(case, platform, there & usable, since) for case in cases]
        # A test that is gone must not hold the others.
        recent = history.after(history.latest - history.policy.idle_days * DAY)
        alive = [each for each, last_run in measured if last_run >= recent]
        worst = max(
            alive,
            key=lambda each: (not each.is_quiet(now), not each.is_ready(now), each.likely or 9e99),
            default=Progress(
                platform, 0, history.policy.release_passes, 0, history.policy.release_ordinary
            ),
        )
        found.append(worst._replace(is_idle=_is_idle(history, there, now)))
    counted = [each for each in found if not each.is_idle]
    # An outage is no evidence, but nothing is let go in the middle of one.
    is_passing = bool(counted) and not any(any(case.streaks()) for case in cases)
    return ReleaseStatus(
        tuple(found),
        is_passing and all(each.is_quiet(now) for each in counted),
        is_passing and all(each.is_ready(now) for each in counted),
    )


def _with_versions(history: History, rule: Rule) -> int:
    """Return the runs that had what the rule is about: other releases say nothing of it."""
    if not rule.versions:
        return -1
    holds: dict[int, bool] = {}
    for run in history.runs:
        if run.environment not in holds:
            holds[run.environment] = conditions.versions_hold(
                tuple(rule.versions), conditions.version_lookup(run.packages)
            )
    return run_set([number for number, run in enumerate(history.runs) if holds[run.environment]])


def _failed_on(history: History, cases: Sequence[Case]) -> list[str]:
    """A rule for everywhere must prove itself wherever its tests have failed."""
    failed = run_set(
        [
            each.run
            for case in cases
            for seen in (history.failures, history.repeats)
            for each in seen.get(case.test, ())
            if each.failed
        ]
    )
    named = [name for name, runs in history.platforms.items() if runs & failed & ~history.outages]
    return sorted(named) or [""]


def _is_idle(history: History, there: int, now: float) -> bool:
    start = history.after(now - history.policy.idle_days * DAY)
    # A young history cannot show that a platform has been given up.
    return start > 0 and not there >> start


def _measure(case: Case, platform: str, there: int, since: float) -> tuple[Progress, int]:
    """Return a test's progress, and the last run that had it."""
    history, policy = case.history, case.history.policy
    probes = among(history.repeats.get(case.test, ()), there)
    ordinary = case.ran & there
    skipped = history.ruled(case.test) & there & ~ordinary
    present = ordinary | skipped | run_set([each.run for each in probes])
    failures = reversed(history.failures.get(case.test, ()))
    last_failure = max(
        next((each.run for each in failures if there >> each.run & 1), -1),
        next((each.run for each in reversed(probes) if each.failed), -1),
    )
    start = max(last_failure + 1, history.after(since) if since else 0)
    needed, ordinary_needed = _needed(case, there, last_failure, probes)
    passes = runs_since(ordinary, start)
    probed = [each for each in probes if each.run >= start]
    count = passes.bit_count() + sum(each.passed for each in probed)
    # What passed before a skip says nothing of how it does in today's suite.
    in_suite = runs_since(passes, skipped.bit_length()).bit_count()
    progress = Progress(platform, count, needed, in_suite, ordinary_needed)
    if not present:
        return progress, -1
    first = last_failure if last_failure >= 0 else earliest_run(present)
    began = max(history.runs[first].started, since)
    progress = progress._replace(since=began, until=began + policy.release_days * DAY)
    likely = _likely(history, progress, ordinary, skipped, probes)
    return progress._replace(likely=likely), latest_run(present)


def _needed(
    case: Case, there: int, last_failure: int, probes: Sequence[Observation]
) -> tuple[int, int]:
    """Return how many passes it takes, and how many of them must be in ordinary runs."""
    history, policy = case.history, case.history.policy
    if last_failure < 0:
        return policy.release_passes, policy.release_ordinary
    # The rate while it was failing: the passes since must not water it down.
    seen = case.flakiness(history.runs[last_failure].started, runs_before(there, last_failure + 1))
    failed, runs = len(seen.flakes), seen.runs
    if not failed and (failing := [each for each in probes if each.failed]):
        tried = [each for each in probes if failing[0].run <= each.run <= last_failure]
        failed, runs = sum(e.failed for e in tried), sum(e.failed + e.passed for e in tried)
    # A test is quarantined after a bad patch, so its measured rate tends to be too high.
    rate = statistics.interval(failed, runs)[0] if failed else 0
    sure = statistics.passes_to_rule_out(rate, policy.release_confidence) if rate else 0
    sure = min(sure, policy.release_most_passes)
    in_suite = sure if _escapes_probes(case, seen, there, last_failure, probes) else 0
    return max(policy.release_passes, sure), max(policy.release_ordinary, in_suite)


def _escapes_probes(
    case: Case, seen: Flakiness, there: int, last_failure: int, probes: Sequence[Observation]
) -> bool:
    """Say whether a test seems to flake only among the others, so that probes prove nothing."""
    if not seen.flakes or any(each.failed and each.passed for each in probes):
        return False
    meanwhile = sum(each.passed for each in probes if seen.flakes[0].run < each.run < last_failure)
    if meanwhile * seen.rate >= _FAILURES_EXPECTED:
        return True
    return any(map(passed_only_alone, among(case.history.failures[case.test], there)))


def _likely(
    history: History, progress: Progress, ordinary: int, skipped: int, probes: Sequence[Observation]
) -> float | None:
    start = history.after(history.latest - history.policy.window_days * DAY)
    days = max(history.latest - history.runs[min(start, len(history.runs) - 1)].started, DAY) / DAY
    in_suite = (ordinary >> start).bit_count() / days
    probed = sum(each.failed + each.passed for each in probes if each.run >= start) / days
    is_skipped = skipped > ordinary

    def wait(missing: int, pace: float) -> float:
        return 0 if missing <= 0 else missing / pace * DAY if pace else float("inf")

    pace = probed if is_skipped else probed + in_suite
    quiet = max(progress.until, history.latest + wait(progress.needed - progress.passes, pace))
    pace = in_suite + (skipped >> start).bit_count() / days
    last_step = wait(progress.ordinary_needed - progress.ordinary, pace)
    date = quiet + last_step if is_skipped else max(quiet, history.latest + last_step)
    return date if date < history.latest + 3650 * DAY else None
