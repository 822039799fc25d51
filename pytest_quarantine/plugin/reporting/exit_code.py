"""The settings that bear on a run's exit code."""

from __future__ import annotations

import pytest

from pytest_quarantine.core.settings import Settings
from pytest_quarantine.core.verdicts import Result, Verdict
from pytest_quarantine.plugin import retry_plugins
from pytest_quarantine.plugin.reporting.results import ResultCollector


class ExitCodeAdjuster:
    def __init__(self, config: pytest.Config, settings: Settings, results: ResultCollector) -> None:
        # With `changed_since` the other tests run as usual, so an empty run is still a mistake.
        stresses_all = settings.stress > 0 and not settings.changed_since
        self._may_be_empty = settings.probing or stresses_all
        self._fail_on_flaky = settings.fail_on_flaky or retry_plugins.flag_value(
            config, "fail_on_flaky"
        )
        # How many flaky tests count against the run.
        self.flaky = 0
        results.listeners.append(self._add)

    def _add(self, result: Result, _: object) -> None:
        if self._fail_on_flaky and result.verdict is Verdict.FLAKY:
            self.flaky += 1

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._may_be_empty and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        if self.flaky and session.exitstatus in (0, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
