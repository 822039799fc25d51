"""The `export` command, which asks `project.export` for all the rules as one file."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_quarantine.cli import console, rule_output, shared_options
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.project import export
from pytest_quarantine.system.files import write_output_file

DESCRIPTION = """\
Fetch every source afresh, and write all the rules to one file. Use this to give
every shard of a CI run the same rules, to publish a list, or to convert a list
to another format.

If any source cannot be read, nothing is written and the exit code is 1."""

EXAMPLE = "github:acme/shop quarantine.toml -o pinned.json"


def declare(parser: argparse.ArgumentParser) -> None:
    shared_options.add_sources_argument(parser)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="Write the rules to this file. Give - to write them to standard output.",
    )
    parser.add_argument(
        "--format",
        choices=export.EXPORT_FORMATS,
        help="Write this format. The default is toml if FILE ends in .toml, and otherwise json.",
    )
    parser.add_argument(
        "--action",
        choices=[action.value for action in Action],
        help="Give this action to the rules that have none.",
    )


def run(args: argparse.Namespace) -> int:
    with export.lock_output(args.output):
        project = export.load_for_export(args.pytest_args, args.sources, args.output)
        rule_output.show_source_problems(project)
        text, rule_count = export.format_export(
            project, args.output, args.format, args.action, warn=console.print_warning
        )
        if args.output == "-":
            console.print_bytes(text.encode("utf-8", "backslashreplace"))
        else:
            output = Path(args.output)
            write_output_file(output, text)
            console.print_written(output, f"wrote {plural(rule_count, 'rule')} to {args.output}")
    return 0
