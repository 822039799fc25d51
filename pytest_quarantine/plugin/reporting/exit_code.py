"""Change pytest's exit code where a setting asks for that."""

from __future__ import annotations

import pytest

from pytest_quarantine.core.settings import Settings
from pytest_quarantine.core.verdicts import Result, Verdict
from pytest_quarantine.plugin import retry_plugins
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.reporting.results import ResultCollector

_CODES_WITHOUT_FAILURE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class ExitCodeAdjuster:
    """The plugin that lets a probe or stress run be empty, and that applies `fail_on_flaky`."""

    def __init__(
        self, config: pytest.Config, settings: Settings, results: ResultCollector, faults: Faults
    ) -> None:
        self._results = results
        # With `changed_since` the other tests run as usual, so an empty run is still a mistake.
        stresses_all = settings.stress > 0 and not settings.changed_since
        self._may_be_empty = settings.probing or stresses_all
        flag = retry_plugins.flag_value(config, "fail_on_flaky")
        self._fails_on_flaky = bool(settings.fail_on_flaky or flag)
        # This many flaky tests count against the run.
        self.failing_flaky_tests = 0
        if self._fails_on_flaky:
            results.subscribe(faults.guard(Job.RESULTS), self._count)

    def _count(self, result: Result, _: object) -> None:
        self.failing_flaky_tests += result.verdict is Verdict.FLAKY

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._may_be_empty and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        # A result that was lost to a fault may have been that of a flaky test.
        may_have_missed_one = self._fails_on_flaky and self._results.has_lost_a_result()
        has_flaky_test = self.failing_flaky_tests or may_have_missed_one
        if has_flaky_test and session.exitstatus in _CODES_WITHOUT_FAILURE:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
