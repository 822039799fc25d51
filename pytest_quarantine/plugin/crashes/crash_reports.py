"""Fail the run for the crashes that no living process can report.

Usually the process that replaces a dead one gives the crashed test its verdict. That does not
happen if the death was outside any test, or if the run ends first. The first process then logs a
failed report itself, so that a crash can never end in a green run.
"""

from __future__ import annotations

from dataclasses import replace

import pytest

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.verdicts import Result, Verdict
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.process.crashes import AttemptsBeforeCrash
from pytest_quarantine.records.writing import SESSION_ID

_MAX_TESTS_NAMED = 20
_CHANGED_CASES = (
    "after a crash, these tests could not be shown to have the same parameters as before, so some "
    "cases may never have run; give the cases the same values and order in every process"
)


class CrashReporter:
    """Logs failed reports on behalf of the `Supervisor` and the `WorkerSupervisor`."""

    def __init__(self, config: pytest.Config, results: ResultCollector) -> None:
        self._config = config
        self._results = results

    def report_death(self, crash: Failure) -> None:
        self.report_fault(f"a process died outside any test ({crash.error})", crash.traceback)

    def report_unrun(self, tests: list[str]) -> None:
        self._report_tests(f"{len(tests):,} of the collected tests never ran", tests)

    def _report_tests(self, error: str, tests: list[str]) -> None:
        if tests:
            more = ["..."] if len(tests) > _MAX_TESTS_NAMED else []
            self.report_fault(error, "\n".join([*tests[:_MAX_TESTS_NAMED], *more]))

    def report_fault(self, error: str, detail: str) -> None:
        """Fail the run as a whole."""
        failure = Failure("teardown", error, f"{error}\n{detail}", FailureKind.FINAL)
        self._log_failure(SESSION_ID, (Attempt(Outcome.FAILED, failures=(failure,)),), "")

    def report_unjudged(self, earlier: AttemptsBeforeCrash) -> None:
        """At the end of a run, report each crash that no later process has given a verdict.

        The run also fails if the cases of a test have changed because of a crash.
        """
        results = self._results
        self._report_tests(_CHANGED_CASES, earlier.cases.changed)
        while earlier.tests:
            test, packed = earlier.tests.popitem()
            attempts = tuple(map(Attempt.from_data, packed))
            self._log_failure(test, attempts, results.repro_command(test))
        while earlier.collectors:
            path, packed = earlier.collectors.popitem()
            # If no error was reported for this file, then a later import of it went well.
            if not results.has_published_collector(path):
                attempts = (*map(Attempt.from_data, packed), Attempt(Outcome.PASSED))
                count = len(attempts)
                result = Result(path, Verdict.FLAKY, attempts, shown=count - 1, allowed=count)
                results.publish(replace(result, repro=results.repro_command(path)), [])

    def _log_failure(self, test: str, attempts: tuple[Attempt, ...], command: str) -> None:
        result = Result(test, Verdict.FAILED, attempts, shown=len(attempts) - 1, repro=command)
        report = pytest.TestReport(
            nodeid=test,
            location=(file_of(test), None, test.rpartition("::")[2]),
            keywords={},
            outcome="failed",
            longrepr=attempts[-1].failures[-1].traceback,
            when="teardown" if test == SESSION_ID else "call",
        )
        reports.add_repro(report, command)
        reports.note(report, reports.RESULT, result.to_data())
        self._config.hook.pytest_runtest_logreport(report=report)
