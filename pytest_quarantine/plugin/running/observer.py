"""Watch each test where it runs, and note on its reports what only this process knows."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.core.attempts import Failure, FailureKind
from pytest_quarantine.core.messages import skip_reason
from pytest_quarantine.plugin import exceptions, reports
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.planning.plans import Plans
from pytest_quarantine.plugin.repro import ReproBuilder

if TYPE_CHECKING:
    from pytest_quarantine.plugin.parent_link import ProgressSender


class Observer:
    def __init__(self, rulebook: ActiveRules, plans: Plans, repro: ReproBuilder) -> None:
        self._rulebook = rulebook
        self._plans = plans
        self.repro = repro
        self.witness: ProgressSender | None = None
        self._introduced = False
        self._foreseen: tuple[BaseException | None, Failure | None] = (None, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.location[1] is None and (rule := self._plans.of(item).skipped_by):
            pytest.skip(skip_reason(rule))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.outcome != "passed" or call.when == "setup" or self.witness is not None:
            self.annotate(report, item, call)
        return report

    def annotate(
        self, report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> None:
        if report.failed:
            reports.add_failure(report, self._failure_in(report, item, call))
        elif call.excinfo and isinstance(call.excinfo.value, pytest.xfail.Exception):
            reports.note(report, reports.GAVE_UP, not _expects_failure(item))
        if call.when == "setup":
            plan = self._plans.of(item)
            if plan.rules or plan.expired:
                packed = [[rules.to_data(r) for r in each] for each in (plan.rules, plan.expired)]
                reports.note(report, reports.RULES, packed)
            self.introduce(report, item.config)
        if self.witness is not None:
            self.witness.progress(report)

    def introduce(self, report: pytest.TestReport, config: pytest.Config) -> None:
        """Note this process's facts on every report that may be the first that it logs."""
        if not self._introduced:
            with_packages = hasattr(config, "workerinput") and self._rulebook.settings.record
            reports.note(
                report, reports.WORKER, self._rulebook.facts.for_record(bool(with_packages))
            )

    def pytest_runtest_logfinish(self) -> None:
        self._introduced = True

    def _failure_in(
        self, report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Failure:
        if call.excinfo is not None:
            return self.describe(item, call.excinfo, call.when)
        return dataclasses.replace(reports.failures_of(report)[0], repro=self.command(item, None))

    def foresee(self, error: BaseException, phase: str) -> Failure:
        """Describe an error before its report is made, and spare `describe` the work."""
        failure = exceptions.describe(error, phase)
        self._foreseen = (error, failure)
        return failure

    def describe(
        self,
        item: pytest.Item,
        excinfo: pytest.ExceptionInfo[BaseException],
        phase: str,
        kind: FailureKind | None = None,
    ) -> Failure:
        (foreseen, failure), self._foreseen = self._foreseen, (None, None)
        if failure is None or foreseen is not excinfo.value or failure.phase != phase:
            failure = exceptions.describe(excinfo.value, phase)
        if ATTEMPT_ERRORS in item.stash:
            item.stash[ATTEMPT_ERRORS].append((exceptions.text_of(excinfo.value), excinfo.value))
        command = self.command(item, excinfo)
        return dataclasses.replace(failure, repro=command, kind=kind or failure.kind)

    def command(
        self, item: pytest.Item, excinfo: pytest.ExceptionInfo[BaseException] | None
    ) -> str:
        return self.repro.for_item(item, excinfo, rules_off=self._plans.may_hide(item))


def _expects_failure(item: pytest.Item) -> bool:
    """Say whether it is unittest's expectedFailure, which pytest turns into pytest.xfail()."""
    holders = (getattr(item, "cls", None), getattr(getattr(item, "cls", None), item.name, None))
    return any(getattr(holder, "__unittest_expecting_failure__", False) for holder in holders)


# The exceptions of the attempt that is running, each with its text, for a test that we drive.
ATTEMPT_ERRORS: pytest.StashKey[list[tuple[str, BaseException]]] = pytest.StashKey()
