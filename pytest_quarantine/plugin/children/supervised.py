"""Run tests in a child process, and send the reports to the parent pytest.

`plugin.crashes.spawn` starts this child, either for the supervisor or for one fresh retry. The
child runs pytest with the parent's arguments. It writes its reports to the journal, and leaves the
terminal, the JUnit file and other output of the whole run to the parent.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core.text import encodable
from pytest_quarantine.plugin import fingerprints, reports, serialization
from pytest_quarantine.plugin.compat import child_processes, xdist_and_coverage
from pytest_quarantine.plugin.parent_link import CHILD_LINK, ParentLink, RetryBudget
from pytest_quarantine.plugin.serialization import ChildInstructions
from pytest_quarantine.process import crashes, events

# These values keep a child from writing the run's report files, clearing the cache, emptying the
# log file or starting xdist workers.
CHILD_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "pastebin", "numprocesses", "debug")),
    **dict.fromkeys(("json_report", "cacheclear", "distload", "looponfail"), False),
    "dist": "no",
    "tx": [],
    "log_file_mode": "a",
}


def main() -> None:
    """Run pytest as the parent has instructed, and exit with pytest's exit code."""
    folder, data = events.take_instructions()
    instructions = ChildInstructions(**data)
    sys.argv[:] = instructions.argv
    with contextlib.closing(events.JournalWriter(folder)) as journal:
        link = ChildLink(folder, journal, instructions.run_config, instructions.earlier_attempts)
        link.budget = RetryBudget(instructions.retries_left, [])
        link.alone = link.drives_all = instructions.only_file is not None
        sender = ReportSender(link, instructions)
        plugins = [*instructions.plugin_names, sender]
        sys.exit(pytest.main(instructions.pytest_args, plugins=plugins))


def override_options(config: pytest.Config, values: Mapping[str, Any]) -> None:
    """Set attributes of `config.option`, leaving out the options of plugins that are not loaded."""
    for name, value in values.items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)


class ChildLink(ParentLink):
    """A child's link to its parent, which sends events by writing them to the journal."""

    def __init__(
        self, folder: Path, journal: events.JournalWriter, packed: str, earlier: dict[str, Any]
    ) -> None:
        """The child gets no retries unless it is then given a `budget`."""
        super().__init__(earlier=crashes.AttemptsBeforeCrash(**earlier))
        self.packed = packed
        self.folder = folder
        self._journal = journal

    def _send(self, event: list[Any]) -> None:
        self._journal.write(event)


class ReportSender:
    """The plugin that applies the parent's instructions, and turns pytest's hooks into events."""

    def __init__(self, link: ChildLink, instructions: ChildInstructions) -> None:
        self._link = link
        self._instructions = instructions
        self._unsent_reports: list[pytest.TestReport] = []
        # These include the items that a plugin later deselects.
        self._collected_items: list[pytest.Item] = []
        self._deselected_count = 0
        self._session: pytest.Session | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        instructions = self._instructions
        self._config = config
        config.stash[CHILD_LINK] = self._link
        override_options(config, CHILD_OPTIONS | instructions.options)
        if instructions.worker_input:
            # Fixtures often choose a database or a port by the id of the xdist worker. A fresh
            # retry poses as the worker that started it, so that it gets the same ones.
            vars(config).update(workerinput=instructions.worker_input, workeroutput={})
        if instructions.only_file is not None:
            config.args = [instructions.only_file]
        xdist_and_coverage.silence_coverage_report(config)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        assert self._link.folder is not None
        child_processes.print_into(self._config, self._link.folder / crashes.TERMINAL)
        if self._link.alone:
            # One attempt of one test must not change what `--lf` and `--nf` remember.
            for name in ("lfplugin", "nfplugin"):
                self._config.pluginmanager.unregister(name=name)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # We also send a file's passing report, so that `--lf` forgets its earlier import error.
        if not report.passed or report.nodeid.endswith(".py"):
            packed = serialization.pack_report(self._config, report)
            self._link.tell(serialization.COLLECT_REPORT, packed)

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._deselected_count += len(items)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected_items.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        # Plugins may shuffle or shard the tests differently in each child. They have all finished
        # by now, so this is where we impose the parent's list.
        if self._instructions.tests is not None:
            session.items[:] = self._find_items(self._instructions.tests, session)
        result = yield
        tests = [item.nodeid for item in session.items]
        self._link.tell(serialization.COLLECTED, tests, self._deselected_count)
        return result

    def _find_items(self, tests: list[str], session: pytest.Session) -> list[pytest.Item]:
        """Return an item for each of these ids that was collected. An id may occur twice."""
        distinct_items = {id(item): item for item in (*self._collected_items, *session.items)}
        if self._instructions.fingerprint:
            return self._find_case(tests[0], list(distinct_items.values()))
        items_by_id: dict[str, list[pytest.Item]] = {}
        for item in distinct_items.values():
            items_by_id.setdefault(item.nodeid, []).append(item)
        # We go backward, because the last copies of a repeated id are the ones that have not run.
        return [items_by_id[test].pop() for test in tests[::-1] if items_by_id.get(test)][::-1]

    def _find_case(self, test: str, items: list[pytest.Item]) -> list[pytest.Item]:
        """Return the item that has the parameters of the parent's test, whatever its id is here."""
        if item := fingerprints.find_same_test(items, test, self._instructions.fingerprint):
            return [item]
        if any(fingerprints.is_case_of(item, test) for item in items):
            self._link.tell(serialization.OTHER_CASES)
        return []

    def pytest_runtest_logstart(self, nodeid: str, location: tuple[str, int | None, str]) -> None:
        self._link.tell(crashes.STARTED, nodeid, location)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._unsent_reports.append(reports.as_logged(report))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        # A test's reports go in one event, so that after a crash the parent has all or none.
        packed = [serialization.pack_report(self._config, r) for r in self._unsent_reports]
        self._unsent_reports.clear()
        self._link.tell(serialization.REPORTS, nodeid, packed)

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str
    ) -> None:
        packed = serialization.pack_warning(warning_message)
        self._link.tell(serialization.WARNING, packed, when, nodeid)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest calls this hook for `pytest.exit` too.
        if self._unsent_reports:
            self.pytest_runtest_logfinish(self._unsent_reports[0].nodeid)
        error = excinfo.value
        exit_code = getattr(error, "returncode", None)
        self._link.tell(serialization.STOPPED, excinfo.typename, encodable(str(error)), exit_code)

    def pytest_unconfigure(self) -> None:
        if session := self._session:
            self._link.tell(serialization.FINISHED, int(session.exitstatus), session.shouldfail)
