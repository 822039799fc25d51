"""The run itself: what is collected, what runs, and what is switched off."""

from __future__ import annotations

import contextlib
import linecache
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Attempt, FailureKind
from pytest_quarantine.core.matching import Target
from pytest_quarantine.plugin import reports, retry_plugins
from pytest_quarantine.plugin.children import instruments
from pytest_quarantine.plugin.children.instruments import SideEffectWatcher
from pytest_quarantine.plugin.children.supervised import TURNED_OFF
from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.reports import path_of
from pytest_quarantine.plugin.run_config import IMPOSED_SETTINGS
from pytest_quarantine.plugin.running.reset import SavedItemState
from pytest_quarantine.plugin.wiring import SESSION
from pytest_quarantine.process import events, experiment_events, launcher
from pytest_quarantine.process.experiment_events import Orders

_SETTINGS = {
    "enabled": False,
    "survive_crashes": False,
    "repro": False,
    "probe": 0,
    "stress": 0,
    **dict.fromkeys(("record", "repro_file", "changed_since")),
}
_OPTIONS = {
    **TURNED_OFF,
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "stepwise", "collectonly"), False),
    **dict.fromkeys(("setuponly", "setupplan"), False),
    "maxfail": 0,
    "continue_on_collection_errors": True,
}
_LINES_OF_SOURCE = 60


class ExperimentRunner:
    def __init__(self, config: pytest.Config, folder: Path, orders: Orders) -> None:
        self._config = config
        self._folder = folder
        self._orders = orders
        self._journal = events.JournalWriter(folder / launcher.JOURNAL)
        config.add_cleanup(self._journal.close)
        self._pid = os.getpid()
        self._everything: dict[str, pytest.Item] = {}
        self._test: pytest.Item | None = None
        self._reports: list[pytest.TestReport] = []
        self._is_ours = self._had_effect = False
        self._set_up()

    def _set_up(self) -> None:
        config, orders = self._config, self._orders
        config.stash[IMPOSED_SETTINGS] = (_SETTINGS, True)
        options = {**_OPTIONS, "basetemp": None}
        if not orders.is_shown:
            # pytest's own traceback would cost more than the test.
            options |= {"basetemp": str(self._folder / "tmp"), "tbstyle": "native", "verbose": -2}
            options |= {"no_summary": True, "usepdb": False, "trace": False}
        vars(config.option).update({k: v for k, v in options.items() if hasattr(config.option, k)})
        pytest_internals.set_ini(config, "cache_dir", str(self._folder / "cache"))
        files = [experiment_events.collectable(config.rootpath, each) for each in orders.files]
        suite = config.args if orders.whole_suite else []
        named = [(config.invocation_params.dir / each).resolve() for each in suite]
        files = [each for each in files if not any(map(Path(each).resolve().is_relative_to, named))]
        config.args = [*suite, *dict.fromkeys(files)]
        self._has_peers = bool(peers := retry_plugins.active_retry_plugins(config))
        for plugin in peers.values():
            config.pluginmanager.unregister(plugin)

    def _tell(self, *event: Any) -> None:
        self._had_effect &= event[0] == experiment_events.EFFECT
        # A test's forked child may run on into our hooks.
        if os.getpid() == self._pid:
            with contextlib.suppress(ValueError):  # At exit, the journal has been closed.
                self._journal.write(list(event))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        self._config.pluginmanager.unregister(name="quarantine-lastbadrunwriter")
        invocation = self._config.stash[SESSION].recorder.invocation
        # The command puts these two in front.
        given = [[each.flag, *each.values] for each in invocation.given]
        given.remove(["-p", experiment_events.PLUGIN])
        given.remove(["--rootdir", str(self._config.rootpath)])
        self._tell(experiment_events.READY, given, invocation.variables, self._has_peers)
        if not self._orders.is_shown:
            SideEffectWatcher(str(self._folder), self._tell_effect)
        return (yield)

    def _tell_effect(self, path: str | None) -> None:
        if not self._is_ours and (path or not self._had_effect):
            self._had_effect = True
            self._tell(experiment_events.EFFECT, path)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        ignored = (self._config.rootpath / each for each in self._orders.ignored)
        return collection_path in ignored or None

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._tell(experiment_events.IMPORTING, path_of(collector))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and f"{self._orders.test}::".startswith(
            (f"{report.nodeid}::", f"{report.nodeid}/")
        ):
            lines = [line for line in report.longreprtext.splitlines() if line.strip()]
            self._tell(
                experiment_events.UNCOLLECTED, report.failed, lines[-1].removeprefix("E ").strip()
            )

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._everything.setdefault(item.nodeid, item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, object, object]:
        # Only now has every plugin had its say on the order.
        orders, found = self._orders, self._everything
        found.update({item.nodeid: item for item in session.items})
        test = self._test = found.get(orders.test)
        before = list(orders.before)
        if orders.whole_suite:
            chosen = {item.nodeid for item in session.items}
            before = [each for each in found if each in chosen and each != orders.test]
        tags = sorted(self._config.stash[SESSION].facts.tags)
        known = [each for each in before if each in found]
        path = Target.from_id(orders.test).path
        others = None if test else [each for each in found if each.startswith(path)]
        self._tell(experiment_events.COLLECTED, known, others, tags)
        if orders.needs_all and len(known) < len(before):
            test = None
        session.items[:] = [*map(found.__getitem__, known), *[test] * orders.times] if test else []
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        orders, items = self._orders, session.items
        # A test that is run again starts as it did the first time.
        bookmarks: dict[pytest.Item, SavedItemState] = {}
        made, spent = 0, 0.0
        with contextlib.ExitStack() as stack:
            for number, item in enumerate(items, 1):
                following = items[number] if number < len(items) else None
                if item in bookmarks:
                    bookmarks[item].rewind()
                else:
                    bookmarks[item] = SavedItemState(item)
                if item is not self._test:
                    self._run(item, following)
                    continue
                if orders.load and not made:
                    self._is_ours = True
                    stack.enter_context(instruments.busy_cores())
                    self._is_ours = False
                if orders.watch and not made:
                    self._tell(
                        experiment_events.STATE, instruments.picture(str(self._config.rootpath))
                    )
                self._run(item, following)
                attempt = self._attempt()
                made, spent = made + 1, spent + attempt.duration
                error = attempt.error or ""
                words = f"{_source(item)} {attempt.traceback}" if orders.watch else ""
                self._tell(
                    experiment_events.RAN, attempt.outcome.value, error, attempt.duration, words
                )
                is_slow = made > 1 and orders.seconds is not None and spent > orders.seconds
                if is_slow or (attempt.failures and orders.stops_at_failure):
                    break
        return True

    def _run(self, item: pytest.Item, following: pytest.Item | None) -> None:
        self._tell(experiment_events.STARTED, item.nodeid)
        self._reports.clear()
        with contextlib.ExitStack() as stack:
            if following is item:
                # pytest would keep up all that the next item needs: here, the test's own fixtures.
                own = pytest_internals.replaced_teardown(
                    item, lambda: pytest_internals.tear_down_to(item, item.parent)
                )
                stack.enter_context(own)
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        pytest_internals.swap_failed_subtests(item, 0)

    def _attempt(self) -> Attempt:
        counted = self._reports
        if not self._orders.counts_wider_teardown:
            counted = [
                each for each in counted if not reports.attempt_of([each]).has(FailureKind.FINAL)
            ]
        return reports.attempt_of(counted or self._reports)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)


def _source(item: pytest.Item) -> str:
    start = item.location[1] or 0
    return "".join(linecache.getlines(str(item.path))[start : start + _LINES_OF_SOURCE])
