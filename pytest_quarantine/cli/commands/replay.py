"""Run a failed test again, after the tests that came before it.

`project.replay` plans and runs the replay. This module declares the arguments, and prints the plan
and the result around pytest's own output.
"""

from __future__ import annotations

import argparse
import contextlib

from pytest_quarantine.cli import console, experiment_commands
from pytest_quarantine.core.errors import InputError, UsageError
from pytest_quarantine.core.text import parse_exact_time, plural
from pytest_quarantine.process.experiment_events import LONGEST_PAUSE
from pytest_quarantine.project.replay import ReplayOptions, ReplayPlan, plan_replay, run_replay

DESCRIPTION = """\
Run a failed test again, after the tests that came before it.

The order, seeds and options come from a run record. Afterwards, notes say how
this machine differs from the one in the record. Arguments after -- go to
pytest.

The exit code is 0 only if the test passed and no test before it failed."""

EXAMPLE = "tests/test_api.py::test_resume --record run.jsonl -- --pdb"

_MAX_TIMES = 100_000
_YEAR_3000 = 32_503_680_000


def declare(parser: argparse.ArgumentParser) -> None:
    experiment_commands.add_failure_arguments(
        parser, "By default, the first test that failed in the record is replayed."
    )
    group = parser.add_argument_group(
        "replaying without a record",
        "The commands that `diagnose` prints use these options. If you give TEST and\n"
        "any of them, no record is used unless you also give --record.",
    )
    group.add_argument(
        "--after",
        action="append",
        metavar="TEST",
        help="Run this other test first. Repeat the option to run several, in order.",
    )
    group.add_argument(
        "--import",
        action="append",
        dest="imports",
        metavar="FILE",
        help="Collect this test file first, without running its tests. The option can be repeated.",
    )
    group.add_argument(
        "--times", type=int, metavar="N", help="Run the test N times in one process."
    )
    group.add_argument(
        "--seed",
        type=int,
        metavar="N",
        help="Use N to seed the random generators that the project does not seed itself.",
    )
    group.add_argument(
        "--load", action="store_const", const=True, help="Keep every core busy while the test runs."
    )
    group.add_argument(
        "--at",
        type=_moment,
        metavar="TIME",
        help="Start the test with the clock at this time, such as 2027-01-31T12:00:00Z. This "
        "needs time-machine.",
    )
    group.add_argument(
        "--past-setup",
        action="store_const",
        const=True,
        help="Reach the time of --at only when the fixtures have been set up.",
    )
    group.add_argument(
        "--shuffle-listings",
        type=int,
        metavar="N",
        help="List the files of each folder in an order that the seed N decides.",
    )
    group.add_argument(
        "--delay-threads",
        type=_pause,
        metavar="SECONDS",
        help="Start each thread up to this much later.",
    )
    group.add_argument(
        "--stall-loop",
        type=_pause,
        metavar="SECONDS",
        help="Block asyncio's event loop for this long whenever a timer is set.",
    )
    group.add_argument(
        "--beside",
        metavar="TEST",
        help="Meanwhile, run this test again and again in a second process.",
    )


def _moment(text: str) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if 0 <= (moment := parse_exact_time(text)) < _YEAR_3000:
            return moment
    raise argparse.ArgumentTypeError("give a time from 1970 to 2999, such as 2027-01-31T12:00:00Z")


def _pause(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (seconds := float(text)) <= LONGEST_PAUSE:
            return seconds
    raise argparse.ArgumentTypeError(f"give a number of seconds from 0 to {LONGEST_PAUSE}")


def run(args: argparse.Namespace) -> int:
    """Replay the chosen test, print how that ended, and return the exit code."""
    if args.times is not None and not 1 <= args.times <= _MAX_TIMES:
        raise UsageError(f"--times must be from 1 to {_MAX_TIMES:,}")
    if args.past_setup and args.at is None:
        raise UsageError("--past-setup needs --at")
    options = ReplayOptions(
        args.after,
        args.imports,
        args.times,
        args.seed,
        args.load,
        args.at,
        args.past_setup,
        args.shuffle_listings,
        args.delay_threads,
        args.stall_loop,
        args.beside,
    )
    plan = plan_replay(experiment_commands.failure_query(args), options)
    _print_plan(plan)
    with experiment_commands.sigterm_as_interrupt():
        outcome, notes = run_replay(plan)
    for note in notes:
        console.print_note(note)
    if isinstance(outcome, InputError):
        raise outcome
    console.print_line(outcome.summary)
    return 0 if outcome.succeeded else 1


def _print_plan(plan: ReplayPlan) -> None:
    if plan.other_failures:
        others = plural(plan.other_failures, "other test")
        console.print_note(f"{others} failed too; to replay another test, name it")
    earlier_tests = len(plan.recipe.before)
    position = f"after {plural(earlier_tests, 'test')}" if earlier_tests else "alone"
    if plan.recipe.beside:
        position = f"{position}, beside {plan.recipe.beside}".removeprefix("alone, ")
    console.print_line(f"Replaying {plan.context.test} {position}.")
    if plan.taken_from_record:
        console.print_line(f"From the record: {' '.join(plan.taken_from_record)}")
    # pytest writes to the same stream, so our lines must be out before it starts.
    console.flush()
