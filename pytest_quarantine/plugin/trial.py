"""One test, from its first attempt to its verdict. Only then are its reports logged."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from time import sleep
from typing import NamedTuple

import pytest

from pytest_quarantine.core.attempts import Attempt, Outcome
from pytest_quarantine.core.results import Result
from pytest_quarantine.core.verdicts import Step, Verdict
from pytest_quarantine.plugin import compat, reports
from pytest_quarantine.plugin.fixtures import BrokenFixtures
from pytest_quarantine.plugin.held import Held
from pytest_quarantine.plugin.link import Link
from pytest_quarantine.plugin.nodes import plain_id
from pytest_quarantine.plugin.observer import Observer
from pytest_quarantine.plugin.presenting import present
from pytest_quarantine.plugin.referee import Referee
from pytest_quarantine.plugin.rewind import Bookmark
from pytest_quarantine.process import watch


class Bench(NamedTuple):
    """What all trials of a process share."""

    observer: Observer
    fixtures: BrokenFixtures
    link: Link
    attempt_alone: Callable[[pytest.Item], list[pytest.TestReport]]


class Trial:
    def __init__(
        self,
        item: pytest.Item,
        nextitem: pytest.Item | None,
        referee: Referee,
        bench: Bench,
        bookmark: Bookmark | None,
    ) -> None:
        self.item = item
        self._nextitem = nextitem
        self._referee = referee
        self._bench = bench
        self._test = plain_id(item.nodeid, item.config)
        self._bookmark = bookmark or Bookmark(item)
        # Other plugins whose hooks an attempt is to go without.
        self.hidden = referee.hidden_plugins
        # Each attempt, and beside it what holds its reports.
        self._attempts: list[Attempt] = []
        self._runs: list[Held] = []
        self._logged = False
        self._resumed = False
        self.step = Step.HERE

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
    def current(self) -> Held:
        return self._runs[-1]

    @property
    def is_due_here(self) -> bool:
        return self.step is Step.HERE

    def start_attempt(self, held: list[pytest.TestReport]) -> None:
        """`held` is the list that gets its reports."""
        self._runs.append(self._hold(held))
        self._referee.before_attempt(len(self._runs))

    def will_stay(self) -> bool:
        """Say, before its teardown, whether this attempt is to be followed by another here."""
        so_far = [*self._attempts, reports.attempt_of(self.current.reports, with_tracebacks=False)]
        return self._referee.next_step(so_far, self.current.reports) is Step.HERE

    def end_attempt(self) -> None:
        self.current.failed_subtests = compat.swap_failed_subtests(self.item, 0)
        self._attempts.append(reports.attempt_of(self.current.reports))
        self._decide()

    def finish(self, attempt_here: Callable[[], object]) -> None:
        """Make the attempts that follow the first."""
        while self.step is not Step.DONE:
            self._wait()
            if self.step is Step.FRESH:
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
        if self.step is not Step.DONE:
            self._bookmark.rewind()
            if delay := self._referee.delay(self._attempts):
                sleep(delay)

    def abandon(self) -> bool:
        """The run is being stopped: log what has failed so far. Return whether that counts."""
        if self._logged or not self._runs:
            return False
        if len(self._runs) > len(self._attempts):
            self.current.failed_subtests = compat.swap_failed_subtests(self.item, 0)
            # The attempt that was cut short has not passed.
            cut = reports.attempt_of(self._runs[-1].reports)
            self._attempts.append(cut if cut.failures else Attempt(Outcome.SKIPPED, gave_up=("",)))
        result = self._result()
        if result.failure or result.verdict.fails_run:
            self._log(result)
        return result.verdict.fails_run

    def _hold(self, held: list[pytest.TestReport]) -> Held:
        return Held(self.item, self._bench.observer, held, self._is_tolerated)

    def _is_tolerated(self, attempt: Attempt) -> bool:
        """Say whether this failure will most likely be shielded or retried."""
        plan = self._referee.plan
        if not plan.judge(attempt).verdict.fails_run:
            return True
        return not plan.repeats and plan.next_step([*self._attempts, attempt]) is not Step.DONE

    def _decide(self, is_news: bool = True) -> None:
        """Set the next step and clear the way for it, or finish the test."""
        step = self._referee.next_step(self._attempts, self._runs[-1].reports)
        if step is not Step.DONE and not self._referee.pay(self._attempts):
            step = Step.DONE
        if step is Step.HERE and not self._tear_down(self._clear_for_retry):
            step = Step.DONE
        # A new process needs the ports and locks that our wider fixtures hold.
        if step is Step.FRESH and not self._tear_down_to(None):
            step = Step.DONE
        self.step = step
        if step is Step.DONE:
            self._tear_down_to(self._nextitem)
            self._log(self._result())
        elif is_news:
            self._bench.link.tell(watch.ATTEMPTED, self._attempts[-1].to_data())

    def _clear_for_retry(self) -> None:
        compat.tear_down_to(self.item, self.item.parent)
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
        if compat.is_torn_down_to(self.item, keep):
            return True
        return self._tear_down(lambda: compat.tear_down_to(self.item, keep), index)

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
            self._bench.link.tell(watch.CONCLUDING)
        run = self._runs[result.shown]
        if result.verdict is Verdict.FAILED:
            compat.swap_failed_subtests(item, run.failed_subtests)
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
