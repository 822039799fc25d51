"""Run one attempt at a test: setup, call and teardown, with no report logged."""

from __future__ import annotations

import dataclasses
import os
import traceback
from collections.abc import Callable, Generator
from typing import Any, Literal

import pytest

from pytest_quarantine.core.attempts import Attempt, Kind, Outcome
from pytest_quarantine.core.text import encodable
from pytest_quarantine.plugin import compat, exceptions, reports
from pytest_quarantine.plugin.observer import Observer

Phase = Literal["setup", "call", "teardown"]


class BrokenFixtures:
    """Wider fixtures whose setup failed. pytest would hand a retry the same error, cached."""

    def __init__(self) -> None:
        self._failed: dict[Any, Any] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except BaseException:
            if fixturedef.scope != "function":
                self._failed[fixturedef] = request
            raise

    def reset(self, item: pytest.Item) -> None:
        """Have whatever failed to set up run again when it is next asked for."""
        if collector := compat.broken_collector(item):
            compat.tear_down_to(item, collector.parent)
        while self._failed:
            fixturedef, request = self._failed.popitem()
            error = compat.cached_error(fixturedef)
            if error is not None and not isinstance(error, pytest.skip.Exception):
                fixturedef.finish(request)


class Phases:
    """One attempt. Fixtures wider than the test stay up for as long as a retry may follow."""

    def __init__(
        self,
        item: pytest.Item,
        observer: Observer,
        held: list[pytest.TestReport],
        hidden_plugins: list[object],
        is_tolerated: Callable[[Attempt], bool],
    ) -> None:
        """`held` is empty, unless the attempt has been made in another process."""
        self._item = item
        self._observer = observer
        self._hooks = item.ihook
        self._hidden_plugins = hidden_plugins
        self._is_tolerated = is_tolerated
        self.reports = held
        # The reports that got a plain traceback, each with that and its call.
        self._abridged: list[tuple[pytest.TestReport, object, pytest.CallInfo[None]]] = []
        # What pytest 9 counted, kept for the case that these reports are the ones logged.
        self.failed_subtests = 0

    def take(self, report: pytest.TestReport) -> bool:
        self.reports.append(report)
        return True

    def run(self, nextitem: pytest.Item | None, will_retry: Callable[[], bool]) -> None:
        item = self._item
        with compat.fixture_request(item):
            if self._phase("setup").passed:
                if item.config.getoption("setupshow", False):
                    compat.show_item(item)
                self._phase("call")
            self._teardown(nextitem, will_retry())

    def _phase(self, when: Phase, **more: object) -> pytest.TestReport:
        item, hooks = self._item, self._hooks
        hook = compat.hook_without(item, hooks, f"pytest_runtest_{when}", self._hidden_plugins)
        call = self._call(lambda: hook(item=item, **more), when)
        report = self._cheapest_report(call)
        self.reports.append(report)
        if compat.is_interactive(call, report):
            hooks.pytest_exception_interact(node=item, call=call, report=report)
        return report

    def _report(self, call: pytest.CallInfo[None]) -> pytest.TestReport:
        report: pytest.TestReport = self._hooks.pytest_runtest_makereport(
            item=self._item, call=call
        )
        return report

    def _cheapest_report(self, call: pytest.CallInfo[Any]) -> pytest.TestReport:
        if call.excinfo is None or not self._may_abridge(call.excinfo.value, call.when):
            return self._report(call)
        made: list[object] = []
        text = exceptions.plain_traceback(call.excinfo.value)
        text = text.replace(f'File "{self._item.config.rootpath}{os.sep}', 'File "')
        with compat.plain_traceback(self._item, text, made):
            report = self._report(call)
        self._abridged += ((report, each, call) for each in made)
        return report

    def _may_abridge(self, error: BaseException, when: str) -> bool:
        """pytest's traceback parses source files, and is most of what a failure costs."""
        option = self._item.config.option
        wants_full = option.usepdb or option.showlocals or option.fulltrace
        # pytest has displays of its own for these, and for other kinds of item.
        is_plain = isinstance(error, Exception) and not isinstance(error, pytest.FixtureLookupError)
        if wants_full or getattr(option, "xfail_tb", False) or not is_plain:
            return False
        failures = (*reports.attempt_of(self.reports).failures, self._observer.foresee(error, when))
        attempt = Attempt(Outcome.FAILED, failures=failures)
        return isinstance(self._item, pytest.Function) and self._is_tolerated(attempt)

    def unabridge(self) -> None:
        """This attempt fails the run after all."""
        for report, plain, call in self._abridged:
            if report.longrepr is plain:
                report.longrepr = compat.full_traceback(self._item, call)

    def _call(self, work: Callable[[], None], when: Phase) -> pytest.CallInfo[None]:
        reraise: tuple[type[BaseException], ...] = (pytest.exit.Exception, KeyboardInterrupt)
        if self._item.config.getoption("usepdb", False):
            reraise = reraise[:1]
        return pytest.CallInfo.from_call(work, when, reraise)

    def _teardown(self, nextitem: pytest.Item | None, will_retry: bool) -> None:
        item = self._item
        went_wider = False
        wider_error: BaseException | None = None

        def tear_down() -> None:
            nonlocal went_wider, wider_error
            # An error here leaves the wider fixtures up too: it may earn a retry.
            compat.tear_down_to(item, item.parent)
            if not will_retry and not compat.is_torn_down_to(item, nextitem):
                went_wider = True
                try:
                    compat.tear_down_to(item, nextitem)
                except BaseException as error:
                    wider_error = error
                    raise

        # A TestCase's queued error takes the place of whatever teardown raises.
        displaced = bool(compat.unreported_errors(item))
        with compat.replaced_teardown(item, tear_down):
            report = self._phase("teardown", nextitem=item if will_retry else nextitem)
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
            excinfo = self._call(work, "teardown").excinfo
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
