"""The settings and rules of a run: read once, on the controller, and handed to its workers."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pluggy
import pytest

from pytest_quarantine.core import claims, rules
from pytest_quarantine.core.claims import Claims
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.core.text import plural
from pytest_quarantine.history import provenance
from pytest_quarantine.plugin import changes, options
from pytest_quarantine.plugin.changes import Changes
from pytest_quarantine.sources import locations

if TYPE_CHECKING:
    from pytest_quarantine.sources.loading import Loaded

T = TypeVar("T")


@dataclass
class Snapshot:
    settings: Settings
    rules: list[Rule]
    today: datetime.date
    changes: Changes | None = None
    claims: Claims = field(default_factory=Claims)
    # The rest stays on the controller.
    loaded: Loaded | None = None
    sources: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @functools.cached_property
    def packed(self) -> str:
        return json.dumps(
            {
                "settings": dataclasses.asdict(self.settings),
                "rules": [rules.to_data(rule) for rule in self.rules],
                "today": self.today.isoformat(),
                "changes": self.changes,
                "claims": self.claims,
            }
        )

    @classmethod
    def unpack(cls, packed: str, config: pytest.Config) -> Snapshot:
        data = json.loads(packed)
        # Tags describe the machine that runs the tests, so each process reads its own.
        own = {"platforms": options.read(config).platforms}
        return cls(
            Settings.from_data(data["settings"] | own),
            [rules.from_data(rule) for rule in data["rules"]],
            datetime.date.fromisoformat(data["today"]),
            data["changes"],
            Claims.from_data(data["claims"]),
        )

    def bare(self) -> Snapshot:
        """Return the snapshot for a process that makes one attempt, and judges nothing."""
        off = dataclasses.replace(self.settings, enabled=False, stress=0, changed_since=None)
        return Snapshot(off, [], self.today)

    @functools.cached_property
    def digest(self) -> str:
        """Return what is the same for two runs exactly if they had the same rules."""
        import hashlib

        lines = sorted({json.dumps(rules.to_fields(rule)) for rule in self.rules})
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()


class Overrides(NamedTuple):
    """How the command wants the sources read. It gets their faults to judge for itself."""

    settings: dict[str, Any]
    # Leave out quarantine.toml and the hooks.
    only_these: bool


SURVEY = pytest.StashKey[Overrides]()


def take(config: pytest.Config) -> Snapshot:
    """Read the settings and every source."""
    settings = options.read(config)
    if survey := config.stash.get(SURVEY, None):
        settings = Settings.from_data(dataclasses.asdict(settings) | survey.settings)
    snapshot = Snapshot(settings, [], datetime.datetime.now(datetime.timezone.utc).date())
    snapshot.warnings += options.mistakes(config)
    if settings.changed_since:
        snapshot.changes = changes.since(settings.changed_since, config.rootpath)
    if settings.enabled:
        _add_rules(snapshot, config, survey)
        snapshot.claims = _claims(snapshot, config)
    return snapshot


def _add_rules(snapshot: Snapshot, config: pytest.Config, survey: Overrides | None) -> None:
    settings = snapshot.settings
    implicit = not (survey and survey.only_these)
    default_file = locations.find_default(config.rootpath) if implicit else None
    if default_file or settings.sources or settings.expected_failures:
        from pytest_quarantine.sources.loading import Loader

        start = config.invocation_params.dir
        loader = Loader(settings, config.rootpath, start, lambda: cache_folder(config))
        loaded = snapshot.loaded = loader.load(default_file, None if survey else settings.action)
        if survey is None:
            loaded.raise_errors()
        snapshot.rules += loaded.rules
        snapshot.sources += loaded.sources
        snapshot.warnings += loaded.warnings
    for hook in config.hook.pytest_quarantine_rules.get_hookimpls() if implicit else ():
        if added := rules_from(hook, config, settings):
            snapshot.rules += added
            source = rules.origin(added[0]).source
            snapshot.sources.append(f"{source} ({plural(len(added), 'rule')})")


def _claims(snapshot: Snapshot, config: pytest.Config) -> Claims:
    found = Claims()
    if provenance.in_ci(os.environ):
        from pytest_quarantine.sources import pull_request

        matters = any(rule.issue for rule in snapshot.rules)
        found = pull_request.claimed(config.rootpath, matters, snapshot.warnings if matters else [])
    given = map(claims.parse, snapshot.settings.reenable)
    return found._replace(references=(*given, *found.references))


def rules_from(hook: pluggy.HookImpl, config: pytest.Config, settings: Settings) -> list[Rule]:
    """Return the rules of one implementation of `pytest_quarantine_rules`."""
    name = hook.plugin_name
    if name.endswith(".py"):
        name = locations.relative(Path(name), config.invocation_params.dir)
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


def cache_folder(config: pytest.Config) -> Path | None:
    """Return our folder in pytest's cache, unless the cache is off or cannot be made."""
    cache: pytest.Cache | None = getattr(config, "cache", None)
    try:
        return cache.mkdir("quarantine") if cache else None
    except OSError:
        return None
