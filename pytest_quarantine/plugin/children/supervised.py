"""The inside of a child pytest: it runs what its orders say, and journals instead of reporting."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core.text import encodable
from pytest_quarantine.plugin import reports, serialization
from pytest_quarantine.plugin.compat import pytest_internals, xdist_and_coverage
from pytest_quarantine.plugin.parent_link import CHILD_LINK, ParentLink, RetryBudget
from pytest_quarantine.process import crashes, events, launcher

# What the parent does for the whole run, by option.
TURNED_OFF: dict[str, Any] = {
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "pastebin", "numprocesses", "debug")),
    **dict.fromkeys(("json_report", "cacheclear", "distload", "looponfail"), False),
    "dist": "no",
    "tx": [],
    "log_file_mode": "a",
}


def main(folder: str) -> None:
    orders = json.loads(Path(folder, launcher.ORDERS).read_bytes())
    launcher.hold_lifeline(orders["lifeline"])
    sys.argv[:] = orders["argv"]
    with contextlib.closing(events.JournalWriter(Path(folder, launcher.JOURNAL))) as writer:
        plugin = ReportSender(ChildLink(Path(folder), orders, writer), orders)
        sys.exit(pytest.main(orders["args"], plugins=[*orders["plugins"], plugin]))


class ChildLink(ParentLink):
    def __init__(self, folder: Path, orders: dict[str, Any], writer: events.JournalWriter) -> None:
        super().__init__(
            RetryBudget(orders["retries"], []), crashes.AttemptsBeforeCrash(**orders["earlier"])
        )
        self.packed = orders["snapshot"]
        self.folder = folder
        self.alone = self.drives_all = orders["alone"] is not None
        self._writer = writer

    def _send(self, event: list[Any]) -> None:
        self._writer.write(event)


class ReportSender:
    def __init__(self, link: ChildLink, orders: dict[str, Any]) -> None:
        self._link = link
        self._orders = orders
        self._parent = os.getppid()
        self._reports: list[pytest.TestReport] = []
        self._everything: list[pytest.Item] = []
        self._deselected = 0
        self._session: pytest.Session | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        self._config = config
        config.stash[CHILD_LINK] = self._link
        given = vars(config.option)
        given.update(
            {k: v for k, v in (TURNED_OFF | self._orders["options"]).items() if k in given}
        )
        if worker := self._orders["worker"]:
            # It stands in for that xdist worker, and so gets its database and its ports.
            vars(config).update(workerinput=worker, workeroutput={})
        if self._link.alone:
            config.args = [self._orders["alone"]]
        xdist_and_coverage.silence_coverage_report(config)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        assert self._link.folder is not None
        pytest_internals.print_into(self._config, self._link.folder / crashes.TERMINAL)
        if self._link.alone:
            for name in ("lfplugin", "nfplugin"):
                self._config.pluginmanager.unregister(name=name)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # `--lf` needs to hear that a file can be imported again.
        if not report.passed or report.nodeid.endswith(".py"):
            self._link.tell(
                serialization.COLLECT_REPORT, serialization.pack_report(self._config, report)
            )

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._deselected += len(items)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._everything.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        if (wanted := self._orders["tests"]) is not None:
            # Only now has every plugin had its say on the order, or on which shard this is.
            found: dict[str, list[pytest.Item]] = {}
            for item in {id(each): each for each in (*self._everything, *session.items)}.values():
                found.setdefault(item.nodeid, []).append(item)
            session.items[:] = [found[test].pop() for test in wanted if found.get(test)]
        result = yield
        self._link.tell(
            serialization.COLLECTED, [item.nodeid for item in session.items], self._deselected
        )
        return result

    def pytest_runtest_logstart(self, nodeid: str, location: tuple[str, int | None, str]) -> None:
        if os.getppid() != self._parent and os.name != "nt":
            pytest.exit("the parent process is gone")
        self._link.tell(crashes.STARTED, nodeid, location)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(reports.as_logged(report))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        # A test's reports go together, so that the parent has all of them or none.
        packed = [serialization.pack_report(self._config, report) for report in self._reports]
        self._reports.clear()
        self._link.tell(serialization.REPORTS, nodeid, packed)

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str
    ) -> None:
        self._link.tell(
            serialization.WARNING, serialization.pack_warning(warning_message), when, nodeid
        )

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if self._reports:
            self.pytest_runtest_logfinish(self._reports[0].nodeid)
        error = excinfo.value
        code = getattr(error, "returncode", None)
        self._link.tell(serialization.STOPPED, excinfo.typename, encodable(str(error)), code)

    def pytest_unconfigure(self) -> None:
        if session := self._session:
            self._link.tell(serialization.FINISHED, int(session.exitstatus), session.shouldfail)
