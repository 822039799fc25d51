"""The `status` command, which prints what `project.status` reads from the history."""

from __future__ import annotations

import argparse
import gc
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pytest_quarantine.cli import console, rule_output, shared_options
from pytest_quarantine.cli.breakage_output import DETAIL_INDENT, breakage_as_json, show_breakage
from pytest_quarantine.core import rules, statistics
from pytest_quarantine.core.errors import UsageError
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.text import format_duration, plural
from pytest_quarantine.history import opening
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.overview import FlakyTest
from pytest_quarantine.project import loading
from pytest_quarantine.project.status import ProjectStatus, ReviewedRule, open_status

T = TypeVar("T")

DESCRIPTION = """\
Show the broken and flaky tests in the history, with the costliest flaky test
first. For each rule, show how close it is to release, which means that its
tests have passed for long enough to remove the rule. Use this to decide which
test to fix next. Load runs with `ingest` first.

The exit code is 1 if a rule hides a likely regression."""

EXAMPLE = "--history .quarantine/history.db --json"

_MAX_ERRORS_SHOWN = 3


def declare(parser: argparse.ArgumentParser) -> None:
    shared_options.add_sources_argument(parser)
    shared_options.add_history_option(parser)
    parser.add_argument(
        "--limit",
        type=int,
        default=20,
        metavar="N",
        help="Print at most N entries in each section, or all entries if N is 0. "
        "The default is 20. The JSON always has all entries.",
    )
    shared_options.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.limit < 0:
        raise UsageError("--limit must be 0 or more")
    project = loading.load_project(args.pytest_args, args.sources or None, imports=False)
    rule_output.show_source_problems(project)
    # The garbage collector would scan the whole loaded history many times and find nothing to free.
    gc.disable()
    with open_status(project, opening.resolve_location(args.history), time.time()) as status:
        if args.json:
            _show_json(status)
        else:
            _show_text(status, args.limit)
    return 1 if status.has_regression else 0


def _show_text(status: ProjectStatus, limit: int) -> None:
    console.print_line(status.runs_description)
    _show_section(status.breakages, show_breakage, limit)
    _show_section(status.flaky_tests, lambda flaky: _show_flaky_test(status, flaky), limit)
    reviewed_rules = sorted(status.reviewed_rules, key=_nearest_release_first)
    _show_section(reviewed_rules, lambda reviewed: _show_rule(reviewed, status.now), limit)
    console.print_line()
    console.print_line(_format_totals(status))
    for warning in status.warnings:
        console.print_warning(warning)


def _show_section(entries: Sequence[T], show_entry: Callable[[T], None], limit: int) -> None:
    """Print a blank line and then up to `limit` entries. A limit of 0 prints every entry."""
    if not entries:
        return
    console.print_line()
    shown = entries[:limit] if limit else entries
    for entry in shown:
        show_entry(entry)
    if len(entries) > len(shown):
        console.print_line(f"and {len(entries) - len(shown):,} more (--limit 0 shows them)")


def _show_flaky_test(status: ProjectStatus, flaky: FlakyTest) -> None:
    label = "FLAKY" if status.meets_policy(flaky) else "SEEN"
    console.print_line(f"{label:<{DETAIL_INDENT}}{flaky.test}")
    console.print_line(steps.describe_flakes(flaky.flakiness), DETAIL_INDENT)
    red_builds = plural(flaky.red_builds, "red build")
    cost = f"{red_builds}, {format_duration(flaky.retry_seconds)} in retries"
    last_date = steps.format_date(status.last_flake_time(flaky))
    console.print_line(f"{cost}, last on {last_date}", DETAIL_INDENT)
    for error, count in status.error_counts(flaky)[:_MAX_ERRORS_SHOWN]:
        console.print_line(f"{count} x {headline(error)}", DETAIL_INDENT)


def _nearest_release_first(reviewed: ReviewedRule) -> tuple[bool, float]:
    """Return a sort key that puts ready rules first, and the others by their likely date."""
    status = reviewed.review.release_status
    return not status.is_ready, status.estimated_release or math.inf


def _show_rule(reviewed: ReviewedRule, now: float) -> None:
    rule, review = reviewed.rule, reviewed.review
    console.print_line(f"{'RULE':<{DETAIL_INDENT}}{rule.action} {rule.test}")
    outlook = steps.describe_outlook(rule, review, now)
    console.print_line(f"{outlook} ({rule.issue or rules.origin(rule)})", DETAIL_INDENT)
    if review.tests:
        for progress in review.release_status.platforms:
            console.print_line(steps.describe_progress(progress), DETAIL_INDENT)


def _format_totals(status: ProjectStatus) -> str:
    flaky_count = sum(status.meets_policy(flaky) for flaky in status.flaky_tests)
    rarely_flaky_count = len(status.flaky_tests) - flaky_count
    flaky_total = f"{flaky_count:,} flaky"
    if rarely_flaky_count:
        flaky_total += f" and {rarely_flaky_count:,} with too few flakes for a rule"
    rule_total = plural(len(status.reviewed_rules), "rule")
    retry_time = format_duration(sum(flaky.retry_seconds for flaky in status.flaky_tests))
    return (
        f"{flaky_total}, {len(status.broken_tests):,} broken, {rule_total}; "
        f"{retry_time} lost to retries"
    )


def _show_json(status: ProjectStatus) -> None:
    console.print_json(
        {
            "runs": status.run_count,
            "outages": status.outage_count,
            "left_out": status.left_out_runs,
            "flaky": [_flaky_test_as_json(status, flaky) for flaky in status.flaky_tests],
            "broken": [breakage_as_json(summary) for summary in status.breakages],
            "rules": [_rule_as_json(reviewed) for reviewed in status.reviewed_rules],
            "warnings": status.warnings,
        }
    )


def _flaky_test_as_json(status: ProjectStatus, flaky: FlakyTest) -> dict[str, Any]:
    flakiness = flaky.flakiness
    return {
        "test": flaky.test,
        "meets_policy": status.meets_policy(flaky),
        "flakes": len(flakiness.flakes),
        "runs": flakiness.run_count,
        "rate": flakiness.rate,
        "interval": statistics.interval(len(flakiness.flakes), flakiness.run_count),
        "platforms": list(filter(None, flakiness.platforms)),
        "errors": [{"error": error, "count": count} for error, count in status.error_counts(flaky)],
        "red_builds": flaky.red_builds,
        "retry_seconds": round(flaky.retry_seconds, 3),
        "last": steps.to_datetime(status.last_flake_time(flaky)).isoformat(),
    }


def _rule_as_json(reviewed: ReviewedRule) -> dict[str, Any]:
    status = reviewed.review.release_status
    progress_by_platform = [
        {
            "platform": progress.platform or None,
            "passes": progress.passes,
            "needed": progress.passes_needed,
            "ordinary": progress.ordinary_passes,
            "since": steps.format_date(progress.since) if progress.since else None,
            "idle": progress.is_idle,
        }
        for progress in status.platforms
    ]
    return rules.to_shown(reviewed.rule) | {
        "tests": len(reviewed.review.tests),
        "ready": status.is_ready,
        "likely_date": status.estimated_release and steps.format_date(status.estimated_release),
        "progress": progress_by_platform,
    }
