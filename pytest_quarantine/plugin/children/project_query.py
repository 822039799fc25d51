"""Tell a command which settings, rules and tests pytest sees in a project, without running a test.

`project.query` starts a child pytest that loads this module with `-p`. The answer is one event in
the journal, and `project.loading.Project` reads its fields.
"""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.core.issue_references import ClaimedFixes
from pytest_quarantine.plugin.compat import options
from pytest_quarantine.plugin.planning import item_names, plans
from pytest_quarantine.plugin.reports import path_of
from pytest_quarantine.plugin.run_config import IMPOSED_SETTINGS
from pytest_quarantine.plugin.wiring import SESSION
from pytest_quarantine.process import events


def pytest_configure(config: pytest.Config) -> None:
    folder, question = events.take_instructions()
    config.stash[IMPOSED_SETTINGS] = (question["settings"], question["only_these"])
    config.pluginmanager.register(ProjectQuery(folder, question["collect"]))


class ProjectQuery:
    """The plugin that sends the answer, after collection or in place of it."""

    def __init__(self, folder: Path, should_collect: bool) -> None:
        self._folder = folder
        self._should_collect = should_collect
        self._items: list[pytest.Item] = []
        self._test_files: set[str] = set()
        # These are the paths whose collection failed or was skipped.
        self._uncollected: set[str] = set()
        self._path_by_collector: dict[str, str] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool | None:
        # These plugins would overwrite what `--lf`, `--nf` and `--sw` remember of the last run.
        for name in ("lfplugin", "nfplugin", "stepwise", "stepwiseplugin"):
            session.config.pluginmanager.unregister(name=name)
        if self._should_collect:
            return None
        self._send_answer(session.config)
        return True

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._path_by_collector[collector.nodeid] = path_of(collector)
        if isinstance(collector, pytest.File):
            self._test_files.add(path_of(collector))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._uncollected.add(self._path_by_collector.get(report.nodeid, "."))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # pytest also calls this hook while an exception is ending the collection. The list of tests
        # would then be incomplete, so we send no answer.
        if sys.exc_info()[1] is None:
            self._send_answer(session.config)

    def _send_answer(self, config: pytest.Config) -> None:
        active_rules = config.stash[SESSION].rules
        run_config = active_rules.run_config
        loaded = run_config.loaded
        cache = getattr(config, "cache", None)
        pytorch: Any = config.pluginmanager.get_plugin("pytest_quarantine.pytorch")
        answer = {
            "rootdir": str(config.rootpath),
            "ini_file": str(config.inipath or ""),
            "cache": str(options.cache_path(cache, "quarantine")) if cache else None,
            "settings": run_config.settings.to_data(),
            "claims": run_config.claims or ClaimedFixes(),
            "rules": [rules.to_data(rule) for rule in active_rules.index],
            "sources": run_config.sources,
            "warnings": run_config.warnings,
            "errors": loaded.errors if loaded else [],
            "bad_entries": loaded.bad_entries if loaded else [],
            "failures": loaded.failures if loaded else [],
            "tags": sorted(active_rules.conditions.tags),
            "possible_tags": sorted(pytorch._TAGS) if pytorch else [],
            "tests": [_describe_test(item) for item in self._items],
            "files": sorted(self._test_files),
            "uncollected": sorted(self._uncollected),
            "is_partial": config.args_source == config.ArgsSource.ARGS,
        }
        with contextlib.closing(events.JournalWriter(self._folder)) as journal:
            journal.write(["answer", answer])


def _describe_test(item: pytest.Item) -> list[Any]:
    """Return a test's name, its other names, and the rules that its markers give it."""
    target = item_names.target_of(item)
    marker_rules = [rules.to_data(rule) for rule in plans.rules_from_markers(item)]
    return [target, item_names.aliases_of(item, target), marker_rules]
