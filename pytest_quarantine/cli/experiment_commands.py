"""What `diagnose` and `replay` share: the arguments that choose a failure, and a clean stop."""

from __future__ import annotations

import argparse
import contextlib
import signal
from collections.abc import Iterator

from pytest_quarantine.cli import console
from pytest_quarantine.project.failed_tests import FailureQuery


def add_failure_arguments(parser: argparse.ArgumentParser, without_test: str) -> None:
    """Declare TEST and --record. `without_test` is a sentence on what happens if TEST is absent."""
    parser.add_argument(
        "test",
        nargs="?",
        metavar="TEST",
        help=f"Name the test by its id, or by any selector that matches one test. {without_test}",
    )
    parser.add_argument(
        "--record",
        metavar="PATH",
        help="Use this run record. If PATH is a folder, use its latest record in which the test "
        "failed. The default is the record of the last run here that had a failure.",
    )


def failure_query(args: argparse.Namespace) -> FailureQuery:
    """Return the parsed TEST, --record and pytest arguments in the form that `project` takes."""
    return FailureQuery(args.test, args.record, args.pytest_args, console.show_activity)


@contextlib.contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, so that a cancelled CI job still stops our child processes."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
