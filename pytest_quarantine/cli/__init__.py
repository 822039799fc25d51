"""The `pytest-quarantine` command, which only parses arguments and prints results.

`main` is the entry point. It picks a module from `cli.commands`, runs that module, and turns
errors into messages and exit codes. The decisions, and all work on files, trackers and the
history, belong to the packages below this one, such as `project`, `bot` and `history`.

The other modules hold what several commands share:

- `console` prints results, messages and progress, and makes each line safe for a CI log.
- `shared_options` declares common arguments, and `experiment_commands` those of `diagnose` and
  `replay`.
- `rule_output` shows rules, `edit_output` shows changes to a list, and `breakage_output` shows
  tests that have stopped passing.
"""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from pytest_quarantine.cli import console
from pytest_quarantine.core.errors import InputError, UsageError

# `pytest-quarantine --help` lists the commands under these headings, each with a summary that must
# fit on one line. The summaries are kept here so that only the chosen command is imported.
# Importing all of them would take longer than some commands take to run.
COMMAND_GROUPS = {
    "Quarantine and re-enable tests": {
        "add": "Quarantine tests by adding rules to a file or opening issues.",
        "remove": "Re-enable tests by removing their rules or closing their issues.",
        "expect": "Update a directory of expected failures from the results of runs.",
    },
    "Look at the rules": {
        "list": "Show every rule, and whether it applies on this machine.",
        "explain": "Show what the rules will do to a test, and why.",
        "check": "Find rules that are invalid, duplicated, expired or match no test.",
        "export": "Write the rules of all sources to one file.",
    },
    "See which tests are flaky or broken": {
        "ingest": "Load run records and JUnit XML files into the history.",
        "status": "Show flaky and broken tests, and how close each rule is to release.",
        "report": "Write an HTML page about flaky, broken and quarantined tests.",
    },
    "Find out why a test fails": {
        "replay": "Run a failed test again, after the tests that ran before it.",
        "diagnose": "Find out why a test is flaky, and give a command that makes it fail.",
        "bisect": "Find the commit or the version of a package that broke a test.",
    },
    "Set up and run the bot": {
        "init": "Set up the bot, the history and the test job in this repository.",
        "sync": "Quarantine flaky tests and release healthy ones, from the history.",
        "ci": "Run one step of the set-up that `init` writes. Only CI needs this.",
    },
}
COMMANDS = [name for summaries in COMMAND_GROUPS.values() for name in summaries]

_DESCRIPTION = """\
Manage the rules that skip, mute or rerun your tests, and find out which tests
need a rule. Run this command in the folder where you would run pytest."""

_EPILOG = """\
Run `pytest-quarantine COMMAND --help` to learn about one command.
Arguments after -- are passed to pytest, as in `-- --quarantine-platform=rocm`.
The exit code is 0 on success, 1 if the command failed or found a problem, and
2 if its arguments are wrong."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return its exit code.

    `argv` defaults to the arguments of this process. For wrong arguments, `--help` and
    `--version`, argparse raises SystemExit instead.
    """
    console.prepare_streams()
    try:
        try:
            return _run(list(sys.argv[1:] if argv is None else argv))
        finally:
            console.flush()
    except console.OutputError as error:
        if not error.is_closed_pipe:
            console.print_error(str(error))
        return 1
    except KeyboardInterrupt:
        return console.EXIT_INTERRUPTED


def _run(arguments: list[str]) -> int:
    """Parse the arguments, run the command, and turn its errors into messages."""
    own_args, pytest_args = _split_off_pytest_args(arguments)
    parser, command_parsers = _build_parsers(own_args)
    args = parser.parse_args(own_args)
    args.pytest_args = pytest_args
    try:
        return int(args.run_command(args))
    except UsageError as error:
        command_parsers[args.command].error(str(error))
    except InputError as error:
        console.print_input_error(error)
    except OSError as error:
        # Any step can meet a full disk, or a folder that has been removed.
        place = f"{error.filename}: " if error.filename else ""
        console.print_error(f"{args.command} could not finish: {place}{error.strerror or error}")
    return 1


def _split_off_pytest_args(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return the arguments before the first `--`, and the arguments after it."""
    if "--" not in arguments:
        return arguments, []
    separator = arguments.index("--")
    return arguments[:separator], arguments[separator + 1 :]


def _build_parsers(
    own_args: list[str],
) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the main parser, and the parser of each command by the command's name.

    Only the command that `own_args` names is imported and gets its arguments declared.
    """
    parser = argparse.ArgumentParser(
        prog="pytest-quarantine",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description=f"{_DESCRIPTION}\n\n{_list_commands()}",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action=_PrintVersion, nargs=0, help="Print the version and exit."
    )
    # argparse cannot group commands, so we hide its list and put ours in the description.
    subparsers = parser.add_subparsers(
        prog=parser.prog, dest="command", metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    # No option of the main parser takes a value, so the first other argument is the command.
    chosen = next((argument for argument in own_args if not argument.startswith("-")), None)
    command_parsers = {}
    for name in COMMANDS:
        command_parsers[name] = subparsers.add_parser(
            name, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
        )
        if name == chosen:
            _declare_command(name, command_parsers[name])
    return parser, command_parsers


def _list_commands() -> str:
    """Return the part of `--help` that lists the commands under the heading of each task."""
    width = max(map(len, COMMANDS))
    paragraphs = []
    for heading, summaries in COMMAND_GROUPS.items():
        lines = [f"  {name:{width}}  {summary}" for name, summary in summaries.items()]
        paragraphs.append("\n".join([f"{heading}:", *lines]))
    return "\n\n".join(paragraphs)


def _declare_command(name: str, parser: argparse.ArgumentParser) -> None:
    """Import a command's module, and give its parser the help text and the arguments."""
    module = importlib.import_module(f"{__name__}.commands.{name}")
    parser.description = module.DESCRIPTION
    parser.epilog = f"example:\n  pytest-quarantine {name} {module.EXAMPLE}"
    parser.set_defaults(run_command=module.run)
    module.declare(parser)


class _PrintVersion(argparse.Action):
    """Handle `--version`. Unlike argparse's own action, this looks the version up only if asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from pytest_quarantine.system.environment import installed_version

        console.print_line(f"{parser.prog} {installed_version('pytest-quarantine')}")
        parser.exit()
