"""Keep the reports of one attempt until the test has a verdict.

pytest and its plugins count every report that is logged, so we log the reports of only one attempt.
While the reports are held, errors from a late teardown can still be added to them.

A "wider" fixture is one whose scope is wider than a function, so that several tests share it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from os import sep
from traceback import format_exception
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Attempt, FailureKind, Outcome
from pytest_quarantine.core.text import encodable
from pytest_quarantine.plugin import exceptions, reports
from pytest_quarantine.plugin.compat import running
from pytest_quarantine.plugin.running.observer import Observer
from pytest_quarantine.plugin.running.verdict_reports import counted_report, fail_report

# With any of these options, the user wants pytest's own traceback even for a tolerated failure.
_FULL_TRACEBACK_OPTIONS = ("usepdb", "showlocals", "fulltrace", "xfail_tb")


def exceptions_that_end_the_run(config: pytest.Config) -> tuple[type[BaseException], ...]:
    """Return the exceptions that pytest raises on, where any other only fails a test's phase."""
    if getattr(config.option, "usepdb", False):
        return (pytest.exit.Exception,)
    return (pytest.exit.Exception, KeyboardInterrupt)


class HeldReports:
    """The reports of one attempt, none of which has been logged."""

    def __init__(
        self,
        item: pytest.Item,
        observer: Observer,
        held: list[pytest.TestReport],
        is_tolerated: Callable[[Attempt], bool],
    ) -> None:
        """`is_tolerated` says whether a rule or a retry is likely to hide a failed attempt."""
        self._item = item
        self._observer = observer
        self._is_tolerated = is_tolerated
        self.reports = held
        # These reports were given a plain traceback. Each is listed with that traceback and the
        # call from which pytest can still build its own.
        self._plain_tracebacks: list[tuple[pytest.TestReport, object, pytest.CallInfo[None]]] = []
        # This is pytest's count of the attempt's failed subtests. We give it back to pytest if
        # these are the reports that are logged.
        self.failed_subtests = 0

    @property
    def has_failure(self) -> bool:
        return any(map(reports.is_failure, self.reports))

    def make_error_report(self, call: pytest.CallInfo[Any]) -> pytest.TestReport:
        """Make the report of a phase that has raised.

        pytest parses source files to build a traceback, which is most of what a failure costs. A
        failure that will probably be hidden therefore gets a traceback in Python's plain style.
        """
        item = self._item
        make_report: Callable[..., pytest.TestReport] = item.ihook.pytest_runtest_makereport
        plain = None
        # If the test has mocked something that we need for this, pytest's traceback does as well.
        with suppress(Exception, pytest.fail.Exception):
            plain = self._plain_traceback(call)
        if plain is None:
            return make_report(item=item, call=call)
        with running.replaced_traceback(item, plain):
            report = make_report(item=item, call=call)
        self._plain_tracebacks.append((report, plain, call))
        return report

    def restore_full_tracebacks(self) -> None:
        """Give the reports pytest's own tracebacks, because this attempt fails the run."""
        for report, plain, call in self._plain_tracebacks:
            if report.longrepr is plain:
                with suppress(Exception, pytest.fail.Exception):
                    report.longrepr = running.full_traceback(self._item, call)

    def review_teardown(
        self, reached_wider: bool, wider_error: BaseException | None, had_queued_error: bool
    ) -> None:
        """Make the teardown report show every error, so that none can be wrongly hidden.

        `reached_wider` says that the test's own teardown raised no error and the teardown of wider
        fixtures began, and `wider_error` is what that raised. `had_queued_error` says that a
        unittest `TestCase` had an unreported error, which pytest puts in the report in place of any
        other.
        """
        report = self.reports[-1]
        if report.failed and reached_wider and not had_queued_error:
            # A wider fixture does not belong to this test, so the test's rules do not cover it.
            final = [each._replace(kind=FailureKind.FINAL) for each in reports.failures_of(report)]
            reports.note(report, reports.FAILURES, [failure.to_data() for failure in final])
        elif had_queued_error and wider_error is not None:
            self._add_error(pytest.ExceptionInfo.from_exception(wider_error), FailureKind.FINAL)
        # pytest reports one error of a `TestCase` for each phase, and drops the rest. A rule for
        # the reported errors must not hide those.
        queue, has_failure = running.unreported_errors(self._item), self.has_failure
        while queue:
            excinfo = queue.pop(0)
            is_error = not excinfo.errisinstance((pytest.skip.Exception, pytest.xfail.Exception))
            if has_failure and is_error:
                self._add_error(excinfo, None)

    def run_late_teardown(self, tear_down: Callable[[], None]) -> bool:
        """Tear down wider fixtures after the attempt's teardown phase.

        If that raises, add the error to the attempt's teardown report and return False.
        """
        reraise = exceptions_that_end_the_run(self._item.config)
        with running.capturing_teardown(self._item):
            excinfo = pytest.CallInfo.from_call(tear_down, "teardown", reraise).excinfo
        if excinfo is None or excinfo.errisinstance(pytest.skip.Exception):
            return True
        self._add_error(excinfo, FailureKind.FINAL)
        return False

    def fail(self, reason: str) -> None:
        """Fail an attempt that has not failed by itself."""
        fail_report(counted_report(self.reports), reason)

    def _plain_traceback(self, call: pytest.CallInfo[Any]) -> object | None:
        """Return a plain traceback for a failed call, or None if it should have pytest's."""
        item, excinfo = self._item, call.excinfo
        assert excinfo is not None
        error = excinfo.value
        # pytest has special displays for its own exceptions, and for other kinds of item.
        is_ordinary = (
            isinstance(item, pytest.Function)
            and isinstance(error, Exception)
            and not isinstance(error, pytest.FixtureLookupError)
            and not running.unreported_errors(item)
        )
        wants_full = any(item.config.getoption(name, False) for name in _FULL_TRACEBACK_OPTIONS)
        if wants_full or not is_ordinary:
            return None
        earlier = reports.attempt_of(self.reports, with_tracebacks=False).failures
        failures = (*earlier, self._observer.preview(error, call.when))
        if not self._is_tolerated(Attempt(Outcome.FAILED, failures=failures)):
            return None
        start = exceptions.own_traceback(error)
        text = exceptions.plain_traceback(error, start)
        text = text.replace(f'File "{item.config.rootpath}{sep}', 'File "')
        return running.plain_traceback(excinfo, text, start)

    def _add_error(
        self, excinfo: pytest.ExceptionInfo[BaseException], kind: FailureKind | None
    ) -> None:
        """Add one more error to the teardown report."""
        report = self.reports[-1]
        had_failed = reports.is_failure(report)
        if not had_failed:
            # This comes first, so that the report has failed even if the error cannot be described.
            fail_report(report, f"{excinfo.typename} in teardown")
            report.longrepr = self._item.repr_failure(excinfo)
        text = "".join(format_exception(excinfo.value))
        if had_failed:
            earlier = [failure.to_data() for failure in reports.failures_of(report)]
            reports.note(report, reports.FAILURES, earlier)
            report.longrepr = f"{report.longreprtext}\n\n{text}"
        failure = self._observer.describe(self._item, excinfo, "teardown", kind)
        reports.add_failure(report, failure._replace(traceback=encodable(text)))
