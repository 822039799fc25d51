"""List the tests that have flaked recently or have stopped passing, for `status` and `report`.

Unlike `decide`, this module includes tests that have too few flakes to get a rule.
"""

from __future__ import annotations

from typing import NamedTuple

from pytest_quarantine.policy.breakages import Breakage, find_breakages
from pytest_quarantine.policy.findings import Flakiness, SingleTestHistory, Streak
from pytest_quarantine.policy.runs import History


class FlakyTest(NamedTuple):
    """A test that has flaked recently, and what its flakes have cost."""

    test: str
    flakiness: Flakiness
    # This counts the flakes that failed their run.
    red_builds: int
    retry_seconds: float


class Overview(NamedTuple):
    """The flaky tests, with the costliest first, and the groups of tests that stopped passing."""

    flaky_tests: list[FlakyTest]
    breakages: list[Breakage]


def build_overview(history: History, now: float) -> Overview:
    """Find every test that has a recent flake or that is failing now.

    Flaky tests are sorted by the runs that they failed, then by the time spent on their retries,
    and then by their rate.
    """
    flaky: list[FlakyTest] = []
    streaks: list[Streak] = []
    for test in history.observed_tests():
        test_history = SingleTestHistory(history, test)
        # A streak that consists of a single flake is listed only as a flake.
        streaks += (
            streak for streak in test_history.streaks() if test_history.may_be_broken([streak])
        )
        flakiness = test_history.flakiness(now)
        if flakiness.flakes:
            red_builds = sum(flake.fails_run for flake in flakiness.flakes)
            seconds = sum(flake.retry_seconds for flake in flakiness.flakes)
            flaky.append(FlakyTest(test, flakiness, red_builds, seconds))
    flaky.sort(
        key=lambda test: (-test.red_builds, -round(test.retry_seconds, 1), -test.flakiness.rate)
    )
    return Overview(flaky, find_breakages(history, streaks))
