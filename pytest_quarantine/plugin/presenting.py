"""Make an attempt's reports say what the verdict is, in terms that pytest and its plugins know."""

from __future__ import annotations

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.results import Result
from pytest_quarantine.core.verdicts import Mode, Verdict
from pytest_quarantine.plugin import reports


def present(held: list[pytest.TestReport], result: Result) -> list[pytest.TestReport]:
    """Return the reports to log, changed in place."""
    verdict, rule = result.verdict, result.rule
    attempt = result.attempts[result.shown]
    if verdict is Verdict.UNEXPECTED_SUCCESS and rule:
        call = _deciding(held)
        vars(call).pop("wasxfail", None)
        call.outcome, call.longrepr = "failed", messages.unexpected_success(result, rule)
        reports.add_repro(call, result.repro)
    elif verdict is Verdict.FAILED:
        _explain(held, result)
    elif rule and attempt.failures:
        held = _shield(held, messages.shielded_reason(verdict, rule, attempt.failures[0].error))
    if verdict in (Verdict.MUTED, Verdict.FLAKY):
        reports.note(_deciding(held), reports.STATUS, verdict.value)
    return held


def _explain(held: list[pytest.TestReport], result: Result) -> None:
    notes = list(messages.why_not_shielded(result))
    if result.mode is not Mode.RETRY:
        notes.append(f"It {messages.tally(result)}; this is run {result.shown + 1}.")
    elif len(result.attempts) > 1:
        notes.append(f"This is attempt {result.shown + 1} of {len(result.attempts)}.")
    failed = next(filter(reports.is_failure, held))
    reports.add_repro(failed, result.repro)
    if notes:
        failed.sections.append(("quarantine", "\n".join(notes)))


def _deciding(held: list[pytest.TestReport]) -> pytest.TestReport:
    """Return the report that the terminal counts for the test: its call, or else its setup."""
    own = [report for report in held if not reports.subtest_of(report)]
    return next((report for report in own if report.when == "call"), own[0])


def _shield(held: list[pytest.TestReport], reason: str) -> list[pytest.TestReport]:
    """Fold every failure into one xfailed report, which `-x`, `--lf` and xdist all understand."""
    failed = [report for report in held if reports.is_failure(report)]
    deciding = _deciding(held)
    deciding.longrepr = failed[0].longrepr
    for report in failed:
        if report is not deciding:
            report.outcome, report.longrepr = "passed", None
    deciding.outcome, deciding.wasxfail = "skipped", reason
    folded = {id(report) for report in failed if reports.subtest_of(report)}
    return [report for report in held if id(report) not in folded]
