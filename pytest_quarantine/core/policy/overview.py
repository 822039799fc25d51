"""Every test that has flaked lately or has stopped passing, the costliest first."""

from __future__ import annotations

from typing import NamedTuple

from pytest_quarantine.core.policy import suspects
from pytest_quarantine.core.policy.findings import Case, Flakiness, Streak
from pytest_quarantine.core.policy.past import History


class Flaky(NamedTuple):
    test: str
    seen: Flakiness
    # The builds that its flakes turned red, and the seconds that its retries took.
    red: int
    seconds: float


class Overview(NamedTuple):
    flaky: list[Flaky]
    breakages: list[suspects.Breakage]


def overview(history: History, now: float) -> Overview:
    flaky: list[Flaky] = []
    streaks: list[Streak] = []
    for test in sorted(history.failures.keys() | history.repeats.keys()):
        case = Case(history, test)
        # One flake at the end is no streak.
        streaks += (each for each in case.streaks() if case.may_be_broken([each]))
        seen = case.flakiness(now)
        if flakes := seen.flakes:
            red, seconds = sum([e.red for e in flakes]), sum([e.seconds for e in flakes])
            flaky.append(Flaky(test, seen, red, seconds))
    flaky.sort(key=lambda each: (-each.red, -round(each.seconds, 1), -each.seen.rate))
    return Overview(flaky, suspects.breakages(history, streaks))
