"""Decide what `add` does to a list: which rules are new, and which existing rules change.

A test that already has a rule for a failure should not get a second one when the same failure comes
back with other values, or on another platform. Its rule is widened instead. Each test is decided on
its own, so one test's new value never widens the rule of another, even if the two are stored as
one group.
"""

from __future__ import annotations

import dataclasses
import datetime
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core import conditions, error_patterns, rules
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action


class SeenFailure(NamedTuple):
    """How and where one test failed in one run."""

    # This selector names the test, and starts at the rootdir.
    test: str
    # This is an exact pattern. It is None if nothing is known of the error.
    error: str | None
    tags: frozenset[str]
    # These are the versions of the installed packages, as far as they are known.
    packages: Mapping[str, str] = {}


class WantedRule(NamedTuple):
    """A rule that the list should have, in this form or as a part of a wider rule."""

    rule: Rule
    # The rule was derived from this failure. It is None if the user named the test.
    failure: SeenFailure | None = None


class Edit(NamedTuple):
    """A rule as it should stand in the list."""

    rule: Rule
    # This is the rule that it replaces or equals, and that rule's index. A new rule has neither.
    old: Rule | None = None
    old_index: int | None = None


def plan_edits(
    listed: Sequence[Rule],
    wanted: Iterable[WantedRule],
    given_fields: Collection[str],
    default_action: Action,
    today: datetime.date,
) -> list[Edit]:
    """Return one edit for each rule of the list that is needed to give it the `wanted` rules.

    `given_fields` are the fields for which the user gave a value. An existing rule takes those
    values, and keeps its other fields. If it has expired and no new date is given, it loses its
    date, so that it applies again.
    """
    planner = _Planner(given_fields, default_action)
    planned = list(listed)
    indexes_by_test: dict[object, list[int]] = defaultdict(list)
    for index, rule in enumerate(listed):
        indexes_by_test[rules.scope(rule)[0]].append(index)
    touched: dict[int, None] = {}
    for each in wanted:
        indexes = indexes_by_test[rules.scope(each.rule)[0]]
        if found := planner.best_fit({index: planned[index] for index in indexes}, each):
            index, changes = found
            if each.rule.expires is None and rules.has_expired(planned[index], today):
                changes["expires"] = None
            planned[index] = dataclasses.replace(planned[index], **changes)
        else:
            index = len(planned)
            indexes.append(index)
            planned.append(each.rule)
        touched[index] = None
    return [
        Edit(planned[index], listed[index], index) if index < len(listed) else Edit(planned[index])
        for index in touched
    ]


class _Planner:
    """Finds the existing rule that can do the job of a wanted one."""

    def __init__(self, given_fields: Collection[str], default_action: Action) -> None:
        self._given = given_fields
        self._default_action = default_action

    def best_fit(
        self, own_rules: Mapping[int, Rule], wanted: WantedRule
    ) -> tuple[int, dict[str, Any]] | None:
        """Return the index of the test's rule that needs the least change, and its new values."""
        fits = {
            index: changes
            for index, rule in own_rules.items()
            if (changes := self._new_conditions(rule, wanted)) is not None
        }
        if not fits:
            return None

        def distance(index: int) -> tuple[bool, bool, bool]:
            has_other_action = self._action(own_rules[index]) != self._action(wanted.rule)
            return "platforms" in fits[index], has_other_action, "error" in fits[index]

        best = min(fits, key=distance)
        copied = (name for name in self._given if name not in ("platforms", "error", "versions"))
        return best, {name: getattr(wanted.rule, name) for name in copied} | fits[best]

    def _new_conditions(self, existing: Rule, wanted: WantedRule) -> dict[str, Any] | None:
        """Return the new `error` and `platforms` that `existing` needs, or None if it is unfit."""
        rule, failure = wanted
        if rules.scope(existing) == rules.scope(rule):
            return {}
        if failure is None or existing.params != rule.params:
            return None
        if not self._fits_versions(existing, rule, failure):
            return None
        missing = self._missing_platforms(existing, rule, failure)
        if missing is None or (missing and not self._may_reach_further(existing, rule)):
            return None
        if not missing and self._action(existing) == self._action(rule) == Action.SKIP:
            # A skip rule applies whatever its error is, so one is enough.
            return {}
        changes: dict[str, Any] = {"platforms": (*existing.platforms, *missing)} if missing else {}
        if existing.error != rule.error:
            error = None if "error" in self._given else widened_error(existing.error, rule.error)
            if error is None:
                return None
            if error != existing.error:
                changes["error"] = error
        return changes

    def _fits_versions(self, existing: Rule, rule: Rule, failure: SeenFailure) -> bool:
        if "versions" in self._given:
            return set(existing.versions) == set(rule.versions)
        installed = conditions.version_lookup(failure.packages)
        return conditions.versions_hold(tuple(existing.versions), installed)

    def _missing_platforms(
        self, existing: Rule, rule: Rule, failure: SeenFailure
    ) -> list[str] | None:
        """Return the platforms that `existing` lacks, or None if we have no name for them."""
        platforms = tuple(existing.platforms)
        if "platforms" in self._given:
            return [
                platform
                for platform in rule.platforms
                if not conditions.platforms_hold(platforms, frozenset(platform.split("+")))
            ]
        if conditions.platforms_hold(platforms, failure.tags):
            return []
        return list(rule.platforms) or None

    def _may_reach_further(self, existing: Rule, rule: Rule) -> bool:
        """Say whether the action of `existing` is the right one for another platform too."""
        if self._action(existing) == self._action(rule):
            return True
        # Without `--action`, a rule keeps its own. But we stop no test that we were not told to.
        return "action" not in self._given and self._action(existing) != Action.SKIP

    def _action(self, rule: Rule) -> str:
        return rule.action or self._default_action


def widened_error(existing: str | None, seen: str | None) -> str | None:
    """Return a rule's error, widened as far as the exact pattern `seen` needs, or None.

    The result is None if `seen` is another failure altogether. It is also None unless the rule's
    error is exact, because a person chose any other error, and it may hide more than was seen.
    """
    if not (existing and seen and error_patterns.is_exact(existing)):
        return None
    return error_patterns.widen(existing, seen)
