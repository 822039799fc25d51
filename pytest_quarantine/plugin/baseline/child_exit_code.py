"""Keep failed tests from deciding the exit code of a child process, under a baseline check.

A child sends each failure to its parent, which counts it or excuses it. A conftest or a plugin can
fail the child's run too, as a check for leaks may, and the parent learns of that only from the
child's exit code. If a failed test also made that code 1, an excused failure would hide the leak.
"""

from __future__ import annotations

import pytest

from pytest_quarantine.plugin import reports


class FailuresLeftToParent:
    """The plugin that subtracts each failure from the child's count once it has been sent."""

    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._unsent_failures = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._unsent_failures += reports.is_failure(report)

    def pytest_runtest_logfinish(self) -> None:
        self._session.testsfailed -= self._unsent_failures
        self._unsent_failures = 0

    @pytest.hookimpl(trylast=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._session.testsfailed -= reports.is_failure(report)
