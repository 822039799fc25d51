"""Show tests that have stopped passing, in the same way in `status` and `sync`."""

from __future__ import annotations

from pytest_quarantine.cli import console
from pytest_quarantine.core.text import plural
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.runs import Run, platform_of
from pytest_quarantine.project.status import BreakageSummary

# Details start in this column, below the name that follows a label such as `FLAKY`.
DETAIL_INDENT = 7
# The text lists at most this many tests and commands for one breakage. The JSON lists them all.
_MAX_LISTED = 5


def show_breakage(summary: BreakageSummary) -> None:
    """Print which tests broke, since when, what changed, and how to mute them."""
    label = "LIKELY REGRESSION" if summary.is_regression else summary.state.upper()
    tests = summary.tests
    console.print_line(f"{label}  {tests[0] if len(tests) == 1 else plural(len(tests), 'test')}")
    for line in _detail_lines(summary):
        console.print_line(line, DETAIL_INDENT)


def breakage_as_json(summary: BreakageSummary) -> dict[str, object]:
    breakage = summary.breakage
    return {
        "state": summary.state,
        "tests": summary.tests,
        "tags": sorted(breakage.first_bad.tags),
        "runs": summary.failed_run_count,
        "error": summary.error,
        "last_good": _run_as_json(breakage.last_good) if breakage.last_good else None,
        "first_bad": _run_as_json(breakage.first_bad),
        "changed": [change._asdict() for change in breakage.package_changes],
        "commands": summary.commands,
    }


def _detail_lines(summary: BreakageSummary) -> list[str]:
    breakage, tests = summary.breakage, summary.tests
    last_good, first_bad = breakage.last_good, breakage.first_bad
    lines = [_describe_failed_runs(summary)]
    if len(tests) > 1:
        lines += tests[:_MAX_LISTED]
    if len(tests) > _MAX_LISTED:
        lines.append(f"and {len(tests) - _MAX_LISTED:,} more")
    if summary.error:
        lines.append(summary.error)
    lines.append(f"last good  {_format_run(last_good) if last_good else 'none known'}")
    lines.append(f"first bad  {_format_run(first_bad)}")
    if breakage.package_changes:
        lines.append(f"changed    {', '.join(map(str, breakage.package_changes))}")
    elif last_good and last_good.packages and first_bad.packages:
        # We can only say that nothing changed if both runs recorded their packages.
        lines.append("changed    no package")
    return lines + summary.commands[:_MAX_LISTED]


def _describe_failed_runs(summary: BreakageSummary) -> str:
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


def _format_run(run: Run) -> str:
    started = steps.format_time(run.started)
    return "  ".join(filter(None, (started, run.commit[:10], run.url)))


def _run_as_json(run: Run) -> dict[str, object]:
    started = steps.to_datetime(run.started).isoformat()
    return {"started": started, "commit": run.commit or None, "url": run.url or None}
