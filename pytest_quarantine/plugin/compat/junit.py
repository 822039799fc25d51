"""Access to the JUnit XML that pytest builds during a run.

Import this module only after `private_names.JUNIT` has been checked.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

import pytest
from _pytest.junitxml import bin_xml_escape, xml_key


class JUnitCase:
    """The `<testcase>` element that pytest is building for a report."""

    def __init__(self, config: pytest.Config, report: Any) -> None:
        self._xml: Any = config.stash[xml_key]
        self._case: Any = self._xml.node_reporter(report)
        self.elements: list[Element] = self._case.nodes

    def add_property(self, name: str, value: str) -> None:
        self._case.add_property(name, value)

    def finished_element(self) -> Element:
        """Return the very element that pytest will write, so that it can still be changed."""
        element: Element = self._case.to_xml()
        self._case.to_xml = lambda: element
        return element

    def keep_open(self, reports: Sequence[pytest.TestReport]) -> None:
        """Keep a teardown error after a failed call from starting a second `<testcase>`."""
        others = [
            report
            for report in self._xml.open_reports
            if all(report is not ours for ours in reports)
        ]
        # pytest counts such a test twice and corrects the total later. Newer releases work the
        # correction out by themselves, and for older ones we must add it.
        counts_itself = "node_reporters" in self._xml.pytest_runtest_logreport.__code__.co_names
        if len(others) < len(self._xml.open_reports) and reports[-1].failed and not counts_itself:
            self._xml.cnt_double_fail_tests += 1
        self._xml.open_reports[:] = others


def add_suite_property(config: pytest.Config, name: str, value: str) -> None:
    """Add a property to the `<testsuite>` element."""
    if xml := config.stash.get(xml_key, None):
        xml.add_global_property(name, value)


def xml_text(text: str) -> str:
    """Spell out the characters that XML cannot hold, in the way that pytest does."""
    return bin_xml_escape(text)
