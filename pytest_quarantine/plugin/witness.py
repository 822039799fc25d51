"""In a process whose death another will report: say what is running, and keep output on disk."""

from __future__ import annotations

import faulthandler
import sys
from collections.abc import Generator
from typing import Any

import pytest

from pytest_quarantine.core.text import clip, encodable
from pytest_quarantine.plugin import compat, neighbours, reports
from pytest_quarantine.plugin.link import Link
from pytest_quarantine.process import remains, watch


class Witness:
    def __init__(self, config: pytest.Config, link: Link, saves_coverage: bool) -> None:
        self._link = link
        self._saves_coverage = saves_coverage
        self._finishing: set[Any] = set()
        if link.folder is not None:
            compat.capture_into(config, link.folder / remains.STDOUT, link.folder / remains.STDERR)
            if hasattr(config, "workerinput"):
                self._keep_worker_output(config, link)

    @staticmethod
    def _keep_worker_output(config: pytest.Config, link: Link) -> None:
        assert link.folder is not None
        compat.print_into(config, link.folder / remains.TERMINAL)
        if faulthandler.is_enabled():
            dump = (link.folder / remains.DUMP).open("ab", buffering=0)
            config.add_cleanup(dump.close)
            faulthandler.enable(dump)
            compat.dump_fatal_timeouts_into(config, dump.fileno())

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if isinstance(collector, pytest.Session):
            return (yield)
        self._link.tell(watch.COLLECTING, collector.nodeid or ".")
        try:
            return (yield)
        finally:
            self._link.tell(watch.COLLECTING, None)

    def progress(self, report: pytest.TestReport) -> None:
        """Pass on what would be lost if the process died later in this attempt."""
        if report.failed or (report.sections and report.when != "teardown"):
            failures = reports.failures_of(report) if reports.is_failure(report) else []
            output = [
                [title, encodable(clip(text, 10_000))]
                for title, text in report.sections
                if title != reports.REPRO_TITLE
            ]
            self._link.tell(watch.PROGRESS, [failure.to_data() for failure in failures], output)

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
        self._link.tell(watch.WIDER, bool(self._finishing))

    def pytest_collection_finish(self) -> None:
        self.save_coverage()

    def pytest_runtest_logfinish(self) -> None:
        self.save_coverage()

    def save_coverage(self) -> None:
        module: Any = sys.modules.get("coverage") if self._saves_coverage else None
        running = module.Coverage.current() if hasattr(module, "Coverage") else None
        if running is not None:
            neighbours.flush_coverage(running)
