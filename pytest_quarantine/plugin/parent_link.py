"""The line from a process that runs tests to the one that answers for the run."""

from __future__ import annotations

import faulthandler
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Attempt
from pytest_quarantine.core.text import clip, encodable, plural
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.compat import pytest_internals, xdist_and_coverage
from pytest_quarantine.process import crashes
from pytest_quarantine.process.crashes import AttemptsBeforeCrash

# The event by which a process asks for, or says that it wanted, one retry.
RETRY = "retry"


class RetryBudget:
    """The retries that a run has left, so that an outage does not triple its length."""

    def __init__(self, total: int, warnings: list[str]) -> None:
        self.left = total
        self._warning = (
            f"the run's {plural(total, 'rerun')} ran out, and later failures were not retried; "
            "--quarantine-max-reruns sets the limit"
        )
        self._warnings = warnings

    def take(self) -> bool:
        if self.left > 0:
            self.left -= 1
            return True
        if self._warning not in self._warnings:
            self._warnings.append(self._warning)
        return False


class ParentLink:
    """For a process that answers for itself, so that there is nobody to tell."""

    # The snapshot that came from the other end.
    packed = ""
    # Where to leave output that must outlive this process.
    folder: Path | None = None
    # Every test is to be driven, so that nothing of it is logged before its verdict.
    drives_all = False
    # This process makes one attempt at one test, for a trial in another.
    alone = False

    def __init__(
        self, budget: RetryBudget | None = None, earlier: AttemptsBeforeCrash | None = None
    ) -> None:
        self.budget = budget
        self.earlier = earlier or AttemptsBeforeCrash()
        self._pid = os.getpid()

    def tell(self, *event: Any) -> None:
        # A test's forked child may run on into our hooks.
        if os.getpid() == self._pid:
            self._send(list(event))

    def _send(self, event: list[Any]) -> None:
        return None

    def take_retry(self) -> bool:
        self.tell(RETRY)
        return self.budget is not None and self.budget.take()

    def earlier_attempts(self, test: str) -> list[Attempt]:
        return [Attempt.from_data(data) for data in self.earlier.tests.pop(test, ())]


# FORMER MODULE: In a process whose death another will report: say what is running, and keep output on disk.


class ProgressSender:
    def __init__(self, config: pytest.Config, link: ParentLink, saves_coverage: bool) -> None:
        self._link = link
        self._saves_coverage = saves_coverage
        self._finishing: set[Any] = set()
        if link.folder is not None:
            pytest_internals.capture_into(
                config, link.folder / crashes.STDOUT, link.folder / crashes.STDERR
            )
            if hasattr(config, "workerinput"):
                self._keep_worker_output(config, link)

    @staticmethod
    def _keep_worker_output(config: pytest.Config, link: ParentLink) -> None:
        assert link.folder is not None
        pytest_internals.print_into(config, link.folder / crashes.TERMINAL)
        if faulthandler.is_enabled():
            dump = (link.folder / crashes.DUMP).open("ab", buffering=0)
            config.add_cleanup(dump.close)
            faulthandler.enable(dump)
            pytest_internals.dump_fatal_timeouts_into(config, dump.fileno())

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if isinstance(collector, pytest.Session):
            return (yield)
        self._link.tell(crashes.COLLECTING, collector.nodeid or ".")
        try:
            return (yield)
        finally:
            self._link.tell(crashes.COLLECTING, None)

    def progress(self, report: pytest.TestReport) -> None:
        """Pass on what would be lost if the process died later in this attempt."""
        if report.failed or (report.sections and report.when != "teardown"):
            failures = reports.failures_of(report) if reports.is_failure(report) else []
            output = [
                [title, encodable(clip(text, 10_000))]
                for title, text in report.sections
                if title != reports.REPRO_TITLE
            ]
            self._link.tell(crashes.PROGRESS, [failure.to_data() for failure in failures], output)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            if fixturedef.scope != "function":
                # Added last, it runs first.
                request.addfinalizer(lambda: self._mark(fixturedef, True))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef in self._finishing:
            self._mark(fixturedef, False)

    def _mark(self, fixturedef: Any, finishing: bool) -> None:
        (self._finishing.add if finishing else self._finishing.discard)(fixturedef)
        self._link.tell(crashes.WIDER, bool(self._finishing))

    def pytest_collection_finish(self) -> None:
        self.save_coverage()

    def pytest_runtest_logfinish(self) -> None:
        self.save_coverage()

    def save_coverage(self) -> None:
        module: Any = sys.modules.get("coverage") if self._saves_coverage else None
        running = module.Coverage.current() if hasattr(module, "Coverage") else None
        if running is not None:
            xdist_and_coverage.flush_coverage(running)


# Set in a child process, before pytest starts.
CHILD_LINK: pytest.StashKey[ParentLink] = pytest.StashKey()
