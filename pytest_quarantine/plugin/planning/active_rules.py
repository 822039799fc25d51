"""The rules of this run, held against this process's tags."""

from __future__ import annotations

import os
from collections.abc import Iterable

import pytest

from pytest_quarantine.core import conditions
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, RunConditions
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.plugin.run_config import (
    IMPOSED_SETTINGS,
    ProcessInfo,
    RunConfig,
    flatten,
    rules_from,
)
from pytest_quarantine.system import environment


class ActiveRules:
    def __init__(
        self, config: pytest.Config, snapshot: RunConfig, facts: ProcessInfo, asked: set[int]
    ) -> None:
        """`asked` are the ids of the hooks whose rules are in the snapshot."""
        self._config = config
        self.snapshot = snapshot
        self.settings = snapshot.settings
        self.facts = facts
        self.index = RuleIndex(snapshot.rules)
        self._asked = asked
        _, only_these = config.stash.get(IMPOSED_SETTINGS, ({}, False))
        self._takes_late_rules = self.settings.enabled and not only_these
        self._tag_hooks = 0
        self.conditions = self._judge_tags()

    def refresh(self, collected: bool = False) -> None:
        """Take in the conftests that collection has loaded since the last call.

        Once everything is `collected`, ask for tags again: they may follow what tests import.
        """
        hook = self._config.hook
        try:
            if collected or len(hook.pytest_quarantine_platforms.get_hookimpls()) > self._tag_hooks:
                self.conditions = self._judge_tags()
            for late in hook.pytest_quarantine_rules.get_hookimpls():
                if id(late) not in self._asked and self._takes_late_rules:
                    self._asked.add(id(late))
                    self.index.extend(rules_from(late, self._config, self.settings))
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    def _judge_tags(self) -> RunConditions:
        hook = self._config.hook.pytest_quarantine_platforms
        self._tag_hooks = len(hook.get_hookimpls())
        tags = conditions.tags_from_variables(self.settings.platform_env, os.environ)
        try:
            tags.update(map(conditions.parse_tag, flatten(hook(config=self._config), str)))
        except InputError as error:
            raise InputError(f"pytest_quarantine_platforms: {error}") from None
        self.facts.tags = self.facts.fixed_tags | tags
        return RunConditions(
            self.facts.tags,
            self.snapshot.today,
            environment.installed_version,
            self.snapshot.claims,
        )

    def claimed(self, among: Iterable[Rule]) -> list[Rule]:
        """Return the rules for this platform whose issue is said to be fixed.

        Their versions and dates do not matter: the fix may well be an upgrade.
        """
        if not self.snapshot.has_claims:
            return []
        return list(filter(self.conditions.is_reenabled, among))
