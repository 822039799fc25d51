"""Find the commit or the version of a package that broke a test.

`bisection.investigation` does the search. This module declares the arguments, and prints the
progress and the conclusion.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import time
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from pytest_quarantine.bisection.conclusion import Conclusion, SearchedLine
from pytest_quarantine.bisection.failure import FailureInQuestion
from pytest_quarantine.bisection.installer import PackageIndex
from pytest_quarantine.bisection.investigation import Investigation
from pytest_quarantine.bisection.recorded import RecordedBreak, find_break
from pytest_quarantine.bisection.search import Found
from pytest_quarantine.bisection.steps import StepRunner
from pytest_quarantine.checkouts import CannotTell
from pytest_quarantine.cli import console, experiment_commands, shared_options
from pytest_quarantine.core.errors import InputError, UsageError
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.history import opening
from pytest_quarantine.project import loading

DESCRIPTION = """\
Find the commit, or the version of a package, that broke a test.

By default, the last good and the first bad run come from the history, and both
the code and the packages are searched. With --good, only commits are searched,
and with --package only that package's versions. The test may be flaky.

This installs and runs old code, in throwaway checkouts and environments. Your
environment is not changed. With --package, the test runs in your working tree.

The exit code is 0 if a culprit was found, and 1 if not."""

EXAMPLE = "tests/test_api.py::test_resume --package 'werkzeug>=2.2'"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("test", metavar="TEST", help="Name the test by its id, or name its file.")
    starts = parser.add_mutually_exclusive_group()
    starts.add_argument("--good", metavar="REF", help="Search the commits after this one.")
    parser.add_argument(
        "--bad", metavar="REF", help="With --good, search up to this commit. The default is HEAD."
    )
    starts.add_argument(
        "--package",
        metavar="REQUIREMENT",
        help="Search these versions of a package, such as 'numpy>=2.1', up to the installed one.",
    )
    shared_options.add_history_option(parser)
    parser.add_argument(
        "--index-url",
        metavar="URL",
        help="Get packages from this index. The default is the one that uv or pip is set up for.",
    )
    parser.add_argument(
        "--find-links",
        action="append",
        default=[],
        metavar="PATH|URL",
        help="Also look for packages in this folder or on this page. This may be repeated.",
    )
    parser.add_argument(
        "--error",
        metavar="TEXT",
        help="Count a failure as bad if it matches this text, as for a rule's `error`. "
        "The default is the exact error in the history, or else the one at the bad end.",
    )
    parser.add_argument(
        "--budget",
        type=float,
        default=3600,
        metavar="SECONDS",
        help="Stop after this many seconds, and print what is known by then. The default is 3600.",
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="Print JSON instead of text.")
    formats.add_argument(
        "--markdown", action="store_true", help="Print a report that you can paste into an issue."
    )


def run(args: argparse.Namespace) -> int:
    _check_arguments(args)
    requirement = None if args.package is None else _parse_requirement(args.package)
    file = loading.file_to_collect(args.test)
    project = loading.load_settings([*args.pytest_args, *filter(None, [file])])
    test = project.relative_to_rootdir(args.test).removesuffix("/")
    # A commit may have a test that the working tree has not.
    if args.bad is None and not (project.rootdir / file_of(test)).exists():
        raise InputError(f"there is no file {file_of(test)}; name the test by its full id")
    index = PackageIndex(args.index_url, args.find_links)
    runner = StepRunner(project, test, args.pytest_args, index, args.budget, console.print_note)
    with contextlib.closing(runner), experiment_commands.sigterm_as_interrupt():
        investigation = Investigation(runner, project.rootdir)
        runner.failure = FailureInQuestion(args.error, is_fixed=bool(args.error))
        try:
            if requirement:
                line = investigation.among_versions(requirement)
            elif args.good is not None:
                line = investigation.among_commits(args.good, args.bad or "HEAD")
            else:
                recorded = _read_history(project, test, args.history)
                if not args.error:
                    runner.failure = FailureInQuestion(recorded.pattern)
                line = investigation.between_runs(recorded)
        except CannotTell:
            # Outside a search, this comes only from an installer that has run out of time.
            raise InputError(
                "the time ran out while the packages were fetched; raise --budget"
            ) from None
        _print_conclusion(Conclusion(line, runner, investigation.notes), args)
    return _exit_code(line, investigation)


def _check_arguments(args: argparse.Namespace) -> None:
    if not 0 < args.budget < math.inf:
        raise UsageError("--budget must be above 0")
    for name in ("test", "good", "bad", "error", "index_url"):
        if (value := getattr(args, name)) is not None and not value.strip():
            shown = "TEST" if name == "test" else f"--{name.replace('_', '-')}"
            raise UsageError(f"{shown} is empty")
    try:
        urlsplit(args.index_url or "")
    except ValueError as error:
        raise UsageError(f"--index-url is not a URL: {error}") from None
    if args.bad is not None and args.good is None:
        raise UsageError("--bad needs --good")
    if args.history is not None and (args.good or args.package):
        raise UsageError("--history cannot be combined with --good or --package")


def _parse_requirement(text: str) -> Requirement:
    with contextlib.suppress(InvalidRequirement):
        requirement = Requirement(text)
        if not (requirement.url or requirement.marker or requirement.extras):
            return requirement
    raise UsageError(f"--package needs a name and versions, such as 'numpy>=2.1', not '{text}'")


def _read_history(project: loading.Project, test: str, history_option: str | None) -> RecordedBreak:
    location = project.find_history(history_option)
    if not location.is_in_use:
        raise InputError(
            "there is no history to start from; name the start with --good or --package, "
            "or load run records with `ingest`"
        )
    policy = project.load_policy()
    with opening.open_history(location, project.rootdir, policy, time.time()) as stored:
        for warning in stored.fetch_warnings:
            console.print_warning(warning)
        return find_break(stored.history, test)


def _print_conclusion(conclusion: Conclusion, args: argparse.Namespace) -> None:
    if args.json:
        console.print_json(conclusion.to_json())
    elif args.markdown:
        console.print_lines(conclusion.to_markdown())
    else:
        console.print_line(conclusion.test)
        for label, text in conclusion.labelled_lines():
            # A command is never shortened, because it must work when it is pasted.
            indent, line = (2, f"{label:<9} {text}") if label else (12, text)
            console.print_line(line, indent, whole=label == "mute")


def _exit_code(line: SearchedLine, investigation: Investigation) -> int:
    if investigation.was_interrupted:
        return console.EXIT_INTERRUPTED
    return 0 if line.finding is Found.CULPRIT else 1
