"""Run a test once for `bisect`, and tell the parent how it has ended.

`bisection.child` starts this child. What breaks a test may also keep pytest from importing a
plugin, a conftest or the test's file. Such an error is reported as a failure of the test.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.plugin import exceptions, reports, retry_plugins
from pytest_quarantine.plugin.children import main_plugin
from pytest_quarantine.plugin.children.instruments import SideEffectWatcher
from pytest_quarantine.plugin.children.supervised import CHILD_OPTIONS, override_options
from pytest_quarantine.plugin.compat import failures, xdist_and_coverage
from pytest_quarantine.plugin.compat.options import set_ini
from pytest_quarantine.plugin.run_config import IMPOSED_SETTINGS
from pytest_quarantine.process import bisect_events, events
from pytest_quarantine.process.experiment_events import Use, UseKind

# We need the test's own outcome, so our plugin applies no rule and writes no file.
_SETTINGS = {
    **dict.fromkeys(("enabled", "survive_crashes", "repro"), False),
    **dict.fromkeys(("probe", "stress"), 0),
    **dict.fromkeys(("record", "repro_file", "changed_since", "baseline", "max_muted")),
}
_OPTIONS = {
    **CHILD_OPTIONS,
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "stepwise", "usepdb", "trace"), False),
    "log_file": os.devnull,
    # With a limit, a failed subtest would end its test and be reported twice.
    "maxfail": 0,
    "tbstyle": "short",
    "no_summary": True,
}


def main() -> None:
    folder, instructions = events.take_instructions()
    with contextlib.closing(events.JournalWriter(folder)) as journal:
        reporter = _OneRunReporter(folder, journal, instructions["test"])
        if instructions["watch_files"]:
            SideEffectWatcher(str(folder), lambda _: None, reporter.report_write)
        journal.write([bisect_events.STARTED, instructions["test"]])
        try:
            pytest.main(sys.argv[1:], plugins=[main_plugin, reporter])
        except Exception as error:
            reporter.report_failed_start(error)
        journal.write([bisect_events.FINISHED])


class _OneRunReporter:
    """The plugin that keeps only the wanted tests, and reports each result."""

    def __init__(self, folder: Path, journal: events.JournalWriter, test: str) -> None:
        self._folder, self._journal, self._test = folder, journal, test
        self._items: list[pytest.Item] = []
        self._reports: list[pytest.TestReport] = []

    def _report(self, test: str, attempt: Attempt) -> None:
        self._journal.write([bisect_events.ENDED, test, attempt.to_data()])

    def report_write(self, use: Use) -> None:
        if use.kind is UseKind.CHANGES_FILE:
            # An exit handler may write a file after we have closed the journal.
            with contextlib.suppress(OSError, ValueError):
                self._journal.write([bisect_events.WROTE, use.name])

    def report_failed_start(self, error: BaseException) -> None:
        """Report an error that came before pytest could collect anything. No rule can mute it."""
        traceback = exceptions.plain_traceback(error, exceptions.own_traceback(error))
        failure = Failure("collect", exceptions.text_of(error), traceback, FailureKind.FINAL)
        self._report(self._test, Attempt(Outcome.FAILED, failures=(failure,)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, object, object]:
        xdist_and_coverage.measure_no_coverage(early_config)
        try:
            return (yield)
        except Exception as error:
            if failures.broken_conftest(error) and error.__cause__:
                self.report_failed_start(error.__cause__)
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        config.stash[IMPOSED_SETTINGS] = (_SETTINGS, True)
        override_options(config, _OPTIONS | {"basetemp": str(self._folder / "tmp")})
        set_ini(config, "cache_dir", str(self._folder / "cache"))
        for plugin in retry_plugins.active_retry_plugins(config).values():
            config.pluginmanager.unregister(plugin)
        # The parent has put the test's file last. `addopts` may have named other paths.
        config.args = sys.argv[-1:]
        return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and (
            _holds(report.nodeid, self._test) or _holds(self._test, report.nodeid)
        ):
            errors = tuple(reports.failures_of(report))
            self._report(report.nodeid, Attempt(Outcome.FAILED, failures=errors))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if _holds(self._test, item.nodeid):
            self._items.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, object, object]:
        # The user has named the test, so it runs even if an option in `addopts` deselects it.
        session.items[:] = self._items
        return (yield)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._journal.write([bisect_events.STARTED, nodeid])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        attempt = reports.attempt_of(self._reports)
        self._report(nodeid, attempt)
        self._reports.clear()
        if attempt.failures:
            self._items[0].session.shouldstop = "the first failed test is the one to search for"


def _holds(outer: str, inner: str) -> bool:
    """Say whether the id `inner` is `outer`, or a test or a case within it."""
    return outer in ("", ".", inner) or inner.startswith((f"{outer}::", f"{outer}/", f"{outer}["))
