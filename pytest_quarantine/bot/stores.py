"""Define how the bot reads and changes a list of rules, and implement that for a TOML file.

`bot.sync` works only with the `RuleStore` interface. `FileStore` is in this module, and the store
for an issue tracker is in `bot.issue_store`.
"""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats.toml_editing import TomlFile
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.policy.steps import RuleGroup, Step, StepKind, describe_flake_count
from pytest_quarantine.project import editing


class SyncEdit(NamedTuple):
    """One edit that a sync has made, or would make with `--apply`."""

    # The kind is `open`, `reopen`, `change`, `release` or `comment`.
    kind: str
    # This is an issue's URL or a place in a file. It is empty for an issue that is only planned.
    place: str
    rules: tuple[Rule, ...]
    # These lines tell people why the edit is made.
    evidence: tuple[str, ...]


class RuleStore(abc.ABC):
    """A list of rules that the bot keeps up to date.

    The policy changes rules in groups. A group is one issue, or one `[[rule]]` table in a file.
    """

    def __init__(self, name: str, policy: Policy | None = None) -> None:
        self.name = name
        # This is the list's own `[policy]` table, if the list has one.
        self.policy = policy
        # `carry_out` adds to these two lists. Only an error makes the command exit with 1.
        self.warnings: list[str] = []
        self.errors: list[str] = []

    @abc.abstractmethod
    def open_groups(self) -> list[RuleGroup]:
        """Return the groups that are in the list now. Every rule in them has an action."""

    def closed_groups(self) -> list[RuleGroup]:
        """Return the groups that have been closed. Only a tracker remembers such groups."""
        return []

    @abc.abstractmethod
    def is_source_of(self, rule: Rule) -> bool:
        """Say whether one of the project's rules was read from this list."""

    @abc.abstractmethod
    def carry_out(
        self, steps: Sequence[Step], stored: StoredHistory, apply: bool
    ) -> list[SyncEdit]:
        """Return the edits that the policy's steps lead to, and make them if `apply` is set."""


class FileStore(RuleStore):
    """Keep the bot's rules in a TOML file. The key of a group is the index of its one rule."""

    def __init__(self, file: TomlFile, path_prefix: str, default_action: Action) -> None:
        """`path_prefix` is the way from the file's folder to the rootdir, such as `lib/`."""
        super().__init__(file.name, file.policy)
        self._file = file
        self._path_prefix = path_prefix
        self._default_action = default_action

    def open_groups(self) -> list[RuleGroup]:
        return [
            RuleGroup(index, (self._as_a_run_reads_it(rule),))
            for index, rule in enumerate(self._file.rules)
        ]

    def is_source_of(self, rule: Rule) -> bool:
        return rules.origin(rule).source == self.name

    def carry_out(
        self, steps: Sequence[Step], stored: StoredHistory, apply: bool
    ) -> list[SyncEdit]:
        if apply:
            # We edit existing rules from the last to the first, so that a deletion does not move a
            # rule that is still to be edited. New rules are appended after that.
            for step in sorted(steps, key=lambda step: -step.group.key if step.group else 1):
                try:
                    self._write_step(step)
                except InputError as error:
                    self.errors.append(
                        f"the rule for {step.rules[0].test} was not written: {error}"
                    )
        return [
            SyncEdit(step.kind, self._place_of(step), step.rules, step.evidence) for step in steps
        ]

    def _as_a_run_reads_it(self, rule: Rule) -> Rule:
        """Return a rule of the file with the default action and the path prefix filled in."""
        origin = rules.origin(rule)._replace(base=self._path_prefix)
        action = rule.action or self._default_action
        return dataclasses.replace(rule, action=action, _origin=origin)

    def _place_of(self, step: Step) -> str:
        return str(rules.origin(step.group.rules[0])) if step.group else self.name

    def _write_step(self, step: Step) -> None:
        if step.group is None:
            for rule, (_, flakiness) in zip(step.rules, step.flakiness_by_test, strict=True):
                test = editing.prefix_selector(self._path_prefix, rule.test)
                reason = f"{describe_flake_count(flakiness)} when it was added"
                self._file.append(dataclasses.replace(rule, test=test, reason=reason))
        elif step.kind is StepKind.RELEASE:
            self._file.delete(step.group.key)
        else:
            self._file.change(step.group.key, step.rules[0])
