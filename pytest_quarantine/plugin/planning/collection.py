"""Rules for whole files and folders: never import a skipped one, and outlive a broken one."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_quarantine.core.attempts import Attempt, FailureKind, Outcome
from pytest_quarantine.core.matching import Target, lies_within
from pytest_quarantine.core.messages import shielded_reason, skip_reason
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.verdicts import Plan, Result, Verdict, judge_collection
from pytest_quarantine.plugin import exceptions, reports
from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.parent_link import ParentLink
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.planning.plans import Plans
from pytest_quarantine.plugin.reports import path_of
from pytest_quarantine.plugin.repro import ReproBuilder
from pytest_quarantine.system.files import relative

_ALL_QUARANTINED = "quarantine_took_all"


class CollectionRules:
    def __init__(
        self, rulebook: ActiveRules, repro: ReproBuilder, plans: Plans, link: ParentLink
    ) -> None:
        self._rulebook = rulebook
        self._repro = repro
        self._plans = plans
        self._link = link
        self._crashes = 0
        # The files and folders that gave no tests because of a rule.
        self._excused: list[Path] = []
        # Whether a rule took what the run was given, and whether anything else was collected.
        self._took_a_target = False
        self._saw_other_file = bool(rulebook.facts.files)
        self._workers_agree: list[bool] = []

    def _plan(self, path: str) -> Plan:
        self._rulebook.refresh()
        # A claimed fix cannot be proved in a file that stays out.
        if any(lies_within(rule, path) for rule in self._claimed):
            return Plan()
        return self._plans.for_rules(self._rulebook.index.select(Target(path)))

    @functools.cached_property
    def _claimed(self) -> list[Rule]:
        return self._rulebook.claimed(self._rulebook.index)

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_skip_collector(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if crashed := self._crashed(collector):
            return crashed
        if not isinstance(collector, pytest.File | pytest.Directory):
            return None
        plan = self._plan(path_of(collector))
        if plan.skipped_by is None:
            if isinstance(collector, pytest.File):
                self._rulebook.facts.files[collector.path] = None
            return None
        report = pytest.CollectReport(collector.nodeid, "skipped", None, [])
        attempts = (Attempt(Outcome.SKIPPED),)
        result = Result(path_of(collector), Verdict.SKIPPED, attempts, plan.rules, plan.skipped_by)
        reports.note(report, reports.RESULT, result.to_data())
        self._excuse(collector, report, skip_reason(plan.skipped_by))
        return report

    def _earlier(self, collector: pytest.Collector) -> list[Attempt]:
        """Return the attempts in which collecting this has killed a process."""
        if isinstance(collector, pytest.Session):
            return []
        packed = self._link.earlier.collectors.get(collector.nodeid or ".", ())
        return [Attempt.from_data(data) for data in packed]

    def _crashed(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """Return the report of a collector that has crashed, unless it is to be tried again."""
        if not (attempts := self._earlier(collector)):
            return None
        plan = self._plan(path_of(collector))
        is_shielded = judge_collection(plan, path_of(collector), attempts[0]).rule is not None
        retries = min(plan.retries_for(attempts[0]), self._rulebook.settings.max_reruns)
        if not is_shielded and len(attempts) <= retries:
            return None
        return _crash_report(collector, attempts[0])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        try:
            report = yield
        except SystemExit as error:
            # pytest lets this end the run, with the module's own exit code.
            if isinstance(collector, pytest.Session):
                raise
            report = pytest.CollectReport(collector.nodeid, "failed", traceback.format_exc(), [])
            if not self._judge(collector, report, error):
                raise
            return report
        return self.review(collector, report)

    def review(
        self, collector: pytest.Collector, report: pytest.CollectReport
    ) -> pytest.CollectReport:
        if (
            report.skipped
            and self._earlier(collector)
            and not self._is_excused(str(collector.path))
        ):
            # It crashed and then skipped, so it has never been imported.
            report = _crash_report(collector, self._earlier(collector)[0])
        if isinstance(collector, pytest.Session):
            pytest_internals.forgive_arguments(collector, self._is_excused)
        elif report.failed:
            self._judge(collector, report, pytest_internals.collection_error(report))
        if isinstance(collector, pytest.File) and not self._is_excused(str(collector.path)):
            self._saw_other_file = True
        return report

    def _judge(
        self, collector: pytest.Collector, report: pytest.CollectReport, error: BaseException | None
    ) -> bool:
        """Give a failed collection its verdict. Return whether any rule is about it."""
        file = pytest_internals.broken_conftest(error) or collector.path
        path = relative(file, collector.config.rootpath)
        plan = self._plan(path)
        if error is not None:
            reports.add_failure(report, exceptions.describe(error, "collect"))
        failure = reports.failures_of(report)[0]
        is_file = isinstance(collector, pytest.File | pytest.Class) or file != collector.path
        attempt = Attempt(Outcome.FAILED, failures=(failure,))
        verdict, rule, _ = judge_collection(plan, path if is_file else "", attempt)
        command = self._repro.for_path(collector.path, "", rules_off=bool(plan.rules))
        attempts = self._earlier(collector)
        if failure.kind is not FailureKind.CRASH:
            attempts.append(attempt)
            # After a crash, only a clean import clears it.
            if len(attempts) > 1:
                verdict, rule = Verdict.FAILED, None
        elif rule is None:
            self._crashes += 1
        test = "::".join([path_of(collector), *collector.nodeid.split("::")[1:]])
        shown = len(attempts) - 1
        result = Result(
            test, verdict, tuple(attempts), plan.rules, rule, plan.expired, shown, repro=command
        )
        reports.note(report, reports.RESULT, result.to_data())
        reports.add_repro(report, command)
        if rule is not None:
            self._excuse(collector, report, shielded_reason(verdict, rule, failure.error))
        return bool(plan.rules)

    def _excuse(self, collector: pytest.Collector, report: pytest.CollectReport, why: str) -> None:
        report.outcome = "skipped"
        report.longrepr = (str(collector.path), 1, why)
        pytest_internals.forget_collection_error(report)
        self._excused.append(collector.path)
        # A folder that was merely on the way may hold no tests at all.
        is_target = collector.session.isinitpath(collector.path, with_parents=True)
        self._took_a_target |= is_target or isinstance(collector, pytest.File)

    def _is_excused(self, argument: str) -> bool:
        path = Path(argument.partition("::")[0])
        return any(excused == path or excused in path.parents for excused in self._excused)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # A crash costs its file, where an ordinary collection error stops the run.
        if 0 < session.testsfailed <= self._crashes:
            session.config.option.continue_on_collection_errors = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        if (output := getattr(node, "workeroutput", None)) is not None:
            self._workers_agree.append(output.get(_ALL_QUARANTINED, False))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A shard that is given one quarantined file has done its job. A mistyped `-k` has not.
        took_all = self._took_a_target and not self._saw_other_file
        getattr(session.config, "workeroutput", {})[_ALL_QUARANTINED] = took_all
        if self._workers_agree:
            took_all = all(self._workers_agree)
        if took_all and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK


def _crash_report(collector: pytest.Collector, attempt: Attempt) -> pytest.CollectReport:
    report = pytest.CollectReport(collector.nodeid, "failed", attempt.traceback, [])
    reports.add_failure(report, attempt.failures[0])
    return report
