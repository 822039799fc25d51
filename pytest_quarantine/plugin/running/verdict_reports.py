"""Rewrite the reports of a test's shown attempt, so that they say what its verdict is.

pytest and its plugins know nothing of our verdicts, so we use outcomes that they do know. A muted
failure becomes an xfail, and an unexpected success becomes a failure.
"""

from __future__ import annotations

from typing import Any

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.verdicts import Mode, Result, Verdict
from pytest_quarantine.plugin import reports


def show_verdict(held: list[pytest.TestReport], result: Result) -> list[pytest.TestReport]:
    """Change the reports of the shown attempt to fit the verdict, and return the ones to log.

    Each message is worded before any outcome is changed. A fault in here therefore cannot leave a
    failure hidden.
    """
    verdict, rule = result.verdict, result.rule
    attempt = result.attempts[result.shown]
    counted = counted_report(held)
    if verdict is Verdict.UNEXPECTED_SUCCESS and rule:
        fail_report(counted, messages.unexpected_success(result, rule))
        reports.add_repro(counted, result.repro)
    elif verdict is Verdict.FAILED:
        _explain_failure(next(filter(reports.is_failure, held)), result)
    elif rule and attempt.failures:
        reason = messages.shielded_reason(verdict, rule, attempt.failures[0].error)
        held = _turn_into_xfail(held, counted, reason)
    if verdict in (Verdict.MUTED, Verdict.FLAKY):
        reports.note(counted, reports.STATUS, verdict.value)
    return held


def show_baseline_verdict(held: list[Any], before: Result, result: Result) -> list[Any]:
    """Change reports that show the result `before`, so that they show the baseline check's.

    `held` has the reports of a test, or the one report of a collector. Return the ones to log.
    """
    last, data, reason = held[-1], result.to_data(), messages.why_tolerated(result)
    section = ("baseline", f"It {result.baseline}.")
    is_collector = isinstance(last, pytest.CollectReport)
    counted = last if is_collector else counted_report(held)
    if result.verdict.fails_run:
        if not before.verdict.fails_run:
            fail_report(counted, result.attempts[result.shown].traceback)
            reports.note(counted, reports.STATUS, None)
            reports.add_repro(counted, result.repro)
        next(filter(reports.is_failure, held)).sections.append(section)
    elif result.verdict is Verdict.PREEXISTING and is_collector:
        counted.outcome, counted.longrepr = "skipped", (file_of(result.test), 1, reason)
    elif result.verdict is Verdict.PREEXISTING:
        held = _turn_into_xfail(held, counted, reason)
        reports.note(counted, reports.STATUS, result.verdict.value)
    reports.note(last, reports.RESULT, data)
    return held


def counted_report(held: list[pytest.TestReport]) -> pytest.TestReport:
    """Return the report that the terminal counts for the test: its call, or else its setup."""
    own = [report for report in held if not reports.is_subtest(report)]
    return next((report for report in own if report.when == "call"), own[0])


def fail_report(report: pytest.TestReport, reason: str) -> None:
    report.__dict__.pop("wasxfail", None)
    report.outcome, report.longrepr = "failed", reason


def _explain_failure(report: pytest.TestReport, result: Result) -> None:
    """Say below the traceback which attempt this is, and why no rule has hidden it."""
    notes = list(messages.why_not_shielded(result))
    if result.mode is not Mode.RETRY:
        notes.append(f"It {messages.tally(result)}; this is run {result.shown + 1}.")
    elif len(result.attempts) > 1:
        notes.append(f"This is attempt {result.shown + 1} of {len(result.attempts)}.")
    reports.add_repro(report, result.repro)
    if notes:
        report.sections.append(("quarantine", "\n".join(notes)))


def _turn_into_xfail(
    held: list[pytest.TestReport], counted: pytest.TestReport, reason: str
) -> list[pytest.TestReport]:
    """Replace all failures with one xfailed report, which `-x`, `--lf` and xdist understand."""
    failed = [report for report in held if reports.is_failure(report)]
    kept = [r for r in held if not (reports.is_failure(r) and reports.is_subtest(r))]
    counted.longrepr = failed[0].longrepr
    for report in failed:
        if report is not counted:
            report.outcome, report.longrepr = "passed", None
    counted.outcome, counted.wasxfail = "skipped", reason
    return kept
