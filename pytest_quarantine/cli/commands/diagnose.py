"""Find out why a test is flaky, and print a command that makes it fail.

`project.failed_tests` picks the tests, and `diagnose.runner` runs the experiments. This module
declares the arguments and prints each explanation.
"""

from __future__ import annotations

import argparse
import math
import os
import time

from pytest_quarantine.cli import console, experiment_commands
from pytest_quarantine.core.errors import InputError, UsageError
from pytest_quarantine.core.text import plural
from pytest_quarantine.diagnose.explanation import Explanation
from pytest_quarantine.diagnose.runner import diagnose_tests
from pytest_quarantine.project.failed_tests import find_failed_tests

DESCRIPTION = """\
Find out why a test is flaky, and print a command that makes it fail.

The test runs many times in new processes: alone, after other tests, with
different seeds, under CPU load, at awkward times, with other settings, with
late threads, and beside tests that use the same port or file. Arguments after
-- go to pytest, and select the other tests to try. Without them, the tests that
came earlier in the record are tried, or the whole suite if there are none.

The exit code is 0 if the test passed every time, and 1 if it failed or could
not be run."""

EXAMPLE = "tests/test_api.py::test_resume --budget 600 -- tests"

_MAX_TESTS = 5
_MAX_DEFAULT_JOBS = 4


def declare(parser: argparse.ArgumentParser) -> None:
    experiment_commands.add_failure_arguments(
        parser, f"By default, up to {_MAX_TESTS} tests that failed in the record are diagnosed."
    )
    parser.add_argument(
        "--budget",
        type=float,
        default=300,
        metavar="SECONDS",
        help="Stop after this many seconds for all tests together, and print what is known by "
        "then. The default is 300.",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(os.cpu_count() or 1, _MAX_DEFAULT_JOBS),
        metavar="N",
        help="Run up to N experiments at once, if their tests seem to share no files or sockets. "
        f"The default is the number of cores, but at most {_MAX_DEFAULT_JOBS}.",
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="Print a line of JSON for each test.")
    formats.add_argument(
        "--markdown", action="store_true", help="Print Markdown that you can paste into an issue."
    )


def run(args: argparse.Namespace) -> int:
    """Diagnose the chosen tests, print each result when it is ready, and return the exit code."""
    if not (0 < args.budget < math.inf and args.jobs > 0):
        raise UsageError("--budget and --jobs must be above 0")
    deadline = time.monotonic() + args.budget
    contexts = find_failed_tests(experiment_commands.failure_query(args))
    if left_out := len(contexts[_MAX_TESTS:]):
        note = f"{plural(left_out, 'more test')} failed; name each to diagnose it"
        console.print_note(note)
    exit_code = 0
    with experiment_commands.sigterm_as_interrupt():
        chosen = contexts[:_MAX_TESTS]
        for result in diagnose_tests(chosen, deadline, args.jobs, console.experiment_progress):
            if isinstance(result, InputError):
                console.print_input_error(result)
                exit_code = 1
                continue
            _print_explanation(result, args)
            if result.was_interrupted:
                exit_code = console.EXIT_INTERRUPTED
            elif not result.only_passed:
                exit_code = 1
    return exit_code


def _print_explanation(explanation: Explanation, args: argparse.Namespace) -> None:
    if args.json:
        console.print_json(explanation.to_json(), on_one_line=True)
    elif args.markdown:
        console.print_lines(explanation.to_markdown() + "\n")
    else:
        console.print_line(explanation.test)
        for label, text in explanation.labelled_lines():
            # A repro command is never shortened, because it must work when it is pasted.
            console.print_line(f"{label:<9} {text}", 2, whole=label == "repro")
