"""Keep a session for as long as it has nothing to decide: no rule is in play, and all goes well.

That is the whole of many runs, which so never import the rest of the plugin. Nothing is decided
here: in any doubt it wakes the `Run`, and hands over all that it has seen.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Generator, Iterable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import pytest

from pytest_quarantine.plugin import compat, legacy
from pytest_quarantine.plugin.keys import SURVEY

if TYPE_CHECKING:
    from pytest_quarantine.plugin.recording import Record
    from pytest_quarantine.plugin.rewind import Bookmark
    from pytest_quarantine.plugin.run import Run
    from pytest_quarantine.plugin.session import Session
    from pytest_quarantine.plugin.trial import Trial

# The settings that a run of passing tests can follow without the rest.
_SETTINGS = frozenset(
    {
        *("sources", "expected_failures", "action", "platforms", "enabled", "strict"),
        *("cache_ttl", "cache_dir", "trusted_authors", "reruns", "rerun_delay", "max_reruns"),
        *("fail_on_flaky", "repro", "repro_env", "record"),
    }
)
_HOOKS = ("platforms", "rules", "aliases", "result")
_MARKERS = frozenset({"quarantine", "flaky", "timeout"})
_PHASES = 3


def suffices(session: Session) -> bool:
    config, snapshot = session.config, session.snapshot
    return not (
        session.link
        or SURVEY in config.stash
        or config.pluginmanager.has_plugin("dsession")
        or snapshot.settings.given - _SETTINGS
        or snapshot.has_claims
        or any(getattr(each, "loose", True) for each in snapshot.rules)
        or _has_hooks(config)
        or legacy.is_used(config)
        or _has_time_limit(session)
    )


def _has_time_limit(session: Session) -> bool:
    """The time that waking takes would count against the test."""
    config = session.config
    keys = [key for key in ("timeout", "faulthandler_timeout") if compat.has_ini(config, key)]
    given = (config.getoption("timeout", None), session.facts.environ.get("PYTEST_TIMEOUT"))
    return any(value not in (None, "", 0, "0") for value in (*given, *map(config.getini, keys)))


def _has_hooks(config: pytest.Config) -> bool:
    return any(getattr(config.hook, f"pytest_quarantine_{name}").get_hookimpls() for name in _HOOKS)


class Standby:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._config = session.config
        # All are shelves.
        self._shelves: list[Any] = session.snapshot.rules
        self._logged: list[pytest.TestReport] = []
        self._recorded = 0
        self._record: Record | None = None

    def hand_over(self, run: Run) -> None:
        if self._session.is_testing:
            self._introduce()
        for report in self._logged[: self._recorded]:
            run.results.pytest_runtest_logreport(report)
        run.start_recording()
        for report in self._logged[self._recorded :]:
            run.results.pytest_runtest_logreport(report)

    def _may_be_named(self, parts: Iterable[str]) -> bool:
        return any(shelf.may_name(parts) for shelf in self._shelves)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        # A conftest may have been loaded since the last collector.
        is_on_disk = isinstance(collector, (pytest.File, pytest.Directory))
        if is_on_disk and (_has_hooks(self._config) or self._may_be_named(collector.path.parts)):
            self._session.wake()
        elif isinstance(collector, pytest.File):
            self._session.facts.files[collector.path] = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed or self._session.keeper is not self:
            return self._session.wake().collection.review(collector, report)
        return report

    def assign(self, items: list[pytest.Item]) -> None:
        if _has_hooks(self._config) or _any_is_marked(items) or self._any_may_be_named(items):
            self._session.wake().assign(items)

    def _any_may_be_named(self, items: list[pytest.Item]) -> bool:
        if not self._shelves:
            return False
        from pytest_quarantine.core import ids

        return self._may_be_named(ids.all_names(item.nodeid for item in items))

    def start_testing(self) -> None:
        session, settings = self._session, self._session.snapshot.settings
        # A debugger session must end with the failure that was debugged.
        retries = (
            settings.enabled and settings.reruns and not self._config.getoption("usepdb", False)
        )
        # Another plugin's protocol may make its reports in another process.
        is_shared = legacy.other_protocols(self._config)
        if is_shared or _has_hooks(self._config) or _any_is_marked(session.pytests.items):
            session.wake().start_testing()
            return
        if record := session.record:
            self._record = record
            self._introduce()
        if retries:
            session.start_driving()

    def _introduce(self) -> None:
        self._session.recorder.workers["main"] = self._session.facts.for_record(with_packages=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.outcome != "passed" and (self._record or not report.skipped):
            self.notice(report)
            self._session.wake().results.pytest_runtest_logreport(report)
            return
        self._logged.append(report)
        if self._record and report.when == "teardown":
            # Subtests make more.
            if len(self._logged) - self._recorded != _PHASES:
                self._session.wake()
                return
            setup, call, _ = self._logged[self._recorded :]
            self._recorded += _PHASES
            duration = setup.duration + call.duration + report.duration
            self._record.add_pass(report.nodeid, duration, "main")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if warnings := self._session.snapshot.warnings:
            from pytest_quarantine.plugin import section

            lines = section.labelled(self._config, "warning:", warnings)
            section.write(terminalreporter, list(lines))

    # For the driver.

    def takes(self, item: pytest.Item) -> bool:
        return True

    def begin(self, item: pytest.Item) -> bool:
        return True

    def notice(self, report: pytest.TestReport) -> None:
        """Have the run see a report that was made before it was there to look."""
        run = self._session.wake()
        items = (item for item in self._session.pytests.items if item.nodeid == report.nodeid)
        if (call := _call_behind(report)) and (item := next(items, None)):
            run.observer.annotate(report, item, call)

    def trial(
        self, item: pytest.Item, nextitem: pytest.Item | None, bookmark: Bookmark | None
    ) -> Trial:
        return self._session.wake().trial(item, nextitem, bookmark)


def _any_is_marked(items: list[pytest.Item]) -> bool:
    parents = set(map(attrgetter("parent"), items))
    nodes = [*items, *{node for parent in parents if parent for node in parent.listchain()}]
    marks = itertools.chain.from_iterable(map(attrgetter("own_markers"), nodes))
    return not _MARKERS.isdisjoint(map(attrgetter("name"), marks))


def _call_behind(report: pytest.TestReport) -> pytest.CallInfo[None] | None:
    """Whoever logs a report still holds what it was made from. A hook to note that costs more."""
    frame, wanted = inspect.currentframe(), (report.when, report.start)
    while frame := frame and frame.f_back:
        for value in list(frame.f_locals.values()):
            if type(value) is pytest.CallInfo and (value.when, value.start) == wanted:
                return value
    return None
