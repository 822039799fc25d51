"""Survive crashes without xdist: children collect and run, and this process only reports."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.plugin import serialization
from pytest_quarantine.plugin.compat import pytest_internals, xdist_and_coverage
from pytest_quarantine.plugin.crashes import spawn
from pytest_quarantine.plugin.parent_link import RETRY, RetryBudget
from pytest_quarantine.plugin.reporting.results import CrashReporter
from pytest_quarantine.process import crashes
from pytest_quarantine.process.events import Event
from pytest_quarantine.process.launcher import ChildProcess

_ORDINARY = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class Supervisor:
    def __init__(
        self,
        session: pytest.Session,
        spawner: spawn.Spawner,
        budget: RetryBudget,
        casualties: CrashReporter,
    ) -> None:
        self._session = session
        self._config = session.config
        self._spawner = spawner
        self._budget = budget
        self._casualties = casualties
        self._earlier = crashes.AttemptsBeforeCrash()
        # All tests in the order first collected, and how often each is still to be reported.
        self._order: list[str] | None = None
        self._due: Counter[str] = Counter()
        self._heard: set[tuple[object, ...]] = set()
        self._open: tuple[str, Any] | None = None
        self._ending: dict[str, Event] = {}
        self._work = self._run_children()
        self._config.add_cleanup(self._work.close)
        # It would forget the tests that the child has seen.
        self._config.pluginmanager.unregister(name="nfplugin")
        xdist_and_coverage.expect_no_coverage_here(self._config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        next(self._work, None)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        for _ in self._work:
            pass
        return True

    def _run_children(self) -> Generator[None, None, None]:
        """Start one child after another until all is run. Pauses once, after collection."""
        try:
            while (yield from self._run_child()):
                self._check_stop()
        finally:
            self._casualties.report_unjudged(self._earlier)
        if serialization.FINISHED in self._ending:
            self._end_as_the_child_did()
        self._casualties.report_unrun(list(self._due.elements()))

    def _run_child(self) -> Generator[None, None, bool]:
        """Return whether it died in a way that another child can go on from."""
        self._ending = {}
        with self._start() as child:
            self._watch = crashes.ChildProgress(child.folder, self._earlier)
            relay = StderrForwarder(self._config, child.folder / crashes.DUMP)
            try:
                for event in child.events(meanwhile=relay.pass_on):
                    pauses = event[0] == serialization.COLLECTED and self._order is None
                    self._handle(event)
                    if pauses:
                        yield
            except KeyboardInterrupt:
                spawn.wind_down(child, self._handle, lambda: serialization.STOPPED in self._ending)
                raise
            finished = self._ending.get(serialization.FINISHED)
            if finished and finished[1] == child.returncode:
                self._last_words = (
                    relay,
                    relay.rest(),
                    crashes.tail(child.folder / crashes.TERMINAL),
                )
                return False
            crash = self._watch.crash(child.returncode, relay.position)
            if serialization.STOPPED not in self._ending and self._watch.charge(crash):
                return True
            self._casualties.report_death(crash)
            self._ending.pop(serialization.FINISHED, None)
            return False

    def _start(self) -> contextlib.AbstractContextManager[ChildProcess]:
        options: dict[str, Any] = {}
        if failed := self._session.testsfailed:
            maxfail = self._config.getoption("maxfail", None)
            options = {"maxfail": maxfail and maxfail - failed, "stepwise_skip": False}
            options["stepwise"] = self._config.getoption("stepwise", False)
        tests = None
        if self._order is not None:
            left = self._due.copy()
            tests = []
            for test in reversed(self._order):
                if left[test] > 0:
                    left[test] -= 1
                    tests.append(test)
            tests.reverse()
        return self._spawner.child(tests, options, retries=self._budget.left, earlier=self._earlier)

    def _handle(self, event: Event) -> None:
        word, *values = event
        hook = self._config.hook
        self._watch.note(word, *values)
        if word == serialization.REPORTS:
            self._log(*values)
        elif word == crashes.STARTED:
            self._begin(values[0], tuple(values[1]))
        elif word == serialization.WARNING:
            warning, when, nodeid = values
            # Every child repeats the warnings of start-up and collection, and we had the former.
            if when == "runtest" or (when == "collect" and self._order is None):
                given = {"when": when, "nodeid": nodeid, "location": None}
                hook.pytest_warning_recorded.call_historic(
                    kwargs={"warning_message": serialization.unpack_warning(warning), **given}
                )
        elif word == serialization.COLLECT_REPORT:
            report = serialization.unpack_report(self._config, values[0])
            if (key := (report.nodeid, report.outcome)) not in self._heard:
                self._heard.add(key)
                hook.pytest_collectreport(report=report)
        elif word == serialization.COLLECTED and self._order is None:
            self._order, self._due = values[0], Counter(values[0])
            self._session.testscollected = len(values[0])
            pytest_internals.announce_collection(self._config, len(values[0]), values[1])
        elif word == RETRY:
            self._budget.take()
        elif word in (serialization.STOPPED, serialization.FINISHED):
            self._ending[word] = event

    def _begin(self, test: str, location: Any) -> None:
        # A test that outlives a process starts only once.
        if self._open is None or self._open[0] != test:
            self._open = (test, location)
            self._config.hook.pytest_runtest_logstart(nodeid=test, location=location)

    def _log(self, test: str, packed: list[dict[str, Any]]) -> None:
        hook = self._config.hook
        for data in packed:
            hook.pytest_runtest_logreport(report=serialization.unpack_report(self._config, data))
        self._watch.finished(test)
        self._due[test] -= 1
        if self._open is not None:
            hook.pytest_runtest_logfinish(nodeid=test, location=self._open[1])
            self._open = None

    def _check_stop(self) -> None:
        if self._session.shouldfail:
            raise self._session.Failed(self._session.shouldfail)
        if self._session.shouldstop:
            raise self._session.Interrupted(self._session.shouldstop)

    def _end_as_the_child_did(self) -> None:
        session = self._session
        _, status, shouldfail = self._ending[serialization.FINISHED]
        relay, errors, terminal = self._last_words
        if status == pytest.ExitCode.USAGE_ERROR and errors.strip():
            raise pytest.UsageError(errors.strip().removeprefix("ERROR: "))
        relay.show(errors)
        if stopped := self._ending.get(serialization.STOPPED):
            # Exit code 0 is no excuse for tests that never ran, or that failed.
            if status or not ((+self._due).total() or session.testsfailed):
                raise spawn.stop_like(session, stopped)
            return
        lines = [line for line in terminal.splitlines() if "INTERNALERROR>" in line]
        if status == pytest.ExitCode.INTERNAL_ERROR and lines:
            pytest.exit("\n".join(["an internal error ended the child process", *lines]), status)
        if shouldfail and not session.shouldfail:
            session.shouldfail = shouldfail
        if session.shouldfail:
            self._due.clear()
        if status == pytest.ExitCode.TESTS_FAILED and not session.testsfailed:
            # A plugin has failed the run over something that only the child can see.
            self._casualties.report_fault(
                f"the child process ended with exit code {status}", terminal
            )
        self._check_stop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._work.close()
        # Only the child knows why there was nothing to run, or what its plugins have found.
        status = self._ending.get(serialization.FINISHED, (None, None))[1]
        if session.exitstatus in _ORDINARY and status is not None:
            session.exitstatus = status


# FORMER MODULE: Pass a child's stderr on a little late, so that a dying dump goes into the result instead.


_DELAY = 1.0


class StderrForwarder:
    def __init__(self, config: pytest.Config, path: Path) -> None:
        self._config = config
        self._path = path
        self._at_once = config.getoption("capture", "") == "no"
        self._waiting_since: float | None = None
        self._shown = 0
        # Up to here, the text has been shown and is too old to be about a crash.
        self.position = 0

    def pass_on(self) -> None:
        if self._path.stat().st_size == self.position:
            return
        self._waiting_since = self._waiting_since or time.monotonic()
        is_old = time.monotonic() - self._waiting_since >= _DELAY
        if is_old or self._at_once:
            self.show(self.rest())
        if is_old:
            self.position, self._waiting_since = self._shown, None

    def rest(self) -> str:
        with self._path.open("rb") as file:
            file.seek(self._shown)
            data = file.read()
        self._shown += len(data)
        return data.decode("utf-8", "replace")

    def show(self, text: str) -> None:
        if text and not self._at_once and self._config.pluginmanager.has_plugin("terminalreporter"):
            writer = self._config.get_terminal_writer()
            writer.write("\n" if writer.width_of_current_line else "", flush=True)
        sys.stderr.write(text)
        sys.stderr.flush()
