"""Define how the bot reads and changes a list of rules, and implement that for a TOML file.

`bot.sync` works only with the `RuleStore` interface. `FileStore` is in this module, and the store
for an issue tracker is in `bot.issue_store`.
"""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats.toml_editing import TomlFile, check_writable
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy.findings import combine_flakiness
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.policy.steps import RuleGroup, Step, StepKind, describe_flake_count
from pytest_quarantine.project import editing


class SyncEdit(NamedTuple):
    """One edit that a sync has made, or would make with `--apply`."""

    # For a rule, the kind is `open`, `reopen`, `change`, `release`, `comment` or `notify`. For an
    # issue about broken tests, it is `report`, `update` or `close`.
    kind: str
    # This is an issue's URL or a place in a file. It is empty for an issue that is only planned.
    place: str
    rules: tuple[Rule, ...]
    # These lines tell people why the edit is made.
    evidence: tuple[str, ...]


class RuleStore(abc.ABC):
    """A list of rules that the bot keeps up to date.

    The policy changes rules in groups. A group is one issue, or the rule for one test in a file.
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
    """Keep the bot's rules in a TOML file. The key of a group is the index of its one rule.

    A table for several tests is a group for each of them, so one test's flakes never make the rule
    of another test stronger. A test whose rule changes moves to a table of its own.
    """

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
            self._write_steps(steps)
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

    def _write_steps(self, steps: Sequence[Step]) -> None:
        changes = {}
        released = []
        for step in steps:
            if step.group is None:
                with self._continue_after_failure(step):
                    self._file.append_group(self._new_rules(step))
            elif step.kind is StepKind.RELEASE:
                released.append(step.group.key)
            else:
                with self._continue_after_failure(step):
                    check_writable(step.rules)
                    rule, *joining = step.rules
                    tests = [
                        editing.prefix_selector(self._path_prefix, new.test) for new in joining
                    ]
                    self._file.add_to_group(step.group.key, tests)
                    changes[step.group.key] = rule
        # The changes are made together, so that tests which get the same change stay in one table.
        self._file.change_all(changes)
        self._file.delete_all(released)

    def _new_rules(self, step: Step) -> list[Rule]:
        flakiness = combine_flakiness(flakiness for _, flakiness in step.flakiness_by_test)
        reason = f"{describe_flake_count(flakiness)} when it was added"
        return [
            dataclasses.replace(
                rule, test=editing.prefix_selector(self._path_prefix, rule.test), reason=reason
            )
            for rule in step.rules
        ]

    @contextlib.contextmanager
    def _continue_after_failure(self, step: Step) -> Iterator[None]:
        """Record that the file cannot hold a step's rules, and let the sync continue."""
        try:
            yield
        except InputError as error:
            self.errors.append(f"the rule for {step.rules[0].test} was not written: {error}")
