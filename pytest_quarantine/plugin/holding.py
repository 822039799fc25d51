"""Keep reports from being logged until it is known what they amount to."""

from __future__ import annotations

from collections.abc import Callable, Generator

import pytest


class _HeldError(Exception):
    """Stops a hook call short of its implementations, which pluggy has no other way to do."""


class Gate:
    """Subtests and other plugins log their own reports, so they are stopped in the hook itself."""

    def __init__(self) -> None:
        # Returns True for a report that it has taken.
        self.take: Callable[[pytest.TestReport], bool] | None = None

    # pluggy registers these by name, and the later one of two wrappers is the outer.
    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_logreport")
    def pytest_gate_inner(self, report: pytest.TestReport) -> Generator[None, object, object]:
        if self.take is not None and self.take(report):
            raise _HeldError
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_logreport")
    def pytest_gate_outer(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except _HeldError:
            return []
