"""TODO"""

from __future__ import annotations

from typing import NamedTuple

from pytest_quarantine.policy.breakages import Breakage, find_breakages
from pytest_quarantine.policy.findings import Case, Flakiness, Streak
from pytest_quarantine.policy.runs import History

# FORMER MODULE: Every test that has flaked lately or has stopped passing, the costliest first.


class Flaky(NamedTuple):
    test: str
    seen: Flakiness
    # The builds that its flakes turned red, and the seconds that its retries took.
    red: int
    seconds: float


class Overview(NamedTuple):
    flaky: list[Flaky]
    breakages: list[Breakage]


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
    return Overview(flaky, find_breakages(history, streaks))
