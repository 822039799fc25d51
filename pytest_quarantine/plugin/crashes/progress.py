"""In an xdist worker or a child, send the parent what it would lose if this process died.

The parent must know which test was running, what had already failed in it, and what it had printed.
It also needs this process's tags and faults, since only the parent writes the record and summary.
"""

from __future__ import annotations

import faulthandler
from collections.abc import Callable, Generator
from pathlib import Path
from sys import modules
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Failure, FailureKind
from pytest_quarantine.core.text import clip, encodable
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.compat import child_processes, private_names, xdist_and_coverage
from pytest_quarantine.plugin.crashes.early_errors import EarlyErrorSender
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.parent_link import ParentLink
from pytest_quarantine.plugin.run_config import ProcessInfo
from pytest_quarantine.process import crashes

_MAX_OUTPUT_LENGTH = 10_000
_UNDESCRIBED_FAILURE = Failure("call", "failed", kind=FailureKind.FINAL)


class ReportAnnotator:
    """In a worker or child, puts what the parent must know about this process on its reports."""

    def __init__(self, process_info: ProcessInfo, faults: Faults, with_packages: bool) -> None:
        self._process_info = process_info
        self._faults = faults
        self._with_packages = with_packages
        self._description: dict[str, Any] | None = None

    def describe_process(self) -> None:
        """Note the tags, files and packages of this process, before a test can mock anything."""
        with self._faults.guard(Job.RECORD):
            self._description = self._process_info.for_record(self._with_packages)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._description is not None:
            reports.note(report, reports.WORKER, self._description)
            self._description = None
        if self._faults.unsent:
            earlier = reports.noted(report, reports.FAULTS) or []
            reports.note(report, reports.FAULTS, earlier + self._faults.unsent)
            self._faults.unsent = []


class ProgressSender:
    """Tells the parent what this process is doing, and keeps its output safe from a crash."""

    def __init__(
        self,
        config: pytest.Config,
        link: ParentLink,
        saves_coverage: bool,
        may_hide_failure: Callable[[pytest.Item], bool],
        faults: Faults,
    ) -> None:
        self._link = link
        # This is a plugin of its own, which must be registered too.
        self.early_errors = EarlyErrorSender(link, may_hide_failure, faults)
        self._guard = faults.guard(Job.CRASH_DETAILS)
        self._saves_coverage = saves_coverage
        # These are the shared fixtures whose teardown is running.
        self._tearing_down: set[Any] = set()
        if folder := link.folder:
            with self._guard:
                _keep_output(config, folder)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if isinstance(collector, pytest.Session):
            return (yield)
        self._link.tell(crashes.COLLECTING, collector.nodeid or ".")
        try:
            return (yield)
        finally:
            self._link.tell(crashes.COLLECTING, None)

    def send_report(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        """Send the failures and output that would be lost if the process died in a later phase."""
        if report.failed or (report.sections and report.when != "teardown"):
            # If we cannot describe a failure, the parent must still learn that there was one. It
            # could otherwise mute a later crash, and the failure with it.
            failures = [_UNDESCRIBED_FAILURE] if reports.is_failure(report) else []
            output = []
            with self._guard:
                if failures:
                    failures = reports.failures_of(report)
                output = [
                    [title, encodable(clip(text, _MAX_OUTPUT_LENGTH))]
                    for title, text in report.sections
                    if title != reports.REPRO_TITLE
                ]
            self._link.tell(crashes.PROGRESS, [failure.to_data() for failure in failures], output)
        self.early_errors.forget_reported(call)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        # A crash in the teardown of a shared fixture is not the running test's own, so the parent
        # must know when such a teardown starts. The finalizer that is added last runs first.
        try:
            return (yield)
        finally:
            if fixturedef.scope != "function":
                request.addfinalizer(lambda: self._start_teardown(fixturedef))

    def _start_teardown(self, fixturedef: Any) -> None:
        self._tearing_down.add(fixturedef)
        self._link.tell(crashes.WIDER, True)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef in self._tearing_down:
            self._tearing_down.discard(fixturedef)
            self._link.tell(crashes.WIDER, bool(self._tearing_down))

    def pytest_collection_finish(self) -> None:
        self._save_coverage()

    def pytest_runtest_logfinish(self) -> None:
        self._save_coverage()

    def _save_coverage(self) -> None:
        """Write out the coverage that has been measured, so that a crash does not lose it."""
        module: Any = modules.get("coverage") if self._saves_coverage else None
        if hasattr(module, "Coverage"):
            with self._guard:
                if running := module.Coverage.current():
                    xdist_and_coverage.flush_coverage(running)


def _keep_output(config: pytest.Config, folder: Path) -> None:
    """Send this process's output to files in `folder`, which the parent reads after a crash."""
    private_names.require(private_names.CHILD_PROCESSES)
    child_processes.capture_into(config, folder / crashes.STDOUT, folder / crashes.STDERR)
    if not hasattr(config, "workerinput"):
        return
    # xdist would discard a worker's terminal output and its stack dumps.
    child_processes.print_into(config, folder / crashes.TERMINAL)
    if faulthandler.is_enabled():
        dump = (folder / crashes.DUMP).open("ab", buffering=0)
        config.add_cleanup(dump.close)
        faulthandler.enable(dump)
        child_processes.dump_fatal_timeouts_into(config, dump.fileno())
