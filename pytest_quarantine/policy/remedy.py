"""Choose the mildest action that would have kept a test's flakes from failing the build.

A `rerun` rule still lets a real bug fail the build. A `mute` rule hides one error, and a `skip`
rule hides everything. So the bot tries every kind of retry before it mutes a test: first more
retries, then a retry in a new process, and then a wait before each retry.

`new_rules` uses the choice for a new rule, and `rule_changes` uses it when an existing rule has
proved too weak.
"""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

from pytest_quarantine.core.attempts import FailureKind
from pytest_quarantine.core.rules import DEFAULT_RERUNS
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import rule_errors
from pytest_quarantine.policy.findings import Flakiness
from pytest_quarantine.policy.runs import History, Observation

# These are the actions that the bot uses, from the mildest to the strongest.
ACTIONS_MILDEST_FIRST = (Action.RERUN, Action.MUTE, Action.SKIP)
# These are the fields in which a `rerun` rule says how to retry.
RETRY_FIELDS = ("reruns", "fresh_reruns", "rerun_delay")
# A `rerun` rule gets enough retries that at most this share of runs should fail all attempts.
_TARGET_FAILURE_RATE = 0.001
# This matches the error with which pytest-timeout ends a test that hangs.
_TIMEOUT_ERROR = re.compile(r"Failed: Timeout (\(?>|:)")


class Remedy(NamedTuple):
    """The action, error and retries that a flaky test's rule should have."""

    action: Action
    # The reason is worded to follow the action, as in "rerun, since retries help".
    reason: str
    error: str | None = None
    reruns: int | None = None
    fresh_reruns: int | None = None
    rerun_delay: float | None = None

    @property
    def rule_fields(self) -> dict[str, Any]:
        """The remedy as keyword arguments for a `Rule`."""
        return {name: getattr(self, name) for name in ("action", "error", *RETRY_FIELDS)}


def choose_remedy(
    history: History, flakiness: Flakiness, forced_action: Action | None = None, reruns: int = 0
) -> Remedy:
    """Choose the fields of a rule for these flakes. There must be at least one flake.

    `forced_action` replaces the action that would be chosen. Even so, a `mute` becomes a `rerun`
    if the flakes have no error pattern, because that `mute` would hide every failure.
    `reruns` is the number of retries that the test's rule has now, if there is such a rule.
    """
    retries = _choose_retries(history, flakiness)
    action, reason = _stronger_action(history, flakiness, reruns) or (Action.RERUN, retries.reason)
    if forced_action:
        action, reason = forced_action, "--action asks for it"
    if action is not Action.RERUN:
        error = rule_errors.error_to_hide(history, flakiness.flakes)
        if error or action is Action.SKIP:
            return Remedy(action, reason, error)
        reason = "its flakes give no error pattern, and a mute without one would hide every failure"
    error = rule_errors.error_to_retry(history, flakiness.flakes)
    return retries._replace(reason=reason, error=error)


def passed_only_alone(observation: Observation) -> bool:
    """Return whether the test failed in the suite, and then passed alone in a new process."""
    return bool(observation.fresh_attempts and observation.passed)


def outlasted_retries(observation: Observation) -> bool:
    """Return whether the test was retried, and failed every attempt."""
    return observation.failed > 1 and not observation.passed


def _stronger_action(
    history: History, flakiness: Flakiness, reruns: int
) -> tuple[Action, str] | None:
    """Return `skip` or `mute` and the reason for it, or None if retries are still worth trying."""
    flakes = flakiness.flakes
    fatal = sum(_crashed_or_hung(history, flake) for flake in flakes)
    if fatal > len(flakes) / 2:
        return Action.SKIP, f"it crashed or hung in {fatal} of {plural(len(flakes), 'flake')}"
    # A wait is the last thing that a `rerun` rule can try. If it has mostly helped, one failure
    # is not enough to give it up. A flake that did not get all the rule's retries proves nothing.
    # It may have had an error that the rule lacked, or the run may have used up `max_reruns`.
    waited = [flake for flake in flakes if flake.had_delay]
    in_vain = sum(
        outlasted_retries(flake) and _failures_in_process(flake) > reruns for flake in waited
    )
    if in_vain > 1 or in_vain > len(waited) / 2:
        of_all = f"of {plural(len(waited), 'flake')}"
        return Action.MUTE, f"even retries after a wait did not help in {in_vain} {of_all}"
    return None


def _choose_retries(history: History, flakiness: Flakiness) -> Remedy:
    """Return a remedy with the cheapest retries that may be enough, and with no error yet."""
    flakes, policy = flakiness.flakes, history.policy
    of_all = f"of {plural(len(flakes), 'flake')}"
    alone = [flake for flake in flakes if passed_only_alone(flake)]
    needed = _reruns_needed(flakiness)
    reruns = min(needed, policy.most_reruns)
    if len(alone) > len(flakes) / 2:
        # More retries in the same process would only cost time.
        reruns = min(DEFAULT_RERUNS, reruns)
    elif needed <= policy.most_reruns or not any(map(_failed_all_retries, flakes)):
        has_helped = any(flake.passed for flake in flakes)
        reason = "retries help" if has_helped else "more retries may help"
        return Remedy(Action.RERUN, reason, reruns=reruns)

    fresh_reruns = max((flake.fresh_attempts for flake in alone), default=1)
    if outlasted := sum(map(outlasted_retries, flakes)):
        reason = f"a wait or a new process may help where retries did not, in {outlasted} {of_all}"
        return Remedy(Action.RERUN, reason, None, reruns, fresh_reruns, policy.rerun_delay)
    reason = f"it passed when retried in a new process, in {len(alone)} {of_all}"
    return Remedy(Action.RERUN, reason, None, reruns, fresh_reruns)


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
