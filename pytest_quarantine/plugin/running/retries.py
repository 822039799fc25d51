"""Take one test from its first attempt to its verdict, and only then log its reports.

A test's `Plan` says how many attempts it may have. `RetryDecider` also checks `-x`, the filters,
our hook and the run's limit. `RetryLoop` keeps the attempts, tears fixtures down between them, and
logs the reports of the one attempt that stands for the test.

If our own code fails anywhere in here, we stop retrying and log the latest failed attempt just as
pytest made it. No rule applies to it then.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import sleep
from typing import NamedTuple

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.attempts import Attempt, Outcome, is_same_test, tracebacks_of
from pytest_quarantine.core.baseline import may_be_checked
from pytest_quarantine.core.rules import origin
from pytest_quarantine.core.verdicts import NextAttempt, Plan, Result, Verdict
from pytest_quarantine.plugin import reports, retry_plugins
from pytest_quarantine.plugin.compat import running
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.parent_link import ParentLink
from pytest_quarantine.plugin.planning.plans import Plans
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.plugin.retry_plugins import RetryRequest
from pytest_quarantine.plugin.running.held_reports import HeldReports
from pytest_quarantine.plugin.running.observer import ATTEMPT_ERRORS, Observer
from pytest_quarantine.plugin.running.reset import BrokenFixtures, SavedItemState
from pytest_quarantine.plugin.running.verdict_reports import show_verdict
from pytest_quarantine.process import crashes

# This takes a test and its fingerprint. It returns the reports of one attempt in a new process, or
# None if that process does not have the same test.
FreshRetry = Callable[[pytest.Item, str], list[pytest.TestReport] | None]


class RetryServices(NamedTuple):
    """The objects that the retry loops of all tests in a process share."""

    plans: Plans
    observer: Observer
    broken_fixtures: BrokenFixtures
    link: ParentLink
    faults: Faults
    # This runs one attempt alone in a new process. It is None if such retries are off.
    fresh_retry: FreshRetry | None


class RetryDecider:
    """Says whether one test gets another attempt.

    The test's plan must allow the attempt. A retry can still be refused by `-x`, by a filter such
    as `--only-rerun`, by the hook `pytest_quarantine_should_rerun`, or by the run's limit on
    retries. The repeats of a stressed or probed test are not retries, so only `-x` can stop those.
    """

    def __init__(
        self, item: pytest.Item, plan: Plan, request: RetryRequest, link: ParentLink
    ) -> None:
        self._item = item
        self._plan = plan
        self._request = request
        self._link = link
        # We decide twice for each attempt, but the hook must be asked only once about each report.
        self._refusals_by_report: dict[int, bool] = {}

    def next_attempt(
        self, attempts: Sequence[Attempt], last_reports: list[pytest.TestReport]
    ) -> NextAttempt:
        """Say what follows these attempts. The last one need not have been torn down yet."""
        step = self._plan.next_step(attempts)
        session = self._item.session
        if step is NextAttempt.DONE or session.shouldstop or session.shouldfail:
            return NextAttempt.DONE
        if not self._is_retry(attempts):
            return step
        if not self._passes_filters(attempts[-1]):
            # Filters such as `--only-rerun` rejected this failure, so it gets none of the general
            # retries. A `rerun` rule may still retry it, because the rule has its own `error`.
            step = self._plan._replace(reruns=0, fresh_reruns=0).next_step(attempts)
        if step is not NextAttempt.DONE and self._is_refused_by_hook(attempts[-1], last_reports):
            return NextAttempt.DONE
        return step

    def take_from_budget(self, attempts: Sequence[Attempt]) -> bool:
        """Count the next attempt against the run's limit, and say whether it may go ahead."""
        return not self._is_retry(attempts) or self._link.take_retry()

    def delay(self, attempts: Sequence[Attempt]) -> float:
        """Return the seconds to wait before the next attempt."""
        request = self._request
        if not self._is_retry(attempts):
            return 0
        general = request.delay and request.delay * request.backoff ** (len(attempts) - 1)
        return max(general, self._plan.delay_after(attempts[-1]))

    def _is_retry(self, attempts: Sequence[Attempt]) -> bool:
        """Say whether the next attempt would be made because the test has failed."""
        return not self._plan.repeats and self._plan.conclude(attempts).verdict.fails_run

    def _passes_filters(self, attempt: Attempt) -> bool:
        accepts = self._request.accepts
        if errors := self._item.stash.get(ATTEMPT_ERRORS, None):
            return all(accepts(text, error) for text, error in errors)
        # An attempt in another process has left us the texts of its errors, but no exceptions.
        if attempt.failures:
            return all(accepts(failure.error, None) for failure in attempt.failures)
        # An unexpected success has no error that could match `--only-rerun`.
        return not self._request.only or attempt.outcome is not Outcome.PASSED

    def _is_refused_by_hook(self, attempt: Attempt, held: list[pytest.TestReport]) -> bool:
        failed = [report for report in held if reports.is_failure(report)]
        if not failed and self._plan.judge(attempt).verdict.fails_run:
            # For an unexpected success, the hook is shown the report of the call that passed.
            failed = [report for report in held if report.when == "call"][-1:]
        for report in failed:
            if id(report) not in self._refusals_by_report:
                hook = self._item.ihook.pytest_quarantine_should_rerun
                self._refusals_by_report[id(report)] = not all(hook(item=self._item, report=report))
            if self._refusals_by_report[id(report)]:
                return True
        return False


class RetryLoop:
    """The attempts at one test.

    The driver runs each attempt in this process, between calls of `start_attempt` and
    `end_attempt`. After the first attempt it calls `make_further_attempts`, which returns when the
    test is logged.
    """

    def __init__(
        self,
        item: pytest.Item,
        nextitem: pytest.Item | None,
        services: RetryServices,
        saved_state: SavedItemState | None = None,
    ) -> None:
        """Pass `saved_state` if the first attempt has already begun."""
        self._item = item
        self._nextitem = nextitem
        self._services = services
        self._test = plain_id(item.nodeid, item.config)
        self._plan, request = services.plans.with_retry_request(item)
        self._decider = RetryDecider(item, self._plan, request, services.link)
        self._judging = services.faults.guard(Job.JUDGING)
        others = services.plans.retry_requests.other_plugins
        # The hooks of these plugins are left out of each phase. The teardown hook of
        # pytest-rerunfailures would keep fixtures alive for a retry of its own.
        self.bypassed_plugins = [
            p for name, p in others.items() if name == retry_plugins.RERUNFAILURES
        ]
        if retry_plugins.RETRY in others:
            # pytest-retry retries while it makes a report, unless the nearest marker forbids that.
            item.add_marker(pytest.mark.flaky(condition=False), append=False)
        self._saved_state = saved_state or SavedItemState(item)
        # An attempt has its entry in `_held` from its start, and in `_attempts` from its end.
        self._held: list[HeldReports] = []
        self._attempts: list[Attempt] = []
        self._is_logged = False
        self._follows_a_crash = False
        self._why_not_retried = ""
        self.next_attempt = NextAttempt.HERE

    @property
    def current(self) -> HeldReports:
        """The reports of the attempt that is running, or that ran last."""
        return self._held[-1]

    def resume_after_crashes(self) -> None:
        """Take over the attempts that processes made at this test before they died, if any."""
        for attempt in self._services.link.earlier_attempts(self._test):
            self._follows_a_crash = True
            self._held.append(self._hold(reports.standing_for(self._item, attempt)))
            self._attempts.append(attempt)
        if not self._follows_a_crash:
            return
        crashed_as = self._attempts[-1].failures[-1].fingerprint
        if not is_same_test(crashed_as, self._services.observer.fingerprint_of(self._item)):
            self._why_not_retried = messages.not_the_same_test(crashed_as)
            # A list names a test by its id. A marker may belong to the case that has the id now.
            from_lists = (rule for rule in self._plan.rules if origin(rule).source != self._test)
            self._plan = self._plan._replace(rules=tuple(from_lists))
        self._decide(tell_parent=False)
        if self.next_attempt is NextAttempt.HERE:
            self._prepare_next_attempt()

    def tracebacks_so_far(self) -> str:
        """Return the tracebacks of all failures so far, even in the middle of an attempt."""
        return tracebacks_of(reports.attempt_of(held.reports) for held in self._held)

    def start_attempt(self, held: list[pytest.TestReport]) -> None:
        """Begin an attempt whose reports will be added to the list `held`."""
        self._held.append(self._hold(held))
        self._number_attempt(len(self._held))

    def will_retry_here(self) -> bool:
        """Say, before an attempt's teardown, whether another will follow in this process."""
        held = self.current.reports
        with self._judging:
            so_far = [*self._attempts, reports.attempt_of(held, with_tracebacks=False)]
            return self._decider.next_attempt(so_far, held) is NextAttempt.HERE
        return False

    def review_teardown(
        self, reached_wider: bool, wider_error: BaseException | None, had_queued_error: bool
    ) -> None:
        with self._judging:
            self.current.review_teardown(reached_wider, wider_error, had_queued_error)

    def end_attempt(self) -> None:
        self.current.failed_subtests = running.swap_failed_subtests(self._item, 0)
        with self._judging:
            self._attempts.append(reports.attempt_of(self.current.reports))
        self._decide()

    def make_further_attempts(self, attempt_here: Callable[[], object]) -> None:
        """Make every attempt after the first. `attempt_here` asks the driver to run one."""
        while self.next_attempt is not NextAttempt.DONE:
            self._prepare_next_attempt()
            if self.next_attempt is NextAttempt.FRESH:
                self._attempt_in_new_process()
            elif self.next_attempt is NextAttempt.HERE:
                attempt_here()

    def abandon(self) -> bool:
        """Log what has failed so far, because the run is being stopped.

        Return whether the test has a failure that counts against the run.
        """
        if self._is_logged or not self._held:
            return False
        result = None
        with self._judging:
            if len(self._held) > len(self._attempts):
                self.current.failed_subtests = running.swap_failed_subtests(self._item, 0)
                # The attempt that was cut short has not passed, so it must not clear a failure.
                cut_short = reports.attempt_of(self.current.reports)
                unfinished = Attempt(Outcome.SKIPPED, gave_up=("",))
                self._attempts.append(cut_short if cut_short.failures else unfinished)
            result = self._result()
        if result is None or self._judging.has_failed:
            has_failure = any(held.has_failure for held in self._held)
            if has_failure:
                self._log_without_verdict()
            return has_failure
        if result.failure or result.verdict.fails_run:
            self._log(result)
        return result.verdict.fails_run or self._judging.has_failed

    def _hold(self, held: list[pytest.TestReport]) -> HeldReports:
        return HeldReports(self._item, self._services.observer, held, self._is_tolerated)

    def _is_tolerated(self, attempt: Attempt) -> bool:
        """Say whether a rule covers this failed attempt, or a retry is likely to follow it."""
        plan = self._plan
        if not plan.judge(attempt).verdict.fails_run:
            return True
        attempts = [*self._attempts, attempt]
        return not plan.repeats and plan.next_step(attempts) is not NextAttempt.DONE

    def _number_attempt(self, number: int) -> None:
        self._item.stash[ATTEMPT_ERRORS] = []
        # Tests that were written for pytest-rerunfailures read this attribute.
        self._item.execution_count = number  # type: ignore[attr-defined]

    def _prepare_next_attempt(self) -> None:
        with self._judging:
            self._saved_state.restore()
            if delay := self._decider.delay(self._attempts):
                sleep(delay)
        if self._judging.has_failed:
            self._finish()

    def _attempt_in_new_process(self) -> None:
        assert self._services.fresh_retry is not None
        self._number_attempt(len(self._held) + 1)
        received = None
        with self._services.faults.guard(Job.FRESH_RETRY) as retrying:
            fingerprint = self._services.observer.fingerprint_of(self._item)
            received = self._services.fresh_retry(self._item, fingerprint)
            if received is None:
                self._why_not_retried = messages.not_the_same_test(fingerprint)
            else:
                attempt = replace(reports.attempt_of(received), fresh=True)
        if retrying.has_failed or received is None:
            self._finish()
        else:
            self._held.append(self._hold(received))
            self._attempts.append(attempt)
            self._decide()

    def _decide(self, tell_parent: bool = True) -> None:
        """Set `next_attempt`. If no attempt follows, finish the test."""
        if not self._judging.has_failed:
            with self._judging:
                self.next_attempt = self._choose_and_tear_down()
                if tell_parent and self.next_attempt is not NextAttempt.DONE:
                    self._services.link.tell(crashes.ATTEMPTED, self._attempts[-1].to_data())
        if self._judging.has_failed or self.next_attempt is NextAttempt.DONE:
            self._finish()

    def _choose_and_tear_down(self) -> NextAttempt:
        """Return what comes next, after tearing down the fixtures that would be in its way."""
        step = self._decider.next_attempt(self._attempts, self.current.reports)
        is_impossible = step is NextAttempt.FRESH and self._services.fresh_retry is None
        if step is NextAttempt.DONE or is_impossible or self._why_not_retried:
            return NextAttempt.DONE
        if not self._decider.take_from_budget(self._attempts):
            return NextAttempt.DONE
        if step is NextAttempt.HERE:
            went_well = self._run_teardown(self._clear_for_retry)
        else:
            # A new process needs the ports and locks that our shared fixtures hold.
            went_well = self._tear_down_to(None)
        return step if went_well else NextAttempt.DONE

    def _clear_for_retry(self) -> None:
        running.tear_down_to(self._item, self._item.parent)
        self._services.broken_fixtures.reset(self._item)

    def _tear_down_to(self, keep: pytest.Item | None, index: int = -1) -> bool:
        """Tear down what the test `keep` does not need. The result is that of `_run_teardown`."""
        if running.is_torn_down_to(self._item, keep):
            return True
        return self._run_teardown(lambda: running.tear_down_to(self._item, keep), index)

    def _run_teardown(self, tear_down: Callable[[], None], index: int = -1) -> bool:
        """Call `tear_down`. If it raises, add the error to attempt `index` and return False."""
        held = self._held[index]
        if held.run_late_teardown(tear_down):
            return True
        if not self._judging.has_failed:
            was_fresh = self._attempts[index].fresh
            self._attempts[index] = replace(reports.attempt_of(held.reports), fresh=was_fresh)
        return False

    def _finish(self) -> None:
        """Tear down what the next test does not need, and log this test."""
        self.next_attempt = NextAttempt.DONE
        result = None
        with self._judging:
            self._tear_down_to(self._nextitem)
            if not self._judging.has_failed:
                result = self._result()
        if result is None:
            self._log_without_verdict()
        else:
            self._log(result)

    def _result(self) -> Result:
        plan, attempts, observer = self._plan, self._attempts, self._services.observer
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
            why_not_retried=self._why_not_retried,
        )
        if verdict is Verdict.UNEXPECTED_SUCCESS:
            return replace(result, repro=observer.repro.for_unexpected_success(self._item))
        if failure := result.failure:
            return replace(result, repro=failure.repro or observer.repro_command(self._item, None))
        return result

    def _note_for(self, result: Result) -> dict[str, object] | None:
        """Return the result as a note, or None if the reports alone tell the whole story."""
        has_history = len(result.attempts) > 1 or self._plan.repeats
        is_needed = result.rules or result.expired or result.failure or has_history
        return result.to_data() if is_needed else None

    def _log(self, result: Result) -> None:
        shown, to_log, note = self._held[result.shown], None, None
        with self._judging:
            note = self._note_for(result)
            if result.verdict is Verdict.FAILED:
                running.swap_failed_subtests(self._item, shown.failed_subtests)
                shown.restore_full_tracebacks()
            if self._services.plans.has_baseline and may_be_checked(result):
                for report in shown.reports:
                    reports.note(report, reports.TO_BE_CHECKED, True)
            to_log = show_verdict(shown.reports, result)
        if to_log is None:
            self._log_without_verdict()
        else:
            self._log_reports(to_log, result.shown, note)

    def _log_without_verdict(self) -> None:
        """After a fault in our own code, log an attempt that has failed, if there is any."""
        # The last attempt comes first, because it has any error from a shared fixture's teardown.
        failed = (i for i, held in reversed(list(enumerate(self._held))) if held.has_failure)
        index = next(failed, -1)
        shown = self._held[index]
        if not shown.has_failure and self._plan.needs_more_than_a_pass:
            shown.fail("pytest-quarantine could not judge this test; its summary says why")
        running.swap_failed_subtests(self._item, shown.failed_subtests)
        shown.restore_full_tracebacks()
        self._log_reports(shown.reports, index, None)

    def _log_reports(
        self, to_log: list[pytest.TestReport], index: int, note: dict[str, object] | None
    ) -> None:
        """Log the reports of the attempt at `index`, with the result's note on the last one."""
        item, session = self._item, self._item.session
        self._is_logged = True
        if self._follows_a_crash:
            self._services.link.tell(crashes.CONCLUDING)
        *leading, last = to_log
        for report in leading:
            item.ihook.pytest_runtest_logreport(report=report)
        # `-x` may just have ended the run. pytest would then tear down the shared fixtures after
        # the last report, and an error there would be in none. So we tear them down now.
        if (session.shouldfail or session.shouldstop) and last.when == "teardown":
            with self._judging:
                if not self._tear_down_to(None, index):
                    note = None if self._judging.has_failed else self._note_for(self._result())
        if note is not None:
            reports.note(last, reports.RESULT, note)
        item.ihook.pytest_runtest_logreport(report=last)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
