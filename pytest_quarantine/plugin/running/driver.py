"""Take a test over from pytest, and run its attempts without logging their reports.

The `Driver` calls pytest's whole `pytest_runtest_protocol` hook once for each attempt. Plugins that
wrap that hook, such as pytest-timeout, therefore treat every attempt as they would a new test.
`AttemptRunner` runs the three phases inside the hook, much as pytest does. `retries.RetryLoop`
decides what follows an attempt.

With general retries on, we run every test, and nearly all of them just pass. To keep that cheap, a
test without rules gets its `RetryLoop` only at the first sign of trouble.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Literal

import pytest

from pytest_quarantine.core.verdicts import NextAttempt
from pytest_quarantine.plugin import retry_plugins
from pytest_quarantine.plugin.compat import running
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.plugin.running.hard_exit import HardExitGuard
from pytest_quarantine.plugin.running.held_reports import exceptions_that_end_the_run
from pytest_quarantine.plugin.running.observer import ATTEMPT_ERRORS
from pytest_quarantine.plugin.running.reset import SavedItemState
from pytest_quarantine.plugin.running.retries import RetryLoop, RetryServices
from pytest_quarantine.process import crashes

Phase = Literal["setup", "call", "teardown"]
_HOOK_OF_PHASE = {phase: f"pytest_runtest_{phase}" for phase in ("setup", "call", "teardown")}


class Driver:
    """The plugin that runs the tests that have rules or retries. It leaves the others to pytest."""

    def __init__(self, config: pytest.Config, services: RetryServices, has_parent: bool) -> None:
        self._config = config
        self._services = services
        self._has_parent = has_parent
        self._hard_exit = HardExitGuard(config)
        self._gate = running.Gate(config)
        self._other_protocols = retry_plugins.other_protocols(config)
        # The attributes below describe the test that we are running. `_item` is None between tests.
        self._item: pytest.Item | None = None
        self._nextitem: pytest.Item | None = None
        self._hooks: Any = None
        # A test has either its retry loop, or the saved state from which to start one if it fails.
        self._loop: RetryLoop | None = None
        self._saved_state: SavedItemState | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        """Let the first attempt run inside this call of the hook, and then make the others."""
        if self._item is not None:
            # This is our own call of the hook, for a further attempt.
            return (yield)
        plans, link = self._services.plans, self._services.link
        has_crashed = bool(link.earlier.tests) and self._id_of(item) in link.earlier.tests
        if not (plans.of(item).intervenes or link.drives_all or has_crashed):
            return (yield)
        self._item, self._nextitem, self._hooks = item, nextitem, item.ihook
        try:
            self._hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
            if self._has_parent:
                link.tell(crashes.STARTED, self._id_of(item), item.location)
            if plans.needs_only_a_pass(item) and not (has_crashed or self._other_protocols):
                self._saved_state = SavedItemState(item)
            else:
                self._loop = RetryLoop(item, nextitem, self._services)
                self._loop.resume_after_crashes()
            result = yield
            if self._loop is not None:
                # We are outside all other wrappers, so no timeout is running between attempts.
                hook = self._config.hook.pytest_runtest_protocol
                self._loop.make_further_attempts(lambda: hook(item=item, nextitem=nextitem))
        except BaseException as stop:
            has_failed = self._loop is not None and self._loop.abandon()
            # A retry that calls `pytest.exit(returncode=0)` has not cleared the failure before it.
            if has_failed and isinstance(stop, pytest.exit.Exception) and stop.returncode == 0:
                stop.returncode = pytest.ExitCode.TESTS_FAILED
            raise
        finally:
            if self._loop is not None:
                self._hard_exit.stop()
                if ATTEMPT_ERRORS in item.stash:
                    del item.stash[ATTEMPT_ERRORS]
            self._item = self._loop = self._saved_state = None
        return result

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_run_attempt(self, item: pytest.Item) -> bool | None:
        """Run one attempt in place of pytest's own protocol, if this is a test that we run."""
        if item is not self._item:
            return None
        # After a crash, the test may already have its verdict, or be due for a new process.
        if self._loop is None or self._loop.next_attempt is NextAttempt.HERE:
            self._run_attempt(item)
        return True

    def _id_of(self, item: pytest.Item) -> str:
        return plain_id(item.nodeid, self._config)

    def _run_attempt(self, item: pytest.Item) -> None:
        runner = AttemptRunner(item, self._hooks, self._loop, self._start_loop)
        if self._loop is None:
            # Tests that were written for pytest-rerunfailures read this attribute.
            item.execution_count = 1  # type: ignore[attr-defined]
        else:
            self._start_attempt(self._loop, runner.reports)
        self._gate.take = runner.hold
        try:
            if not (self._other_protocols and self._run_in_other_protocol(item)):
                runner.run(self._nextitem)
        finally:
            self._gate.take = None
        if self._loop is not None:
            self._loop.end_attempt()
            return
        for report in runner.reports:
            self._hooks.pytest_runtest_logreport(report=report)
        self._hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _start_loop(self, held: list[pytest.TestReport]) -> RetryLoop:
        """Start the retry loop of a test whose first attempt, with these reports, is under way."""
        assert self._item is not None
        self._loop = RetryLoop(self._item, self._nextitem, self._services, self._saved_state)
        self._start_attempt(self._loop, held)
        return self._loop

    def _start_attempt(self, loop: RetryLoop, held: list[pytest.TestReport]) -> None:
        assert self._item is not None
        loop.start_attempt(held)
        if not self._has_parent:
            self._hard_exit.start(self._item.nodeid, loop.tracebacks_so_far)

    def _run_in_other_protocol(self, item: pytest.Item) -> bool:
        """Offer the attempt to plugins such as pytest-forked, and say whether one has run it."""
        arguments = {"item": item, "nextitem": self._nextitem}
        return any(
            hook.function(*(arguments[name] for name in hook.argnames)) is not None
            for hook in self._other_protocols
        )


class AttemptRunner:
    """Runs the setup, call and teardown of one attempt, and keeps their reports.

    It differs from pytest in its teardown: shared fixtures stay up for as long as a retry may
    follow.
    """

    def __init__(
        self,
        item: pytest.Item,
        hooks: Any,
        loop: RetryLoop | None,
        start_loop: Callable[[list[pytest.TestReport]], RetryLoop],
    ) -> None:
        """If `loop` is None, `start_loop` is called as soon as the test does not simply pass."""
        self._item = item
        self._hooks = hooks
        self._loop = loop
        self._start_loop = start_loop
        self._reraise = exceptions_that_end_the_run(item.config)
        self.reports: list[pytest.TestReport] = []

    def hold(self, report: pytest.TestReport) -> bool:
        """Keep a report of this attempt. The answer tells the `Gate` not to log it."""
        self.reports.append(report)
        if report.outcome != "passed":
            self._ensure_loop()
        return True

    def run(self, nextitem: pytest.Item | None) -> None:
        item = self._item
        running.open_request(item)
        try:
            if self._run_phase("setup").outcome == "passed":
                if getattr(item.config.option, "setupshow", False):
                    running.show_item(item)
                self._run_phase("call")
            if self._loop is not None:
                self._tear_down(nextitem, self._loop.will_retry_here())
            else:
                # If the run is ending, we tear everything down now, as pytest does. An error in a
                # later teardown would be in no report.
                is_last = item.session.shouldfail or item.session.shouldstop
                self._tear_down(None if is_last else nextitem, will_retry=False)
        finally:
            running.close_request(item)

    def _ensure_loop(self) -> RetryLoop:
        self._loop = self._loop or self._start_loop(self.reports)
        return self._loop

    def _run_phase(self, phase: Phase, **arguments: object) -> pytest.TestReport:
        item, hooks, name = self._item, self._hooks, _HOOK_OF_PHASE[phase]
        if self._loop and self._loop.bypassed_plugins:
            hook = running.hook_without(item, hooks, name, self._loop.bypassed_plugins)
        else:
            hook = getattr(hooks, name)
        call = pytest.CallInfo.from_call(
            partial(hook, item=item, **arguments), phase, self._reraise
        )
        report: pytest.TestReport
        if call.excinfo is None:
            report = hooks.pytest_runtest_makereport(item=item, call=call)
        else:
            report = self._ensure_loop().current.make_error_report(call)
        self.hold(report)
        if call.excinfo is not None and running.is_interactive(call, report):
            hooks.pytest_exception_interact(node=item, call=call, report=report)
        return report

    def _tear_down(self, nextitem: pytest.Item | None, will_retry: bool) -> None:
        item = self._item
        had_queued_error = bool(running.unreported_errors(item))
        if not will_retry and nextitem is not None and nextitem.parent is item.parent:
            # The next test needs the same shared fixtures, so pytest's own teardown leaves them up.
            self._run_phase("teardown", nextitem=nextitem)
            reached_wider, wider_error = False, None
        else:
            reached_wider, wider_error = self._tear_down_in_two_steps(nextitem, will_retry)
        if self._loop or had_queued_error:
            self._ensure_loop().review_teardown(reached_wider, wider_error, had_queued_error)

    def _tear_down_in_two_steps(
        self, nextitem: pytest.Item | None, will_retry: bool
    ) -> tuple[bool, BaseException | None]:
        """Tear down the test's own fixtures, and then the shared ones unless a retry needs them.

        Return whether the second step began, and the error that it raised.
        """
        item = self._item
        reached_wider = False
        wider_error: BaseException | None = None

        def tear_down() -> None:
            nonlocal reached_wider, wider_error
            # An error in the first step also leaves the shared fixtures up, since it may be
            # retried.
            running.tear_down_to(item, item.parent)
            if not will_retry and not running.is_torn_down_to(item, nextitem):
                reached_wider = True
                try:
                    running.tear_down_to(item, nextitem)
                except BaseException as error:
                    wider_error = error
                    raise

        with running.replaced_teardown(item, tear_down):
            self._run_phase("teardown", nextitem=item if will_retry else nextitem)
        return reached_wider, wider_error
