"""Turn the changes to the single rules of a group into steps for the group.

The bot judges each test of a group by that test's own results. The rules of a group must agree in
every field but `test`, however. A healthy test is therefore released alone, and a test whose rule
must hide more, or less, than the others moves to a new group.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import release, steps
from pytest_quarantine.policy.remedy import RETRY_FIELDS
from pytest_quarantine.policy.rule_changes import RuleChange
from pytest_quarantine.policy.runs import History
from pytest_quarantine.policy.steps import RuleGroup, Step, StepKind


def plan_steps(
    history: History, group: RuleGroup, changes: Sequence[RuleChange], now: float, room: int
) -> list[Step]:
    """Return the steps for a group, given the change to each of its rules.

    At most `room` new groups are opened. The tests that do not fit wait for a later sync.
    """
    if not any(change.is_released for change in changes):
        return _change_steps(group, changes, room)
    # The whole group can be ready although one of its rules is not, as when a test was deleted.
    if whole_release := _release_step(history, group, changes, now):
        return [whole_release]
    released = [change for change in changes if change.is_released]
    staying = [change for change in changes if not change.is_released]
    release_step = _release_step(history, group, released, now)
    assert release_step is not None
    rest = group._replace(rules=tuple(change.rule for change in staying))
    return [release_step, *_change_steps(rest, staying, room)]


def _release_step(
    history: History, group: RuleGroup, changes: Sequence[RuleChange], now: float
) -> Step | None:
    """Return the step that releases these rules of the group, or None if they are not ready."""
    tests = [test for change in changes for test in change.tests]
    status = release.release_status(history, group.rules[0], tests, now, group.requested_at)
    if not status.is_ready:
        return None
    evidence = [steps.describe_progress(progress) for progress in status.platforms]
    if left := len(group.rules) - len(changes):
        evidence.append(f"the quarantine goes on for {plural(left, 'other test')}")
    return Step(StepKind.RELEASE, group, tuple(change.rule for change in changes), tuple(evidence))


def _change_steps(group: RuleGroup, changes: Sequence[RuleChange], room: int) -> list[Step]:
    """Return the steps that open groups for the rules that leave, and then change the group."""
    by_fields: dict[object, list[RuleChange]] = defaultdict(list)
    for change in changes:
        if not _can_be_shared(change):
            by_fields[tuple(sorted(change.fields.items()))].append(change)
    parts = sorted(by_fields.values(), key=len, reverse=True)
    applied = [change for change in changes if change.fields and _can_be_shared(change)]
    if sum(map(len, parts)) == len(changes) and len(parts) <= room + 1:
        # Every rule would leave, so the largest part keeps the group.
        applied, *parts = parts
    parts = parts[:room]
    if not (applied or parts):
        return []

    moved = {id(change.rule) for part in parts for change in part}
    fields = _strongest_fields(applied)
    staying = tuple(_changed(rule, fields) for rule in group.rules if id(rule) not in moved)
    evidence = _evidence(applied)
    if moved:
        evidence += (f"a different rule is needed for {plural(len(moved), 'test')}",)
    return [
        *(_move_step(group, part) for part in parts),
        Step(StepKind.CHANGE, group, staying, evidence),
    ]


def _can_be_shared(change: RuleChange) -> bool:
    """Return whether a change to one rule may be made to all the rules of its group.

    That is so if it only adds retries or platforms to a `rerun` rule. A retry hides no steady
    failure, and splitting the group for each such change would open an issue for nearly every test.
    """
    harmless = {*RETRY_FIELDS, "platforms"} if change.rule.action == Action.RERUN else set()
    return change.fields.keys() <= harmless


def _strongest_fields(changes: Sequence[RuleChange]) -> dict[str, Any]:
    """Combine changes that are equal, or that differ only in their retries and platforms."""
    fields: dict[str, Any] = {}
    for change in changes:
        for name, value in change.fields.items():
            if fields.setdefault(name, value) == value:
                continue
            if name == "platforms":
                fields[name] = tuple(dict.fromkeys((*fields[name], *value)))
            else:
                fields[name] = max(fields[name], value)
    return fields


def _move_step(group: RuleGroup, part: Sequence[RuleChange]) -> Step:
    moved = tuple(_changed(change.rule, {**change.fields, "issue": None}) for change in part)
    return Step(StepKind.OPEN, None, moved, _evidence(part), moved_from=group.key)


def _changed(rule: Rule, fields: Mapping[str, Any]) -> Rule:
    return dataclasses.replace(rule, **fields)


def _evidence(changes: Sequence[RuleChange]) -> tuple[str, ...]:
    """Return the evidence for the first of these changes, and say how many more there are."""
    if not changes:
        return ()
    more = [f"there is similar evidence for {plural(len(changes) - 1, 'more test')}"]
    return (*changes[0].evidence, *(more if len(changes) > 1 else ()))
