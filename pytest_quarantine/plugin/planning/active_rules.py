"""The rules of a run, and the conditions under which they apply in this process.

Most rules are read when the session starts. But pytest loads some conftests only while it collects,
and their hooks may add rules and tags. `ActiveRules.refresh` takes those in.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

import pytest

from pytest_quarantine.core import conditions
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, RunConditions
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.plugin.faults import reading_rules
from pytest_quarantine.plugin.run_config import (
    IMPOSED_SETTINGS,
    ProcessInfo,
    RunConfig,
    flatten_answers,
    rules_from_hook,
)
from pytest_quarantine.system import environment


class ActiveRules:
    """`index` finds the rules that name a test, and `conditions` says which of those apply."""

    def __init__(
        self, config: pytest.Config, run_config: RunConfig, process_info: ProcessInfo
    ) -> None:
        self.config = config
        self.run_config = run_config
        self.settings = run_config.settings
        self.process_info = process_info
        self.index = RuleIndex(run_config.rules)
        # The rules of the hooks that exist now are already in `run_config`.
        self._called_rule_hooks = set(map(id, config.hook.pytest_quarantine_rules.get_hookimpls()))
        _, only_given_sources = config.stash.get(IMPOSED_SETTINGS, ({}, False))
        self._takes_rules_from_hooks = self.settings.enabled and not only_given_sources
        self._tag_hook_count = 0
        self.conditions = self._read_conditions()

    def refresh(self, is_collected: bool = False) -> None:
        """Take in the rules and tags of the conftests that were loaded since the last call.

        Once everything is collected we ask all hooks for their tags again, because a tag may depend
        on something that a test module has imported.
        """
        hooks = self.config.hook
        with reading_rules():
            tag_hook_count = len(hooks.pytest_quarantine_platforms.get_hookimpls())
            if is_collected or tag_hook_count > self._tag_hook_count:
                self.conditions = self._read_conditions()
            for hook in hooks.pytest_quarantine_rules.get_hookimpls():
                if self._takes_rules_from_hooks and id(hook) not in self._called_rule_hooks:
                    self._called_rule_hooks.add(id(hook))
                    self.index.extend(rules_from_hook(hook, self.config, self.settings))

    def reenabled(self, among: Iterable[Rule]) -> list[Rule]:
        """Return those rules for this platform whose issue is claimed to be fixed."""
        if not self.run_config.has_claims:
            return []
        return list(filter(self.conditions.is_reenabled, among))

    def _read_conditions(self) -> RunConditions:
        hook = self.config.hook.pytest_quarantine_platforms
        self._tag_hook_count = len(hook.get_hookimpls())
        tags = conditions.tags_from_variables(self.settings.platform_env, os.environ)
        try:
            tags.update(map(conditions.parse_tag, flatten_answers(hook(config=self.config), str)))
        except InputError as error:
            raise InputError(f"pytest_quarantine_platforms: {error}") from None
        info, run_config = self.process_info, self.run_config
        info.tags = info.fixed_tags | tags
        return RunConditions(
            info.tags, run_config.today, environment.installed_version, run_config.claims
        )
