"""Add earlier attempts, muted tracebacks and repro commands to pytest's JUnit file.

pytest writes the file, with one `<testcase>` for each test. We add the other attempts to that
element in the format of Maven's Surefire, which CI systems read: `<flakyFailure>` if the test
passed in the end, and `<rerunFailure>` if it did not.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.attempts import Attempt, Outcome
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Mode, Result, Verdict
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.compat.junit import JUnitCase, add_suite_property, xml_text
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.records.rootdirs import path_in_repository
from pytest_quarantine.records.writing import JUNIT_PROPERTY, JUNIT_ROOTDIR_PROPERTY

# Surefire's schema asks for the children of a `<testcase>` in this order.
_ORDER = (
    *("failure", "rerunFailure", "flakyFailure", "skipped"),
    *("error", "rerunError", "flakyError", "system-out", "system-err"),
)


class JUnitReporter:
    """The plugin that adds to the elements that pytest's own JUnit plugin builds."""

    def __init__(
        self, config: pytest.Config, results: ResultCollector, record_id: str | None, faults: Faults
    ) -> None:
        """`record_id` names the run's record, so that the history counts both files as one run."""
        self._config = config
        self._guard = faults.guard(Job.JUNIT)
        self._cases: list[tuple[JUnitCase, Result]] = []
        if record_id:
            add_suite_property(config, JUNIT_PROPERTY, record_id)
        if rootdir := path_in_repository(config.rootpath):
            add_suite_property(config, JUNIT_ROOTDIR_PROPERTY, rootdir)
        results.subscribe(self._guard, self._add)

    def _add(self, result: Result, logged: list[Any]) -> None:
        if not logged or not (result.repro or result.failure or len(result.attempts) > 1):
            return
        case = JUnitCase(self._config, logged[-1])
        if result.repro:
            case.add_property("repro", result.repro)
        if result.baseline:
            case.add_property("baseline", result.baseline)
        case.keep_open(logged)
        # If another retry plugin ran the test, pytest has already written each of its attempts.
        if reports.noted(logged[-1], reports.RESULT):
            case.elements.extend(_elements_of_other_attempts(result))
            self._cases.append((case, result))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        # By now pytest has added its own elements to every case, but it has not written the file.
        for case, result in self._cases:
            with self._guard:
                _finish(case.finished_element(), result)


def _finish(case: Element, result: Result) -> None:
    """Put a tolerated failure's traceback in its `<skipped>`, and sort the case's children."""
    attempt = result.attempts[result.shown]
    skipped = case.find("skipped")
    if skipped is not None and (reason := messages.why_tolerated(result)):
        skipped.set("message", xml_text(reason))
        skipped.text = xml_text(attempt.traceback)
    case[:] = sorted(case, key=lambda child: _ORDER.index(child.tag) if child.tag in _ORDER else -1)


def _elements_of_other_attempts(result: Result) -> Iterator[Element]:
    prefix = "flaky" if result.verdict is Verdict.FLAKY else "rerun"
    for index, attempt in enumerate(result.attempts):
        if index != result.shown and (attempt.failures or _passed_unexpectedly(attempt, result)):
            yield _element(prefix, attempt)


def _passed_unexpectedly(attempt: Attempt, result: Result) -> bool:
    has_xfail_rule = any(rule.action == Action.XFAIL for rule in result.rules)
    return has_xfail_rule and attempt.outcome is Outcome.PASSED and result.mode is not Mode.PROBE


def _element(prefix: str, attempt: Attempt) -> Element:
    error = attempt.error or "UnexpectedSuccess: it passed, but is expected to fail"
    headline = messages.headline(error)
    # JUnit speaks of a failure in the test's body, and of an error in its setup or teardown.
    is_in_body = not attempt.failures or attempt.failures[0].phase == "call"
    element = Element(
        prefix + ("Failure" if is_in_body else "Error"),
        message=xml_text(headline),
        type=xml_text(headline.partition(":")[0]),
    )
    SubElement(element, "stackTrace").text = xml_text(attempt.traceback or error)
    return element
