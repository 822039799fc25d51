"""Turn the reports of each test into one `Result`, and pass that to the reporters.

If we ran the test ourselves, its last report already carries the result as a note. If pytest or
another retry plugin ran it, we work the result out from the reports.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytest

from pytest_quarantine.core import messages, rules
from pytest_quarantine.core.attempts import Attempt, Outcome
from pytest_quarantine.core.verdicts import Plan, Result, Verdict
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.faults import Faults, Guard, Job
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.plugin.repro import ReproBuilder
from pytest_quarantine.plugin.run_config import RunConfig

# This is called with a result and the reports behind it, before pytest's reporters see the last
# one.
ResultListener = Callable[[Result, list[Any]], None]
# This is called with the id, the duration and the worker of a test that simply passed.
PassListener = Callable[[str, float, str], None]


class ResultCollector:
    """The plugin that gathers reports, and publishes a result when a test's last report arrives."""

    def __init__(
        self, config: pytest.Config, run_config: RunConfig, repro: ReproBuilder, faults: Faults
    ) -> None:
        self._config = config
        self._repro = repro
        self._faults = faults
        self._guard = faults.guard(Job.RESULTS)
        settings = run_config.settings
        self._may_hide_failures = bool(run_config.rules or settings.reruns or settings.baseline)
        self._hook = config.hook.pytest_quarantine_result
        # Only with xdist's `--dist=each` can two workers be in the same test at once.
        self._is_dist_each = config.getoption("dist", "no") == "each"
        self._unfinished: dict[object, list[pytest.TestReport]] = {}
        self._published_collectors: set[tuple[str, Verdict]] = set()
        self._result_listeners: list[tuple[Guard, ResultListener]] = []
        self._pass_listeners: list[tuple[Guard, PassListener]] = []
        # This has the tags, files and packages of each process that runs tests, by its name.
        self.workers: dict[str, dict[str, Any]] = {}

    def subscribe(
        self, guard: Guard, on_result: ResultListener, on_pass: PassListener | None = None
    ) -> None:
        """Have a reporter called, inside its `guard`, for every finished test.

        Most tests have no rule and pass at once. Building a result for each of those would slow the
        run down, so the reporter usually hears of them only through `on_pass`.
        """
        self._result_listeners.append((guard, on_result))
        if on_pass:
            self._pass_listeners.append((guard, on_pass))

    def publish(self, result: Result, logged: list[Any]) -> None:
        for guard, listener in self._result_listeners:
            with guard:
                listener(result, logged)
        # This hook is the project's own code, so an error in it ends the run, as in any other hook.
        if self._hook.get_hookimpls():
            self._hook(result=result)

    def has_lost_a_result(self) -> bool:
        return self._guard.has_failed

    def has_published_collector(self, test: str) -> bool:
        return any(test == collector for collector, _ in self._published_collectors)

    def repro_command(self, test: str) -> str:
        """Return the repro command for a failure that came without one, such as a crash."""
        return self._repro.for_id(test, rules_off=self._may_hide_failures)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        notes = report.__dict__
        key = (report.nodeid, notes.get("node")) if self._is_dist_each else report.nodeid
        logged = self._unfinished.setdefault(key, [])
        logged.append(report if report.outcome == "passed" else reports.as_logged(report))
        if reports.WORKER in notes:
            self.workers[_worker_of(report)] = notes[reports.WORKER]
        if reports.FAULTS in notes:
            for job, cause in notes[reports.FAULTS]:
                self._faults.add(job, cause)
        # A test ends with its teardown, or with xdist's report of a crash, whose phase is "???".
        may_be_last = report.when not in ("setup", "call")
        if reports.RESULT in notes or (may_be_last and _is_last_attempt(logged)):
            self._finish_test(self._unfinished.pop(key))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        result = None
        if data := reports.noted(report, reports.RESULT):
            with self._guard:
                result = Result.from_data(data, "main")
        # Every xdist worker collects the same files, but each file must be published only once.
        if result and (result.test, result.verdict) not in self._published_collectors:
            self._published_collectors.add((result.test, result.verdict))
            self.publish(result, [report])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        # If the run was interrupted in the middle of a test, we still report what had failed.
        for logged in self._unfinished.values():
            if any(map(reports.is_failure, logged)):
                self._finish_test(logged)
        self._unfinished.clear()

    def _finish_test(self, logged: list[pytest.TestReport]) -> None:
        last, result = logged[-1], None
        if _is_plain_pass(logged) and not self._hook.get_hookimpls():
            test, duration = plain_id(last.nodeid, self._config), reports.duration_of(logged)
            worker = _worker_of(last)
            for guard, listener in self._pass_listeners:
                with guard:
                    listener(test, duration, worker)
            return
        with self._guard:
            if data := reports.noted(last, reports.RESULT):
                result = Result.from_data(data, _worker_of(last))
            else:
                result = self._result_from_reports(logged)
        if result is not None:
            self.publish(result, logged)

    def _result_from_reports(self, logged: list[pytest.TestReport]) -> Result:
        """Return the result of a test whose outcome no rule or retry of ours has changed."""
        test = plain_id(logged[0].nodeid, self._config)
        attempts = _attempts_in(logged)
        count, last_attempt = len(attempts), attempts[-1]
        verdict = Verdict(last_attempt.outcome.value)
        if count > 1 and verdict is Verdict.PASSED:
            verdict = Verdict.FLAKY
        worker = _worker_of(logged[-1])
        result = Result(test, verdict, attempts, shown=count - 1, allowed=count, worker=worker)
        if noted_rules := reports.noted(logged[0], reports.RULES):
            active, expired = (tuple(map(rules.from_data, each)) for each in noted_rules)
            rule = Plan(active).skipped_by if verdict is Verdict.SKIPPED else None
            result = replace(result, rules=active, expired=expired, rule=rule)
        if result.failure:
            result = replace(result, repro=result.failure.repro or self.repro_command(test))
        if last_attempt.failures:
            failed = next(filter(reports.is_failure, logged))
            reports.add_repro(failed, result.repro)
            if reasons := "\n".join(messages.why_not_shielded(result)):
                failed.sections.append(("quarantine", reasons))
        return result


def _is_plain_pass(logged: list[pytest.TestReport]) -> bool:
    """Say whether a test had no rule and passed at its only attempt."""
    for report in logged:
        if report.outcome != "passed":
            return False
    return not (reports.RULES in logged[0].__dict__ or reports.RESULT in logged[-1].__dict__)


def _is_last_attempt(logged: list[pytest.TestReport]) -> bool:
    """Say whether a teardown ends the test, and not just one attempt by another retry plugin."""
    for report in logged[::-1]:
        if report.outcome != "passed":
            return not reports.is_retried(report)
        if report.when == "call":
            return True
        if report.when == "setup":
            break
    return False


def _attempts_in(logged: list[pytest.TestReport]) -> tuple[Attempt, ...]:
    """Return the test's one attempt, or several if another retry plugin has logged its retries."""
    retried = [index for index, report in enumerate(logged) if reports.is_retried(report)]
    earlier = (
        Attempt(
            Outcome.FAILED,
            logged[index].duration,
            tuple(reports.failures_of(logged[index])),
            started=reports.start_of(logged[index]),
        )
        for index in retried
    )
    return (*earlier, reports.attempt_of(logged[retried[-1] + 1 :] if retried else logged))


def _worker_of(report: pytest.TestReport) -> str:
    node = report.__dict__.get("node")
    return str(node.gateway.id) if node else "main"
