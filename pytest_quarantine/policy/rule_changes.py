"""Plan the next change to one existing managed rule.

`decide` makes a `RuleChangePlanner` for each rule that the bot may change. The planner can:

- widen the rule to another platform on which the test has flaked;
- widen its error, or step it up to more retries or a stronger action, if flakes got past it;
- step it down from `skip` to `mute`, once the test has been passing its probes;
- release it, once the test is healthy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core.matching import spells_out
from pytest_quarantine.core.rules import DEFAULT_RERUNS, Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import findings, release, rule_errors, steps
from pytest_quarantine.policy.findings import Flakiness, SingleTestHistory
from pytest_quarantine.policy.remedy import (
    ACTIONS_MILDEST_FIRST,
    choose_remedy,
    passed_only_alone,
)
from pytest_quarantine.policy.runs import (
    ALL_RUNS,
    History,
    Observation,
    observations_in,
    platform_of,
    runs_since,
)
from pytest_quarantine.policy.settings import DAY


class RuleChange(NamedTuple):
    """What should happen to one rule. If it is not released and no field changes, nothing does."""

    rule: Rule
    # These are the recorded tests that the rule names.
    tests: Sequence[SingleTestHistory]
    # This maps each field that is to change to its new value.
    fields: Mapping[str, Any] = {}
    evidence: Sequence[str] = ()
    is_released: bool = False


class RuleChangePlanner:
    """Works out what should happen to one rule. Call `plan` only once."""

    def __init__(
        self, history: History, rule: Rule, tests: Sequence[SingleTestHistory], now: float
    ) -> None:
        self._history = history
        self._rule = rule
        self._tests = tests
        self._now = now
        policy = history.policy
        # Only a flake after this time can trigger a change. The time is at most `release_days`
        # ago. Otherwise, the old flakes of a rule that has just stepped down would step it up.
        self._recent_since = now - min(policy.window_days, policy.release_days or 1) * DAY
        # This maps each field of the rule that is to change to its new value.
        self._changes: dict[str, Any] = {}
        self._evidence: list[str] = []

    def plan(
        self, forced_action: Action | None, overlapping_rules: Sequence[Rule], requested_at: float
    ) -> RuleChange:
        """Return the change to the rule.

        `overlapping_rules` are the other rules that name any of its tests. If there is a
        `forced_action`, the rule is not stepped up. Passes before the time `requested_at` do not
        count toward a release.
        """
        rule, tests = self._rule, self._tests
        recent_failures = [
            failure for test in tests for failure in test.failures_since(self._recent_since)
        ]
        if recent_failures and self._may_hide_more():
            self._add_platforms(overlapping_rules)
            if rule.action != Action.SKIP and any(map(self._got_past_rule, recent_failures)):
                self._catch_missed_flakes(forced_action)
        if not self._changes and not self._failed_too_recently(recent_failures):
            status = release.release_status(self._history, rule, tests, self._now, requested_at)
            if status.is_ready:
                return RuleChange(rule, tests, is_released=True)
            if status.is_stable and rule.action == Action.SKIP:
                self._changes["action"] = Action.MUTE
                self._evidence += map(steps.describe_progress, status.platforms)
                self._evidence.append("mute, since a release needs passes in ordinary runs too")
        return RuleChange(rule, tests, self._changes, self._evidence)

    def _may_hide_more(self) -> bool:
        """Return whether it is safe to widen the rule or to step it up.

        The rule must name a single test, because one test's flakes are no reason to hide more
        failures of a whole class or file. The rule must have no `versions`, and the test must not
        look broken.
        """
        test, *others = self._tests
        if others or self._rule.versions or not spells_out(self._rule, test.id):
            return False
        return not test.may_be_broken(test.streaks())

    def _got_past_rule(self, failure: Observation) -> bool:
        """Return whether the test failed the run, or needed a new process, although it had a rule.

        A failure that the rule has since been changed to mute does not count.
        """
        history, rule = self._history, self._rule
        if not (failure.fails_run or (passed_only_alone(failure) and not rule.fresh_reruns)):
            return False
        if rule.action == Action.MUTE and findings.is_covered(history, failure, rule.error):
            return False
        return bool(history.runs_with_rule(self._tests[0].id) >> failure.run & 1)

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

    def _add_platforms(self, overlapping_rules: Sequence[Rule]) -> None:
        """Add the platforms that have no rule yet and had a recent flake with this rule's error."""
        history, rule = self._history, self._rule
        uncovered_runs = ALL_RUNS
        for existing in (rule, *overlapping_rules):
            uncovered_runs &= ~history.runs_on_platforms(existing.platforms)
        # As for a new rule, flakes from before a platform's last rule ended do not count.
        start = (history.runs_with_rule(self._tests[0].id) & uncovered_runs).bit_length()
        flakiness = self._flakiness_in(runs_since(uncovered_runs, start))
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

    def _catch_missed_flakes(self, forced_action: Action | None) -> None:
        """Widen the rule's error or make the rule stronger, if recent flakes got past it."""
        history, rule = self._history, self._rule
        platforms = self._changes.get("platforms", rule.platforms)
        flakiness = self._flakiness_in(history.runs_on_platforms(platforms))
        missed = list(filter(self._got_past_rule, self._recent_flakes(flakiness)))
        if not all(findings.is_covered(history, flake, rule.error) for flake in missed):
            self._widen_error(flakiness, missed)
        # If a missed flake matches the error, the action or the retries may be too weak.
        error = self._changes.get("error", rule.error)
        if not forced_action and any(
            findings.is_covered(history, flake, error) for flake in missed
        ):
            covered = tuple(
                flake for flake in flakiness.flakes if findings.is_covered(history, flake, error)
            )
            self._apply_if_stronger(flakiness._replace(flakes=covered))
        if self._changes.keys() - {"platforms"}:
            last_missed = history.runs[max(flake.run for flake in missed)].started
            self._evidence.append(
                f"despite the rule, {plural(len(missed), 'flake')} failed the run or passed only "
                f"in a new process, most recently on {steps.format_date(last_missed)}"
            )

    def _widen_error(self, flakiness: Flakiness, missed: Sequence[Observation]) -> None:
        """Widen the rule's error, if the flakes justify that and it catches a missed flake.

        A `rerun` rule can be extended to other kinds of error. A `mute` rule never is, because it
        would then hide a failure that may be real.
        """
        history, old = self._history, self._rule.error
        assert old is not None
        if self._rule.action == Action.RERUN and flakiness.meets_policy(history):
            new = rule_errors.error_to_retry(history, flakiness.flakes, old)
        else:
            new = rule_errors.widen_error(history, old, flakiness.flakes)
        if any(
            findings.is_covered(history, flake, new)
            and not findings.is_covered(history, flake, old)
            for flake in missed
        ):
            self._changes["error"] = new
            self._evidence.append(
                f"{steps.describe_flakes(flakiness)}, some with an error or a value "
                "that the rule missed"
            )

    def _apply_if_stronger(self, flakiness: Flakiness) -> None:
        """Take the action that these flakes need if it is stronger, or else any further retries."""
        rule = self._rule
        reruns = DEFAULT_RERUNS if rule.reruns is None else rule.reruns
        remedy = choose_remedy(self._history, flakiness, reruns=reruns)
        strength = ACTIONS_MILDEST_FIRST.index
        if strength(remedy.action) > strength(Action(rule.action)):
            self._changes |= remedy.rule_fields
            self._evidence.append(f"{remedy.action}, since {remedy.reason}")
        elif rule.action == remedy.action == Action.RERUN:
            if (remedy.reruns or 0) > reruns:
                self._changes["reruns"] = remedy.reruns
                self._evidence.append(f"{remedy.reruns} retries instead of {reruns}")
            added = []
            if (remedy.fresh_reruns or 0) > (rule.fresh_reruns or 0):
                self._changes["fresh_reruns"] = remedy.fresh_reruns
                added.append("a retry in a new process")
            if (remedy.rerun_delay or 0) > (rule.rerun_delay or 0):
                self._changes["rerun_delay"] = remedy.rerun_delay
                added.append(f"a wait of {remedy.rerun_delay} s before each retry")
            if added:
                self._evidence.append(f"{' and '.join(added)}, since {remedy.reason}")
