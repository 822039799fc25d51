"""Take over the tests that have rules or retries, and give each attempt a whole protocol."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_quarantine.plugin import compat, legacy
from pytest_quarantine.plugin.fixtures import BrokenFixtures
from pytest_quarantine.plugin.keys import ERRORS
from pytest_quarantine.plugin.phases import Phases
from pytest_quarantine.plugin.rewind import Bookmark

if TYPE_CHECKING:
    from pytest_quarantine.plugin.session import Session
    from pytest_quarantine.plugin.trial import Trial


class Driver:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._config = session.config
        self._gate = compat.Gate(self._config)
        self.fixtures = BrokenFixtures()
        # Such as pytest-forked's.
        self._protocols = legacy.other_protocols(self._config)
        # The test in hand and the one after it; and how a routine one was at its start.
        self._test: tuple[pytest.Item, pytest.Item | None] | None = None
        self._bookmark: Bookmark | None = None
        self._hooks: Any = None
        # None for as long as a routine test just passes.
        self._trial: Trial | None = None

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
                self._bookmark = Bookmark(item)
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
            if self._trial is not None and ERRORS in item.stash:
                del item.stash[ERRORS]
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

    def _start_trial(self, phases: Phases, report: pytest.TestReport | None) -> Trial:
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
