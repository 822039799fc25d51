"""The rules of this run, held against this process's tags."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import pytest

from pytest_quarantine.core import platforms
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import Conditions, Index
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.history import machine
from pytest_quarantine.plugin.snapshot import SURVEY, Snapshot, flatten, rules_from


class Rulebook:
    def __init__(self, config: pytest.Config, snapshot: Snapshot) -> None:
        self._config = config
        self.snapshot = snapshot
        self.settings = snapshot.settings
        self.index = Index(snapshot.rules)
        self._asked = {id(hook) for hook in config.hook.pytest_quarantine_rules.get_hookimpls()}
        survey = config.stash.get(SURVEY, None)
        self._takes_late_rules = self.settings.enabled and not (survey and survey.only_these)
        self._tag_hooks = 0
        # Those that this process has collected, in order. An import alone can disturb a test.
        self.files: dict[str, None] = {}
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

    def _judge_tags(self) -> Conditions:
        hook = self._config.hook.pytest_quarantine_platforms
        self._tag_hooks = len(hook.get_hookimpls())
        tags = machine.built_in_tags().union(self.settings.platforms)
        tags |= platforms.from_variables(self.settings.platform_env, os.environ)
        try:
            tags.update(map(platforms.tag, flatten(hook(config=self._config), str)))
        except InputError as error:
            raise InputError(f"pytest_quarantine_platforms: {error}") from None
        return Conditions(frozenset(tags), self.snapshot.today, machine.installed)

    def claimed(self, among: Iterable[Rule]) -> list[Rule]:
        """Return the rules for this platform whose issue is said to be fixed.

        Their versions and dates do not matter: the fix may well be an upgrade.
        """
        claims, tags = self.snapshot.claims, self.conditions.tags
        covered = (rule for rule in among if claims.cover(rule.issue)) if claims.references else ()
        return [rule for rule in covered if platforms.hold(tuple(rule.platforms), tags)]

    def facts(self, with_packages: bool) -> dict[str, Any]:
        """Return what a record says about this process."""
        facts: dict[str, Any] = {"tags": sorted(self.conditions.tags)}
        if seed := os.environ.get("PYTHONHASHSEED"):
            facts["hash_seed"] = seed
        if self.files:
            facts["files"] = list(self.files)
        if with_packages:
            facts["packages"] = machine.packages()
        return facts
