"""The `sync` command, which prints the steps that `bot.sync` planned or carried out."""

from __future__ import annotations

import argparse
import dataclasses
import time
from typing import Any

from pytest_quarantine.bot.stores import SyncEdit
from pytest_quarantine.bot.sync import SyncResult, sync_rules
from pytest_quarantine.cli import console, rule_output, shared_options
from pytest_quarantine.cli.breakage_output import breakage_as_json, show_breakage
from pytest_quarantine.core import rules
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import remedy
from pytest_quarantine.project import loading

DESCRIPTION = """\
Add rules for the tests that the history shows to be flaky, and remove rules
whose tests have passed for long enough. Run this in CI after `ingest`, to keep
the list up to date automatically.

Only managed rules are changed. These are the rules that have `managed = true`,
as those that `sync` adds do, and the issues that do not say `Managed: no`.

In a tracker, a likely regression and a rule that expires within a week each get
one comment that mentions the owner.

Without --apply, the plan is printed and nothing is changed. The exit code is 1
if a rule hides a likely regression, or if a change could not be written."""

EXAMPLE = "github:acme/shop --apply"

# The text shows at most this many rules for one step. The JSON has them all.
_MAX_RULES_SHOWN = 5
_DETAIL_INDENT = 8


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        metavar="TARGET",
        help=f"Keep this list of rules up to date. {shared_options.TARGET_CHOICES}",
    )
    parser.add_argument(
        "--apply", action="store_true", help="Make the changes, instead of only printing them."
    )
    parser.add_argument(
        "--action",
        choices=[action.value for action in remedy.ACTIONS_MILDEST_FIRST],
        help="Give this action to every new rule. By default, a new rule gets the mildest action "
        "that is enough for its test.",
    )
    parser.add_argument(
        "--report-broken",
        action="store_true",
        help="Also open an issue for each group of tests that is broken on trunk, and close it "
        "when they pass. Such an issue disables nothing. TARGET must be a tracker.",
    )
    shared_options.add_history_option(parser)
    shared_options.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    project = loading.load_project(args.pytest_args, imports=False)
    rule_output.show_source_problems(project)
    result = sync_rules(
        project,
        args.target,
        args.history,
        time.time(),
        apply=args.apply,
        forced_action=Action(args.action) if args.action else None,
        report_broken=args.report_broken,
    )
    if args.json:
        _show_json(result, args.apply)
    else:
        _show_text(result, args.apply)
    return 1 if result.errors or result.has_regression else 0


def _show_text(result: SyncResult, was_applied: bool) -> None:
    console.print_line(result.runs_description)
    for edit in result.edits:
        _show_edit(edit)
    for summary in result.breakages:
        show_breakage(summary)
    step_count = plural(len(result.edits), "step")
    if not result.edits:
        console.print_line(f"Nothing to do in {result.target_name}.")
    elif was_applied:
        console.print_line(f"{step_count} carried out.")
    else:
        console.print_line(f"{step_count} planned; run again with --apply to make the changes.")
    for warning in result.warnings:
        console.print_warning(warning)
    for error in result.errors:
        console.print_error(error)


def _show_edit(edit: SyncEdit) -> None:
    console.print_line(f"{edit.kind:<7} {edit.place}".rstrip())
    for rule in edit.rules[:_MAX_RULES_SHOWN]:
        # For a tracker, the line above has already given the link to the rule's issue.
        without_issue = dataclasses.replace(rule, issue=None)
        console.print_line(rule_output.format_rule(without_issue), _DETAIL_INDENT)
    if len(edit.rules) > _MAX_RULES_SHOWN:
        console.print_line(f"and {len(edit.rules) - _MAX_RULES_SHOWN:,} more", _DETAIL_INDENT)
    for line in edit.evidence:
        console.print_line(line, _DETAIL_INDENT)


def _show_json(result: SyncResult, was_applied: bool) -> None:
    console.print_json(
        {
            "applied": was_applied,
            "steps": [_edit_as_json(edit) for edit in result.edits],
            "broken": [breakage_as_json(summary) for summary in result.breakages],
            "warnings": result.warnings,
            "errors": result.errors,
        }
    )


def _edit_as_json(edit: SyncEdit) -> dict[str, Any]:
    fields = [rules.to_fields(rule) for rule in edit.rules]
    return {"step": edit.kind, "place": edit.place, "rules": fields, "evidence": edit.evidence}
