"""Add earlier attempts, muted tracebacks and repro commands to pytest's JUnit file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.attempts import Attempt, Outcome
from pytest_quarantine.core.verdicts import Mode, Result, Verdict
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.reporting.results import ResultCollector

# The order that Surefire's schema asks for.
_ORDER = (
    *("failure", "rerunFailure", "flakyFailure", "skipped"),
    *("error", "rerunError", "flakyError", "system-out", "system-err"),
)


class JUnitReporter:
    def __init__(self, config: pytest.Config, results: ResultCollector) -> None:
        self._config = config
        self._cases: list[tuple[pytest_internals.JUnitCase, Result]] = []
        results.listeners.append(self._add)

    def _add(self, result: Result, logged: list[Any]) -> None:
        if not logged or not (result.repro or result.failure or len(result.attempts) > 1):
            return
        case = pytest_internals.JUnitCase(self._config, logged[-1])
        if result.repro:
            case.add_property("repro", result.repro)
        case.keep_open(logged)
        # Another retry plugin has written its attempts in its own way.
        if reports.noted(logged[-1], reports.RESULT):
            case.elements.extend(_other_attempts(result))
            self._cases.append((case, result))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        # Only now has pytest added its own elements to every case.
        for case, result in self._cases:
            _finish(case.built(), result)


def _finish(case: Element, result: Result) -> None:
    attempt = result.attempts[result.shown]
    skipped = case.find("skipped")
    if skipped is not None and result.rule and attempt.failures:
        reason = messages.shielded_reason(result.verdict, result.rule, attempt.failures[0].error)
        skipped.set("message", pytest_internals.xml_text(reason))
        skipped.text = pytest_internals.xml_text(attempt.traceback)
    case[:] = sorted(case, key=lambda child: _ORDER.index(child.tag) if child.tag in _ORDER else -1)


def _other_attempts(result: Result) -> Iterator[Element]:
    prefix = "flaky" if result.verdict is Verdict.FLAKY else "rerun"
    for number, attempt in enumerate(result.attempts):
        if number != result.shown and (attempt.failures or _passed_unexpectedly(attempt, result)):
            yield _element(prefix, attempt)


def _passed_unexpectedly(attempt: Attempt, result: Result) -> bool:
    if result.mode is Mode.PROBE:
        return False
    return attempt.outcome is Outcome.PASSED and any(r.action == "xfail" for r in result.rules)


def _element(prefix: str, attempt: Attempt) -> Element:
    error = attempt.error or "UnexpectedSuccess: it passed, but is expected to fail"
    in_body = not attempt.failures or attempt.failures[0].phase == "call"
    element = Element(
        prefix + ("Failure" if in_body else "Error"),
        message=pytest_internals.xml_text(messages.headline(error)),
        type=pytest_internals.xml_text(messages.headline(error).partition(":")[0]),
    )
    SubElement(element, "stackTrace").text = pytest_internals.xml_text(attempt.traceback or error)
    return element
