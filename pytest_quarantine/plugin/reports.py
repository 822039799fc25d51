"""The ids and paths of pytest's nodes, as rules and records spell them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.text import clip, encodable
from pytest_quarantine.system.files import relative


def plain_id(nodeid: str, config: pytest.Config) -> str:
    """Return a node id without the `@group` that xdist's loadgroup may have added."""
    option = config.option
    if getattr(option, "loadgroup", False) or getattr(option, "dist", "") == "loadgroup":
        at = nodeid.find("@", max(nodeid.rfind("]"), nodeid.rfind("::"), 0))
        if at > 0:
            return nodeid[:at]
    return nodeid


def path_of(node: pytest.Item | pytest.Collector) -> str:
    """Return a node's path from the rootdir. Outside it, pytest's node ids leave the path out."""
    return relative(node.path, node.config.rootpath)


# FORMER MODULE: What we note on pytest's reports, and how an attempt is read back from them.
#
# Notes are plain data in report attributes, so that they cross to an xdist controller.


Report = pytest.TestReport | pytest.CollectReport

# The failures behind a failed report.
FAILURES = "quarantine_failures"
# The test called pytest.xfail(), which says less than the marker does.
GAVE_UP = "quarantine_gave_up"
# "muted" or "flaky", on the report that the terminal counts.
STATUS = "quarantine_status"
# The rules of a test that ran under pytest's own protocol, on its setup report.
RULES = "quarantine_rules"
# The `Result` of a test that we ran, on its last report.
RESULT = "quarantine_result"
# A worker's tags and packages, on its first report.
WORKER = "quarantine_worker"

REPRO_TITLE = "repro"
_LONGEST_TRACEBACK = 30_000


def note(report: Report, name: str, value: object) -> None:
    setattr(report, name, value)


def noted(report: Report, name: str) -> Any:
    return vars(report).get(name)


def add_failure(report: Report, failure: Failure) -> None:
    note(report, FAILURES, [*(noted(report, FAILURES) or ()), failure.to_data()])
    add_repro(report, failure.repro)


def add_repro(report: Report, command: str) -> None:
    if command and all(title != REPRO_TITLE for title, _ in report.sections):
        report.sections.append((REPRO_TITLE, command))


def _is_subtest(report: Report) -> bool:
    return "context" in vars(report) and hasattr(vars(report)["context"], "kwargs")


def subtest_of(report: Report) -> str:
    """Return the label of a subtest's report, or "" for any other report."""
    if not _is_subtest(report):
        return ""
    context = vars(report)["context"]
    parts = [f"{key}={value}" for key, value in context.kwargs.items()]
    return encodable(", ".join([str(context.msg), *parts] if context.msg else parts)) or "subtest"


def is_failure(report: Report) -> bool:
    """Say whether pytest counts this report against the run."""
    return report.failed and not hasattr(report, "wasxfail")


def is_retried(report: pytest.TestReport) -> bool:
    """Say whether another retry plugin has marked this failure as one that it will retry."""
    return report.outcome not in ("passed", "failed", "skipped")


def as_logged(report: pytest.TestReport) -> pytest.TestReport:
    """Return a report to keep: pytest-retry goes on to change those that it has logged."""
    return copy.copy(report) if is_retried(report) else report


def traceback_of(report: Report) -> str:
    return encodable(clip(report.longreprtext, _LONGEST_TRACEBACK))


def failures_of(report: Report, with_tracebacks: bool = True) -> list[Failure]:
    found = [Failure.from_data(data) for data in noted(report, FAILURES) or ()]
    if found and not (with_tracebacks or _is_subtest(report)):
        return found
    text = traceback_of(report)
    if not found:
        # Another plugin failed the report, or made it.
        crash = getattr(report.longrepr, "reprcrash", None)
        error = encodable(crash.message) if crash else text.strip().rpartition("\n")[2]
        if report.when == "???":
            first = text.partition("\n")[0]
            error = first if first.startswith("Crash: ") else f"Crash: {error}"
            found = [Failure("call", error, kind=FailureKind.CRASH)]
        else:
            kind = (
                FailureKind.PASSED_UNEXPECTEDLY
                if text.startswith("[XPASS(")
                else FailureKind.ORDINARY
            )
            found = [Failure(str(report.when), error or "failed", kind=kind)]
    found[0] = dataclasses.replace(
        found[0],
        traceback=found[0].traceback or text,
        subtest=found[0].subtest or subtest_of(report),
    )
    return found


def duration_of(reports: Sequence[pytest.TestReport]) -> float:
    """Return the time of the phases, which includes that of their subtests."""
    return sum(report.duration for report in reports if not _is_subtest(report))


def attempt_of(reports: Sequence[pytest.TestReport], with_tracebacks: bool = True) -> Attempt:
    """Read an attempt from all its reports: setup, subtests, call and teardown."""
    outcome = Outcome.PASSED
    failures: list[Failure] = []
    gave_up = []
    for report in reports:
        if report.passed:
            continue
        subtest = subtest_of(report)
        if is_failure(report):
            if not (failures and _only_counts_subtests(report)):
                failures += failures_of(report, with_tracebacks)
            continue
        expected = hasattr(report, "wasxfail")
        if not expected or noted(report, GAVE_UP):
            gave_up.append(subtest)
        if expected:
            outcome = Outcome.XFAILED
        elif not subtest and outcome is Outcome.PASSED:
            outcome = Outcome.SKIPPED
    if failures:
        outcome = Outcome.FAILED
    return Attempt(outcome, duration_of(reports), tuple(failures), tuple(gave_up))


def standing_for(item: pytest.Item, attempt: Attempt) -> list[pytest.TestReport]:
    """Make the reports of an attempt whose own died with its process."""

    def report(when: Any, outcome: Any = "passed", longrepr: Any = None) -> pytest.TestReport:
        keywords: Any = dict.fromkeys(item.keywords, 1)
        return pytest.TestReport(item.nodeid, item.location, keywords, outcome, longrepr, when)

    if attempt.failures:
        call = report("call", "failed", attempt.traceback)
        note(call, FAILURES, [failure.to_data() for failure in attempt.failures])
    elif attempt.outcome is Outcome.PASSED:
        call = report("call")
    else:
        call = report("call", "skipped", (str(item.path), 1, "Skipped"))
        if attempt.outcome is Outcome.XFAILED:
            call.wasxfail = ""
    call.duration = attempt.duration
    return [report("setup"), call, report("teardown")]


def _only_counts_subtests(report: pytest.TestReport) -> bool:
    """Say whether this is a parent that pytest 9 failed on account of its subtests."""
    return isinstance(report.longrepr, str) and report.longrepr.startswith("contains ")
