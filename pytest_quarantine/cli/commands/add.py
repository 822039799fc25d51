"""The `add` command, which passes its tests and rule fields to `project.editing.add_rules`."""

from __future__ import annotations

import argparse
from typing import Any

from pytest_quarantine.cli import console, shared_options
from pytest_quarantine.cli.rule_output import format_rule
from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import UsageError, as_usage_error
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.project import editing, loading
from pytest_quarantine.project.editing import EditKind

DESCRIPTION = """\
Quarantine tests by adding a rule for each one to a TOML file, or by opening an
issue for each one in a tracker. Use this when a test is making the build fail
and you cannot fix it right away.

Name the tests, or use --last-failed or --record to take them from a run. If a
rule for the same tests and conditions exists, that rule is updated instead."""

EXAMPLE = "--last-failed --action mute --owner @storage --expires 2027-02-01"

_EDIT_PHRASES = {
    EditKind.ADDED: "added to",
    EditKind.CHANGED: "changed in",
    EditKind.UNCHANGED: "already in",
}


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tests",
        nargs="*",
        metavar="TEST",
        help="Add a rule for this test id, test name, class, file or folder.",
    )
    parser.add_argument(
        "--last-failed",
        action="store_true",
        help="Add the tests that failed in the last run here that had a failure or a flake. "
        "Each rule is limited to the error and the operating system of that failure.",
    )
    parser.add_argument(
        "--record",
        metavar="PATH",
        help="Work like --last-failed, but take the failed tests from this run record, or from a "
        "folder of run records. `pytest --quarantine-record=DIR` writes such records.",
    )
    shared_options.add_target_option(parser)
    _declare_rule_fields(parser)


def _declare_rule_fields(parser: argparse.ArgumentParser) -> None:
    """Add an option for each field of a rule except `test`, under the name of that field."""
    group = parser.add_argument_group("fields of the new rules")
    group.add_argument(
        "--action",
        metavar="ACTION",
        help="Choose skip (do not run the test), mute (run it, but let the build pass if it "
        "fails), rerun (retry it) or xfail (expect it to fail). The default is the project's "
        "`action` setting, which is skip unless you have changed it.",
    )
    group.add_argument(
        "--params",
        metavar="GLOB",
        help="Apply the rule only if the text in the brackets of the test id matches this pattern.",
    )
    group.add_argument(
        "--platforms",
        "--platform",
        action="append",
        metavar="TAGS",
        help="Apply the rule only on these platforms, such as windows,linux+gpu. "
        "You can repeat this option.",
    )
    group.add_argument(
        "--versions",
        action="append",
        metavar="REQUIREMENT",
        help="Apply the rule only if this requirement, such as numpy==2.5.0, is met. "
        "You can repeat this option.",
    )
    group.add_argument(
        "--error", metavar="TEXT", help="Cover only the failures that contain this text."
    )
    group.add_argument(
        "--reruns", metavar="N", help="Retry the test up to N times. The action must be rerun."
    )
    group.add_argument(
        "--fresh-reruns",
        metavar="N",
        help="Then retry the test up to N times, each in a new process. The action must be rerun.",
    )
    group.add_argument(
        "--rerun-delay",
        metavar="SECONDS",
        help="Wait this long before each retry. The action must be rerun.",
    )
    group.add_argument("--reason", metavar="TEXT", help="Record why the test is quarantined.")
    group.add_argument(
        "--issue", metavar="ISSUE", help="Record the link or number of the issue about the test."
    )
    group.add_argument("--owner", metavar="NAME", help="Record who is responsible for the test.")
    group.add_argument(
        "--expires",
        metavar="DATE",
        help="Stop applying the rule after this day, written as YYYY-MM-DD.",
    )
    group.add_argument(
        "--managed",
        action="store_const",
        const=True,
        help="Allow the `sync` command to change and remove the rule.",
    )


def run(args: argparse.Namespace) -> int:
    if bool(args.tests) == bool(args.last_failed or args.record):
        raise UsageError("either name tests, or give --last-failed or --record, but not both")
    options = {name: getattr(args, name) for name in rules.FIELDS if name != "test"}
    fields = {name: value for name, value in options.items() if value is not None}
    sample_rule = _parse_fields(fields)
    project = loading.load_settings(args.pytest_args)
    result = editing.add_rules(
        project, args.to, fields, tests=args.tests, record=args.record, announce=console.print_line
    )
    lines = [
        f"{_EDIT_PHRASES[kind]} {target_name}: {format_rule(rule)}"
        for kind, target_name, rule in result.edits
    ]
    # A test that was named twice, or that failed in several records, can give the same line twice.
    for line in dict.fromkeys(lines):
        console.print_line(line)
    if result.edits and result.defaults_to_skip:
        hint = "a skipped test hides every failure in it; --action mute keeps it running"
        console.print_note(f"no action was given, and the default is skip: {hint}")
    if rules.has_expired(sample_rule, project.today):
        console.print_warning(f"{sample_rule.expires} is in the past, so the rule does not apply")
    if not (result.edits or result.errors):
        console.print_line("No test failed in that run, so there is nothing to add.")
    for error in result.errors:
        console.print_error(error)
    return 1 if result.errors else 0


def _parse_fields(fields: dict[str, Any]) -> Rule:
    """Return a rule with these fields and a placeholder test, or raise UsageError.

    This reports a bad value before we start pytest or open the list.
    """
    with as_usage_error():
        return rules.from_fields({**fields, "test": "test"}, Origin())
