"""The settings and rules of a run: read once, on the controller, and handed to its workers."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pluggy
import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Action, Origin, Rule
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.core.text import plural
from pytest_quarantine.plugin import changes, options
from pytest_quarantine.plugin.changes import Changes
from pytest_quarantine.sources import locations

T = TypeVar("T")


@dataclass
class Snapshot:
    settings: Settings
    rules: list[Rule]
    today: datetime.date
    changes: Changes | None = None
    # These two stay on the controller.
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
            }
        )

    @classmethod
    def unpack(cls, packed: str, config: pytest.Config) -> Snapshot:
        data = json.loads(packed)
        values = data["settings"]
        values |= {key: tuple(value) for key, value in values.items() if isinstance(value, list)}
        # Tags describe the machine that runs the tests, so each process reads its own.
        values |= {"action": Action(values["action"]), "platforms": options.read(config).platforms}
        found = [rules.from_data(rule) for rule in data["rules"]]
        today = datetime.date.fromisoformat(data["today"])
        return cls(Settings(**values), found, today, data["changes"])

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


def take(config: pytest.Config) -> Snapshot:
    """Read the settings and every source."""
    settings = options.read(config)
    snapshot = Snapshot(settings, [], datetime.datetime.now(datetime.timezone.utc).date())
    snapshot.warnings += options.mistakes(config)
    if settings.changed_since:
        snapshot.changes = changes.since(settings.changed_since, config.rootpath)
    if not settings.enabled:
        return snapshot
    default_file = locations.find_default(config.rootpath)
    if default_file or settings.sources or settings.expected_failures:
        from pytest_quarantine.sources.loading import load

        start = config.invocation_params.dir
        loaded = load(settings, default_file, config.rootpath, start, lambda: cache_folder(config))
        snapshot.rules += loaded.rules
        snapshot.sources += loaded.sources
        snapshot.warnings += loaded.warnings
    for implementation in config.hook.pytest_quarantine_rules.get_hookimpls():
        if added := rules_from(implementation, config, settings):
            snapshot.rules += added
            snapshot.sources.append(
                f"{rules.origin(added[0]).source} ({plural(len(added), 'rule')})"
            )
    return snapshot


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
