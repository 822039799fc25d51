"""The rules of this run, held against this process's tags."""

from __future__ import annotations

import os
from collections.abc import Iterable

import pytest

from pytest_quarantine.core import platforms
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import Conditions, Index
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.history import installed
from pytest_quarantine.plugin.answers import flatten, rules_from
from pytest_quarantine.plugin.facts import Facts
from pytest_quarantine.plugin.keys import SURVEY
from pytest_quarantine.plugin.snapshot import Snapshot


class Rulebook:
    def __init__(
        self, config: pytest.Config, snapshot: Snapshot, facts: Facts, asked: set[int]
    ) -> None:
        """`asked` are the ids of the hooks whose rules are in the snapshot."""
        self._config = config
        self.snapshot = snapshot
        self.settings = snapshot.settings
        self.facts = facts
        self.index = Index(snapshot.rules)
        self._asked = asked
        _, only_these = config.stash.get(SURVEY, ({}, False))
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

    def _judge_tags(self) -> Conditions:
        hook = self._config.hook.pytest_quarantine_platforms
        self._tag_hooks = len(hook.get_hookimpls())
        tags = platforms.from_variables(self.settings.platform_env, os.environ)
        try:
            tags.update(map(platforms.tag, flatten(hook(config=self._config), str)))
        except InputError as error:
            raise InputError(f"pytest_quarantine_platforms: {error}") from None
        self.facts.tags = self.facts.fixed_tags | tags
        return Conditions(self.facts.tags, self.snapshot.today, installed.version_of)

    def claimed(self, among: Iterable[Rule]) -> list[Rule]:
        """Return the rules for this platform whose issue is said to be fixed.

        Their versions and dates do not matter: the fix may well be an upgrade.
        """
        claims, tags = self.snapshot.claims, self.conditions.tags
        if claims is None or not claims.references:
            return []
        covered = (rule for rule in among if claims.cover(rule.issue))
        return [rule for rule in covered if platforms.hold(tuple(rule.platforms), tags)]
