"""The `report` command, which asks `report.build` to write the HTML page."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from pytest_quarantine.cli import console, rule_output, shared_options
from pytest_quarantine.core.errors import UsageError
from pytest_quarantine.project import loading
from pytest_quarantine.report import build
from pytest_quarantine.system.files import check_replaceable

DESCRIPTION = """\
Write one self-contained HTML page about the flaky, broken and quarantined
tests. Use this to see the problems that retries and rules keep out of a green
build, or to share them with your team.

By default the page covers the history. If there is no history, the page covers
the last run here that had a failure or a flake."""

EXAMPLE = "records/ -o report.html"

# pytest-html's users often have a report.html, which we would refuse to replace.
_DEFAULT_OUTPUT = "quarantine-report.html"
# An output file with one of these suffixes is most likely an input that was put after `-o` by
# mistake, as in `report -o records/*.jsonl`.
_PROTECTED_SUFFIXES = (".jsonl", ".db", ".toml", ".xml", ".zip", ".py")
# The title of our page is within this many bytes of its start.
_MAX_TITLE_OFFSET = 4096


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "records",
        nargs="*",
        metavar="RECORD",
        help="Report on these run records or JUnit files instead of the history. "
        "You can also give folders and zip files.",
    )
    parser.add_argument(
        "-o",
        "--output",
        default=_DEFAULT_OUTPUT,
        metavar="FILE",
        help=f"Write the page to this file. The default is {_DEFAULT_OUTPUT}.",
    )
    parser.add_argument(
        "--last-run",
        action="store_true",
        help="Report on the last run here that had a failure or a flake, even if there is a "
        "history.",
    )
    shared_options.add_history_option(parser)


def run(args: argparse.Namespace) -> int:
    if sum([bool(args.records), args.last_run, args.history is not None]) > 1:
        raise UsageError("give only one of records, --last-run and --history")
    output = Path(args.output)
    if output.suffix.lower() in _PROTECTED_SUFFIXES:
        raise UsageError(f"-o must name the HTML page to write, but {output} looks like an input")
    check_replaceable(output, "a report", _is_report)
    project = loading.load_project(args.pytest_args, imports=False)
    rule_output.show_source_problems(project)
    description, errors = build.write_report(
        project,
        output,
        time.time(),
        records=args.records,
        last_run=args.last_run,
        history_option=args.history,
        track_progress=console.file_progress,
    )
    for error in errors:
        console.print_error(error)
    # The description may start with a capital letter, because the page also uses it as a heading.
    console.print_written(output, f"wrote {output}: {description[0].lower()}{description[1:]}")
    return 1 if errors else 0


def _is_report(content: bytes) -> bool:
    """Say whether a file's content is a page that this command wrote, in any release."""
    start = content[:_MAX_TITLE_OFFSET].lstrip()
    return start.startswith(b"<!DOCTYPE html>") and b"<title>Quarantine report" in start
