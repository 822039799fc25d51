"""The settings and rules of a run: read once, on the controller, and handed to its workers."""

from __future__ import annotations

import datetime
import functools
import os
from typing import TYPE_CHECKING, Any

import pytest

from pytest_quarantine.core import platforms
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.plugin import options
from pytest_quarantine.plugin.keys import SURVEY
from pytest_quarantine.sources.paths import find_default

if TYPE_CHECKING:
    from pathlib import Path

    from pytest_quarantine.core.claims import Claims
    from pytest_quarantine.core.rules import Rule
    from pytest_quarantine.core.shelves import Shelf
    from pytest_quarantine.plugin.changes import Changes
    from pytest_quarantine.sources.loading import Loaded


class Snapshot:
    def __init__(self, settings: Settings, today: datetime.date) -> None:
        self.settings = settings
        self.today = today
        self.rules: list[Rule | Shelf] = []
        self.changes: Changes | None = None
        # None until `find_claims` has looked, and where there is nowhere to look.
        self.claims: Claims | None = None
        # The rest stays on the controller.
        self.loaded: Loaded | None = None
        self.sources: list[str] = []
        self.warnings: list[str] = []

    @property
    def has_claims(self) -> bool:
        return bool(self.claims and self.claims.references)

    def find_claims(self, config: pytest.Config) -> None:
        settings, in_ci = self.settings, platforms.in_known_ci(os.environ)
        if self.claims or not settings.enabled or not (in_ci or settings.reenable):
            return
        from pytest_quarantine.core import claims

        found = claims.Claims()
        if in_ci:
            from pytest_quarantine.sources import pull_request

            matters = any(getattr(each, "issue", True) for each in self.rules)
            found = pull_request.claimed(config.rootpath, matters, self.warnings if matters else [])
        given = map(claims.parse, settings.reenable)
        self.claims = found._replace(references=(*given, *found.references))

    def bare(self) -> Snapshot:
        """Return the snapshot for a process that makes one attempt, and judges nothing."""
        return Snapshot(
            self.settings.changed(enabled=False, stress=0, changed_since=None), self.today
        )

    @functools.cached_property
    def digest(self) -> str:
        """Return what is the same for two runs exactly if they had the same rules."""
        from pytest_quarantine.core.shelves import Shelf, digest_of

        if len(self.rules) == 1 and isinstance(self.rules[0], Shelf):
            return self.rules[0].digest
        return digest_of(fields for each in self.rules for fields in _fields_of(each))


def _fields_of(each: Rule | Shelf) -> list[dict[str, Any]]:
    from pytest_quarantine.core.rules import Rule, to_fields

    return [to_fields(each)] if isinstance(each, Rule) else [row[1] for row in each.rows()]


def take(config: pytest.Config) -> Snapshot:
    """Read the settings and every source."""
    settings = options.read(config)
    imposed, only_these = config.stash.get(SURVEY, ({}, False))
    if imposed:
        settings = Settings.from_data(settings.to_data() | imposed)
    snapshot = Snapshot(settings, datetime.datetime.now(datetime.timezone.utc).date())
    snapshot.warnings += options.mistakes(config)
    if settings.changed_since:
        from pytest_quarantine.plugin import changes

        snapshot.changes = changes.since(settings.changed_since, config.rootpath)
    if settings.enabled:
        _add_sources(snapshot, config, None if only_these else find_default(config.rootpath))
        if not only_these and config.hook.pytest_quarantine_rules.get_hookimpls():
            _add_hooks(snapshot, config)
    if snapshot.sources or settings.reruns or settings.reenable:
        # The header names them.
        snapshot.find_claims(config)
    return snapshot


def _add_sources(snapshot: Snapshot, config: pytest.Config, default_file: Path | None) -> None:
    settings = snapshot.settings
    if not (default_file or settings.sources or settings.expected_failures):
        return
    from pytest_quarantine.sources.loading import Loader

    is_survey = SURVEY in config.stash
    start = config.invocation_params.dir
    loader = Loader(settings, config.rootpath, start, lambda: cache_folder(config))
    loaded = snapshot.loaded = loader.load(default_file, None if is_survey else settings.action)
    if not is_survey:
        loaded.raise_errors()
    snapshot.rules += loaded.rules
    snapshot.sources += loaded.sources
    snapshot.warnings += loaded.warnings


def _add_hooks(snapshot: Snapshot, config: pytest.Config) -> None:
    from pytest_quarantine.core.rules import origin
    from pytest_quarantine.core.text import plural
    from pytest_quarantine.plugin.answers import rules_from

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
