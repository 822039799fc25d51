"""On the controller: turn the reports of each test into its one `Result`, and hand that on."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import pytest

from pytest_quarantine.core import messages, rules
from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.verdicts import Plan, Result, Verdict
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.plugin.repro import ReproBuilder
from pytest_quarantine.process.crashes import AttemptsBeforeCrash

Listener = Callable[[Result, list[Any]], None]


class ResultCollector:
    def __init__(
        self,
        config: pytest.Config,
        rulebook: ActiveRules,
        repro: ReproBuilder,
        workers: dict[str, dict[str, Any]],
    ) -> None:
        self._config = config
        self._rulebook = rulebook
        self._repro = repro
        # Only then may two workers be in the same test.
        self._each = config.getoption("dist", "no") == "each"
        self._open: dict[tuple[str, object], list[pytest.TestReport]] = {}
        self._collectors: set[tuple[str, Verdict]] = set()
        # Each is called with a result and its reports, before pytest's reporters see the last one.
        self.listeners: list[Listener] = []
        # For a pass at the first try under no rule, these are called instead, with its id, its
        # duration and its worker. That is most tests of most runs.
        self.pass_listeners: list[Callable[[str, float, str], None]] = []
        self._workers = workers
        self._hook = config.hook.pytest_quarantine_result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        notes = vars(report)
        key = (report.nodeid, notes.get("node") if self._each else None)
        logged = self._open.setdefault(key, [])
        logged.append(report if report.outcome == "passed" else reports.as_logged(report))
        if reports.WORKER in notes:
            self._workers[_worker_of(report)] = notes[reports.WORKER]
        # xdist reports a crash as one report, whose phase is "???".
        if reports.RESULT in notes or (
            report.when not in ("setup", "call") and _is_decided(logged)
        ):
            self._close(self._open.pop(key))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if data := reports.noted(report, reports.RESULT):
            result = Result.from_data(data, "main")
            # Every xdist worker collects the same files.
            if (result.test, result.verdict) not in self._collectors:
                self._collectors.add((result.test, result.verdict))
                self.publish(result, [report])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for unfinished in self._open.values():
            if any(map(reports.is_failure, unfinished)):
                self._close(unfinished)
        self._open.clear()

    def _close(self, logged: list[pytest.TestReport]) -> None:
        last = logged[-1]
        if data := reports.noted(last, reports.RESULT):
            self.publish(Result.from_data(data, _worker_of(last)), logged)
        elif _is_plain_pass(logged) and not self._hook.get_hookimpls():
            test, duration = plain_id(last.nodeid, self._config), reports.duration_of(logged)
            for listener in self.pass_listeners:
                listener(test, duration, _worker_of(last))
        else:
            self.publish(self._observed(logged), logged)

    def _observed(self, logged: list[pytest.TestReport]) -> Result:
        """Return the result of a test whose outcome no rule or retry of ours has changed."""
        first = logged[0]
        attempts = _attempts_in(logged)
        attempt = attempts[-1]
        test = plain_id(first.nodeid, self._config)
        verdict = Verdict(attempt.outcome.value)
        if len(attempts) > 1 and verdict is Verdict.PASSED:
            verdict = Verdict.FLAKY
        count = len(attempts)
        result = Result(
            test, verdict, attempts, shown=count - 1, allowed=count, worker=_worker_of(logged[-1])
        )
        if packed := reports.noted(first, reports.RULES):
            active, expired = (tuple(map(rules.from_data, each)) for each in packed)
            plan = Plan(active, expired)
            rule = plan.skipped_by if result.verdict is Verdict.SKIPPED else None
            result = dataclasses.replace(result, rules=plan.rules, expired=plan.expired, rule=rule)
        if result.failure:
            result = dataclasses.replace(result, repro=result.failure.repro or self.repro_for(test))
        if attempt.failures:
            failed = next(filter(reports.is_failure, logged))
            reports.add_repro(failed, result.repro)
            if notes := "\n".join(messages.why_not_shielded(result)):
                failed.sections.append(("quarantine", notes))
        return result

    def has_collector(self, test: str) -> bool:
        return any(test == collector for collector, _ in self._collectors)

    def repro_for(self, test: str) -> str:
        path, _, names = test.partition("::")
        snapshot = self._rulebook.snapshot
        rules_off = bool(snapshot.rules or snapshot.settings.reruns)
        return self._repro.for_path(self._config.rootpath / path, names, rules_off)

    def replay_for(self, test: str) -> str:
        path, _, names = test.partition("::")
        return self._repro.for_replay(self._config.rootpath / path, names)

    def publish(self, result: Result, logged: list[Any]) -> None:
        for listener in self.listeners:
            listener(result, logged)
        if self._hook.get_hookimpls():
            self._hook(result=result)


def _is_plain_pass(logged: list[pytest.TestReport]) -> bool:
    return reports.RULES not in vars(logged[0]) and all(r.outcome == "passed" for r in logged)


def _is_decided(logged: list[pytest.TestReport]) -> bool:
    """Say whether a teardown ends the test, and not one attempt of another retry plugin."""
    for report in reversed(logged):
        if report.outcome != "passed":
            return not reports.is_retried(report)
        if report.when == "call":
            return True
        if report.when == "setup":
            break
    return False


def _attempts_in(logged: list[pytest.TestReport]) -> tuple[Attempt, ...]:
    retried = [report for report in logged if reports.is_retried(report)]
    if not retried:
        return (reports.attempt_of(logged),)
    earlier = (Attempt(Outcome.FAILED, r.duration, tuple(reports.failures_of(r))) for r in retried)
    last = max(number for number, report in enumerate(logged) if reports.is_retried(report))
    return (*earlier, reports.attempt_of(logged[last + 1 :]))


def _worker_of(report: pytest.TestReport) -> str:
    node = vars(report).get("node")
    return str(node.gateway.id) if node else "main"


# FORMER MODULE: Report what no living process can: deaths outside a test, and tests that were never judged.


# Stands in for a test id where no test is to blame.
_SESSION_ID = "pytest-session"
_MOST_NAMED = 20


class CrashReporter:
    def __init__(self, config: pytest.Config, results: ResultCollector) -> None:
        self._config = config
        self._results = results

    def report_death(self, crash: Failure) -> None:
        self.report_fault(f"a process died outside any test ({crash.error})", crash.traceback)

    def report_unrun(self, tests: list[str]) -> None:
        if tests:
            more = ["..."] if len(tests) > _MOST_NAMED else []
            error = f"{len(tests):,} of the collected tests never ran"
            self.report_fault(error, "\n".join([*tests[:_MOST_NAMED], *more]))

    def report_fault(self, error: str, detail: str) -> None:
        failure = Failure("teardown", error, f"{error}\n{detail}", FailureKind.FINAL)
        self._fail(_SESSION_ID, (Attempt(Outcome.FAILED, failures=(failure,)),), "")

    def report_unjudged(self, earlier: AttemptsBeforeCrash) -> None:
        """At the end of a run: account for crashes that no later process took up."""
        while earlier.tests:
            test, packed = earlier.tests.popitem()
            self._fail(test, tuple(map(Attempt.from_data, packed)), self._results.repro_for(test))
        while earlier.collectors:
            test, packed = earlier.collectors.popitem()
            # No error was reported for it, so a later import went well.
            if not self._results.has_collector(test):
                attempts = (*map(Attempt.from_data, packed), Attempt(Outcome.PASSED))
                command = self._results.repro_for(test)
                shown = len(packed)
                result = Result(test, Verdict.FLAKY, attempts, shown=shown, allowed=shown + 1)
                self._results.publish(dataclasses.replace(result, repro=command), [])

    def _fail(self, test: str, attempts: tuple[Attempt, ...], command: str) -> None:
        failure = attempts[-1].failures[-1]
        result = Result(test, Verdict.FAILED, attempts, shown=len(attempts) - 1, repro=command)
        when = "teardown" if test == _SESSION_ID else "call"
        location = (file_of(test), None, test.rpartition("::")[2])
        report = pytest.TestReport(test, location, {}, "failed", failure.traceback, when)  # type: ignore[arg-type]
        reports.add_repro(report, command)
        reports.note(report, reports.RESULT, result.to_data())
        self._config.hook.pytest_runtest_logreport(report=report)
