"""The `remove` command, which passes its tests, issue or runs to `project.removing`."""

from __future__ import annotations

import argparse
from collections import defaultdict

from pytest_quarantine.cli import console, edit_output, shared_options
from pytest_quarantine.core.errors import UsageError
from pytest_quarantine.core.rule_lists import shared_fields
from pytest_quarantine.core.text import plural
from pytest_quarantine.project import chosen_runs, loading
from pytest_quarantine.project.removing import Removal, Remover, WhyKept

DESCRIPTION = """\
Re-enable tests by removing their rules from a TOML file, or by closing their
issues in a tracker. Use this when a quarantined test has been fixed.

Name the tests, or use --passing or --issue. A test that shares a rule or an
issue with others is taken out of it, and the others stay.

The exit code is 1 if a named test or issue has no rule, or if a broader rule in
the same list, such as one for the test's whole file, still covers a named test."""

EXAMPLE = "--passing --dry-run"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tests",
        nargs="*",
        metavar="TEST",
        help="Remove every rule for this test. Name the test as its rules do.",
    )
    parser.add_argument(
        "--passing",
        action="store_true",
        help="Remove the tests that passed in the latest run here. Tests that did not run keep "
        "their rules. So do the tests with a rerun rule, or with a rule that the bot manages.",
    )
    parser.add_argument(
        "--record",
        metavar="PATH",
        help="With --passing, use this run record or folder of run records instead.",
    )
    parser.add_argument(
        "--issue", metavar="ISSUE", help="Remove every rule for this issue, such as '#412'."
    )
    shared_options.add_target_option(parser)
    shared_options.add_dry_run_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.record is not None and not args.passing:
        raise UsageError("--record needs --passing")
    if sum([bool(args.tests), args.passing, args.issue is not None]) != 1:
        raise UsageError("name tests, or give --passing or --issue, but only one of the three")
    for option in ("record", "issue"):
        # A blank value most likely comes from a variable that was not set.
        if getattr(args, option) is not None and not getattr(args, option).strip():
            raise UsageError(f"--{option} is blank")
    project = loading.load_settings(args.pytest_args)
    remover = Remover(project, args.to, announce=console.print_line, dry_run=args.dry_run)
    if args.tests:
        remover.remove_named(args.tests)
    elif args.issue:
        remover.remove_issue(args.issue)
    else:
        runs = chosen_runs.runs_with_passes(project, args.record)
        edit_output.print_chosen_runs(runs)
        remover.remove_passing(runs.records, bool(args.record), args.pytest_args)

    groups = [[removal] for removal in remover.removals]
    for group in groups if args.tests else _alike_removals(remover.removals):
        _print_group(group, args.dry_run)
    for reason in WhyKept:
        if kept := remover.kept.get(reason):
            example = f"{', such as' if kept[1:] else ','} {kept[0].test}"
            console.print_line(f"kept {plural(len(kept), 'test')}{example}: {reason}")
    if not (remover.removals or remover.errors):
        console.print_line("There is nothing to remove.")
    elif remover.removals and args.dry_run:
        console.print_line(edit_output.NOTHING_WRITTEN)
    for source in dict.fromkeys(remover.other_sources):
        console.print_note(
            f"some passing tests have a rule in {source}; edit that list, or give it to --to"
        )
    for error in remover.errors:
        console.print_error(error)
    return 1 if remover.errors else 0


def _alike_removals(removals: list[Removal]) -> list[list[Removal]]:
    """Group the removals that differ only in their test, with the largest group first."""
    groups: dict[object, list[Removal]] = defaultdict(list)
    for each in removals:
        groups[each.target_name, shared_fields(each.rule), each.remaining_platforms].append(each)
    return sorted(groups.values(), key=len, reverse=True)


def _print_group(group: list[Removal], dry_run: bool) -> None:
    target_name, rule, remaining = group[0]
    text = f"{target_name}: {edit_output.format_group([removal.rule for removal in group])}"
    if not remaining:
        console.print_line(f"{'would remove' if dry_run else 'removed'} from {text}")
        return
    console.print_line(f"{'would narrow' if dry_run else 'narrowed'} in {text}")
    edit_output.print_old_and_new("platforms", ", ".join(rule.platforms), ", ".join(remaining))
