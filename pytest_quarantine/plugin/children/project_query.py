"""Loaded by the command with `-p`: tell it how pytest sees the project, and run nothing."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.core.claims import ClaimedFixes
from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.planning import plans
from pytest_quarantine.plugin.reports import path_of
from pytest_quarantine.plugin.run_config import IMPOSED_SETTINGS
from pytest_quarantine.plugin.wiring import SESSION


def pytest_configure(config: pytest.Config) -> None:
    path = Path(os.environ.pop("_QUARANTINE_SURVEY"))
    orders = json.loads(path.read_bytes())
    config.stash[IMPOSED_SETTINGS] = (orders["settings"], orders["only_these"])
    config.pluginmanager.register(ProjectQuery(path, orders["collect"]))


class ProjectQuery:
    def __init__(self, path: Path, collects: bool) -> None:
        self._path = path
        self._collects = collects
        self._items: list[pytest.Item] = []
        self._files: set[str] = set()
        self._uncollected: set[str] = set()
        self._paths: dict[str, str] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool | None:
        # These would overwrite what `--lf`, `--nf` and `--sw` remember.
        for name in ("lfplugin", "nfplugin", "stepwise", "stepwiseplugin"):
            session.config.pluginmanager.unregister(name=name)
        if self._collects:
            return None
        self._answer(session)
        return True

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._paths[collector.nodeid] = path_of(collector)
        if isinstance(collector, pytest.File):
            self._files.add(path_of(collector))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._uncollected.add(self._paths.get(report.nodeid, "."))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # pytest calls this hook on the way out of a failed collection too.
        if sys.exc_info()[1] is None:
            self._answer(session)

    def _answer(self, session: pytest.Session) -> None:
        config = session.config
        rulebook = config.stash[SESSION].keeper.rulebook
        taken = rulebook.snapshot
        loaded = taken.loaded
        cache = getattr(config, "cache", None)
        folder = cache and pytest_internals.cache_path(cache, "quarantine")
        pytorch: Any = config.pluginmanager.get_plugin("pytest_quarantine.pytorch")
        answer = {
            "rootdir": str(config.rootpath),
            "cache": folder and str(folder),
            "settings": taken.settings.to_data(),
            "claims": taken.claims or ClaimedFixes(),
            "rules": [rules.to_data(rule) for rule in rulebook.index],
            "sources": taken.sources,
            "warnings": taken.warnings,
            "errors": loaded.errors if loaded else [],
            "bad_entries": loaded.bad_entries if loaded else [],
            "failures": loaded.failures if loaded else [],
            "tags": sorted(rulebook.conditions.tags),
            "possible_tags": sorted(pytorch._TAGS) if pytorch else [],
            "tests": [self._describe(item) for item in self._items],
            "files": sorted(self._files),
            "uncollected": sorted(self._uncollected),
            "is_partial": config.args_source == config.ArgsSource.ARGS,
        }
        self._path.with_suffix(".answer").write_text(json.dumps(answer), "ascii")

    @staticmethod
    def _describe(item: pytest.Item) -> list[Any]:
        target = plans.target_of(item)
        marked = [rules.to_data(rule) for rule in plans.marked(item)]
        return [target, plans.aliases_of(item, target), marked]
