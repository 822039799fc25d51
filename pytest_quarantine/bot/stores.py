"""What `sync` asks of its target."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from pytest_quarantine.core import rules
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.formats.toml_editing import TomlFile
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.policy.steps import Change, RuleGroup, Step, describe_reason
from pytest_quarantine.project import editing
from pytest_quarantine.project.loading import Project


class Done(NamedTuple):
    """One write, made or planned."""

    word: str
    place: str
    rules: tuple[Rule, ...]
    evidence: tuple[str, ...]


class RuleStore(abc.ABC):
    def __init__(self, name: str, policy: Policy | None = None) -> None:
        self.name = name
        self.policy = policy
        self.notes: list[str] = []
        self.errors: list[str] = []

    @abc.abstractmethod
    def entries(self) -> list[RuleGroup]: ...

    def closed_entries(self) -> list[RuleGroup]:
        return []

    @abc.abstractmethod
    def holds(self, rule: Rule) -> bool:
        """Say whether one of the project's rules came from here."""

    @abc.abstractmethod
    def carry_out(
        self, steps: Sequence[Step], loaded: StoredHistory, for_real: bool
    ) -> list[Done]: ...


# FORMER MODULE: The bot's rules in a TOML file.


class FileStore(RuleStore):
    def __init__(self, file: TomlFile, base: str, here: Project) -> None:
        super().__init__(file.name, file.policy)
        self._file = file
        self._base = base
        self._action = here.settings.action

    def entries(self) -> list[RuleGroup]:
        return [RuleGroup(n, (self._as_read(rule),)) for n, rule in enumerate(self._file.rules)]

    def _as_read(self, rule: Rule) -> Rule:
        origin = rules.origin(rule)._replace(base=self._base)
        return dataclasses.replace(rule, action=rule.action or self._action, _origin=origin)

    def holds(self, rule: Rule) -> bool:
        return rules.origin(rule).source == self.name

    def carry_out(self, steps: Sequence[Step], loaded: StoredHistory, for_real: bool) -> list[Done]:
        # From the end, so that a deletion moves no rule that is still to be changed.
        for step in sorted(steps, key=lambda step: -step.entry.key if step.entry else 1):
            if for_real:
                self._write(step)
        return [Done(step.change, self._place(step), step.rules, step.evidence) for step in steps]

    def _place(self, step: Step) -> str:
        return str(rules.origin(step.entry.rules[0])) if step.entry else self.name

    def _write(self, step: Step) -> None:
        if step.entry is None:
            for rule, (_, seen) in zip(step.rules, step.flakiness, strict=True):
                test = editing.below(self._base, rule.test)
                reason = f"{describe_reason(seen)} when it was added"
                self._file.append(dataclasses.replace(rule, test=test, reason=reason))
        elif step.change is Change.RELEASE:
            self._file.delete(step.entry.key)
        else:
            self._file.change(step.entry.key, step.rules[0])
