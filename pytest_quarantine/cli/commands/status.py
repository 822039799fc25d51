"""The `status` command, which prints what `project.status` reads from the history."""

from __future__ import annotations

import argparse
import gc
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pytest_quarantine.cli import breakage_output, console, rule_output, shared_options
from pytest_quarantine.cli.breakage_output import DETAIL_INDENT, breakage_as_json, show_breakage
from pytest_quarantine.core import rules, statistics
from pytest_quarantine.core.errors import UsageError
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.text import format_duration, plural
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.overview import FlakyTest, RedTest
from pytest_quarantine.project import descriptions, loading
from pytest_quarantine.project.descriptions import about_run
from pytest_quarantine.project.run_problems import RunProblem
from pytest_quarantine.project.single_test import SingleTestStatus, look_up_tests
from pytest_quarantine.project.status import (
    BreakageSummary,
    ProjectStatus,
    RedSummary,
    ReviewedRule,
    open_status,
    summarize_red_tests,
)

T = TypeVar("T")

DESCRIPTION = """\
Show the broken and flaky tests in the history, with the costliest flaky test
first, and whatever else has made a recent run of trunk red. For each
rule, show how close it is to release, which means that its tests have passed
for long enough to remove the rule. Use this to decide which test to fix next,
and --test to learn all about one test. Load runs with `ingest` first.

The exit code is 1 if a rule hides a likely regression."""

EXAMPLE = "--history .quarantine/history.db --json"

_MAX_ERRORS_SHOWN = 3


def declare(parser: argparse.ArgumentParser) -> None:
    shared_options.add_sources_argument(parser)
    shared_options.add_history_option(parser)
    parser.add_argument(
        "--test",
        metavar="TEST",
        help="Show only this test: its flake rate, its results on each platform, every kind of "
        "error, its rules, and what to do. Give a test id, test name, class, file or folder.",
    )
    parser.add_argument(
        "--limit",
        type=int,
        default=breakage_output.DEFAULT_LIMIT,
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
    with open_status(project, project.find_history(args.history), time.time()) as status:
        if args.test is not None:
            return _run_for_tests(status, look_up_tests(project, status, args.test), args)
        if args.json:
            console.print_json(
                _as_json(
                    status,
                    status.flaky_tests,
                    status.breakages,
                    status.red_tests,
                    status.reviewed_rules,
                )
            )
        else:
            _show_text(status, args.limit)
    return 1 if status.has_regression else 0


def _run_for_tests(
    status: ProjectStatus, tests: Sequence[SingleTestStatus], args: argparse.Namespace
) -> int:
    """Print the tests that `--test` names, and return the exit code for those tests alone."""
    breakages = [summary for test in tests for summary in test.breakages]
    if args.json:
        flaky_tests = [test.flaky for test in tests if test.flaky]
        red_tests = [test.red for test in tests if test.red]
        reviewed = {id(reviewed): reviewed for test in tests for reviewed in test.rules}
        document = _as_json(status, flaky_tests, breakages, red_tests, list(reviewed.values()))
        console.print_json(document | {"tests": [_test_as_json(status, test) for test in tests]})
    else:
        console.print_line(status.runs_description)
        _show_section(tests, lambda test: _show_test(status, test), args.limit)
        for warning in status.warnings:
            console.print_warning(warning)
    return 1 if any(summary.is_regression for summary in breakages) else 0


def _show_text(status: ProjectStatus, limit: int) -> None:
    console.print_line(status.runs_description)
    _show_section(status.breakages, lambda summary: show_breakage(summary, limit), limit)
    _show_section(status.flaky_tests, lambda flaky: _show_flaky_test(status, flaky), limit)
    red_summaries = summarize_red_tests(status.history, status.red_tests)
    _show_section(red_summaries, lambda summary: _show_red_tests(summary, limit), limit)
    _show_section(status.run_problems, _show_run_problem, limit)
    _show_section(status.rule_groups, lambda group: _show_rules(status, group), limit)
    console.print_line()
    console.print_line(descriptions.describe_totals(status))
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


def _show_entry(label: str, name: str, details: Sequence[str]) -> None:
    console.print_line(f"{label:<{DETAIL_INDENT}}{name}")
    for line in details:
        console.print_line(line, DETAIL_INDENT)


def _show_flaky_test(status: ProjectStatus, flaky: FlakyTest) -> None:
    errors = _error_lines(status.error_counts(flaky), _MAX_ERRORS_SHOWN)
    details = [*descriptions.describe_flaky(status, flaky), *errors]
    _show_entry(_flaky_label(status, flaky), flaky.test, details)


def _flaky_label(status: ProjectStatus, flaky: FlakyTest) -> str:
    return "FLAKY" if status.meets_policy(flaky) else "SEEN"


def _error_lines(counts: Sequence[tuple[str, int]], limit: int) -> list[str]:
    lines = [f"{count:,} x {headline(error)}" for error, count in counts]
    return breakage_output.shorten(lines, limit, "more error")


def _show_red_tests(summary: RedSummary, limit: int) -> None:
    details = [
        *_describe_red_runs(summary),
        *breakage_output.list_tests(summary.tests, limit),
        *_error_lines(summary.errors, limit),
    ]
    _show_entry("RED", breakage_output.name_of_group(summary.tests), details)


def _describe_red_runs(summary: RedSummary) -> list[str]:
    return [descriptions.describe_red_runs(summary), str(about_run("last red", summary.last_run))]


def _show_run_problem(problem: RunProblem) -> None:
    last_run, ending = problem.last_run, problem.ending
    details = [str(about_run("last", last_run)), last_run.stopped, ending.advice]
    _show_entry("RUN", descriptions.describe_run_problem(problem), list(filter(None, details)))
    console.print_line(ending.command, DETAIL_INDENT, whole=True)


def _show_test(status: ProjectStatus, test: SingleTestStatus) -> None:
    """Print everything about one test, and end with what to do."""
    _show_entry("TEST", test.test, list(map(str, test.platforms)))
    if test.retry_seconds:
        console.print_line(f"{format_duration(test.retry_seconds)} lost to retries", DETAIL_INDENT)
    for error in test.errors:
        if error.example:
            line = f"{error.run_count:,} x {headline(error.example)}"
            last = steps.format_date(status.history.runs[error.latest.run].started)
            console.print_line(line, DETAIL_INDENT)
            when = f"last on {last}{steps.on_platforms(*error.platforms)}"
            console.print_line(when, DETAIL_INDENT + 4)
    for summary in test.breakages:
        label = f"{breakage_output.label_of(summary)} "
        when = descriptions.describe_failed_runs(summary)
        _show_entry(label, when, list(map(str, descriptions.describe_change(summary))))
    if test.flaky:
        rate, cost = descriptions.describe_flaky(status, test.flaky)
        _show_entry(_flaky_label(status, test.flaky), rate, [cost])
    if test.red:
        runs, last = _describe_red_runs(summarize_red_tests(status.history, [test.red])[0])
        _show_entry("RED", runs, [last])
    for reviewed in test.rules:
        fields = rule_output.format_rule_details(reviewed.rule)
        _show_entry(
            "RULE", f"{reviewed.rule.action} {reviewed.rule.test}", [fields] if fields else []
        )
        _show_progress(status, reviewed)
    for number, step in enumerate(test.next_steps):
        if number:
            console.print_line(step.text, DETAIL_INDENT)
        else:
            _show_entry("NEXT", step.text, [])
        if step.command:
            console.print_line(step.command, DETAIL_INDENT, whole=True)


def _show_rules(status: ProjectStatus, group: Sequence[ReviewedRule]) -> None:
    """Print a rule. If it lists several tests, show the one that is furthest from release."""
    if len(group) == 1:
        _show_entry("RULE", f"{group[0].rule.action} {group[0].rule.test}", [])
    else:
        name = f"{group[0].rule.action} {plural(len(group), 'test')}"
        _show_entry("RULE", name, [descriptions.describe_group(status, group)])
    _show_progress(status, group[-1])


def _show_progress(status: ProjectStatus, reviewed: ReviewedRule) -> None:
    outlook = descriptions.describe_outlook(status, reviewed)
    console.print_line(f"{outlook} ({descriptions.place_of(reviewed)})", DETAIL_INDENT)
    if reviewed.review.tests:
        for progress in reviewed.review.release_status.platforms:
            console.print_line(steps.describe_progress(progress), DETAIL_INDENT)


def _as_json(
    status: ProjectStatus,
    flaky_tests: Sequence[FlakyTest],
    breakages: Sequence[BreakageSummary],
    red_tests: Sequence[RedTest],
    reviewed_rules: Sequence[ReviewedRule],
) -> dict[str, Any]:
    red_summaries = summarize_red_tests(status.history, red_tests)
    return {
        "runs": status.run_count,
        "outages": status.outage_count,
        "left_out": status.left_out_runs,
        "flaky": [_flaky_test_as_json(status, flaky) for flaky in flaky_tests],
        "broken": [breakage_as_json(summary) for summary in breakages],
        "red": [_red_tests_as_json(summary) for summary in red_summaries],
        "ended_badly": [_run_problem_as_json(problem) for problem in status.run_problems],
        "rules": [_rule_as_json(reviewed) for reviewed in reviewed_rules],
        "warnings": status.warnings,
    }


def _red_tests_as_json(summary: RedSummary) -> dict[str, Any]:
    return {
        "tests": summary.tests,
        "runs": summary.run_count,
        "outages": summary.outage_count,
        "platforms": list(filter(None, summary.platforms)),
        "errors": [{"error": error, "count": count} for error, count in summary.errors],
        "last": breakage_output.run_as_json(summary.last_run),
    }


def _run_problem_as_json(problem: RunProblem) -> dict[str, Any]:
    return {
        "runs": problem.run_count,
        "platform": problem.platform or None,
        "exit": problem.last_run.exit_code,
        "stopped": problem.last_run.stopped or None,
        "last": breakage_output.run_as_json(problem.last_run),
    }


def _test_as_json(status: ProjectStatus, test: SingleTestStatus) -> dict[str, Any]:
    errors = [
        {
            "error": error.example,
            "count": error.run_count,
            "platforms": list(filter(None, error.platforms)),
            "last": steps.to_datetime(status.history.runs[error.latest.run].started).isoformat(),
        }
        for error in test.errors
        if error.example
    ]
    return {
        "test": test.test,
        "platforms": [
            results._asdict() | {"platform": results.platform or None} for results in test.platforms
        ],
        "errors": errors,
        "advice": " ".join(step.text for step in test.next_steps),
        "commands": [step.command for step in test.next_steps if step.command],
    }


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
