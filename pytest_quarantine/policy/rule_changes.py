"""Plan the next change to an existing managed rule.

`decide` makes a `RuleChangePlanner` for each open group that the bot may change. The planner can:

- widen the rule to another platform on which the test has flaked;
- step it up to more retries, more errors or a stronger action, if flakes got past it;
- step it down from `skip` to `mute`, once the test has been passing its probes;
- release it, once the test is healthy.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from pytest_quarantine.core.matching import spells_out
from pytest_quarantine.core.rules import DEFAULT_RERUNS, Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import findings, release, steps
from pytest_quarantine.policy.findings import Flakiness, SingleTestHistory
from pytest_quarantine.policy.remedy import (
    ACTIONS_MILDEST_FIRST,
    Remedy,
    choose_remedy,
    passed_only_alone,
)
from pytest_quarantine.policy.runs import (
    ALL_RUNS,
    History,
    Observation,
    observations_in,
    platform_of,
)
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.policy.steps import RuleGroup, Step, StepKind


class RuleChangePlanner:
    """Works out the step, if any, for one open rule group. Call `plan` only once."""

    def __init__(
        self, history: History, group: RuleGroup, tests: Sequence[SingleTestHistory], now: float
    ) -> None:
        self._history = history
        self._group = group
        self._rule = group.rules[0]
        self._tests = tests
        self._now = now
        policy = history.policy
        # Only a flake after this time can trigger a change. The time is at most `release_days`
        # ago. Otherwise, the old flakes of a rule that has just stepped down would step it up.
        self._recent_since = now - min(policy.window_days, policy.release_days or 1) * DAY
        # This maps each field of the rule that is to change to its new value.
        self._changes: dict[str, Any] = {}
        self._evidence: list[str] = []

    def plan(self, forced_action: Action | None, overlapping_rules: Sequence[Rule]) -> Step | None:
        """Return the step for the group, or None if the group should stay as it is.

        `overlapping_rules` are the rules outside this group that name any of its tests. If there
        is a `forced_action`, the rule is not stepped up.
        """
        group = self._group
        recent_failures = [
            failure for test in self._tests for failure in test.failures_since(self._recent_since)
        ]
        if recent_failures and self._may_hide_more():
            self._widen(overlapping_rules)
            if not forced_action and any(map(_needs_stronger_rule, recent_failures)):
                self._step_up()
        if not self._changes and not self._failed_too_recently(recent_failures):
            status = release.release_status(
                self._history, self._rule, self._tests, self._now, group.requested_at
            )
            self._evidence += map(steps.describe_progress, status.platforms)
            if status.is_ready:
                return Step(StepKind.RELEASE, group, group.rules, tuple(self._evidence))
            if status.is_stable and self._rule.action == Action.SKIP:
                self._changes["action"] = Action.MUTE
                self._evidence.append("mute, since a release needs passes in ordinary runs too")
        if not self._changes:
            return None
        new_rules = tuple(dataclasses.replace(rule, **self._changes) for rule in group.rules)
        return Step(StepKind.CHANGE, group, new_rules, tuple(self._evidence))

    def _may_hide_more(self) -> bool:
        """Return whether it is safe to widen the rule or to step it up.

        Each rule must name a single test, because one test's flakes are no reason to hide more
        failures of a whole class or file. The rule must have no `versions`, and none of the tests
        may look broken.
        """
        rules, tests = self._group.rules, self._tests
        if len(tests) > len(rules) or self._rule.versions:
            return False
        if not all(any(spells_out(rule, test.id) for rule in rules) for test in tests):
            return False
        return not any(test.may_be_broken(test.streaks()) for test in tests)

    def _failed_too_recently(self, recent_failures: Sequence[Observation]) -> bool:
        """Return whether a recent failure already rules a release out.

        This is a shortcut that saves measuring the progress of a test that is still flaky. It does
        not apply to a rule with `versions`, since the failure may have been with other versions.
        """
        history = self._history
        if not history.policy.release_days or self._rule.versions:
            return False
        counted_runs = history.runs_on_platforms(self._rule.platforms) & ~history.outages
        return bool(observations_in(recent_failures[-1:], counted_runs))

    def _flakiness_in(self, runs: int) -> Flakiness:
        return findings.combine_flakiness(test.flakiness(self._now, runs) for test in self._tests)

    def _recent_flakes(self, flakiness: Flakiness) -> list[Observation]:
        start = self._history.first_run_after(self._recent_since)
        return [flake for flake in flakiness.flakes if flake.run >= start]

    def _widen(self, overlapping_rules: Sequence[Rule]) -> None:
        """Add the platforms that have no rule yet and had a recent flake with this rule's error."""
        history, rule = self._history, self._rule
        uncovered_runs = ALL_RUNS
        for existing in (rule, *overlapping_rules):
            uncovered_runs &= ~history.runs_on_platforms(existing.platforms)
        flakiness = self._flakiness_in(uncovered_runs)
        flakes = [
            flake
            for flake in self._recent_flakes(flakiness)
            if findings.is_covered(history, flake, rule.error)
        ]
        # One flake is enough for a rule that hides little. A `skip`, or a `mute` with no error,
        # hides every failure, so it needs as many flakes as a new rule would.
        hides_little = rule.action == Action.RERUN or (rule.action == Action.MUTE and rule.error)
        if not (hides_little or flakiness.meets_policy(history)):
            return
        added = sorted({platform_of(history.runs[flake.run].tags) for flake in flakes} - {""})
        if added:
            self._changes["platforms"] = (*rule.platforms, *added)
            self._evidence.append(
                f"it also had {plural(len(flakes), 'flake')}{steps.on_platforms(*added)}"
            )

    def _step_up(self) -> None:
        """Make the rule stronger if recent flakes got past it."""
        history, rule = self._history, self._rule
        platforms = self._changes.get("platforms", rule.platforms)
        flakiness = self._flakiness_in(history.runs_on_platforms(platforms))
        runs_with_rule = 0
        for test in self._tests:
            runs_with_rule |= history.runs_with_rule(test.id)
        missed = [
            flake
            for flake in self._recent_flakes(flakiness)
            if _needs_stronger_rule(flake) and runs_with_rule >> flake.run & 1
        ]
        if not missed or rule.action == Action.SKIP:
            return
        # If the missed flakes all have other errors, a `rerun` rule is extended to those errors.
        # A `mute` rule never is, because it would then hide a failure that may be real.
        error = rule.error
        has_other_errors = not any(findings.is_covered(history, flake, error) for flake in missed)
        if has_other_errors and rule.action == Action.RERUN and flakiness.meets_policy(history):
            error = self._changes["error"] = choose_remedy(history, flakiness, Action.RERUN).error
            self._evidence.append(
                f"{steps.describe_flakes(flakiness)}, some with an error that the rule missed"
            )
        # If a missed flake matches the error, the action or the number of retries may be too weak.
        covered = tuple(
            flake for flake in flakiness.flakes if findings.is_covered(history, flake, error)
        )
        if not set(covered).isdisjoint(missed):
            self._apply_if_stronger(choose_remedy(history, flakiness._replace(flakes=covered)))
        if self._changes.get("error", "") == rule.error:
            del self._changes["error"]
        if self._changes.keys() - {"platforms"}:
            last_missed = history.runs[max(flake.run for flake in missed)].started
            self._evidence.append(
                f"despite the rule, {plural(len(missed), 'flake')} failed the run or passed only "
                f"in a new process, most recently on {steps.format_date(last_missed)}"
            )

    def _apply_if_stronger(self, remedy: Remedy) -> None:
        """Change the rule to the remedy if the remedy has a stronger action or more retries."""
        rule = self._rule
        reruns = DEFAULT_RERUNS if rule.reruns is None else rule.reruns
        strength = ACTIONS_MILDEST_FIRST.index
        if strength(remedy.action) > strength(Action(rule.action)):
            self._changes |= {"action": remedy.action, "reruns": None, "error": remedy.error}
            self._evidence.append(f"{remedy.action}, since {remedy.reason}")
        elif rule.action == remedy.action == Action.RERUN and (remedy.reruns or 0) > reruns:
            self._changes["reruns"] = remedy.reruns
            self._evidence.append(f"{remedy.reruns} retries instead of {reruns}")


def _needs_stronger_rule(observation: Observation) -> bool:
    """Return whether the test failed the run, or passed only on a retry in a new process."""
    return observation.fails_run or passed_only_alone(observation)
