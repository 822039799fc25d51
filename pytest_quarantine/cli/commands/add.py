"""The `add` command, which passes its tests and rule fields to `project.adding`."""

from __future__ import annotations

import argparse
import dataclasses
import time
from typing import Any

from pytest_quarantine.cli import console, edit_output, shared_options
from pytest_quarantine.core import conditions, error_patterns, rules
from pytest_quarantine.core.errors import UsageError, as_usage_error
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.project import chosen_runs, loading
from pytest_quarantine.project.adding import Adder, EditedGroup
from pytest_quarantine.project.status import broken_failures

DESCRIPTION = """\
Quarantine tests by adding rules to a TOML file, or by opening issues in a
tracker. Use this when a test is making the build fail and you cannot fix it
right away.

Name the tests, or use --last-failed or --record to take them from a run. Tests
from a run get one rule for each distinct error. If a test already has a rule
for the same failure, that rule is updated or widened instead."""

EXAMPLE = "--last-failed --action mute --owner @storage --expires 2027-02-01"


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
        help="Add the tests that failed in the last run here that had a failure or a flake, "
        "except those that have passed since. Each rule is limited to the error and the "
        "operating system of that failure.",
    )
    parser.add_argument(
        "--record",
        metavar="PATH",
        help="Work like --last-failed, but take the failed tests from this run record, or from a "
        "folder of run records. `pytest --quarantine-record=DIR` writes such records.",
    )
    parser.add_argument(
        "--broken",
        metavar="ID",
        help="Work like --last-failed, but take a group of failing tests from the history. "
        "`status` prints this command, with the ID, for such a group.",
    )
    shared_options.add_history_option(parser)
    shared_options.add_target_option(parser)
    shared_options.add_dry_run_option(parser)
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
    if args.broken is not None:
        if args.tests or args.last_failed or args.record:
            raise UsageError("--broken cannot be used with tests, --last-failed or --record")
    elif args.history is not None:
        raise UsageError("--history needs --broken")
    elif bool(args.tests) == bool(args.last_failed or args.record):
        raise UsageError("either name tests, or give --last-failed or --record, but not both")
    options = {name: getattr(args, name) for name in rules.FIELDS if name != "test"}
    fields = {name: value for name, value in options.items() if value is not None}
    sample_rule = _parse_fields(fields)
    project = loading.load_settings(args.pytest_args)
    adder = Adder(project, args.to, fields, announce=console.print_line, dry_run=args.dry_run)
    if args.tests:
        adder.add_named(args.tests)
    elif args.broken is not None:
        location = project.find_history(args.history)
        adder.add_failures(broken_failures(project, args.to, location, args.broken, time.time()))
    else:
        runs = chosen_runs.runs_with_failures(project, args.record)
        edit_output.print_chosen_runs(runs)
        adder.add_recorded(runs.records, may_be_of_packages=bool(args.record))

    for group in adder.groups:
        _print_group(group, args.dry_run)
    if not (adder.groups or adder.errors):
        console.print_line("No failed test is left, so there is nothing to add.")
    elif args.dry_run:
        console.print_line(edit_output.NOTHING_WRITTEN)
    _print_action_note(adder.groups, "action" in fields, is_from_failures=not args.tests)
    if "platforms" not in fields and not args.tests:
        _print_platform_note(adder.groups)
    for source in dict.fromkeys(adder.other_sources):
        console.print_note(
            f"some of these tests have a rule in {source}; to widen that one, give a TOML file or "
            "a tracker to --to, or use `expect` for a directory"
        )
    if rules.has_expired(sample_rule, project.today):
        console.print_warning(f"{sample_rule.expires} is in the past, so the rule does not apply")
    # A test that failed in several records can give the same error twice.
    for error in dict.fromkeys(adder.errors):
        console.print_error(error)
    return 1 if adder.errors else 0


def _print_group(group: EditedGroup, dry_run: bool) -> None:
    """Print a line for a group of edits. If they widen a rule, show its old and new conditions."""
    new, old, _ = group.edits[0]
    shown = [edit.rule for edit in group.edits]
    if old is None:
        verb = "would add to" if dry_run else "added to"
    elif old == new:
        verb = "already in"
    elif rules.scope(old) == rules.scope(new):
        verb = "would change in" if dry_run else "changed in"
    else:
        verb = "would widen in" if dry_run else "widened in"
    if old and old.error != new.error:
        # The error gets two lines of its own below.
        shown[0] = dataclasses.replace(new, error=None)
    console.print_line(f"{verb} {group.target_name}: {edit_output.format_group(shown)}")
    if old and old.action != new.action:
        edit_output.print_old_and_new("action", old.action or "none", new.action or "none")
    if old and old.platforms != new.platforms:
        edit_output.print_old_and_new(
            "platforms", ", ".join(old.platforms), ", ".join(new.platforms)
        )
    if old and old.error != new.error:
        errors = (error_patterns.shown(rule.error or "") for rule in (old, new))
        edit_output.print_old_and_new("error", *errors)


def _print_action_note(groups: list[EditedGroup], is_given: bool, is_from_failures: bool) -> None:
    """Say so if the rules' action may not do what the user expects."""
    skipped = sum(len(group.edits) for group in groups if group.action == Action.SKIP)
    if skipped and (is_from_failures or not is_given):
        why = "the action is skip" if is_given else "no action was given, and the default is skip"
        tests, them = ("the test", "it") if skipped == 1 else (f"{skipped:,} tests", "them")
        console.print_note(
            f"{why}, so {tests} will stop running; --action mute keeps {them} running, "
            "and hides only the failure that a rule names"
        )
    retried = [group.edits[0] for group in groups if group.action == Action.RERUN]
    if is_from_failures and not is_given and any(edit.old for edit in retried):
        console.print_note(
            "a rerun rule does not hide a test that fails every attempt; --action mute does"
        )


def _print_platform_note(groups: list[EditedGroup]) -> None:
    """Say which platforms were taken from the run, since CI may well be on another one."""
    written = {
        platform
        for new, old, _ in (group.edits[0] for group in groups)
        if old is None or old.platforms != new.platforms
        for platform in new.platforms
    }
    if written and not written >= conditions.SYSTEMS:
        console.print_note(
            f"the rules apply only on {' and '.join(sorted(written))}, where the tests failed; "
            "for other systems, repeat this command with --platforms "
            + ",".join(sorted(conditions.SYSTEMS))
        )


def _parse_fields(fields: dict[str, Any]) -> Rule:
    """Return a rule with these fields and a placeholder test, or raise UsageError.

    This reports a bad value before we start pytest or open the list.
    """
    with as_usage_error():
        return rules.from_fields({**fields, "test": "test"}, Origin())
