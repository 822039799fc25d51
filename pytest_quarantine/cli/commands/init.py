"""The `init` command, which writes the files that `ci.setting_up` plans and says what is left."""

from __future__ import annotations

import argparse
import textwrap
from pathlib import Path

from pytest_quarantine.ci import addresses
from pytest_quarantine.ci.setting_up import FileState, PlannedFile, SetUp
from pytest_quarantine.cli import console, shared_options
from pytest_quarantine.core.errors import as_usage_error
from pytest_quarantine.project.loading import load_settings
from pytest_quarantine.system.files import relative, repository_root
from pytest_quarantine.trackers.forges import Forge

DESCRIPTION = """\
Set up this repository's CI on GitHub, GitLab or Gitea, so that issues
quarantine tests and the bot opens and closes those issues.

This writes the bot's workflow and an issue template, and names the tracker and
the history in pytest's configuration. It then prints the lines to add to your
test job. It replaces no file and no setting, so you can safely run it again."""

EXAMPLE = "--dry-run"

_TEXT_WIDTH = 80
_CODE_INDENT = " " * 7


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--install-from",
        metavar="URL",
        help="Let CI install pytest-quarantine from this git URL, which may end in @REF. "
        "The default is the repository and commit that this copy was installed from.",
    )
    parser.add_argument(
        "--forge",
        choices=[forge.value for forge in Forge],
        help="Name the kind of server that origin is, if it is not recognised.",
    )
    shared_options.add_dry_run_option(parser)


def run(args: argparse.Namespace) -> int:
    package = None
    if args.install_from is not None:
        with as_usage_error():
            package = addresses.parse_package_home(args.install_from)
    top = repository_root(Path.cwd())
    home = addresses.find_project_home(top, Forge(args.forge) if args.forge else None)
    package = package or addresses.find_package_home()
    set_up = SetUp(load_settings(args.pytest_args), top, home, package)
    files, steps = set_up.files(), list(set_up.manual_steps())
    for file in files:
        if not args.dry_run:
            file.write()
        _show_file(file, args.dry_run)
    console.print_lines("\nThis is left for you to do:")
    for number, step in enumerate(steps, 1):
        text = textwrap.fill(
            f"{number}. {step.instruction}",
            _TEXT_WIDTH,
            subsequent_indent="   ",
            break_on_hyphens=False,
        )
        console.print_lines(f"\n{text}")
        if step.lines:
            console.print_lines("\n" + textwrap.indent(step.lines.rstrip(), _CODE_INDENT))
    return 0


def _show_file(file: PlannedFile, is_dry_run: bool) -> None:
    name = relative(file.path, Path.cwd())
    if file.state is FileState.SAME:
        console.print_line(f"{name} is set up already")
    elif file.state is FileState.DIFFERENT:
        console.print_line(f"{name} has other content, and is kept; to get ours, move it away")
    elif file.state is FileState.EXTENDED:
        keys = " and ".join(file.added_keys)
        console.print_line(f"{'would add' if is_dry_run else 'added'} {keys} to {name}")
    elif is_dry_run:
        console.print_line(f"would write {name}:")
        console.print_lines(textwrap.indent(file.text, _CODE_INDENT))
    else:
        console.print_line(f"wrote {name}")
