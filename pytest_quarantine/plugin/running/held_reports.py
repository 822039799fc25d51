"""The reports of one attempt, held back until the test has its verdict."""

from __future__ import annotations

import dataclasses
import os
import traceback
from collections.abc import Callable
from typing import Any

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.attempts import Attempt, FailureKind, Outcome
from pytest_quarantine.core.text import encodable
from pytest_quarantine.core.verdicts import Mode, Result, Verdict
from pytest_quarantine.plugin import exceptions, reports
from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.running.observer import Observer


def run_stoppers(config: pytest.Config) -> tuple[type[BaseException], ...]:
    """Return the exceptions that end the run, and not just a phase."""
    both = (pytest.exit.Exception, KeyboardInterrupt)
    return both[:1] if getattr(config.option, "usepdb", False) else both


_FULL_DISPLAYS = ("usepdb", "showlocals", "fulltrace", "xfail_tb")


class HeldReports:
    def __init__(
        self,
        item: pytest.Item,
        observer: Observer,
        held: list[pytest.TestReport],
        is_tolerated: Callable[[Attempt], bool],
    ) -> None:
        self._item = item
        self._observer = observer
        self._is_tolerated = is_tolerated
        self.reports = held
        # The reports that got a plain traceback, each with that and its call.
        self._abridged: list[tuple[pytest.TestReport, object, pytest.CallInfo[None]]] = []
        # What pytest 9 counted, kept for the case that these reports are the ones logged.
        self.failed_subtests = 0

    def _report(self, call: pytest.CallInfo[None]) -> pytest.TestReport:
        report: pytest.TestReport = self._item.ihook.pytest_runtest_makereport(
            item=self._item, call=call
        )
        return report

    def report_error(self, call: pytest.CallInfo[Any]) -> pytest.TestReport:
        assert call.excinfo is not None
        if not self._may_abridge(call.excinfo.value, call.when):
            return self._report(call)
        made: list[object] = []
        start = exceptions.own_traceback(call.excinfo.value)
        text = exceptions.plain_traceback(call.excinfo.value, start)
        text = text.replace(f'File "{self._item.config.rootpath}{os.sep}', 'File "')
        with pytest_internals.plain_traceback(self._item, text, start, made):
            report = self._report(call)
        self._abridged += ((report, each, call) for each in made)
        return report

    def _may_abridge(self, error: BaseException, when: str) -> bool:
        """pytest's traceback parses source files, and is most of what a failure costs."""
        wants_full = any(self._item.config.getoption(name, False) for name in _FULL_DISPLAYS)
        # pytest has displays of its own for these, and for other kinds of item.
        is_plain = isinstance(error, Exception) and not isinstance(error, pytest.FixtureLookupError)
        if wants_full or not is_plain:
            return False
        failures = (
            *reports.attempt_of(self.reports, with_tracebacks=False).failures,
            self._observer.foresee(error, when),
        )
        attempt = Attempt(Outcome.FAILED, failures=failures)
        return isinstance(self._item, pytest.Function) and self._is_tolerated(attempt)

    def unabridge(self) -> None:
        """This attempt fails the run after all."""
        for report, plain, call in self._abridged:
            if report.longrepr is plain:
                report.longrepr = pytest_internals.full_traceback(self._item, call)

    def review_teardown(
        self, went_wider: bool, wider_error: BaseException | None, displaced: bool
    ) -> None:
        """`displaced`: a TestCase's queued error has taken the place of what teardown raised."""
        report = self.reports[-1]
        if report.failed and went_wider and not displaced:
            failures = reports.failures_of(report)
            final = [
                dataclasses.replace(failure, kind=FailureKind.FINAL).to_data()
                for failure in failures
            ]
            reports.note(report, reports.FAILURES, final)
        elif displaced and wider_error is not None:
            self._add_error(pytest.ExceptionInfo.from_exception(wider_error), FailureKind.FINAL)
        self._add_unreported_errors()

    def _add_unreported_errors(self) -> None:
        """Count the errors of a TestCase that pytest has no third report for."""
        queue = pytest_internals.unreported_errors(self._item)
        has_failed = any(map(reports.is_failure, self.reports))
        while queue:
            excinfo = queue.pop(0)
            if has_failed and not excinfo.errisinstance(
                (pytest.skip.Exception, pytest.xfail.Exception)
            ):
                self._add_error(excinfo, None)

    def tear_down_later(self, work: Callable[[], None]) -> bool:
        """Tear down wider fixtures after the teardown hook has run. Return whether that failed."""
        with pytest_internals.capturing_teardown(self._item):
            excinfo = pytest.CallInfo.from_call(
                work, "teardown", run_stoppers(self._item.config)
            ).excinfo
        if excinfo is None or excinfo.errisinstance(pytest.skip.Exception):
            return False
        self._add_error(excinfo, FailureKind.FINAL)
        return True

    def _add_error(
        self, excinfo: pytest.ExceptionInfo[BaseException], kind: FailureKind | None
    ) -> None:
        """Fail the teardown report with one more error."""
        report = self.reports[-1]
        text = "".join(traceback.format_exception(excinfo.value))
        if reports.is_failure(report):
            earlier = [failure.to_data() for failure in reports.failures_of(report)]
            reports.note(report, reports.FAILURES, earlier)
            report.longrepr = f"{report.longreprtext}\n\n{text}"
        else:
            vars(report).pop("wasxfail", None)
            report.outcome = "failed"
            report.longrepr = self._item.repr_failure(excinfo)
        failure = self._observer.describe(self._item, excinfo, "teardown", kind)
        reports.add_failure(report, dataclasses.replace(failure, traceback=encodable(text)))


# FORMER MODULE: Make an attempt's reports say what the verdict is, in terms that pytest and its plugins know.


def present(held: list[pytest.TestReport], result: Result) -> list[pytest.TestReport]:
    """Return the reports to log, changed in place."""
    verdict, rule = result.verdict, result.rule
    attempt = result.attempts[result.shown]
    if verdict is Verdict.UNEXPECTED_SUCCESS and rule:
        call = _deciding(held)
        vars(call).pop("wasxfail", None)
        call.outcome, call.longrepr = "failed", messages.unexpected_success(result, rule)
        reports.add_repro(call, result.repro)
    elif verdict is Verdict.FAILED:
        _explain(held, result)
    elif rule and attempt.failures:
        held = _shield(held, messages.shielded_reason(verdict, rule, attempt.failures[0].error))
    if verdict in (Verdict.MUTED, Verdict.FLAKY):
        reports.note(_deciding(held), reports.STATUS, verdict.value)
    return held


def _explain(held: list[pytest.TestReport], result: Result) -> None:
    notes = list(messages.why_not_shielded(result))
    if result.mode is not Mode.RETRY:
        notes.append(f"It {messages.tally(result)}; this is run {result.shown + 1}.")
    elif len(result.attempts) > 1:
        notes.append(f"This is attempt {result.shown + 1} of {len(result.attempts)}.")
    failed = next(filter(reports.is_failure, held))
    reports.add_repro(failed, result.repro)
    if notes:
        failed.sections.append(("quarantine", "\n".join(notes)))


def _deciding(held: list[pytest.TestReport]) -> pytest.TestReport:
    """Return the report that the terminal counts for the test: its call, or else its setup."""
    own = [report for report in held if not reports.subtest_of(report)]
    return next((report for report in own if report.when == "call"), own[0])


def _shield(held: list[pytest.TestReport], reason: str) -> list[pytest.TestReport]:
    """Fold every failure into one xfailed report, which `-x`, `--lf` and xdist all understand."""
    failed = [report for report in held if reports.is_failure(report)]
    deciding = _deciding(held)
    deciding.longrepr = failed[0].longrepr
    for report in failed:
        if report is not deciding:
            report.outcome, report.longrepr = "passed", None
    deciding.outcome, deciding.wasxfail = "skipped", reason
    folded = {id(report) for report in failed if reports.subtest_of(report)}
    return [report for report in held if id(report) not in folded]
