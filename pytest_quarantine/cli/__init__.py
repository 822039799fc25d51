"""The command `pytest-quarantine`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from pytest_quarantine.cli.console import complain
from pytest_quarantine.core.errors import InputError, UsageError

_COMMANDS = (
    *("add", "remove", "list", "explain", "check", "export", "expect"),
    *("ingest", "status", "sync", "diagnose", "replay", "report"),
)


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.commands.{command}")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from pytest_quarantine.system.environment import installed_version

        print(parser.prog, installed_version("pytest-quarantine"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(
        prog="pytest-quarantine",
        description="Keep the rules of pytest-quarantine, and find out which tests need one.",
        epilog="Arguments after -- go to pytest. Exit 1 is findings or failure, 2 bad usage.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    # To import every command would take longer than some of them do.
    for name in words[:1] if words[:1] and words[0] in _COMMANDS else _COMMANDS:
        module = _module(name)
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"example:\n  pytest-quarantine {name} {module.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.declare(command)
    given = parser.parse_args(words[:cut])
    given.pytest_args = words[cut + 1 :]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = int(_module(given.command).run(given))
        sys.stdout.flush()
    except UsageError as error:
        commands.choices[given.command].error(str(error))
    except InputError as error:
        for line in str(error).splitlines():
            complain(line)
        return 1
    except BrokenPipeError:
        # As under `| head`. Python would otherwise fail again while it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return code
