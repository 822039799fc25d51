"""Measure whether a rule's tests have passed for long enough that the rule can be released.

On each platform, and since its last failure, each test needs `release_days` days, enough passes of
any kind, and enough passes in ordinary runs. A test that has the first two is called stable. A
skipped test has no ordinary runs, so `rule_changes` mutes it instead once it is stable.
`status` and `report` show the same figures as the rule's progress.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pytest_quarantine.core import conditions, statistics
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.policy.findings import Flakiness, SingleTestHistory
from pytest_quarantine.policy.remedy import outlasted_retries, passed_only_alone
from pytest_quarantine.policy.runs import (
    ALL_RUNS,
    History,
    Observation,
    earliest_run,
    latest_run,
    observations_in,
    run_set,
    runs_before,
    runs_since,
)
from pytest_quarantine.policy.settings import DAY

# If this many failures are expected, the chance of seeing none is about one in twenty.
_SIGNIFICANT_EXPECTED_FAILURES = 3
# We give no estimate for a release that is further away than this.
_MAX_FORECAST_DAYS = 3650


class PlatformProgress(NamedTuple):
    """The progress toward a release on one platform.

    If a rule has several tests, these are the figures of the test that is furthest from release.
    """

    # The platform is "" if all runs are counted together.
    platform: str
    # These are the passes since the last failure, including those in probes, and the target.
    passes: int
    passes_needed: int
    # These count only the passes in ordinary runs.
    ordinary_passes: int
    ordinary_needed: int
    # The `release_days` without a failure began at `since`, and are over at `until`. Both times
    # are 0 if no test of the rule has a result here.
    since: float = 0.0
    until: float = 0.0
    # This is the estimated time of the release. It is None if the tests run too rarely for one.
    estimated_release: float | None = None
    # The platform has had no run for `idle_days`, so it does not hold the release back.
    is_idle: bool = False

    def is_stable(self, now: float) -> bool:
        """Return whether the days and the passes are enough, ignoring the ordinary passes."""
        return self.passes >= self.passes_needed and now >= self.until

    def is_ready(self, now: float) -> bool:
        """Return whether every condition for a release is met on this platform."""
        return self.is_stable(now) and self.ordinary_passes >= self.ordinary_needed


class ReleaseStatus(NamedTuple):
    """A rule's progress toward its release, on all of its platforms."""

    platforms: tuple[PlatformProgress, ...]
    # Every condition is met, except perhaps the passes in ordinary runs.
    is_stable: bool
    # Every condition is met, so the rule can be released.
    is_ready: bool

    @property
    def estimated_release(self) -> float | None:
        """The estimated time of the release, or None if a platform in use has no estimate."""
        times = [progress.estimated_release for progress in self.platforms if not progress.is_idle]
        return None if None in times else max(filter(None, times), default=None)


def release_status(
    history: History, rule: Rule, tests: Sequence[SingleTestHistory], now: float, since: float = 0.0
) -> ReleaseStatus:
    """Measure how close a rule is to its release. `tests` are the tests that the rule names.

    Passes and days before the time `since` do not count. A person who has just opened or reopened
    an issue was not satisfied with the earlier passes.
    """
    policy = history.policy
    usable_runs = _runs_with_versions(history, rule) & ~history.outages
    first_recent = history.first_run_of_last_days(policy.idle_days)

    def distance_from_release(progress: PlatformProgress) -> tuple[bool, bool, float]:
        return (
            not progress.is_stable(now),
            not progress.is_ready(now),
            progress.estimated_release or math.inf,
        )

    platforms = []
    for platform in rule.platforms or _platforms_with_failures(history, tests):
        platform_runs = history.runs_on_platforms([platform] if platform else [])
        measured = [_measure(test, platform, platform_runs & usable_runs, since) for test in tests]
        # A test that has been deleted or renamed must not hold back the rule's other tests.
        current = [progress for progress, last_run in measured if last_run >= first_recent]
        no_progress = PlatformProgress(
            platform, 0, policy.release_passes, 0, policy.release_ordinary
        )
        slowest = max(current, key=distance_from_release, default=no_progress)
        platforms.append(slowest._replace(is_idle=_is_idle(history, platform_runs, now)))
    in_use = [progress for progress in platforms if not progress.is_idle]
    # A failure in an outage does not restart the count. We still release nothing while a test is
    # failing, even if an outage is the reason.
    is_passing = bool(in_use) and not any(any(test.streaks()) for test in tests)
    return ReleaseStatus(
        tuple(platforms),
        is_stable=is_passing and all(progress.is_stable(now) for progress in in_use),
        is_ready=is_passing and all(progress.is_ready(now) for progress in in_use),
    )


def _runs_with_versions(history: History, rule: Rule) -> int:
    """Return the set of runs whose packages match the rule's `versions`.

    For example, passes with numpy 1 are no reason to release a rule for `numpy>=2`.
    """
    if not rule.versions:
        return ALL_RUNS
    matches: dict[int, bool] = {}
    for run in history.runs:
        if run.packages_digest not in matches:
            matches[run.packages_digest] = conditions.versions_hold(
                tuple(rule.versions), conditions.version_lookup(run.packages)
            )
    return run_set(
        [number for number, run in enumerate(history.runs) if matches[run.packages_digest]]
    )


def _platforms_with_failures(history: History, tests: Sequence[SingleTestHistory]) -> list[str]:
    """Return the platforms on which these tests have failed, or `[""]` if there are none.

    A rule that names no platforms needs its passes on each of these platforms. Passes on Linux
    would say nothing about a test that failed only on macOS.
    """
    numbers = [
        observation.run
        for test in tests
        for observations in (history.failures, history.repeats)
        for observation in observations.get(test.id, ())
        if observation.failed
    ]
    failed = run_set(numbers) & ~history.outages
    return sorted(name for name, runs in history.runs_by_platform.items() if runs & failed) or [""]


def _is_idle(history: History, platform_runs: int, now: float) -> bool:
    """Return whether a platform has had no run in the last `idle_days`."""
    start = history.first_run_after(now - history.policy.idle_days * DAY)
    # If the whole history is younger than that, it cannot show that a platform is out of use.
    return start > 0 and not platform_runs >> start


def _measure(
    test: SingleTestHistory, platform: str, runs: int, since: float
) -> tuple[PlatformProgress, int]:
    """Return one test's progress in the set `runs`, and the last of those runs that had the test.

    A run that skipped the test by a rule counts as having it. The run is -1 if there is none.
    """
    history, policy = test.history, test.history.policy
    probes = observations_in(history.repeats.get(test.id, ()), runs)
    ordinary = test.runs_with_result & runs
    skipped = history.runs_with_rule(test.id) & runs & ~ordinary
    present = ordinary | skipped | run_set([probe.run for probe in probes])
    failures = reversed(history.failures.get(test.id, ()))
    last_failure = max(
        next((failure.run for failure in failures if runs >> failure.run & 1), -1),
        next((probe.run for probe in reversed(probes) if probe.failed), -1),
    )
    start = max(last_failure + 1, history.first_run_after(since) if since else 0)
    needed, ordinary_needed = _passes_needed(test, runs, last_failure, probes)
    passing_runs = runs_since(ordinary, start)
    passes = passing_runs.bit_count() + sum(probe.passed for probe in probes if probe.run >= start)
    # The suite may have changed while the test was skipped, so the ordinary passes must come
    # after the last skip.
    ordinary_passes = runs_since(passing_runs, latest_run(skipped) + 1).bit_count()
    progress = PlatformProgress(platform, passes, needed, ordinary_passes, ordinary_needed)
    if not present:
        return progress, -1
    first_run = last_failure if last_failure >= 0 else earliest_run(present)
    began = max(history.runs[first_run].started, since)
    progress = progress._replace(since=began, until=began + policy.release_days * DAY)
    # One run shows no pace, and a test that has never passed gives no reason to expect a release.
    has_passed = ordinary & ~history.failed_runs.get(test.id, 0) or any(p.passed for p in probes)
    if present.bit_count() < 2 or not has_passed:
        return progress, latest_run(present)
    estimate = _estimate_release_time(history, progress, ordinary, skipped, probes)
    return progress._replace(estimated_release=estimate), latest_run(present)


def _passes_needed(
    test: SingleTestHistory, runs: int, last_failure: int, probes: Sequence[Observation]
) -> tuple[int, int]:
    """Return how many passes a test needs in all, and how many must be in ordinary runs.

    A rare flake needs more passes than a frequent one. For example, a test that fails once in 200
    runs passes 150 times in a row about half of the time, without having been fixed.
    """
    history, policy = test.history, test.history.policy
    if last_failure < 0:
        return policy.release_passes, policy.release_ordinary
    # The rate is measured up to the last failure. Otherwise each later pass would lower the rate,
    # and so raise the number of passes needed.
    until_last_failure = runs_before(runs, last_failure + 1)
    flakiness = test.flakiness(history.runs[last_failure].started, until_last_failure)
    failed, total = len(flakiness.flakes), flakiness.run_count
    if not failed and (failed_probes := [probe for probe in probes if probe.failed]):
        # The ordinary runs show no flake, so the rate comes from the attempts in the probes.
        counted = [probe for probe in probes if failed_probes[0].run <= probe.run <= last_failure]
        failed = sum(probe.failed for probe in counted)
        total = sum(probe.failed + probe.passed for probe in counted)
    # A test tends to get its rule after a spell of bad luck, so the measured rate is often too
    # high. We use the lower bound of its confidence interval, which asks for more passes.
    rate, _ = statistics.interval(failed, total)
    to_rule_out = 0
    if failed and rate:
        to_rule_out = statistics.passes_to_rule_out(rate, policy.release_confidence)
        to_rule_out = min(to_rule_out, policy.release_most_passes)
    ordinary_needed = policy.release_ordinary
    if _probes_miss_the_flake(test, flakiness, runs, last_failure, probes):
        ordinary_needed = max(ordinary_needed, to_rule_out)
    return max(policy.release_passes, to_rule_out), ordinary_needed


def _probes_miss_the_flake(
    test: SingleTestHistory,
    flakiness: Flakiness,
    runs: int,
    last_failure: int,
    probes: Sequence[Observation],
) -> bool:
    """Return whether a test seems to flake only in ordinary runs, as when other tests disturb it.

    Such a test passes every probe whether or not it has been fixed, so only ordinary passes can
    show a fix. We assume this if no probe has had both a failure and a pass, and one of these
    signs is present:

    - Probes passed so often during the time of the flakes that some should have failed. For
      example, 100 attempts at a flake rate of 5% should give about five failures.
    - In some run, the test failed in the suite and then passed alone in a new process.
    - A flake outlasted its retries. Its cause then lasts for many attempts, so the attempts of one
      probe say little more than a single run does.
    """
    if not flakiness.flakes or any(probe.failed and probe.passed for probe in probes):
        return False
    first_flake = flakiness.flakes[0].run
    probe_passes = sum(probe.passed for probe in probes if first_flake < probe.run < last_failure)
    return (
        probe_passes * flakiness.rate >= _SIGNIFICANT_EXPECTED_FAILURES
        or any(map(passed_only_alone, observations_in(test.history.failures[test.id], runs)))
        or any(map(outlasted_retries, flakiness.flakes))
    )


def _estimate_release_time(
    history: History,
    progress: PlatformProgress,
    ordinary: int,
    skipped: int,
    probes: Sequence[Observation],
) -> float | None:
    """Estimate when a test will be ready, if it keeps passing at the pace of the last days.

    `ordinary` and `skipped` are the sets of runs that ran the test and that skipped it. The result
    is None if the test would never be ready at that pace, or not within ten years.
    """
    start = history.first_run_of_last_days(history.policy.window_days)
    first_run = history.runs[min(start, len(history.runs) - 1)]
    days = max(history.latest_start - first_run.started, DAY) / DAY
    ordinary_per_day = (ordinary >> start).bit_count() / days
    skips_per_day = (skipped >> start).bit_count() / days
    probe_attempts = sum(probe.failed + probe.passed for probe in probes if probe.run >= start)
    is_skipped = latest_run(skipped) > latest_run(ordinary)

    passes_per_day = probe_attempts / days
    if not is_skipped:
        passes_per_day += ordinary_per_day
    wait_for_passes = _seconds_to_collect(progress.passes_needed - progress.passes, passes_per_day)
    stable_at = max(progress.until, history.latest_start + wait_for_passes)
    # The runs that skip the test today will run it once its rule has stepped down to `mute`.
    wait_for_ordinary = _seconds_to_collect(
        progress.ordinary_needed - progress.ordinary_passes, ordinary_per_day + skips_per_day
    )
    if is_skipped:
        ready_at = stable_at + wait_for_ordinary
    else:
        ready_at = max(stable_at, history.latest_start + wait_for_ordinary)
    return ready_at if ready_at < history.latest_start + _MAX_FORECAST_DAYS * DAY else None


def _seconds_to_collect(missing_passes: int, passes_per_day: float) -> float:
    if missing_passes <= 0:
        return 0
    return missing_passes / passes_per_day * DAY if passes_per_day else math.inf
