"""Note on each report what only the process that ran the test can know.

The exception behind a failure is gone by the time that a report is logged, and an xdist controller
never has it. So the `Observer` describes it when the report is made, and adds the repro command. It
does this for every test, whether pytest runs it or we do, and it never changes an outcome.
"""

from __future__ import annotations

from collections.abc import Callable, Generator

import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.core.attempts import Failure, FailureKind
from pytest_quarantine.plugin import assertions, exceptions, reports
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.planning.item_names import rule_id_of
from pytest_quarantine.plugin.planning.plans import Plans
from pytest_quarantine.plugin.repro import ReproBuilder

# While we run a test, its stash holds the exceptions of the current attempt here, each with its
# text. Filters such as `--only-rerun` are checked against them.
ATTEMPT_ERRORS = pytest.StashKey[list[tuple[str, BaseException]]]()

ReportListener = Callable[[pytest.TestReport, pytest.CallInfo[None]], None]


class Observer:
    """The plugin that adds our notes to each report."""

    def __init__(
        self, config: pytest.Config, plans: Plans, repro: ReproBuilder, faults: Faults
    ) -> None:
        self._config = config
        self._plans = plans
        self.repro = repro
        self._faults = faults
        # This is set in a process whose parent must know of each failure at once.
        self.send_report: ReportListener | None = None
        # This is replaced when collection ends, if any test can have a fingerprint.
        self.fingerprint_of: Callable[[pytest.Item], str] = lambda item: ""
        self._last_described: tuple[BaseException, Failure] | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.outcome != "passed":
            self._note_what_went_wrong(report, item, call)
        if report.outcome == "failed":
            with self._faults.guard(Job.RESULTS):
                if (rule_id := rule_id_of(item)) != reports.plain_id(item.nodeid, item.config):
                    reports.note(report, reports.RULE_ID, rule_id)
        if call.when == "setup" and self._plans.any_has_rules:
            plan = self._plans.of(item)
            if plan.rules or plan.expired:
                with self._faults.guard(Job.RESULTS):
                    both = (plan.rules, plan.expired)
                    reports.note(report, reports.RULES, [[*map(rules.to_data, x)] for x in both])
        if self.send_report is not None:
            self.send_report(report, call)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        with self._faults.guard(Job.JUDGING):
            assertions.note_comparison(op, left, right)

    def preview(self, error: BaseException, phase: str) -> Failure:
        """Describe an error before its report is made. `describe` then reuses the result."""
        failure = exceptions.describe(error, phase, self._config)
        self._last_described = (error, failure)
        return failure

    def describe(
        self,
        item: pytest.Item,
        excinfo: pytest.ExceptionInfo[BaseException],
        phase: str,
        kind: FailureKind | None = None,
    ) -> Failure:
        """Return the failure for an exception, with its repro command."""
        error = excinfo.value
        previewed, failure = self._last_described or (None, None)
        self._last_described = None
        command = self.repro_command(item, excinfo)
        with self._faults.guard(Job.JUDGING):
            if failure is None or previewed is not error or failure.phase != phase:
                failure = exceptions.describe(error, phase, self._config)
            if ATTEMPT_ERRORS in item.stash:
                item.stash[ATTEMPT_ERRORS].append((exceptions.text_of(error), error))
            failure = failure._replace(fingerprint=self.fingerprint_of(item))
            return failure._replace(repro=command, kind=kind or failure.kind)
        # We could not examine this error, so no rule or retry may hide it.
        return Failure(phase, error.__class__.__name__, kind=FailureKind.FINAL, repro=command)

    def repro_command(
        self, item: pytest.Item, excinfo: pytest.ExceptionInfo[BaseException] | None
    ) -> str:
        return self.repro.for_item(item, excinfo, rules_off=self._plans.may_hide_failure(item))

    def _note_what_went_wrong(
        self, report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> None:
        if not report.failed:
            if call.excinfo and isinstance(call.excinfo.value, pytest.xfail.Exception):
                reports.note(report, reports.GAVE_UP, not _is_expected_by_unittest(item))
        elif call.excinfo is not None:
            reports.add_failure(report, self.describe(item, call.excinfo, call.when))
        else:
            # Another plugin has failed the report, as pytest does for a strict xfail that passes.
            failure = Failure(call.when, "failed", kind=FailureKind.FINAL)
            with self._faults.guard(Job.JUDGING):
                command = self.repro_command(item, None)
                failure = reports.failures_of(report)[0]._replace(repro=command)
                failure = failure._replace(fingerprint=self.fingerprint_of(item))
            reports.add_failure(report, failure)


def _is_expected_by_unittest(item: pytest.Item) -> bool:
    """Say whether a test has `unittest.expectedFailure`, which pytest reports as an xfail call."""
    cls = getattr(item, "cls", None)
    holders = (cls, getattr(cls, item.name, None))
    return any(getattr(holder, "__unittest_expecting_failure__", False) for holder in holders)
