"""Report what no living process can: deaths outside a test, and tests that were never judged."""

from __future__ import annotations

import dataclasses

import pytest

from pytest_quarantine.core.attempts import Attempt, Failure, Kind, Outcome
from pytest_quarantine.core.ids import file_of
from pytest_quarantine.core.results import Result
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.results import Results
from pytest_quarantine.process.watch import Earlier

# Stands in for a test id where no test is to blame.
_SESSION = "pytest-session"
_MOST_NAMED = 20


class Casualties:
    def __init__(self, config: pytest.Config, results: Results) -> None:
        self._config = config
        self._results = results

    def report_death(self, crash: Failure) -> None:
        self.report_fault(f"a process died outside any test ({crash.error})", crash.traceback)

    def report_unrun(self, tests: list[str]) -> None:
        if tests:
            more = ["..."] if len(tests) > _MOST_NAMED else []
            error = f"{len(tests):,} of the collected tests never ran"
            self.report_fault(error, "\n".join([*tests[:_MOST_NAMED], *more]))

    def report_fault(self, error: str, detail: str) -> None:
        failure = Failure("teardown", error, f"{error}\n{detail}", Kind.FINAL)
        self._fail(_SESSION, (Attempt(Outcome.FAILED, failures=(failure,)),), "")

    def report_unjudged(self, earlier: Earlier) -> None:
        """At the end of a run: account for crashes that no later process took up."""
        while earlier.tests:
            test, packed = earlier.tests.popitem()
            self._fail(test, tuple(map(Attempt.from_data, packed)), self._results.repro_for(test))
        while earlier.collectors:
            test, packed = earlier.collectors.popitem()
            # No error was reported for it, so a later import went well.
            if not self._results.has_collector(test):
                attempts = (*map(Attempt.from_data, packed), Attempt(Outcome.PASSED))
                command = self._results.repro_for(test)
                shown = len(packed)
                result = Result(test, Verdict.FLAKY, attempts, shown=shown, allowed=shown + 1)
                self._results.publish(dataclasses.replace(result, repro=command), [])

    def _fail(self, test: str, attempts: tuple[Attempt, ...], command: str) -> None:
        failure = attempts[-1].failures[-1]
        result = Result(test, Verdict.FAILED, attempts, shown=len(attempts) - 1, repro=command)
        when = "teardown" if test == _SESSION else "call"
        location = (file_of(test), None, test.rpartition("::")[2])
        report = pytest.TestReport(test, location, {}, "failed", failure.traceback, when)  # type: ignore[arg-type]
        reports.add_repro(report, command)
        reports.note(report, reports.RESULT, result.to_data())
        self._config.hook.pytest_runtest_logreport(report=report)
