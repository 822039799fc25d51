"""Whether a test gets another attempt: its plan, and all who may refuse what the plan allows."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import pytest

from pytest_quarantine.core.attempts import Attempt
from pytest_quarantine.core.verdicts import Plan, Step
from pytest_quarantine.plugin import legacy, reports
from pytest_quarantine.plugin.keys import ERRORS
from pytest_quarantine.plugin.link import Link
from pytest_quarantine.plugin.wishes import Wish


class Referee:
    def __init__(
        self, item: pytest.Item, plan: Plan, wish: Wish, link: Link, peers: dict[str, object]
    ) -> None:
        self._item = item
        self.plan = plan
        self._wish = wish
        self._link = link
        self._vetoes: dict[int, bool] = {}
        # Its teardown hook would hold fixtures back for a retry of its own.
        self.hidden_plugins = [p for name, p in peers.items() if name == legacy.RERUNFAILURES]
        if legacy.RETRY in peers:
            # pytest-retry retries from inside makereport, unless the nearest marker says no.
            item.add_marker(pytest.mark.flaky(condition=False), append=False)

    def before_attempt(self, number: int) -> None:
        self._item.stash[ERRORS] = []
        # Tests written for pytest-rerunfailures read this.
        self._item.execution_count = number  # type: ignore[attr-defined]

    def next_step(self, attempts: Sequence[Attempt], held: list[pytest.TestReport]) -> Step:
        """`held` are the reports of the last attempt, which may be short of its teardown."""
        step = self.plan.next_step(attempts)
        if step is Step.DONE:
            return step
        session = self._item.session
        if session.shouldstop or session.shouldfail:
            return Step.DONE
        if not self._is_retry(attempts):
            return step
        if not self._is_wished(attempts[-1]):
            # Filters bind the blanket retries. A rule names its own error.
            step = dataclasses.replace(self.plan, reruns=0, fresh_reruns=0).next_step(attempts)
        return Step.DONE if step is Step.DONE or self._is_vetoed(attempts[-1], held) else step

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
        if errors := self._item.stash.get(ERRORS, None):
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
