"""Survive crashes in a run without xdist, by running the tests in child processes.

With `--quarantine-survive-crashes`, this process collects and runs nothing. A child does both, and
the `Supervisor` passes the child's reports to this process's hooks. The terminal, the JUnit file
and the run record therefore see one ordinary run. When a child dies, the next one runs the tests
that are left, beginning with the test that crashed.
"""

from __future__ import annotations

import contextlib
import re
import sys
import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.plugin import reports, serialization
from pytest_quarantine.plugin.compat import child_processes, xdist_and_coverage
from pytest_quarantine.plugin.crashes import spawn
from pytest_quarantine.plugin.crashes.crash_reports import CrashReporter
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.parent_link import RETRY, RetryBudget
from pytest_quarantine.process import crashes
from pytest_quarantine.process.events import Event, has_lost_events
from pytest_quarantine.process.launcher import ChildProcess

_CODES_WITHOUT_FAILURE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
_STDERR_DELAY_SECONDS = 1.0
_HOOK_RAN_TWICE = (
    "pytest-quarantine: pytest_sessionfinish is called in the child process that ran the tests, "
    "and then again in its parent. If that has caused the error below, set "
    "quarantine_survive_crashes to false.\n"
)
_EVENTS_OF_A_FAILED_START = (serialization.WARNING, serialization.STOPPED, serialization.FINISHED)


class Supervisor:
    """The plugin that replaces pytest's collection and test loop with a series of children."""

    def __init__(
        self,
        session: pytest.Session,
        spawner: spawn.Spawner,
        budget: RetryBudget,
        crash_reporter: CrashReporter,
        faults: Faults,
    ) -> None:
        self._faults = faults
        self._session = session
        self._config = session.config
        self._spawner = spawner
        self._budget = budget
        self._crash_reporter = crash_reporter
        self._earlier = crashes.AttemptsBeforeCrash()
        # These are all tests in the order first collected, or None until a child has collected.
        self._collected: list[str] | None = None
        # Tests are counted because the same id can be collected more than once.
        self._unreported: Counter[str] = Counter()
        # Every child collects again, but each collect report must be logged only once.
        self._logged_collect_reports: set[tuple[str, str]] = set()
        # This is the id and location of the test whose start we have logged, but not yet its end.
        self._running_test: tuple[str, Any] | None = None
        # These are the current child's STOPPED and FINISHED events, once it has sent them.
        self._stopped: Event | None = None
        self._finished: Event | None = None
        # Until a child has begun to collect, this process can still run the tests in its place.
        self._has_child_taken_over = False
        # The baseline check may hold a failure back or excuse it, so pytest's count is not enough.
        self._has_passed_on_a_failure = False
        # The first child spans two hooks, collection and the test loop, so a generator drives it.
        self._steps = self._run_children()
        self._config.add_cleanup(self._steps.close)
        # The plugin behind `--new-first` sees no tests in the parent, and would overwrite the list
        # that the child has cached.
        self._config.pluginmanager.unregister(name="nfplugin")
        xdist_and_coverage.expect_no_coverage_here(self._config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool | None:
        """Let the first child collect. If none can start, pytest runs the tests in this process."""
        next(self._steps, None)
        return self._has_child_taken_over or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        for _ in self._steps:
            pass
        return self._has_child_taken_over or None

    @pytest.hookimpl(wrapper=True, specname="pytest_sessionfinish")
    def pytest_explain_second_finish(self) -> Generator[None, object, object]:
        """If a conftest's hook fails only here, say that it has already run in the child."""
        try:
            return (yield)
        except Exception:
            if self._finished:
                self._stderr.show(_HOOK_RAN_TWICE)
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._steps.close()
        # If we saw no failure, the child's exit code stands. Only the child knows why there was
        # nothing to run, or whether one of its plugins has failed the run.
        if self._finished and session.exitstatus in _CODES_WITHOUT_FAILURE:
            _name, session.exitstatus, _shouldfail = self._finished

    def _run_children(self) -> Generator[None, None, None]:
        """Start one child after another until the run is over. Yield once, after collection."""
        try:
            while (yield from self._run_child()):
                self._raise_if_session_should_end()
        except (InputError, OSError) as error:
            # On a full disk, no child can get its instructions or report. A child also fails to
            # start if a conftest takes something that this process holds already, such as a port.
            self._finished = None
            if self._has_child_taken_over:
                self._crash_reporter.report_fault("the run could not go on in a child", str(error))
            else:
                self._faults.add(Job.CRASH_SURVIVAL.value, f"no child could start: {error}")
        finally:
            self._crash_reporter.report_unjudged(self._earlier)
        if self._finished:
            self._end_as_the_child_did(self._finished)
        self._crash_reporter.report_unrun(list(self._unreported.elements()))

    def _run_child(self) -> Generator[None, None, bool]:
        """Run one child to its end, and return whether another child should carry on."""
        self._stopped = self._finished = None
        with self._start_child() as child:
            self._progress = crashes.ChildProgress(child.folder, self._earlier)
            self._stderr = StderrForwarder(self._config, child.folder / crashes.DUMP)
            try:
                for event in child.events(while_waiting=self._stderr.forward):
                    was_collecting = self._collected is None
                    self._handle_event(event)
                    if was_collecting and self._collected is not None:
                        yield
            except KeyboardInterrupt:
                spawn.wait_for_teardown(child, self._handle_event, lambda: bool(self._stopped))
                raise
            self._has_child_taken_over |= has_lost_events(child.folder)
            if not self._has_child_taken_over:
                raise InputError(_describe_failed_start(child))
            if spawn.ended_normally(child, self._finished):
                # We read these now, because the child's folder is about to be removed.
                self._final_stderr = self._stderr.read_new_text()
                self._final_terminal_output = crashes.tail(child.folder / crashes.TERMINAL)
                return False
            spawn.raise_if_events_were_lost(child)
            crash = self._progress.describe_crash(child.returncode, self._stderr.old_bytes)
            if not self._stopped and self._progress.record_crash(crash):
                return True
            self._crash_reporter.report_death(crash)
            self._finished = None
            return False

    def _start_child(self) -> contextlib.AbstractContextManager[ChildProcess]:
        options: dict[str, Any] = {}
        if failed := self._session.testsfailed:
            # The failures in earlier children count toward `--maxfail` and `--stepwise-skip`.
            maxfail = self._config.getoption("maxfail", None)
            options = {
                "maxfail": maxfail - failed if maxfail else maxfail,
                "stepwise": self._config.getoption("stepwise", False),
                "stepwise_skip": False,
            }
        return self._spawner.child(
            self._remaining_tests(), options, retries_left=self._budget.left, earlier=self._earlier
        )

    def _remaining_tests(self) -> list[str] | None:
        """Return the unreported tests in their order, or None if no child has collected yet."""
        if self._collected is None:
            return None
        # We go backward, because the last copies of a repeated id are the ones that have not run.
        copies_left = self._unreported.copy()
        tests = []
        for test in reversed(self._collected):
            if copies_left[test] > 0:
                copies_left[test] -= 1
                tests.append(test)
        tests.reverse()
        return tests

    def _handle_event(self, event: Event) -> None:
        name, *values = event
        self._has_child_taken_over |= name not in _EVENTS_OF_A_FAILED_START
        self._progress.handle_event(name, *values)
        if name == serialization.REPORTS:
            self._log_reports(*values)
        elif name == crashes.STARTED:
            self._log_start(*values)
        elif name == serialization.WARNING:
            self._log_warning(*values)
        elif name == serialization.COLLECT_REPORT:
            self._log_collect_report(*values)
        elif name == serialization.COLLECTED and self._collected is None:
            tests, deselected_count = values
            self._collected = tests
            self._unreported = Counter(tests)
            self._session.testscollected = len(tests)
            child_processes.announce_collection(self._config, len(tests), deselected_count)
        elif name == RETRY:
            # The child counts its own retries. We count too, so that the next child gets the rest.
            self._budget.take()
        elif name == serialization.STOPPED:
            self._stopped = event
        elif name == serialization.FINISHED:
            self._finished = event

    def _log_start(self, test: str, location: Any) -> None:
        # The next child starts a crashed test again, but pytest's hooks must see only one start.
        if self._running_test is not None:
            running_id, _location = self._running_test
            if running_id == test:
                return
        self._running_test = (test, tuple(location))
        self._config.hook.pytest_runtest_logstart(nodeid=test, location=tuple(location))

    def _log_reports(self, test: str, packed_reports: list[dict[str, Any]]) -> None:
        hook = self._config.hook
        for data in packed_reports:
            report = serialization.unpack_report(self._config, data)
            self._has_passed_on_a_failure |= reports.is_failure(report)
            hook.pytest_runtest_logreport(report=report)
        self._progress.mark_reported(test)
        self._unreported[test] -= 1
        if self._running_test is not None:
            _running_id, location = self._running_test
            hook.pytest_runtest_logfinish(nodeid=test, location=location)
            self._running_test = None

    def _log_warning(self, packed_warning: list[Any], when: str, nodeid: str) -> None:
        # We drop a child's start-up warnings, because the parent has issued the same ones. Every
        # child repeats the warnings of collection, so we drop those after the first collection.
        if when == "runtest" or (when == "collect" and self._collected is None):
            self._config.hook.pytest_warning_recorded.call_historic(
                kwargs={
                    "warning_message": serialization.unpack_warning(packed_warning),
                    "when": when,
                    "nodeid": nodeid,
                    "location": None,
                }
            )

    def _log_collect_report(self, packed_report: dict[str, Any]) -> None:
        report = serialization.unpack_report(self._config, packed_report)
        key = (report.nodeid, report.outcome)
        if key not in self._logged_collect_reports:
            self._logged_collect_reports.add(key)
            self._has_passed_on_a_failure |= report.failed
            self._config.hook.pytest_collectreport(report=report)

    def _raise_if_session_should_end(self) -> None:
        if self._session.shouldfail:
            raise self._session.Failed(self._session.shouldfail)
        if self._session.shouldstop:
            raise self._session.Interrupted(self._session.shouldstop)

    def _end_as_the_child_did(self, finished: Event) -> None:
        """Raise in the parent the usage error, interruption or stop that ended the last child."""
        session = self._session
        _name, exit_code, shouldfail = finished
        has_failure = session.testsfailed or self._has_passed_on_a_failure
        stderr, terminal_output = self._final_stderr, self._final_terminal_output
        if exit_code == pytest.ExitCode.USAGE_ERROR and stderr.strip():
            raise pytest.UsageError(stderr.strip().removeprefix("ERROR: "))
        self._stderr.show(stderr)
        if self._stopped:
            # We do not repeat `pytest.exit(returncode=0)` if tests have failed or never ran,
            # because it would turn the run green.
            has_unreported_tests = any(count > 0 for count in self._unreported.values())
            if exit_code or not (has_unreported_tests or has_failure):
                raise spawn.exception_that_stopped(session, self._stopped)
            return
        lines = [line for line in terminal_output.splitlines() if "INTERNALERROR>" in line]
        if exit_code == pytest.ExitCode.INTERNAL_ERROR and lines:
            pytest.exit("\n".join(["an internal error ended the child process", *lines]), exit_code)
        if shouldfail and not session.shouldfail:
            session.shouldfail = shouldfail
        if session.shouldfail:
            # An option such as `-x` has left the remaining tests out on purpose.
            self._unreported.clear()
        if exit_code == pytest.ExitCode.TESTS_FAILED and not session.testsfailed:
            # A plugin has failed the run over something that only the child can see.
            self._crash_reporter.report_fault(
                f"the child process ended with exit code {exit_code}", terminal_output
            )
        self._raise_if_session_should_end()


def _describe_failed_start(child: ChildProcess) -> str:
    """Say how a child ended before it collected, with the last line of its error if it has one."""
    stderr, terminal = (
        crashes.tail(child.folder / name) for name in (crashes.DUMP, crashes.TERMINAL)
    )
    errors = re.findall(
        r"(?m)^(?:INTERNALERROR>|E {3}|ERROR:|Exit:) *(.+)", f"{terminal}\n{stderr}"
    )
    return ": ".join([f"it ended with {crashes.describe_exit(child.returncode)}", *errors[-1:]])


class StderrForwarder:
    """Copies a child's stderr to ours after a delay of one second.

    A crashing child writes its stack dump just before it dies. The delay lets us put that dump in
    the failed test's report, instead of printing it between other tests. With `-s` the user wants
    output as it comes, so there is no delay.
    """

    def __init__(self, config: pytest.Config, path: Path) -> None:
        self._config = config
        self._path = path
        self._is_immediate = config.getoption("capture", "") == "no"
        self._new_text_since: float | None = None
        self._bytes_read = 0
        # This many bytes have been shown, and are too old to belong in a crash's report.
        self.old_bytes = 0

    def forward(self) -> None:
        """Show any new text whose delay has passed. The supervisor calls this while it waits."""
        if self._path.stat().st_size == self.old_bytes:
            return
        if self._new_text_since is None:
            self._new_text_since = time.monotonic()
        is_old = time.monotonic() - self._new_text_since >= _STDERR_DELAY_SECONDS
        if is_old or self._is_immediate:
            self.show(self.read_new_text())
        if is_old:
            self.old_bytes = self._bytes_read
            self._new_text_since = None

    def read_new_text(self) -> str:
        with self._path.open("rb") as file:
            file.seek(self._bytes_read)
            data = file.read()
        self._bytes_read += len(data)
        return data.decode("utf-8", "replace")

    def show(self, text: str) -> None:
        """Write text to our stderr. Delayed text starts below pytest's line of dots."""
        has_terminal = self._config.pluginmanager.has_plugin("terminalreporter")
        if text and has_terminal and not self._is_immediate:
            writer = self._config.get_terminal_writer()
            writer.write("\n" if writer.width_of_current_line else "", flush=True)
        sys.stderr.write(text)
        sys.stderr.flush()
