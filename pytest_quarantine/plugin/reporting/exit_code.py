"""Change pytest's exit code where a setting asks for that."""

from __future__ import annotations

import pytest

from pytest_quarantine.core.settings import Settings
from pytest_quarantine.core.verdicts import Mode, Result, Verdict
from pytest_quarantine.plugin import retry_plugins
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.reporting.results import ResultCollector

_CODES_WITHOUT_FAILURE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class ExitCodeAdjuster:
    """The plugin that applies `fail_on_flaky` and `max_muted`, and lets a probe be empty."""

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
        self._max_muted = settings.max_muted
        # A probe mutes every failure on purpose, so these two counts leave out probed tests.
        self.muted_tests = self.tests_that_ran = 0
        results.subscribe(faults.guard(Job.RESULTS), self._count, self._count_pass)

    @property
    def has_muted_too_many(self) -> bool:
        cap = self._max_muted
        return cap is not None and cap.is_exceeded_by(self.muted_tests, self.tests_that_ran)

    def _count(self, result: Result, _: object) -> None:
        self.failing_flaky_tests += self._fails_on_flaky and result.verdict is Verdict.FLAKY
        if result.mode is not Mode.PROBE and result.verdict is not Verdict.SKIPPED:
            self.tests_that_ran += 1
            self.muted_tests += result.verdict is Verdict.MUTED

    def _count_pass(self, *_: object) -> None:
        self.tests_that_ran += 1

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._may_be_empty and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        # A result that was lost to a fault may have been that of a flaky or muted test.
        has_limit = self._fails_on_flaky or self._max_muted is not None
        may_have_missed_one = has_limit and self._results.has_lost_a_result()
        fails = self.failing_flaky_tests or self.has_muted_too_many or may_have_missed_one
        if fails and session.exitstatus in _CODES_WITHOUT_FAILURE:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
