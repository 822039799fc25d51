"""The `ci` command, whose steps the composite action and the GitLab template call."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
from collections.abc import Iterator

from pytest_quarantine.ci import testing_job
from pytest_quarantine.ci.jobs import find_job
from pytest_quarantine.cli import console
from pytest_quarantine.core.errors import InputError, UsageError
from pytest_quarantine.core.text import plural

DESCRIPTION = """\
Run one step of the CI set-up. The files that `init` writes call this command,
so you do not need to run it yourself.

  start   Read the tracker, and print the shell commands that give its rules
          and the default settings to the pytest runs of this job.
  finish  Hand this job's records on to the bot. GitLab needs no such step.
  bot     Load the new records of trunk into the history, run `sync --apply
          --report-broken`, and save a copy of the rules for test jobs."""

EXAMPLE = "start"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", choices=["start", "finish", "bot"], help="Run this step.")
    parser.add_argument(
        "--probe",
        action="store_true",
        help="With start, make the pytest runs probe the quarantined tests.",
    )


def run(args: argparse.Namespace) -> int:
    if args.probe and args.step != "start":
        raise UsageError("--probe works only with the step start")
    if args.step == "bot":
        return _run_bot()
    if args.step == "start":
        _start(args.probe)
    elif warning := testing_job.hand_on_records():
        console.print_warning(warning)
        return 1
    return 0


def _start(is_probe: bool) -> None:
    warnings: list[str] = []
    variables = testing_job.prepare(find_job(), is_probe, warnings)
    for warning in warnings:
        console.print_warning(warning)
    # A probe cannot fail, so its settings must not reach the job's later steps.
    if not is_probe:
        testing_job.append_to_actions_file("GITHUB_ENV", variables)
    for name, value in variables.items():
        console.print_bytes(os.fsencode(f"export {name}={shlex.quote(value)}\n"))


def _run_bot() -> int:
    # A test job needs neither of these, and they are slow to import.
    from pytest_quarantine.ci.bot_job import BotRun
    from pytest_quarantine.cli.commands import sync

    job = find_job()
    bot = BotRun(job)
    with _noting_error(bot.errors):
        summary = bot.load_records()
        bot.warnings += summary.warnings
        bot.errors += summary.errors
        console.print_line(f"loaded {plural(summary.added_runs, 'run')} into {bot.history.shown}")
    sync_exit_code = 0
    with _noting_error(bot.errors):
        parser = argparse.ArgumentParser()
        sync.declare(parser)
        arguments = [job.tracker, "--apply", "--report-broken", f"--history={bot.history.where}"]
        sync_exit_code = sync.run(parser.parse_args(arguments, argparse.Namespace(pytest_args=[])))
    with _noting_error(bot.errors):
        bot.save_state()
    for warning in bot.warnings:
        console.print_warning(warning)
    for error in bot.errors:
        console.print_error(error)
    return 1 if bot.errors else sync_exit_code


@contextlib.contextmanager
def _noting_error(errors: list[str]) -> Iterator[None]:
    """Add an InputError from the block to `errors`, so that the steps after it still run."""
    try:
        yield
    except InputError as error:
        errors += str(error).splitlines()
