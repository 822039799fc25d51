"""Whether a test gets another attempt: its plan, and all who may refuse what the plan allows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from time import sleep
from typing import NamedTuple

import pytest

from pytest_quarantine.core.attempts import Attempt, Outcome
from pytest_quarantine.core.verdicts import NextAttempt, Plan, Result, Verdict
from pytest_quarantine.plugin import reports, retry_plugins
from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.parent_link import ParentLink
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.plugin.retry_plugins import RetryRequest
from pytest_quarantine.plugin.running.held_reports import HeldReports, present
from pytest_quarantine.plugin.running.observer import ATTEMPT_ERRORS, Observer
from pytest_quarantine.plugin.running.reset import BrokenFixtures, SavedItemState
from pytest_quarantine.process import crashes


class RetryDecider:
    def __init__(
        self,
        item: pytest.Item,
        plan: Plan,
        wish: RetryRequest,
        link: ParentLink,
        peers: dict[str, object],
    ) -> None:
        self._item = item
        self.plan = plan
        self._wish = wish
        self._link = link
        self._vetoes: dict[int, bool] = {}
        # Its teardown hook would hold fixtures back for a retry of its own.
        self.hidden_plugins = [
            p for name, p in peers.items() if name == retry_plugins.RERUNFAILURES
        ]
        if retry_plugins.RETRY in peers:
            # pytest-retry retries from inside makereport, unless the nearest marker says no.
            item.add_marker(pytest.mark.flaky(condition=False), append=False)

    def before_attempt(self, number: int) -> None:
        self._item.stash[ATTEMPT_ERRORS] = []
        # Tests written for pytest-rerunfailures read this.
        self._item.execution_count = number  # type: ignore[attr-defined]

    def next_step(self, attempts: Sequence[Attempt], held: list[pytest.TestReport]) -> NextAttempt:
        """`held` are the reports of the last attempt, which may be short of its teardown."""
        step = self.plan.next_step(attempts)
        if step is NextAttempt.DONE:
            return step
        session = self._item.session
        if session.shouldstop or session.shouldfail:
            return NextAttempt.DONE
        if not self._is_retry(attempts):
            return step
        if not self._is_wished(attempts[-1]):
            # Filters bind the blanket retries. A rule names its own error.
            step = dataclasses.replace(self.plan, reruns=0, fresh_reruns=0).next_step(attempts)
        return (
            NextAttempt.DONE
            if step is NextAttempt.DONE or self._is_vetoed(attempts[-1], held)
            else step
        )

    def pay(self, attempts: Sequence[Attempt]) -> bool:
        """Take the next attempt from the run's budget, if it is a retry."""
        return not self._is_retry(attempts) or self._link.take_retry()

    def delay(self, attempts: Sequence[Attempt]) -> float:
        wish = self._wish
        is_due = wish.delay and self._is_retry(attempts)
        return wish.delay * wish.backoff ** (len(attempts) - 1) if is_due else 0

    def _is_retry(self, attempts: Sequence[Attempt]) -> bool:
        return not self.plan.repeats and self.plan.conclude(attempts).verdict.fails_run

    def _is_wished(self, attempt: Attempt) -> bool:
        if errors := self._item.stash.get(ATTEMPT_ERRORS, None):
            return all(self._wish.accepts(text, error) for text, error in errors)
        if attempt.failures:
            return all(self._wish.accepts(failure.error, None) for failure in attempt.failures)
        return not self._wish.only or attempt.outcome != "passed"

    def _is_vetoed(self, attempt: Attempt, held: list[pytest.TestReport]) -> bool:
        asked = [report for report in held if reports.is_failure(report)]
        if not asked and self.plan.judge(attempt).verdict.fails_run:
            asked = [report for report in held if report.when == "call"][-1:]
        for report in asked:
            if id(report) not in self._vetoes:
                hook = self._item.ihook.pytest_quarantine_should_rerun
                self._vetoes[id(report)] = not all(hook(item=self._item, report=report))
            if self._vetoes[id(report)]:
                return True
        return False


# FORMER MODULE: One test, from its first attempt to its verdict. Only then are its reports logged.


class SharedParts(NamedTuple):
    """What all trials of a process share."""

    observer: Observer
    fixtures: BrokenFixtures
    link: ParentLink
    attempt_alone: Callable[[pytest.Item], list[pytest.TestReport]]


class RetryLoop:
    def __init__(
        self,
        item: pytest.Item,
        nextitem: pytest.Item | None,
        referee: RetryDecider,
        bench: SharedParts,
        bookmark: SavedItemState | None,
    ) -> None:
        self.item = item
        self._nextitem = nextitem
        self._referee = referee
        self._bench = bench
        self._test = plain_id(item.nodeid, item.config)
        self._bookmark = bookmark or SavedItemState(item)
        # Other plugins whose hooks an attempt is to go without.
        self.hidden = referee.hidden_plugins
        # Each attempt, and beside it what holds its reports.
        self._attempts: list[Attempt] = []
        self._runs: list[HeldReports] = []
        self._logged = False
        self._resumed = False
        self.step = NextAttempt.HERE

    def resume(self) -> None:
        """Take up where a process that died has left the test."""
        item, link = self.item, self._bench.link
        for attempt in link.earlier_attempts(self._test):
            self._resumed = True
            self._runs.append(self._hold(reports.standing_for(item, attempt)))
            self._attempts.append(attempt)
        if self._resumed:
            self._decide(is_news=False)
            self._wait()

    @property
    def current(self) -> HeldReports:
        return self._runs[-1]

    @property
    def is_due_here(self) -> bool:
        return self.step is NextAttempt.HERE

    def start_attempt(self, held: list[pytest.TestReport]) -> None:
        """`held` is the list that gets its reports."""
        self._runs.append(self._hold(held))
        self._referee.before_attempt(len(self._runs))

    def will_stay(self) -> bool:
        """Say, before its teardown, whether this attempt is to be followed by another here."""
        so_far = [*self._attempts, reports.attempt_of(self.current.reports, with_tracebacks=False)]
        return self._referee.next_step(so_far, self.current.reports) is NextAttempt.HERE

    def end_attempt(self) -> None:
        self.current.failed_subtests = pytest_internals.swap_failed_subtests(self.item, 0)
        self._attempts.append(reports.attempt_of(self.current.reports))
        self._decide()

    def finish(self, attempt_here: Callable[[], object]) -> None:
        """Make the attempts that follow the first."""
        while self.step is not NextAttempt.DONE:
            self._wait()
            if self.step is NextAttempt.FRESH:
                self._attempt_alone()
            else:
                attempt_here()

    def _attempt_alone(self) -> None:
        self._referee.before_attempt(len(self._runs) + 1)
        run = self._hold(self._bench.attempt_alone(self.item))
        self._runs.append(run)
        self._attempts.append(dataclasses.replace(reports.attempt_of(run.reports), fresh=True))
        self._decide()

    def _wait(self) -> None:
        """Get ready for the next attempt, if there is one."""
        if self.step is not NextAttempt.DONE:
            self._bookmark.rewind()
            if delay := self._referee.delay(self._attempts):
                sleep(delay)

    def abandon(self) -> bool:
        """The run is being stopped: log what has failed so far. Return whether that counts."""
        if self._logged or not self._runs:
            return False
        if len(self._runs) > len(self._attempts):
            self.current.failed_subtests = pytest_internals.swap_failed_subtests(self.item, 0)
            # The attempt that was cut short has not passed.
            cut = reports.attempt_of(self._runs[-1].reports)
            self._attempts.append(cut if cut.failures else Attempt(Outcome.SKIPPED, gave_up=("",)))
        result = self._result()
        if result.failure or result.verdict.fails_run:
            self._log(result)
        return result.verdict.fails_run

    def _hold(self, held: list[pytest.TestReport]) -> HeldReports:
        return HeldReports(self.item, self._bench.observer, held, self._is_tolerated)

    def _is_tolerated(self, attempt: Attempt) -> bool:
        """Say whether this failure will most likely be shielded or retried."""
        plan = self._referee.plan
        if not plan.judge(attempt).verdict.fails_run:
            return True
        return (
            not plan.repeats and plan.next_step([*self._attempts, attempt]) is not NextAttempt.DONE
        )

    def _decide(self, is_news: bool = True) -> None:
        """Set the next step and clear the way for it, or finish the test."""
        step = self._referee.next_step(self._attempts, self._runs[-1].reports)
        if step is not NextAttempt.DONE and not self._referee.pay(self._attempts):
            step = NextAttempt.DONE
        if step is NextAttempt.HERE and not self._tear_down(self._clear_for_retry):
            step = NextAttempt.DONE
        # A new process needs the ports and locks that our wider fixtures hold.
        if step is NextAttempt.FRESH and not self._tear_down_to(None):
            step = NextAttempt.DONE
        self.step = step
        if step is NextAttempt.DONE:
            self._tear_down_to(self._nextitem)
            self._log(self._result())
        elif is_news:
            self._bench.link.tell(crashes.ATTEMPTED, self._attempts[-1].to_data())

    def _clear_for_retry(self) -> None:
        pytest_internals.tear_down_to(self.item, self.item.parent)
        self._bench.fixtures.reset(self.item)

    def _tear_down(self, work: Callable[[], None], index: int = -1) -> bool:
        """Return whether it went well. If not, the error is now part of that attempt."""
        run = self._runs[index]
        failed = run.tear_down_later(work)
        if failed:
            fresh = self._attempts[index].fresh
            self._attempts[index] = dataclasses.replace(
                reports.attempt_of(run.reports), fresh=fresh
            )
        return not failed

    def _tear_down_to(self, keep: pytest.Item | None, index: int = -1) -> bool:
        if pytest_internals.is_torn_down_to(self.item, keep):
            return True
        return self._tear_down(lambda: pytest_internals.tear_down_to(self.item, keep), index)

    def _result(self) -> Result:
        plan, attempts, observer = self._referee.plan, self._attempts, self._bench.observer
        verdict, rule, shown = plan.conclude(attempts)
        result = Result(
            self._test,
            verdict,
            tuple(attempts),
            plan.rules,
            rule,
            plan.expired,
            shown,
            plan.allowed(attempts),
            mode=plan.mode,
        )
        if verdict is Verdict.UNEXPECTED_SUCCESS:
            command = observer.repro.for_unexpected_success(self.item)
        elif result.failure:
            command = result.failure.repro or observer.command(self.item, None)
        else:
            return result
        return dataclasses.replace(result, repro=command)

    def _log(self, result: Result) -> None:
        item, session = self.item, self.item.session
        self._logged = True
        if self._resumed:
            self._bench.link.tell(crashes.CONCLUDING)
        run = self._runs[result.shown]
        if result.verdict is Verdict.FAILED:
            pytest_internals.swap_failed_subtests(item, run.failed_subtests)
            run.unabridge()
        *leading, last = logged = present(run.reports, result)
        self._bench.observer.introduce(logged[0], item.config)
        for report in leading:
            item.ihook.pytest_runtest_logreport(report=report)
        # `-x` has just taken effect, and an error at the session's own teardown gets no report.
        stopping = (session.shouldfail or session.shouldstop) and last.when == "teardown"
        if stopping and not self._tear_down_to(None, result.shown):
            result = self._result()
        if (
            result.rules
            or result.expired
            or result.failure
            or self._referee.plan.repeats
            or len(result.attempts) > 1
        ):
            reports.note(last, reports.RESULT, result.to_data())
        item.ihook.pytest_runtest_logreport(report=last)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
