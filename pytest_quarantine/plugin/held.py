"""The reports of one attempt, held back until the test has its verdict."""

from __future__ import annotations

import dataclasses
import os
import traceback
from collections.abc import Callable
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Attempt, Kind, Outcome
from pytest_quarantine.core.text import encodable
from pytest_quarantine.plugin import compat, exceptions, phases, reports
from pytest_quarantine.plugin.observer import Observer

_FULL_DISPLAYS = ("usepdb", "showlocals", "fulltrace", "xfail_tb")


class Held:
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
        with compat.plain_traceback(self._item, text, start, made):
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
                report.longrepr = compat.full_traceback(self._item, call)

    def review_teardown(
        self, went_wider: bool, wider_error: BaseException | None, displaced: bool
    ) -> None:
        """`displaced`: a TestCase's queued error has taken the place of what teardown raised."""
        report = self.reports[-1]
        if report.failed and went_wider and not displaced:
            failures = reports.failures_of(report)
            final = [
                dataclasses.replace(failure, kind=Kind.FINAL).to_data() for failure in failures
            ]
            reports.note(report, reports.FAILURES, final)
        elif displaced and wider_error is not None:
            self._add_error(pytest.ExceptionInfo.from_exception(wider_error), Kind.FINAL)
        self._add_unreported_errors()

    def _add_unreported_errors(self) -> None:
        """Count the errors of a TestCase that pytest has no third report for."""
        queue = compat.unreported_errors(self._item)
        has_failed = any(map(reports.is_failure, self.reports))
        while queue:
            excinfo = queue.pop(0)
            if has_failed and not excinfo.errisinstance(
                (pytest.skip.Exception, pytest.xfail.Exception)
            ):
                self._add_error(excinfo, None)

    def tear_down_later(self, work: Callable[[], None]) -> bool:
        """Tear down wider fixtures after the teardown hook has run. Return whether that failed."""
        with compat.capturing_teardown(self._item):
            excinfo = pytest.CallInfo.from_call(
                work, "teardown", phases.stops(self._item.config)
            ).excinfo
        if excinfo is None or excinfo.errisinstance(pytest.skip.Exception):
            return False
        self._add_error(excinfo, Kind.FINAL)
        return True

    def _add_error(self, excinfo: pytest.ExceptionInfo[BaseException], kind: Kind | None) -> None:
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
