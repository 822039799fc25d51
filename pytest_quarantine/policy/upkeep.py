"""What becomes of a rule that is in force: it is widened, stepped up or down, or released."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from pytest_quarantine.core.matching import spells_out
from pytest_quarantine.core.rules import DEFAULT_RERUNS, Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import findings, release, remedy, steps
from pytest_quarantine.policy.findings import Case, Flakiness
from pytest_quarantine.policy.runs import History, Observation, among, platform_of
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.policy.steps import Change, Review, RuleGroup, Step


def review(history: History, entry: RuleGroup, cases: Sequence[Case], now: float) -> Review:
    return Review(
        tuple(case.test for case in cases),
        findings.pooled(case.flakiness(now) for case in cases),
        release.release_status(history, entry.rules[0], cases, now, entry.since),
        tuple(streak for case in cases for streak in case.streaks()),
    )


def _was_unhelped(seen: Observation) -> bool:
    return seen.red or remedy.passed_only_alone(seen)


class Upkeep:
    def __init__(
        self, history: History, entry: RuleGroup, cases: Sequence[Case], now: float
    ) -> None:
        self._history = history
        self._entry = entry
        self._rule = entry.rules[0]
        self._cases = cases
        self._now = now
        policy = history.policy
        # Flakes count from here: never from so far back that they could undo a step down.
        self._start = now - min(policy.window_days, policy.release_days or 1) * DAY
        self._changes: dict[str, Any] = {}
        self._evidence: list[str] = []

    def step(self, forced: Action | None, elsewhere: Sequence[Rule]) -> Step | None:
        """`elsewhere` are other entries' rules for the same tests."""
        history, entry, cases = self._history, self._entry, self._cases
        lately = [each for case in cases for each in case.failures_since(self._start)]
        # Evidence about one test must not loosen a rule for its whole class or file.
        is_exact = len(cases) <= len(entry.rules) and not self._rule.versions
        is_exact &= all(any(spells_out(rule, case.test) for rule in entry.rules) for case in cases)
        if lately and is_exact and not any(case.may_be_broken(case.streaks()) for case in cases):
            self._widen(elsewhere)
            if not forced and any(map(_was_unhelped, lately)):
                self._step_up()
        counted = history.where(self._rule.platforms) & ~history.outages
        has_failed = history.policy.release_days and among(lately[-1:], counted)
        if not (self._changes or (has_failed and not self._rule.versions)):
            standing = release.release_status(history, self._rule, cases, self._now, entry.since)
            self._evidence += map(steps.describe_progress, standing.platforms)
            if standing.is_ready:
                return Step(Change.RELEASE, entry, entry.rules, tuple(self._evidence))
            if standing.is_quiet and self._rule.action == Action.SKIP:
                self._changes["action"] = Action.MUTE
                self._evidence.append("mute, so that it can prove itself among the other tests")
        if not self._changes:
            return None
        changed = tuple(dataclasses.replace(rule, **self._changes) for rule in entry.rules)
        return Step(Change.CHANGE, entry, changed, tuple(self._evidence))

    def _recent(self, seen: Flakiness) -> list[Observation]:
        start = self._history.after(self._start)
        return [each for each in seen.flakes if each.run >= start]

    def _widen(self, elsewhere: Sequence[Rule]) -> None:
        history, rule = self._history, self._rule
        outside = -1
        for each in (rule, *elsewhere):
            outside &= ~history.where(each.platforms)
        seen = findings.pooled(case.flakiness(self._now, outside) for case in self._cases)
        same = [
            each for each in self._recent(seen) if findings.is_covered(history, each, rule.error)
        ]
        # To hide every failure, as a skip does whatever its error, takes a new rule's evidence.
        hides_little = rule.action == Action.RERUN or (rule.action == Action.MUTE and rule.error)
        if same and (hides_little or seen.is_enough(history)):
            added = sorted({platform_of(history.runs[each.run].tags) for each in same} - {""})
            if added:
                self._changes["platforms"] = (*rule.platforms, *added)
                self._evidence.append(
                    f"also {plural(len(same), 'flake')}{steps.on_platforms(*added)}"
                )

    def _step_up(self) -> None:
        history, rule = self._history, self._rule
        there = history.where(self._changes.get("platforms", rule.platforms))
        seen = findings.pooled(case.flakiness(self._now, there) for case in self._cases)
        ruled = 0
        for case in self._cases:
            ruled |= history.ruled(case.test)
        unhelped = [
            each for each in self._recent(seen) if _was_unhelped(each) and ruled >> each.run & 1
        ]
        if not unhelped or rule.action == Action.SKIP:
            return
        error = rule.error
        is_other = not any(findings.is_covered(history, each, error) for each in unhelped)
        if is_other and rule.action == Action.RERUN and seen.is_enough(history):
            error = self._changes["error"] = remedy.choose(history, seen, Action.RERUN).error
            self._evidence.append(
                f"{steps.describe_flakes(seen)}, also with an error that it did not cover"
            )
        covered = tuple(each for each in seen.flakes if findings.is_covered(history, each, error))
        if not set(covered).isdisjoint(unhelped):
            self._strengthen(remedy.choose(history, seen._replace(flakes=covered)))
        if self._changes.get("error", "") == rule.error:
            del self._changes["error"]
        if self._changes.keys() - {"platforms"}:
            last = history.runs[max(each.run for each in unhelped)].started
            self._evidence.append(
                f"its rule did not clear {plural(len(unhelped), 'flake')}, "
                f"the last on {steps.format_date(last)}"
            )

    def _strengthen(self, wanted: remedy.Remedy) -> None:
        rule = self._rule
        has = DEFAULT_RERUNS if rule.reruns is None else rule.reruns
        if remedy.LADDER.index(wanted.action) > remedy.LADDER.index(Action(rule.action)):
            self._changes |= {"action": wanted.action, "reruns": None, "error": wanted.error}
            self._evidence.append(f"{wanted.action}, since {wanted.why}")
        elif rule.action == wanted.action == Action.RERUN and (wanted.reruns or 0) > has:
            self._changes["reruns"] = wanted.reruns
            self._evidence.append(f"{wanted.reruns} retries in place of {has}")
