"""List the tests that have flaked, have stopped passing or have made a run red.

`status` and `report` show these. Unlike `decide`, this module includes tests that have too few
flakes to get a rule, and tests whose failures are no reason for a rule at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pytest_quarantine.policy.breakages import Breakage, find_breakages
from pytest_quarantine.policy.findings import Flakiness, SingleTestHistory, Streak
from pytest_quarantine.policy.runs import ALL_RUNS, History, Observation, observations_in, run_set


class FlakyTest(NamedTuple):
    """A test that has flaked recently, and what its flakes have cost."""

    test: str
    flakiness: Flakiness
    # This counts the flakes that failed their run.
    red_builds: int
    retry_seconds: float


class RedTest(NamedTuple):
    """A test that has made recent runs red, although it did not flake in them and is not broken.

    The usual reasons are a bad commit that has been mended, an outage, and a failure whose error
    has not returned often enough to be called a flake.
    """

    test: str
    # The oldest failure comes first.
    failures: tuple[Observation, ...]


class Overview(NamedTuple):
    """The flaky tests, with the costliest first, and the groups of tests that stopped passing."""

    flaky_tests: list[FlakyTest]
    breakages: list[Breakage]
    # These have the red runs that are in neither list above. The test with the most comes first.
    red_tests: list[RedTest]


def build_overview(history: History, now: float, runs: int = ALL_RUNS) -> Overview:
    """Find every test that has a recent flake, is failing now, or has made a recent run red.

    Flaky tests are sorted by the runs that they failed, then by the time spent on their retries,
    and then by their rate. Only the set `runs` counts, which must hold whole platforms.
    """
    flaky: list[FlakyTest] = []
    streaks: list[Streak] = []
    red_tests: list[RedTest] = []
    recent_runs = history.recent_runs(now) & runs
    for test in history.observed_tests():
        test_history = SingleTestHistory(history, test)
        # A streak that consists of a single flake is listed only as a flake.
        own_streaks = [
            streak
            for streak in test_history.streaks()
            if streak.failed_runs & runs and test_history.may_be_broken([streak])
        ]
        streaks += own_streaks
        flakiness = test_history.flakiness(now, runs)
        if flakiness.flakes:
            red_builds = sum(flake.fails_run for flake in flakiness.flakes)
            seconds = sum(flake.retry_seconds for flake in flakiness.flakes)
            flaky.append(FlakyTest(test, flakiness, red_builds, seconds))
        if failures := _other_red_runs(history, test, recent_runs, flakiness, own_streaks):
            red_tests.append(RedTest(test, failures))
    red_tests.sort(key=lambda test: (-len(test.failures), -test.failures[-1].run))
    flaky.sort(
        key=lambda test: (-test.red_builds, -round(test.retry_seconds, 1), -test.flakiness.rate)
    )
    return Overview(flaky, find_breakages(history, streaks), red_tests)


def _other_red_runs(
    history: History, test: str, runs: int, flakiness: Flakiness, streaks: Sequence[Streak]
) -> tuple[Observation, ...]:
    """Return a test's failures that made one of `runs` red, apart from its flakes and streaks."""
    results = (*history.failures.get(test, ()), *history.repeats.get(test, ()))
    red = sorted(result for result in results if result.fails_run)
    if red:
        runs &= ~run_set([flake.run for flake in flakiness.flakes])
        for streak in streaks:
            runs &= ~streak.failed_runs
    return tuple(observations_in(red, runs))
