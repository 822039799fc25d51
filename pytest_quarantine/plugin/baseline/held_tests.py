"""Keep the reports of failed and muted tests back until the check has judged them.

pytest and its plugins count a report when it is logged, and cannot take it back. So the first
process logs these reports only after the check, changed to show the final verdict. The terminal,
the exit code, the JUnit file, `--lf` and the record then agree without any correction.

The check runs when the last test has ended. In a run without workers or children, it also runs
before the first test if a file could not be collected, and whenever `-x` would stop the run. If the
run is interrupted, or the check has a fault, the reports are logged as they were.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import pytest

from pytest_quarantine.checkouts import BaseRef
from pytest_quarantine.core import baseline
from pytest_quarantine.core.baseline import Finding
from pytest_quarantine.core.verdicts import Result, Verdict
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.baseline.check import BaselineCheck, CheckedTest
from pytest_quarantine.plugin.baseline.summary import BaselineSummary
from pytest_quarantine.plugin.compat import running, xdist_and_coverage
from pytest_quarantine.plugin.crashes.crash_reports import CrashReporter
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.run_config import RunConfig
from pytest_quarantine.plugin.running import verdict_reports

_CODES_WITHOUT_FAILURE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class _HeldTest(NamedTuple):
    checked: CheckedTest
    # These are all the reports of a test, or the one report of a collector.
    reports: list[Any]


class HeldTests:
    """The plugin that holds reports back, starts the check, and logs the reports afterwards."""

    def __init__(
        self,
        session: pytest.Session,
        run: RunConfig,
        ref: BaseRef,
        crash_reporter: CrashReporter,
        faults: Faults,
    ) -> None:
        self._session = session
        config = self._config = session.config
        self._crash_reporter = crash_reporter
        self._faults = faults
        self.summary = BaselineSummary(config, ref.name, faults)
        self._check = BaselineCheck(config, run, ref, self.summary.show_progress)
        self._held: list[_HeldTest] = []
        # These tests have sent some of their reports, but not the last one.
        self._unfinished: dict[object, list[pytest.TestReport]] = {}
        self._seconds_of_tests = 0.0
        self._finished_by_worker: Counter[object] = Counter()
        # This is false while we log reports ourselves, and once the last check is over.
        self._is_holding = True
        self._has_excused_a_collector = False
        # With `-x`, the check runs when this many failures are held.
        self._failures_before_check = 0
        # This is called for each report that is held, for a plugin that must know of it at once.
        self.on_hold: Callable[[pytest.TestReport], None] = lambda report: None

    def start_holding(self) -> None:
        """Call this once the plugin is registered. Without its hooks, a held failure is lost."""
        xdist_and_coverage.ignore_maxfail(self._config)
        running.Gate(self._config).take = self._take_test_report
        running.Gate(self._config, "pytest_collectreport").take = self._take_collect_report

    def _take_test_report(self, report: pytest.TestReport) -> bool:
        if not self._is_holding:
            return False
        self._seconds_of_tests += report.duration
        node = report.__dict__.get("node")
        position = self._finished_by_worker[node]
        self._finished_by_worker[node] += report.when == "teardown"
        if not reports.noted(report, reports.TO_BE_CHECKED):
            return False
        self.on_hold(report)
        key = (report.nodeid, node)
        self._unfinished.setdefault(key, []).append(report)
        if result := reports.noted(report, reports.RESULT):
            # `replay` needs the order in which the tests ran, and this one will be recorded late.
            result["position"] = position
            held = self._unfinished.pop(key)
            if self._hold(held):
                self.summary.show_held(report)
            else:
                self._log(held)
        return True

    def _take_collect_report(self, report: pytest.CollectReport) -> bool:
        has_result = reports.noted(report, reports.RESULT)
        return bool(has_result) and self._is_holding and self._hold([report])

    def _hold(self, held: list[Any]) -> bool:
        """Keep these reports if the check may change their result, and say whether it may."""
        with self._faults.guard(Job.BASELINE):
            result = Result.from_data(reports.noted(held[-1], reports.RESULT), "main")
            if baseline.may_be_checked(result):
                self._held.append(_HeldTest(CheckedTest(result, self._seconds_of_tests), held))
                return True
        return False

    # Being the last wrapper, this is the innermost. The others, such as pytest-cov's, then see the
    # final number of failures.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            # pytest runs no test after an error in collection, so those errors are judged first.
            # Workers and children do not wait for us, and their errors are judged with the rest.
            if not self._has_other_processes():
                self._check_and_log()
            try:
                result = yield
            except session.Failed:
                self._check_and_log()
                raise
            self._check_and_log()
        finally:
            self._is_holding = False
            self._log_unchecked()
        return result

    def _has_other_processes(self) -> bool:
        return any(
            map(self._config.pluginmanager.has_plugin, ("dsession", "quarantine-Supervisor"))
        )

    def after_test(self, item: pytest.Item) -> None:
        """Run the check now if `-x` or `--maxfail` would have stopped the run at this test."""
        maxfail = self._config.getoption("maxfail")
        if not (maxfail and self._held):
            return
        failures = sum(not each.checked.is_muted for each in self._held)
        if failures < max(maxfail - self._session.testsfailed, self._failures_before_check, 1):
            return
        # Each check costs several processes, so after each one we wait for more failures.
        self._failures_before_check = 2 * failures
        # The children need the ports and locks that our shared fixtures hold.
        with running.capturing_teardown(item):
            call = pytest.CallInfo.from_call(
                lambda: running.tear_down_to(item, None), "teardown", KeyboardInterrupt
            )
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            traceback = str(call.excinfo.getrepr(style="short"))
            self._crash_reporter.report_fault("a shared fixture's teardown failed", traceback)
        self._check_and_log()

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        # The run may have ended before its loop, for example with a usage error.
        if self._is_holding:
            self._is_holding = False
            self._log_unchecked()
            if session.testsfailed and session.exitstatus in _CODES_WITHOUT_FAILURE:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        result = yield
        is_empty = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
        if is_empty and self._has_excused_a_collector:
            session.exitstatus = pytest.ExitCode.OK
        return result

    def _check_and_log(self) -> None:
        if not self._held:
            return
        with self._faults.guard(Job.BASELINE) as checking:
            self._check.judge([each.checked for each in self._held])
        if checking.has_failed:
            self._log_unchecked()
            return
        self._held.sort(key=lambda each: _rank(each.checked))
        while self._held:
            checked, held = self._held.pop(0)
            with self._faults.guard(Job.BASELINE):
                result = checked.final_result()
                held = verdict_reports.show_baseline_verdict(held, checked.result, result)
                self.summary.add(checked, self._check)
                if checked.target.is_collector and result.verdict is Verdict.PREEXISTING:
                    self._has_excused_a_collector = True
            self._log(held)

    def _log_unchecked(self) -> None:
        while self._held:
            self._log(self._held.pop(0).reports)
        while self._unfinished:
            self._log(self._unfinished.popitem()[1])

    def _log(self, held: list[Any]) -> None:
        hooks = self._config.hook
        was_holding, self._is_holding = self._is_holding, False
        try:
            for report in held:
                if isinstance(report, pytest.CollectReport):
                    hooks.pytest_collectreport(report=report)
                else:
                    hooks.pytest_runtest_logreport(report=report)
        finally:
            self._is_holding = was_holding


class EarlyCheck:
    """The plugin that lets `-x` work in a process that runs the tests itself.

    It is registered after the driver, so that its wrapper runs when the test has been logged.
    """

    def __init__(self, held_tests: HeldTests) -> None:
        self._held_tests = held_tests
        self._depth = 0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        # The driver calls this hook again for each retry.
        self._depth += 1
        try:
            result = yield
        finally:
            self._depth -= 1
        if not self._depth:
            self._held_tests.after_test(item)
        return result


def _rank(test: CheckedTest) -> int:
    """Put the failures that are the change's first, and then those that may be."""
    if not test.final_result().verdict.fails_run:
        return 2
    return 1 if test.finding is Finding.CANNOT_BE_TOLD else 0
