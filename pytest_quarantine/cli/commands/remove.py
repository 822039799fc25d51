"""The `remove` command, which passes its tests to `project.editing.remove_rules`."""

from __future__ import annotations

import argparse

from pytest_quarantine.cli import console, shared_options
from pytest_quarantine.cli.rule_output import format_rule
from pytest_quarantine.project import editing, loading

DESCRIPTION = """\
Re-enable tests by removing their rules from a TOML file, or by closing their
issues in a tracker. Use this when a quarantined test has been fixed.

The exit code is 1 if a test has no rule, or if a broader rule in the same list,
such as one for the test's whole file, still covers the test."""

EXAMPLE = "tests/test_api.py::test_resume"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tests",
        nargs="+",
        metavar="TEST",
        help="Remove every rule for this test. Name the test as its rules do.",
    )
    shared_options.add_target_option(parser)


def run(args: argparse.Namespace) -> int:
    project = loading.load_settings(args.pytest_args)
    result = editing.remove_rules(project, args.to, args.tests, announce=console.print_line)
    for target_name, rule in result.removed:
        console.print_line(f"removed from {target_name}: {format_rule(rule)}")
    for error in result.errors:
        console.print_error(error)
    return 1 if result.errors else 0
