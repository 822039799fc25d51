"""Rules for whole files and folders: never import a skipped one, and outlive a broken one."""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_quarantine.core.attempts import Attempt, Outcome
from pytest_quarantine.core.matching import Target
from pytest_quarantine.core.messages import shielded_reason, skip_reason
from pytest_quarantine.core.verdicts import Plan, Result, Verdict, judge_collection
from pytest_quarantine.plugin import compat, exceptions, reports
from pytest_quarantine.plugin.plans import Plans, path_of
from pytest_quarantine.plugin.repro import Repro
from pytest_quarantine.plugin.rulebook import Rulebook
from pytest_quarantine.sources.locations import relative

_ALL_QUARANTINED = "quarantine_took_all"


class Collection:
    def __init__(self, rulebook: Rulebook, repro: Repro, plans: Plans) -> None:
        self._rulebook = rulebook
        self._repro = repro
        self._plans = plans
        # The files and folders that gave no tests because of a rule.
        self._excused: list[Path] = []
        self._workers_agree: list[bool] = []

    def _plan(self, path: str) -> Plan:
        self._rulebook.refresh()
        return Plan(*self._rulebook.conditions.split(self._rulebook.index.select(Target(path))))

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_skip_collector(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.File | pytest.Directory):
            return None
        plan = self._plan(path_of(collector))
        if plan.skipped_by is None:
            return None
        report = pytest.CollectReport(collector.nodeid, "skipped", None, [])
        attempts = (Attempt(Outcome.SKIPPED),)
        result = Result(path_of(collector), Verdict.SKIPPED, attempts, plan.rules, plan.skipped_by)
        reports.note(report, reports.RESULT, result.to_data())
        self._excuse(collector, report, skip_reason(plan.skipped_by))
        return report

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
        if isinstance(collector, pytest.Session):
            compat.forgive_arguments(collector, self._is_excused)
        elif report.failed:
            self._judge(collector, report, compat.collection_error(report))
        return report

    def _judge(
        self, collector: pytest.Collector, report: pytest.CollectReport, error: BaseException | None
    ) -> bool:
        """Give a failed collection its verdict. Return whether any rule is about it."""
        file = compat.broken_conftest(error) or collector.path
        path = relative(file, collector.config.rootpath)
        plan = self._plan(path)
        if error is not None:
            reports.add_failure(report, exceptions.describe(error, "collect", collector))
        failure = reports.failures_of(report)[0]
        is_file = isinstance(collector, pytest.File | pytest.Class) or file != collector.path
        verdict, rule, _ = judge_collection(plan.rules, path if is_file else "", failure)
        command = self._repro.for_path(collector.path, "", rules_off=bool(plan.rules))
        attempt = Attempt(Outcome.FAILED, failures=(dataclasses.replace(failure, repro=command),))
        test = "::".join([path_of(collector), *collector.nodeid.split("::")[1:]])
        result = Result(test, verdict, (attempt,), plan.rules, rule, plan.expired, repro=command)
        reports.note(report, reports.RESULT, result.to_data())
        reports.add_repro(report, command)
        if rule is not None:
            self._excuse(collector, report, shielded_reason(verdict, rule, failure.error))
        return bool(plan.rules)

    def _excuse(self, collector: pytest.Collector, report: pytest.CollectReport, why: str) -> None:
        report.outcome = "skipped"
        report.longrepr = (str(collector.path), 1, why)
        compat.forget_collection_error(report)
        self._excused.append(collector.path)

    def _is_excused(self, argument: str) -> bool:
        path = Path(argument.partition("::")[0])
        return any(excused == path or excused in path.parents for excused in self._excused)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        self._workers_agree.append(getattr(node, "workeroutput", {}).get(_ALL_QUARANTINED, False))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A shard that is given one quarantined file has done its job. A mistyped `-k` has not.
        took_all = bool(self._excused) and not self._plans.collected
        getattr(session.config, "workeroutput", {})[_ALL_QUARANTINED] = took_all
        if self._workers_agree:
            took_all = all(self._workers_agree)
        if took_all and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
