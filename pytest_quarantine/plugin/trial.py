"""One test, from its first attempt to its verdict. Only then are its reports logged."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import pytest

from pytest_quarantine.core.attempts import Attempt, Outcome
from pytest_quarantine.core.verdicts import Plan, Result, Verdict
from pytest_quarantine.plugin import compat, reports
from pytest_quarantine.plugin.holding import Gate
from pytest_quarantine.plugin.observer import Observer
from pytest_quarantine.plugin.phases import BrokenFixtures, Phases
from pytest_quarantine.plugin.plans import plain_id
from pytest_quarantine.plugin.presenting import present
from pytest_quarantine.plugin.rewind import Bookmark

Delegate = Callable[[pytest.Item, pytest.Item | None], bool]


class Bench(NamedTuple):
    """What all trials of a process share."""

    observer: Observer
    gate: Gate
    fixtures: BrokenFixtures


class Trial:
    def __init__(
        self, item: pytest.Item, nextitem: pytest.Item | None, plan: Plan, bench: Bench
    ) -> None:
        self.item = item
        self._nextitem = nextitem
        self._plan = plan
        self._bench = bench
        self._bookmark = Bookmark(item)
        self._attempts: list[Attempt] = []
        self._runs: list[Phases] = []
        self._again = False
        self._logged = False

    def attempt(self, delegate: Delegate) -> None:
        """Make one attempt, and finish the test unless it earns another."""
        item, gate = self.item, self._bench.gate
        if not self._runs:
            item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        run = Phases(item, self._bench.observer)
        self._runs.append(run)
        gate.take = run.take
        try:
            if not delegate(item, self._nextitem):
                run.run(self._nextitem, lambda: self._wants_retry(reports.attempt_of(run.reports)))
        finally:
            gate.take = None
            run.failed_subtests = compat.swap_failed_subtests(item, 0)
        attempt = reports.attempt_of(run.reports)
        self._again = self._wants_retry(attempt)
        self._attempts.append(attempt)
        if self._again:
            self._again = self._tear_down(self._clear_for_retry)
        if not self._again:
            self._finish()

    def prepare_retry(self) -> bool:
        """Return whether another attempt is due."""
        again, self._again = self._again, False
        if again:
            self._bookmark.rewind()
        return again

    def abandon(self) -> bool:
        """The run is being stopped: log what has failed so far. Return whether that counts."""
        if self._logged or not self._runs:
            return False
        if len(self._runs) > len(self._attempts):
            # The attempt that was cut short has not passed.
            cut = reports.attempt_of(self._runs[-1].reports)
            self._attempts.append(cut if cut.failures else Attempt(Outcome.SKIPPED, gave_up=("",)))
        result = self._result()
        if result.failure or result.verdict.fails_run:
            self._log(result)
        return result.verdict.fails_run

    def _wants_retry(self, latest: Attempt) -> bool:
        session = self.item.session
        if session.shouldstop or session.shouldfail:
            return False
        return self._plan.wants_retry([*self._attempts, latest])

    def _clear_for_retry(self) -> None:
        compat.tear_down_to(self.item, self.item.parent)
        self._bench.fixtures.reset(self.item)

    def _tear_down(self, work: Callable[[], None], index: int = -1) -> bool:
        """Return whether it went well. If not, the error is now part of that attempt."""
        run = self._runs[index]
        failed = run.tear_down_later(work)
        if failed:
            self._attempts[index] = reports.attempt_of(run.reports)
        return not failed

    def _tear_down_to(self, keep: pytest.Item | None, index: int = -1) -> bool:
        if compat.is_torn_down_to(self.item, keep):
            return True
        return self._tear_down(lambda: compat.tear_down_to(self.item, keep), index)

    def _finish(self) -> None:
        self._tear_down_to(self._nextitem)
        self._log(self._result())

    def _result(self) -> Result:
        plan, attempts = self._plan, self._attempts
        verdict, rule, shown = plan.conclude(attempts)
        result = Result(
            plain_id(self.item.nodeid, self.item.config),
            verdict,
            tuple(attempts),
            plan.rules,
            rule,
            plan.expired,
            shown,
            allowed=max(1 + plan.retries_for(attempts[0]), len(attempts)),
        )
        if verdict is Verdict.UNEXPECTED_SUCCESS:
            command = self._bench.observer.repro.for_unexpected_success(self.item)
            return dataclasses.replace(result, repro=command)
        return dataclasses.replace(result, repro=result.failure.repro) if result.failure else result

    def _log(self, result: Result) -> None:
        item, session = self.item, self.item.session
        self._logged = True
        run = self._runs[result.shown]
        if result.verdict is Verdict.FAILED:
            compat.swap_failed_subtests(item, run.failed_subtests)
        *leading, last = present(run.reports, result)
        for report in leading:
            item.ihook.pytest_runtest_logreport(report=report)
        # `-x` has just taken effect, and an error at the session's own teardown gets no report.
        stopping = (session.shouldfail or session.shouldstop) and last.when == "teardown"
        if stopping and not self._tear_down_to(None, result.shown):
            result = self._result()
        if result.rules or result.expired or len(result.attempts) > 1 or result.failure:
            reports.note(last, reports.RESULT, result.to_data())
        item.ihook.pytest_runtest_logreport(report=last)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
