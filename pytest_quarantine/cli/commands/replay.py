"""Run a failed test again, after the tests that came before it.

`project.replay` plans and runs the replay. This module declares the arguments, and prints the plan
and the result around pytest's own output.
"""

from __future__ import annotations

import argparse

from pytest_quarantine.cli import console, experiment_commands
from pytest_quarantine.core.errors import InputError, UsageError
from pytest_quarantine.core.text import plural
from pytest_quarantine.project.replay import ReplayOptions, ReplayPlan, plan_replay, run_replay

DESCRIPTION = """\
Run a failed test again, after the tests that came before it.

The order, seeds and options come from a run record. Afterwards, notes say how
this machine differs from the one in the record. Arguments after -- go to
pytest.

The exit code is 0 only if the test passed and no test before it failed."""

EXAMPLE = "tests/test_api.py::test_resume --record run.jsonl -- --pdb"

_MAX_TIMES = 100_000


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


def run(args: argparse.Namespace) -> int:
    """Replay the chosen test, print how that ended, and return the exit code."""
    if args.times is not None and not 1 <= args.times <= _MAX_TIMES:
        raise UsageError(f"--times must be from 1 to {_MAX_TIMES:,}")
    options = ReplayOptions(args.after, args.imports, args.times, args.seed, args.load)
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
    console.print_line(f"Replaying {plan.context.test} {position}.")
    if plan.taken_from_record:
        console.print_line(f"From the record: {' '.join(plan.taken_from_record)}")
    # pytest writes to the same stream, so our lines must be out before it starts.
    console.flush()
