"""The `explain` command, which prints what `project.explain` works out for a selector."""

from __future__ import annotations

import argparse
from typing import Any

from pytest_quarantine.cli import console, rule_output, shared_options
from pytest_quarantine.core import rules
from pytest_quarantine.project import explain
from pytest_quarantine.project.explain import ExplainedTest, SelectorExplanation

DESCRIPTION = """\
Show what will happen to a test on this machine. Each rule that names the test
is listed, with the reason if that rule does not apply. Use this when a test is
skipped and you do not know why, or when a rule seems to have no effect.

The tests are collected, but not run. If no test matches TEST, similar test ids
are suggested and the exit code is 1. That also finds a test that was moved or
renamed."""

EXAMPLE = "tests/test_api.py::test_resume -- --quarantine-platform=rocm"

# The text shows at most this many tests. The JSON has them all.
_MAX_TESTS_SHOWN = 20


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "test",
        metavar="TEST",
        help="Explain the tests that match this test id, test name, class, file or folder.",
    )
    shared_options.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    console.show_activity("collecting tests")
    project = explain.collect_for_selector(args.test, args.pytest_args)
    rule_output.show_source_problems(project)
    explanation = explain.explain_selector(project, args.test)
    tags = sorted(project.conditions.tags)
    if args.json:
        tests = [_test_as_json(test) for test in explanation.tests]
        console.print_json(
            {"tags": tags, "tests": tests, "similar_tests": explanation.similar_tests}
        )
    else:
        _show_explanation(explanation)
        console.print_line(f"Tags here: {', '.join(tags)}")
        console.print_line(f"Sources: {', '.join(project.source_descriptions) or 'none'}")
    return 0 if explanation.tests else 1


def _show_explanation(explanation: SelectorExplanation) -> None:
    tests = explanation.tests
    for test in tests[:_MAX_TESTS_SHOWN]:
        _show_test(test)
    if len(tests) > _MAX_TESTS_SHOWN:
        console.print_line(f"and {len(tests) - _MAX_TESTS_SHOWN:,} more (--json has them all)")
    if not tests:
        console.print_line(f"No collected test is named {explanation.selector}.")
    for similar_test in explanation.similar_tests:
        console.print_line(f"Did you mean {similar_test}?", indent=2)


def _show_test(test: ExplainedTest) -> None:
    note = "" if test.was_collected else " (its file was not collected here)"
    console.print_line(f"{test.test_id}: {test.effect}{note}")
    for rule, why_not in test.naming_rules:
        applies = f"does not apply: {why_not}" if why_not else "applies"
        console.print_line(f"{rules.origin(rule)} ({rule.action} {rule.test}) {applies}", indent=2)
        if background := ", ".join(filter(None, (rule.reason, rule.issue, rule.owner))):
            console.print_line(background, indent=4)
    if not test.naming_rules:
        console.print_line("No rule names it.", indent=2)
    for rule in test.near_misses:
        console.print_line(f"Near miss: {rules.origin(rule)} is for {rule.test}", indent=2)


def _test_as_json(test: ExplainedTest) -> dict[str, Any]:
    return {
        "test": test.test_id,
        "collected": test.was_collected,
        "action": test.action,
        "effect": test.effect,
        "rules": [rule_output.rule_as_json(rule, why_not) for rule, why_not in test.naming_rules],
        "near_misses": [rules.to_shown(rule) for rule in test.near_misses],
    }
