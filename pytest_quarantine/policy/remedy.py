"""Choose the mildest action that would have kept a test's flakes from failing the build.

A `rerun` rule still lets a real bug fail the build. A `mute` rule hides one error, and a `skip`
rule hides everything. `new_rules` uses the choice for a new rule, and `rule_changes` uses it when
an existing rule has proved too weak.
"""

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

# These are the actions that the bot uses, from the mildest to the strongest.
ACTIONS_MILDEST_FIRST = (Action.RERUN, Action.MUTE, Action.SKIP)
# A `rerun` rule gets enough retries that at most this share of runs should fail all attempts.
_TARGET_FAILURE_RATE = 0.001
# This matches the error with which pytest-timeout ends a test that hangs.
_TIMEOUT_ERROR = re.compile(r"Failed: Timeout (\(?>|:)")


class Remedy(NamedTuple):
    """The action, error and number of retries that a flaky test's rule should have."""

    action: Action
    error: str | None
    reruns: int | None
    # The reason is worded to follow the action, as in "rerun, since retries help".
    reason: str


def choose_remedy(
    history: History, flakiness: Flakiness, forced_action: Action | None = None
) -> Remedy:
    """Choose the fields of a rule for these flakes. There must be at least one flake.

    `forced_action` replaces the action that would be chosen. Even so, a `mute` becomes a `rerun`
    if the flakes have no error pattern, because that `mute` would hide every failure.
    """
    patterns = findings.error_patterns(history, flakiness.flakes)
    commonest = next(filter(None, patterns), None)
    reruns = _reruns_needed(flakiness)
    action, reason = _choose_action(history, flakiness, reruns)
    if forced_action:
        action, reason = forced_action, "--action asks for it"
    if action is Action.MUTE and commonest is None:
        action = Action.RERUN
        reason = "its flakes give no error pattern, and a mute without one would hide every failure"
    if action is not Action.RERUN:
        return Remedy(action, commonest, None, reason)
    # Retries cannot hide a test that always fails, so a `rerun` rule can safely cover all the
    # errors that were seen.
    error = commonest
    if len(patterns) != 1:
        causes = dict.fromkeys(flake.cause for flake in reversed(flakiness.flakes))
        error = error_pattern(
            [failure for cause in causes for failure in history.causes.failures(cause)]
        )
    return Remedy(action, error, min(reruns, history.policy.most_reruns), reason)


def passed_only_alone(observation: Observation) -> bool:
    """Return whether the test failed in the suite, and then passed alone in a new process."""
    return bool(observation.fresh_attempts and observation.passed)


def _choose_action(history: History, flakiness: Flakiness, reruns: int) -> tuple[Action, str]:
    """Return the action and the reason for it. `reruns` is the number of retries needed."""
    flakes = flakiness.flakes
    of_all = f"of {plural(len(flakes), 'flake')}"
    fatal = sum(_crashed_or_hung(history, flake) for flake in flakes)
    if fatal > len(flakes) / 2:
        return Action.SKIP, f"it crashed or hung in {fatal} {of_all}"
    alone = sum(map(passed_only_alone, flakes))
    if alone > len(flakes) / 2:
        return Action.MUTE, f"it passed only when retried in a new process, in {alone} {of_all}"
    not_helped = sum(map(_failed_all_retries, flakes))
    if reruns > history.policy.most_reruns and not_helped:
        return Action.MUTE, f"retries did not help in {not_helped} {of_all}"
    if any(flake.passed for flake in flakes):
        return Action.RERUN, "retries help"
    return Action.RERUN, "more retries may help"


def _reruns_needed(flakiness: Flakiness) -> int:
    """Estimate how many retries would bring the test's failures down to `_TARGET_FAILURE_RATE`.

    A run fails if its first attempt and all N retries fail. The chance of that is the flake rate
    times the Nth power of the chance that a retry fails, and we solve for N. Retries in a new
    process are left out, because a rule's `reruns` are made in the same process.
    """
    flakes = flakiness.flakes
    failed_retries = sum(_failures_in_process(flake) - 1 for flake in flakes)
    passed_retries = sum(1 for flake in flakes if flake.passed and not flake.fresh_attempts)
    retries = failed_retries + passed_retries
    # There may be few retries to learn from, or none. We add one imaginary retry that fails as
    # often as the test's attempts do overall.
    overall_rate = (len(flakes) + failed_retries) / (flakiness.run_count + retries)
    retry_failure_rate = min((failed_retries + overall_rate) / (retries + 1), 0.99)
    estimate = math.ceil(
        math.log(_TARGET_FAILURE_RATE / flakiness.rate) / math.log(retry_failure_rate)
    )
    # If a flake failed all of its retries, the rule needs two more retries than that flake had.
    minimums = [_failures_in_process(flake) + 1 for flake in flakes if _failed_all_retries(flake)]
    return max(DEFAULT_RERUNS, estimate, *minimums)


def _crashed_or_hung(history: History, observation: Observation) -> bool:
    return any(
        failure.kind is FailureKind.CRASH or _TIMEOUT_ERROR.match(failure.error)
        for failure in history.causes.failures(observation.cause)
    )


def _failures_in_process(observation: Observation) -> int:
    """Return how many attempts failed in the run's own process, rather than in a new one."""
    fresh_failures = observation.fresh_attempts
    if passed_only_alone(observation):
        fresh_failures -= 1
    return observation.failed - fresh_failures


def _failed_all_retries(observation: Observation) -> bool:
    """Return whether the test was retried in the run's own process, and never passed there."""
    passed_in_process = observation.passed and not observation.fresh_attempts
    return _failures_in_process(observation) > 1 and not passed_in_process
