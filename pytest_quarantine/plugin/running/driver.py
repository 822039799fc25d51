"""Run one attempt at a test: setup, call and teardown, with no report logged."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pytest

from pytest_quarantine.plugin import retry_plugins
from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.running.held_reports import run_stoppers
from pytest_quarantine.plugin.running.observer import ATTEMPT_ERRORS
from pytest_quarantine.plugin.running.reset import BrokenFixtures, SavedItemState

if TYPE_CHECKING:
    from pytest_quarantine.plugin.running.retries import RetryLoop
    from pytest_quarantine.plugin.wiring import PluginSession

Phase = Literal["setup", "call", "teardown"]


_HOOKS = {when: f"pytest_runtest_{when}" for when in ("setup", "call", "teardown")}


class Phases:
    """Fixtures wider than the test stay up for as long as a retry may follow."""

    def __init__(
        self,
        item: pytest.Item,
        trial: RetryLoop | None,
        hooks: Any,
        start_trial: Callable[[Phases, pytest.TestReport | None], RetryLoop],
    ) -> None:
        """Without a `trial`, one is started at the first sign that the test may not just pass."""
        self._item = item
        self._hooks = hooks
        self._stops = run_stoppers(item.config)
        self.trial = trial
        self._start_trial = start_trial
        self.reports: list[pytest.TestReport] = []

    def _in_trial(self, report: pytest.TestReport | None = None) -> RetryLoop:
        self.trial = self.trial or self._start_trial(self, report)
        return self.trial

    def take(self, report: pytest.TestReport) -> bool:
        self.reports.append(report)
        if report.outcome != "passed":
            self._in_trial(report)
        return True

    def run(self, nextitem: pytest.Item | None) -> None:
        item = self._item
        pytest_internals.open_request(item)
        try:
            if self._phase("setup").outcome == "passed":
                if getattr(item.config.option, "setupshow", False):
                    pytest_internals.show_item(item)
                self._phase("call")
            if self.trial is not None:
                self._teardown(nextitem, self.trial.will_stay())
            else:
                # An error at the session's own teardown would get no report.
                is_last = item.session.shouldfail or item.session.shouldstop
                self._teardown(None if is_last else nextitem, will_retry=False)
        finally:
            pytest_internals.close_request(item)

    def _phase(self, when: Phase, **more: object) -> pytest.TestReport:
        item, hooks, name = self._item, self._hooks, _HOOKS[when]
        if self.trial and self.trial.hidden:
            hook = pytest_internals.hook_without(item, hooks, name, self.trial.hidden)
        else:
            hook = getattr(hooks, name)
        made = pytest.CallInfo.from_call(partial(hook, item=item, **more), when, self._stops)
        report: pytest.TestReport
        if made.excinfo is None:
            report = hooks.pytest_runtest_makereport(item=item, call=made)
        else:
            report = self._in_trial().current.report_error(made)
        self.take(report)
        if made.excinfo is not None and pytest_internals.is_interactive(made, report):
            hooks.pytest_exception_interact(node=item, call=made, report=report)
        return report

    def _teardown(self, nextitem: pytest.Item | None, will_retry: bool) -> None:
        item = self._item
        displaced = bool(pytest_internals.unreported_errors(item))
        if not will_retry and nextitem is not None and nextitem.parent is item.parent:
            self._phase("teardown", nextitem=nextitem)
            went_wider, wider_error = False, None
        else:
            went_wider, wider_error = self._tear_down_by_steps(nextitem, will_retry)
        if self.trial or displaced:
            self._in_trial().current.review_teardown(went_wider, wider_error, displaced)

    def _tear_down_by_steps(
        self, nextitem: pytest.Item | None, will_retry: bool
    ) -> tuple[bool, BaseException | None]:
        """Return whether it came to the wider fixtures, and what those raised."""
        item = self._item
        went_wider = False
        wider_error: BaseException | None = None

        def tear_down() -> None:
            nonlocal went_wider, wider_error
            # An error here leaves the wider fixtures up too: it may earn a retry.
            pytest_internals.tear_down_to(item, item.parent)
            if not will_retry and not pytest_internals.is_torn_down_to(item, nextitem):
                went_wider = True
                try:
                    pytest_internals.tear_down_to(item, nextitem)
                except BaseException as error:
                    wider_error = error
                    raise

        with pytest_internals.replaced_teardown(item, tear_down):
            self._phase("teardown", nextitem=item if will_retry else nextitem)
        return went_wider, wider_error


# FORMER MODULE: Take over the tests that have rules or retries, and give each attempt a whole protocol.


class Driver:
    def __init__(self, session: PluginSession) -> None:
        self._session = session
        self._config = session.config
        self._gate = pytest_internals.Gate(self._config)
        self.fixtures = BrokenFixtures()
        # Such as pytest-forked's.
        self._protocols = retry_plugins.other_protocols(self._config)
        # The test in hand and the one after it; and how a routine one was at its start.
        self._test: tuple[pytest.Item, pytest.Item | None] | None = None
        self._bookmark: SavedItemState | None = None
        self._hooks: Any = None
        # None for as long as a routine test just passes.
        self._trial: RetryLoop | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        keeper = self._session.keeper
        if self._test is not None or not keeper.takes(item):
            return (yield)
        self._test = (item, nextitem)
        try:
            self._hooks = item.ihook
            self._hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
            if keeper.begin(item) and not self._protocols:
                self._bookmark = SavedItemState(item)
            else:
                self._trial = keeper.trial(item, nextitem, None)
                self._trial.resume()
            result = yield
            if self._trial is not None:
                # Out here no timeout is running, and each call of the hook arms them anew.
                hook = self._config.hook.pytest_runtest_protocol
                self._trial.finish(lambda: hook(item=item, nextitem=nextitem))
        except BaseException as stop:
            # A retry that calls pytest.exit(returncode=0) has not cleared the failure before it.
            has_failed = self._trial is not None and self._trial.abandon()
            if has_failed and isinstance(stop, pytest.exit.Exception) and stop.returncode == 0:
                stop.returncode = pytest.ExitCode.TESTS_FAILED
            raise
        finally:
            if self._trial is not None and ATTEMPT_ERRORS in item.stash:
                del item.stash[ATTEMPT_ERRORS]
            self._test = self._trial = None
        return result

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_run_attempt(self, item: pytest.Item) -> bool | None:
        if self._test is None or self._test[0] is not item:
            return None
        if self._trial is None or self._trial.is_due_here:
            self._attempt(item, self._test[1])
        return True

    def _attempt(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        phases = Phases(item, self._trial, self._hooks, self._start_trial)
        # Tests written for pytest-rerunfailures read this.
        item.execution_count = 1  # type: ignore[attr-defined]
        if self._trial is not None:
            self._trial.start_attempt(phases.reports)
        self._gate.take = phases.take
        try:
            if not (self._protocols and self._delegate(item, nextitem)):
                phases.run(nextitem)
        finally:
            self._gate.take = None
        if self._trial is not None:
            self._trial.end_attempt()
            return
        for report in phases.reports:
            self._hooks.pytest_runtest_logreport(report=report)
        self._hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _start_trial(self, phases: Phases, report: pytest.TestReport | None) -> RetryLoop:
        """`report` is the one that has shown the need, unless that is still to be made."""
        assert self._test is not None
        keeper = self._session.keeper
        trial = self._trial = keeper.trial(*self._test, self._bookmark)
        trial.start_attempt(phases.reports)
        if report is not None:
            keeper.notice(report)
        return trial

    def _delegate(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Offer the attempt to the plugins that have a protocol of their own."""
        given = {"item": item, "nextitem": nextitem}
        return any(
            hook.function(*(given[name] for name in hook.argnames)) is not None
            for hook in self._protocols
        )
