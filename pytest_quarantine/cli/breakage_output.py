"""Show tests that have stopped passing, in the same way in `status` and `sync`."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_quarantine.cli import console
from pytest_quarantine.core.text import plural
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.runs import Run, platform_of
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
        *shorten(_error_lines(summary), limit, "more error"),
        *describe_change(summary),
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


def _error_lines(summary: BreakageSummary) -> list[str]:
    """Return a line for each kind of error. If there are several, each counts its tests."""
    if len(summary.errors) == 1:
        return [error for error, _ in summary.errors if error]
    return [f"{len(tests):,} x {error or 'an unknown error'}" for error, tests in summary.errors]


def describe_change(summary: BreakageSummary) -> list[str]:
    """Return the lines that name the last good run, the first bad run, and what changed."""
    breakage = summary.breakage
    last_good, first_bad = breakage.last_good, breakage.first_bad
    lines = [
        f"last good  {format_run(last_good) if last_good else 'none known'}",
        f"first bad  {format_run(first_bad)}",
    ]
    if breakage.package_changes:
        lines.append(f"changed    {', '.join(map(str, breakage.package_changes))}")
    elif last_good and last_good.packages and first_bad.packages:
        # We can only say that nothing changed if both runs recorded their packages.
        lines.append("changed    no package")
    return lines


def describe_failed_runs(summary: BreakageSummary) -> str:
    """Return a line such as `failed every attempt of its last 5 runs on linux py3.12`."""
    tags = summary.breakage.first_bad.tags
    python_tags = [tag for tag in sorted(tags) if tag.startswith("py3")]
    platform = " ".join([platform_of(tags), *python_tags]).strip()
    count = summary.failed_run_count
    runs = f"its last {count} runs" if count > 1 else "its last run"
    line = f"failed every attempt of {runs}{steps.on_platforms(platform)}"
    if summary.is_regression:
        line += ", and its rule hides the failures"
    return line


def format_run(run: Run) -> str:
    started = steps.format_time(run.started)
    return "  ".join(filter(None, (started, run.commit[:10], run.url)))


def run_as_json(run: Run) -> dict[str, object]:
    started = steps.to_datetime(run.started).isoformat()
    return {"started": started, "commit": run.commit or None, "url": run.url or None}
