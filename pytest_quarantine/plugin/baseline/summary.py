"""Show the baseline check in the terminal: its header line, its progress, and its findings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.baseline import Finding
from pytest_quarantine.core.text import one_line, plural
from pytest_quarantine.core.verdicts import Result, Verdict
from pytest_quarantine.plugin.baseline.check import BaselineCheck, CheckedTest
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.reporting.terminal import printable

_INDENT = " " * 7
# Without `-v`, the section lists this many tests of each kind.
_MAX_TESTS = 10


class BaselineSummary:
    """The plugin that writes the section "baseline" at the end of the run."""

    def __init__(self, config: pytest.Config, ref_name: str, faults: Faults) -> None:
        self._config = config
        self._ref_name = ref_name
        self._guard = faults.guard(Job.SUMMARY)
        self._of_the_change: list[Result] = []
        self._untold_by_note: dict[str, list[Result]] = {}
        self._preexisting: list[Result] = []
        self._count = 0
        self._check: BaselineCheck | None = None

    def pytest_report_header(self) -> str:
        return f"quarantine: comparing failures with {one_line(self._ref_name)}"

    def show_held(self, report: pytest.TestReport) -> None:
        """Show at once that a test has gone wrong, although its verdict comes later."""
        if terminal := self._terminal():
            with self._guard:
                if self._config.get_verbosity("test_cases") <= 0:
                    terminal.write("?", flush=True, yellow=True)
                elif hasattr(report, "node"):
                    # Under xdist, the line that is open may be that of another worker's test.
                    terminal.write_line(printable(f"TO BE CHECKED {report.nodeid}"), yellow=True)
                else:
                    terminal.write("TO BE CHECKED", flush=True, yellow=True)

    def show_progress(self, text: str) -> None:
        if terminal := self._terminal():
            if self._config.get_terminal_writer().width_of_current_line:
                terminal.write("\n")
                terminal.currentfspath = None
            terminal.write(printable(f"baseline: {one_line(text)}\n"), flush=True)

    def add(self, test: CheckedTest, check: BaselineCheck) -> None:
        result = test.final_result()
        self._count += 1
        self._check = check
        if test.finding is Finding.CANNOT_BE_TOLD:
            self._untold_by_note.setdefault(test.note, []).append(result)
        elif result.verdict is Verdict.PREEXISTING:
            self._preexisting.append(result)
        elif result.verdict.fails_run:
            self._of_the_change.append(result)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._check is None or self._config.option.no_summary:
            return
        with self._guard:
            terminalreporter.write_sep("=", printable(f"baseline: {self._check.base_name}"))
            for label, text in self._lines():
                if label:
                    is_red = label == "FAILED"
                    terminalreporter.write(f"{label} ", red=is_red, yellow=not is_red)
                terminalreporter.write(f"{printable(text)}\n")
            tests = plural(self._count, "test")
            terminalreporter.write(f"Checked {tests} in {self._check.seconds_spent:.1f} s.\n")

    def _terminal(self) -> Any:
        return self._config.pluginmanager.get_plugin("terminalreporter")

    def _lines(self) -> Iterator[tuple[str, str]]:
        """Yield each line with its label, which may be empty."""
        yield from self._entries("FAILED", self._of_the_change)
        for note, results in self._untold_by_note.items():
            is_one = len(results) == 1
            subject = one_line(results[0].test, 2000) if is_one else plural(len(results), "test")
            yield "warning:", f"{subject} {note}"
        yield from self._entries("PREEXISTING", self._preexisting)

    def _entries(self, label: str, results: list[Result]) -> Iterator[tuple[str, str]]:
        shown = results if self._config.option.verbose > 0 else results[:_MAX_TESTS]
        for result in shown:
            yield label, one_line(result.test, 2000)
            yield "", _INDENT + result.baseline
            # pytest shows the error of a test that fails the run, but not that of an excused one.
            if result.failure and not result.verdict.fails_run:
                yield "", _INDENT + messages.headline(result.failure.error)
        if more := len(results) - len(shown):
            yield "", f"{_INDENT}and {more:,} more (-v lists them all)"
