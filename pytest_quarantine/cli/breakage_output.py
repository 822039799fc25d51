"""Show tests that have stopped passing, in the same way in `status` and `sync`."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_quarantine.cli import console
from pytest_quarantine.core.text import plural
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.runs import Run
from pytest_quarantine.project.descriptions import (
    describe_change,
    describe_errors,
    describe_failed_runs,
)
from pytest_quarantine.project.status import BreakageSummary

# Details start in this column, below the name that follows a label such as `FLAKY`.
DETAIL_INDENT = 7
DEFAULT_LIMIT = 20
# Unless there is no limit, the text lists this many tests of a group. The JSON lists them all.
_MAX_TESTS_LISTED = 5


def show_breakage(summary: BreakageSummary, limit: int = DEFAULT_LIMIT) -> None:
    """Print which tests broke, since when, what changed, and how to mute them.

    At most `limit` kinds of error are printed. A limit of 0 prints every error and every test.
    """
    console.print_line(f"{label_of(summary)}  {name_of_group(summary.tests)}")
    lines = [
        describe_failed_runs(summary),
        *list_tests(summary.tests, limit),
        *shorten(describe_errors(summary), limit, "more error"),
        *map(str, describe_change(summary)),
    ]
    for line in lines:
        console.print_line(line, DETAIL_INDENT)
    for command in summary.commands:
        console.print_line(command, DETAIL_INDENT, whole=True)
    if summary.commands and summary.unmutable_count:
        left_out = plural(summary.unmutable_count, "test")
        why = "whose error is not known well enough, or cannot be muted"
        console.print_line(f"the command leaves out {left_out} {why}", DETAIL_INDENT)


def label_of(summary: BreakageSummary) -> str:
    return "LIKELY REGRESSION" if summary.is_regression else summary.state.upper()


def name_of_group(tests: Sequence[str]) -> str:
    """Return the id of a group's only test, or else the number of its tests."""
    return tests[0] if len(tests) == 1 else plural(len(tests), "test")


def list_tests(tests: Sequence[str], limit: int) -> list[str]:
    """Return the lines that name the first tests of a group, or all of them if `limit` is 0."""
    if len(tests) == 1:
        return []
    return shorten(tests, limit and _MAX_TESTS_LISTED, "more test")


def shorten(lines: Sequence[str], limit: int, noun: str) -> list[str]:
    """Return up to `limit` lines and one that counts the others, or all lines if `limit` is 0."""
    if not limit or len(lines) <= limit:
        return list(lines)
    return [*lines[:limit], f"and {plural(len(lines) - limit, noun)}"]


def breakage_as_json(summary: BreakageSummary) -> dict[str, object]:
    breakage = summary.breakage
    return {
        "id": breakage.id,
        "state": summary.state,
        "tests": summary.tests,
        "tags": sorted(breakage.first_bad.tags),
        "runs": summary.failed_run_count,
        "error": summary.errors[0][0],
        "errors": [{"error": error, "tests": tests} for error, tests in summary.errors],
        "last_good": run_as_json(breakage.last_good) if breakage.last_good else None,
        "first_bad": run_as_json(breakage.first_bad),
        "changed": [change._asdict() for change in breakage.package_changes],
        "commands": summary.commands,
    }


def run_as_json(run: Run) -> dict[str, object]:
    started = steps.to_datetime(run.started).isoformat()
    return {"started": started, "commit": run.commit or None, "url": run.url or None}
