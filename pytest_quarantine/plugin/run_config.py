"""What conftests and other plugins answer to our hooks."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import json
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pluggy
import pytest

from pytest_quarantine.core import conditions, rule_lists
from pytest_quarantine.core.claims import ClaimedFixes
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rule_lists import RuleOrBatch
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.plugin import options
from pytest_quarantine.system import environment
from pytest_quarantine.system.files import find_default_list, relative

if TYPE_CHECKING:
    from pathlib import Path

    from pytest_quarantine.plugin.changed_tests import Changes
    from pytest_quarantine.sources.loading import LoadedRules

T = TypeVar("T")


def rules_from(hook: pluggy.HookImpl, config: pytest.Config, settings: Settings) -> list[Rule]:
    """Return the rules of one implementation of `pytest_quarantine_rules`."""
    name = hook.plugin_name
    if name.endswith(".py"):
        name = relative(Path(name), config.invocation_params.dir)
    manager = config.pluginmanager
    others = [plugin for plugin in manager.get_plugins() if plugin is not hook.plugin]
    try:
        answers = manager.subset_hook_caller("pytest_quarantine_rules", others)(config=config)
        found = list(flatten(answers, Rule))
    except InputError as error:
        raise InputError(f"{name}, pytest_quarantine_rules: {error}") from None
    where = Origin(name, "the rule in pytest_quarantine_rules")
    return [
        dataclasses.replace(r, action=r.action or settings.action, _origin=where) for r in found
    ]


def flatten(answers: Iterable[Any], kind: type[T]) -> Iterator[T]:
    """Join the answers to a hook, each of which is one value or several."""
    for answer in answers:
        is_one = isinstance(answer, str) or not isinstance(answer, Iterable)
        for value in [answer] if is_one else answer:
            if not isinstance(value, kind):
                raise InputError(f"it must return {kind.__name__} objects, not {value!r}")
            yield value


# FORMER MODULE: The settings and rules of a run: read once, on the controller, and handed to its workers.


class RunConfig:
    def __init__(self, settings: Settings, today: datetime.date) -> None:
        self.settings = settings
        self.today = today
        self.rules: list[RuleOrBatch] = []
        self.changes: Changes | None = None
        # None until `find_claims` has looked, and where there is nowhere to look.
        self.claims: ClaimedFixes | None = None
        # The rest stays on the controller.
        self.loaded: LoadedRules | None = None
        self.sources: list[str] = []
        self.warnings: list[str] = []

    @property
    def has_claims(self) -> bool:
        return bool(self.claims and self.claims.references)

    def find_claims(self, config: pytest.Config) -> None:
        settings, in_ci = self.settings, environment.ci_system(os.environ)
        if self.claims or not settings.enabled or not (in_ci or settings.reenable):
            return
        from pytest_quarantine.core import claims

        found = claims.ClaimedFixes()
        if in_ci:
            from pytest_quarantine.trackers import pull_requests

            matters = rule_lists.any_has_issue(self.rules)
            found = pull_requests.claimed(
                config.rootpath, matters, self.warnings if matters else []
            )
        given = map(claims.parse_reference, settings.reenable)
        self.claims = found._replace(references=(*given, *found.references))

    def bare(self) -> RunConfig:
        """Return the snapshot for a process that makes one attempt, and judges nothing."""
        return RunConfig(
            self.settings.changed(enabled=False, stress=0, changed_since=None), self.today
        )

    @functools.cached_property
    def digest(self) -> str:
        """Return what is the same for two runs exactly if they had the same rules."""

        return rule_lists.digest(self.rules)


def read_run_config(config: pytest.Config) -> RunConfig:
    """Read the settings and every source."""
    settings = options.read(config)
    imposed, only_these = config.stash.get(IMPOSED_SETTINGS, ({}, False))
    if imposed:
        settings = Settings.from_data(settings.to_data() | imposed)
    snapshot = RunConfig(settings, datetime.datetime.now(datetime.timezone.utc).date())
    snapshot.warnings += options.mistakes(config)
    if settings.changed_since:
        from pytest_quarantine.plugin import changed_tests

        snapshot.changes = changed_tests.since(settings.changed_since, config.rootpath)
    if settings.enabled:
        _add_sources(snapshot, config, None if only_these else find_default_list(config.rootpath))
        if not only_these and config.hook.pytest_quarantine_rules.get_hookimpls():
            _add_hooks(snapshot, config)
    if snapshot.sources or settings.reruns or settings.reenable:
        # The header names them.
        snapshot.find_claims(config)
    return snapshot


def _add_sources(snapshot: RunConfig, config: pytest.Config, default_file: Path | None) -> None:
    settings = snapshot.settings
    if not (default_file or settings.sources or settings.expected_failures):
        return
    from pytest_quarantine.sources.loading import Loader

    is_survey = IMPOSED_SETTINGS in config.stash
    start = config.invocation_params.dir
    loader = Loader(settings, config.rootpath, start, lambda: cache_folder(config))
    loaded = snapshot.loaded = loader.load(default_file, None if is_survey else settings.action)
    if not is_survey:
        loaded.raise_errors()
    snapshot.rules += loaded.rules
    snapshot.sources += loaded.sources
    snapshot.warnings += loaded.warnings


def _add_hooks(snapshot: RunConfig, config: pytest.Config) -> None:
    from pytest_quarantine.core.rules import origin
    from pytest_quarantine.core.text import plural

    for hook in config.hook.pytest_quarantine_rules.get_hookimpls():
        if added := rules_from(hook, config, snapshot.settings):
            snapshot.rules += added
            snapshot.sources.append(f"{origin(added[0]).source} ({plural(len(added), 'rule')})")


def cache_folder(config: pytest.Config) -> Path | None:
    """Return our folder in pytest's cache, unless the cache is off or cannot be made."""
    cache: pytest.Cache | None = getattr(config, "cache", None)
    try:
        return cache.mkdir("quarantine") if cache else None
    except OSError:
        return None


# FORMER MODULE: A snapshot as text, on its way to a worker or a child.


def pack(snapshot: RunConfig) -> str:
    return json.dumps(
        {
            "settings": snapshot.settings.to_data(),
            "rules": rule_lists.to_data(snapshot.rules),
            "today": snapshot.today.isoformat(),
            "changes": snapshot.changes,
            "claims": snapshot.claims,
        }
    )


def unpack(packed: str, config: pytest.Config) -> RunConfig:
    data = json.loads(packed)
    # Tags describe the machine that runs the tests, so each process reads its own.
    own = {"platforms": options.read(config).platforms}
    settings = Settings.from_data(data["settings"] | own)
    snapshot = RunConfig(settings, datetime.date.fromisoformat(data["today"]))
    snapshot.rules = rule_lists.from_data(data["rules"])
    snapshot.changes = data["changes"]
    snapshot.claims = data["claims"] and ClaimedFixes.from_data(data["claims"])
    return snapshot


# FORMER MODULE: What is true of this process. Much is noted at the start, since a test may change it.


class ProcessInfo:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._rootdir = config.rootpath
        self.started = datetime.datetime.now(datetime.timezone.utc)
        self.environ = dict(os.environ)
        python = (sys.implementation.name, "py{}.{}".format(*sys.version_info))
        built_in = conditions.built_in_tags(
            (platform.system(), platform.machine(), *python), environment.is_ci(self.environ)
        )
        # Those that depend on no variable or hook; and all, as last judged.
        self.fixed_tags = self.tags = frozenset(built_in.union(settings.platforms))
        # Those that have been collected, in order. An import alone can disturb a test.
        self.files: dict[Path, None] = {}

    def for_record(self, with_packages: bool) -> dict[str, Any]:
        facts: dict[str, Any] = {"tags": sorted(self.tags)}
        if seed := self.environ.get("PYTHONHASHSEED"):
            facts["hash_seed"] = seed
        if self.files:
            facts["files"] = [relative(path, self._rootdir) for path in self.files]
        if with_packages:
            facts["packages"] = environment.installed_packages()
        return facts


# The variables and `sys.path` before any conftest changed them, which is how a child must start.
STARTUP: pytest.StashKey[tuple[dict[str, str], list[str]]] = pytest.StashKey()
# In a pytest that the command has started: the settings that it imposes, and whether to leave out
# quarantine.toml and the hooks. It gets the sources' faults to judge for itself.
IMPOSED_SETTINGS: pytest.StashKey[tuple[dict[str, Any], bool]] = pytest.StashKey()
