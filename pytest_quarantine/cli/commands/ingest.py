"""The `ingest` command, which passes its files to `history.ingest` and prints the totals."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from pytest_quarantine.cli import console, shared_options
from pytest_quarantine.core import conditions
from pytest_quarantine.core.errors import as_usage_error
from pytest_quarantine.core.text import plural
from pytest_quarantine.history import ingest, locations
from pytest_quarantine.history.ingest import IngestSummary
from pytest_quarantine.project import loading
from pytest_quarantine.records import junit
from pytest_quarantine.records.rootdirs import parse_rootdir
from pytest_quarantine.system.environment import short_branch_name

DESCRIPTION = """\
Load run records and JUnit XML files into the history, which is the database
that `status`, `sync` and `report` read. Run this in CI after the tests. The
history is created if it does not exist, and a run is never counted twice.
To get run records, run pytest with --quarantine-record=DIR.

If a file cannot be read, the others are still loaded and the exit code is 1."""

EXAMPLE = "records/ artifacts.zip --history git:origin"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="Load this run record or JUnit file, or all such files in this folder or zip file. "
        "If this is an SQLite history, load all of its runs.",
    )
    shared_options.add_history_option(parser)
    shared_options.add_json_option(parser)
    parser.add_argument(
        "--rootdir",
        metavar="PATH",
        help="In a monorepo, name the package that was tested, for the files that do not say. "
        "Give the path of its rootdir from the top of the repository, such as packages/api.",
    )
    group = parser.add_argument_group(
        "options for JUnit files", "A run record contains these facts, but a JUnit file does not."
    )
    group.add_argument("--commit", metavar="SHA", help="Name the commit that was tested.")
    group.add_argument("--branch", metavar="NAME", help="Name the branch that was tested.")
    group.add_argument(
        "--platform",
        action="append",
        metavar="TAGS",
        help="Name the platform on which the tests ran, such as linux+py3.12.",
    )


def run(args: argparse.Namespace) -> int:
    junit_origin = _parse_junit_origin(args)
    location = _find_history(args)
    summary = ingest.ingest_files(
        location, args.paths, junit_origin, time.time(), track_progress=console.file_progress
    )
    if args.json:
        _show_json(summary)
    else:
        _show_text(summary, location)
    return 1 if summary.errors else 0


def _find_history(args: argparse.Namespace) -> locations.HistoryLocation:
    """Return the history to write to. pytest is started only if its ini file has a say."""
    if locations.is_named_directly(args.history):
        return locations.find_history(args.history, None, Path.cwd())
    return loading.load_settings(args.pytest_args).find_history(None)


def _parse_junit_origin(args: argparse.Namespace) -> junit.JUnitOrigin:
    """Return the commit, branch, tags and rootdir that the options give for JUnit files."""
    tag_names = [
        name for platform in args.platform or () for name in platform.replace("+", ",").split(",")
    ]
    with as_usage_error():
        tags = frozenset(map(conditions.parse_tag, tag_names))
        rootdir = parse_rootdir(args.rootdir) if args.rootdir else None
    commit = (args.commit or "").strip()
    branch = short_branch_name((args.branch or "").strip())
    return junit.JUnitOrigin(commit or None, branch or None, tags, rootdir)


def _show_text(summary: IngestSummary, location: locations.HistoryLocation) -> None:
    for warning in summary.warnings:
        console.print_warning(warning)
    for error in summary.errors:
        console.print_error(error)
    runs, results = plural(summary.added_runs, "run"), plural(summary.added_results, "result")
    line = f"loaded {runs} with {results} into {location.shown}"
    if summary.known_runs:
        line += f"; {summary.known_runs:,} had been loaded before"
    console.print_line(line)


def _show_json(summary: IngestSummary) -> None:
    console.print_json(
        {
            "added": summary.added_runs,
            "results": summary.added_results,
            "known": summary.known_runs,
            "warnings": summary.warnings,
            "errors": summary.errors,
        }
    )
