"""The `expect` command, which prints the changes that `project.expected_failures` makes."""

from __future__ import annotations

import argparse
from typing import Any

from pytest_quarantine.cli import console, edit_output, shared_options
from pytest_quarantine.core import error_patterns
from pytest_quarantine.core.text import plural
from pytest_quarantine.project.expected_failures import ExpectedFailureChange, update_directory

DESCRIPTION = """\
Update a directory of expected failures so that it agrees with the results of
runs. A test that failed every attempt on a platform becomes an expected failure
there. A test that passed every attempt stops being one. Use this after a change
that fixes or breaks many tests, instead of editing the files by hand."""

EXAMPLE = "dynamo=tests/dynamo_expected_failures records/"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory",
        metavar="DIR",
        help="Update this directory. Write PLATFORM=DIR to use only the runs on that platform.",
    )
    parser.add_argument(
        "records",
        nargs="+",
        metavar="RECORD",
        help="Take the results from this run record, or from a folder of run records.",
    )
    shared_options.add_dry_run_option(parser)
    shared_options.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    update = update_directory(
        args.directory, args.records, dry_run=args.dry_run, on_progress=console.show_activity
    )
    if args.json:
        changes = [_change_as_json(change) for change in update.changes]
        console.print_json({"changes": changes, "notes": update.notes})
        return 0
    for change in update.changes:
        platforms = f" (on {', '.join(change.platforms)})" if change.platforms else ""
        console.print_line(f"{change.kind} {change.file}{platforms}")
        if change.errors:
            edit_output.print_old_and_new("error", *map(error_patterns.shown, change.errors))
    for note in update.notes:
        console.print_warning(note)
    total = plural(len(update.changes), "change")
    console.print_line(f"{total} would be made" if args.dry_run else total)
    return 0


def _change_as_json(change: ExpectedFailureChange) -> dict[str, Any]:
    fields = {
        "change": change.kind,
        "file": change.file,
        "test": change.test,
        "platforms": change.platforms,
    }
    if change.errors:
        fields["old_error"], fields["error"] = change.errors
    return fields
