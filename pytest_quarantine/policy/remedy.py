"""The mildest action that would have kept trunk green through a test's flakes."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from pytest_quarantine.core.attempts import FailureKind
from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.core.rules import DEFAULT_RERUNS
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import findings
from pytest_quarantine.policy.findings import Flakiness
from pytest_quarantine.policy.runs import History, Observation

# Mildest first.
LADDER = (Action.RERUN, Action.MUTE, Action.SKIP)
# The share of runs in which a retried test may still fail every attempt.
_TOLERATED = 0.001
_HANG = re.compile(r"Failed: Timeout (\(?>|:)")


class Remedy(NamedTuple):
    action: Action
    error: str | None
    reruns: int | None
    why: str


def choose(history: History, seen: Flakiness, forced: Action | None = None) -> Remedy:
    flakes = seen.flakes
    ranked = [error for error, _ in findings.errors(history, flakes)]
    commonest = next(filter(None, ranked), None)
    reruns = _reruns(seen)
    action, why = _action(history, seen, reruns)
    if forced:
        action, why = forced, "--action asks for it"
    if action is Action.MUTE and commonest is None:
        action, why = Action.RERUN, "no error was seen that a mute could be kept to"
    if action is not Action.RERUN:
        return Remedy(action, commonest, None, why)
    # A retry hides no steady failure, so it may cover several errors at once.
    causes = dict.fromkeys(each.cause for each in reversed(flakes))
    shared = (
        commonest
        if len(ranked) == 1
        else error_pattern([f for c in causes for f in history.causes.failures(c)])
    )
    return Remedy(action, shared, min(reruns, history.policy.most_reruns), why)


def is_fatal(history: History, seen: Observation) -> bool:
    """Say whether the test crashed or hung."""
    return any(
        f.kind is FailureKind.CRASH or _HANG.match(f.error)
        for f in history.causes.failures(seen.cause)
    )


def passed_only_alone(seen: Observation) -> bool:
    return bool(seen.fresh and seen.passed)


def _action(history: History, seen: Flakiness, reruns: int) -> tuple[Action, str]:
    flakes = seen.flakes
    of_all = f"of {plural(len(flakes), 'flake')}"
    if 2 * (fatal := sum(is_fatal(history, each) for each in flakes)) > len(flakes):
        return Action.SKIP, f"it crashed or hung in {fatal} {of_all}"
    if 2 * (alone := sum(map(passed_only_alone, flakes))) > len(flakes):
        return Action.MUTE, f"it passed only alone in {alone} {of_all}"
    if reruns > history.policy.most_reruns and (spent := sum(map(_outlasted_retries, flakes))):
        return Action.MUTE, f"retries did not help in {spent} {of_all}"
    if any(each.passed for each in flakes):
        return Action.RERUN, "retries help"
    return Action.RERUN, "more retries may help"


def _failed_in_place(seen: Observation) -> int:
    """Return how many attempts failed in the run's own process."""
    return seen.failed - (seen.fresh - passed_only_alone(seen))


def _outlasted_retries(seen: Observation) -> bool:
    return _failed_in_place(seen) > 1 and (not seen.passed or bool(seen.fresh))


def _reruns(seen: Flakiness) -> int:
    flakes = seen.flakes
    failed_again = sum(_failed_in_place(each) - 1 for each in flakes)
    retries = failed_again + sum(bool(each.passed and not each.fresh) for each in flakes)
    # Until retries have been seen, each is taken to fail as often as any attempt does.
    usual = (len(flakes) + failed_again) / (seen.runs + retries)
    again = min((failed_again + usual) / (retries + 1), 0.99)
    enough = math.ceil(math.log(_TOLERATED / seen.rate) / math.log(again))
    outlasted = [_failed_in_place(each) + 1 for each in flakes if _outlasted_retries(each)]
    return max(DEFAULT_RERUNS, enough, *outlasted)
