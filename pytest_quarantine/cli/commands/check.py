"""The `check` command, which prints the problems that `project.checks` finds in the rules."""

from __future__ import annotations

import argparse

from pytest_quarantine.cli import console, shared_options
from pytest_quarantine.core import conditions, rules
from pytest_quarantine.core.errors import as_usage_error, unknown_word_error
from pytest_quarantine.core.text import plural
from pytest_quarantine.project import checks, loading
from pytest_quarantine.project.checks import CheckResult

DESCRIPTION = """\
Find rules that are invalid, duplicated or expired, that name an unknown
platform, or that no longer match any test. If such a test seems to have been
moved or renamed, its new id is suggested. Run this in CI or as a pre-commit
hook, so that the list does not go out of date unnoticed.

The tests are collected, but not run. The exit code is 1 if anything is found."""

EXAMPLE = "--require owner,issue --max-rules 50"


def declare(parser: argparse.ArgumentParser) -> None:
    shared_options.add_sources_argument(parser)
    parser.add_argument(
        "--require",
        default="",
        metavar="FIELDS",
        help="Report each rule that lacks one of these fields, such as owner,issue.",
    )
    parser.add_argument(
        "--max-rules", type=int, metavar="N", help="Report a problem if there are over N rules."
    )
    parser.add_argument(
        "--known-platforms",
        default="",
        metavar="TAGS",
        help="Accept these platform tags, such as gpu,tpu, even if this machine lacks them.",
    )
    parser.add_argument(
        "--no-collect",
        action="store_true",
        help="Do not collect the tests or import any of the project's code. "
        "Rules that match no test are then not reported.",
    )
    shared_options.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    with as_usage_error():
        known_tags = {conditions.parse_tag(tag) for tag in _split_commas(args.known_platforms)}
        required_fields = [_parse_field_name(name) for name in _split_commas(args.require)]
    collect = not args.no_collect
    if collect:
        console.show_activity("collecting tests")
    project = loading.load_project(
        args.pytest_args, args.sources or None, collect=collect, imports=collect
    )
    result = checks.check_rules(
        project,
        was_collected=collect,
        required_fields=required_fields,
        extra_tags=known_tags,
        max_rules=args.max_rules,
    )
    if args.json:
        _show_json(result)
    else:
        _show_text(result)
    return 1 if result.problems else 0


def _split_commas(text: str) -> list[str]:
    return [part for part in text.split(",") if part.strip()]


def _parse_field_name(text: str) -> str:
    name = text.strip().lower()
    if name not in rules.FIELDS:
        raise unknown_word_error("field", name, rules.FIELDS)
    return name


def _show_text(result: CheckResult) -> None:
    for problem in result.problems:
        console.print_line(problem.message)
    if result.unchecked:
        unchecked = plural(len(result.unchecked), "rule")
        console.print_line(f"Not checked: {unchecked} for tests not collected here.")
    console.print_line(
        f"{plural(result.rule_count, 'rule')}, {plural(len(result.problems), 'finding')}"
    )


def _show_json(result: CheckResult) -> None:
    findings = [
        {
            "kind": problem.kind,
            "message": problem.message,
            "test": test,
            "suggestions": problem.suggestions,
        }
        for problem in result.problems
        for test in problem.tests or [None]
    ]
    unchecked = [rules.to_shown(rule) for rule in result.unchecked]
    console.print_json({"rules": result.rule_count, "findings": findings, "unchecked": unchecked})
