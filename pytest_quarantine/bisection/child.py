"""Run the test once in a new process, and read how it has ended."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pytest_quarantine
from pytest_quarantine.core.attempts import Attempt, Failure, Outcome
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.process import bisect_events
from pytest_quarantine.process.crashes import AttemptsBeforeCrash, ChildProgress
from pytest_quarantine.process.launcher import ChildCommand, ChildMode, ChildProcess

# A commit's own environment may have another release of this package, or none. It gets this one.
_PROGRAM = f"""\
import importlib.util, sys
spec = importlib.util.spec_from_file_location("pytest_quarantine", {pytest_quarantine.__file__!a})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
from pytest_quarantine.plugin.children.bisect_run import main
main()
"""
_SECONDS_FOR_TEARDOWN = 3
NOT_COLLECTED = "pytest does not collect the test"


class RunEnding(NamedTuple):
    """How one run has ended. It has passed if it has neither failures nor a problem."""

    failures: tuple[Failure, ...] = ()
    # This is the id of the test that failed, or of the file that could not be collected.
    failed_id: str = ""
    # This says why the test has neither passed nor failed.
    problem: str = ""


def run_once(
    command: ChildCommand,
    rootdir: Path,
    test: str,
    pytest_args: Sequence[str],
    seconds: float,
    note_write: Callable[[str], None] | None = None,
) -> RunEnding:
    """Run `test`, whose id starts at `rootdir`, for at most `seconds`.

    `note_write` gets each path that the run has written to, also if the run is interrupted.
    """
    file = rootdir / file_of(test)
    if not file.exists():
        return RunEnding(problem=f"there is no {file_of(test)}")
    with ChildProcess(command, ChildMode.BACKGROUND) as child:
        child.write_instructions({"test": test, "watch_files": note_write is not None})
        arguments = [*pytest_args, f"--rootdir={rootdir}", str(file)]
        child.start(_PROGRAM, arguments, {"COVERAGE_FILE": str(child.folder / "coverage")})
        child.send_input("")
        try:
            child.wait(seconds)
        finally:
            if is_late := not child.has_ended():
                child.interrupt()
                child.wait(_SECONDS_FOR_TEARDOWN)
            sent = list(child.new_events())
            for name, *values in sent:
                if note_write and name == bisect_events.WROTE:
                    note_write(values[0])
        if is_late:
            return RunEnding(problem=f"the test was still running after {seconds:.0f} s")
        return _read_ending(child, sent)


def _read_ending(child: ChildProcess, sent: Sequence[Sequence[Any]]) -> RunEnding:
    running, outcomes = None, set()
    for name, *values in sent:
        if name == bisect_events.STARTED:
            running = values[0]
        elif name == bisect_events.FINISHED:
            running = None
        elif name == bisect_events.ENDED:
            attempt = Attempt.from_data(values[1])
            if attempt.failures:
                return RunEnding(attempt.failures, values[0])
            outcomes.add(attempt.outcome)
    if running is not None:
        crash = ChildProgress(child.folder, AttemptsBeforeCrash()).describe_crash(child.returncode)
        return RunEnding((crash,), running)
    if Outcome.PASSED in outcomes:
        return RunEnding()
    if outcomes:
        return RunEnding(problem="the test is skipped, or is marked as an expected failure")
    errors = [line.strip() for line in child.last_output() if re.search(r"(?i)error\b", line)]
    return RunEnding(problem=errors[-1] if errors else NOT_COLLECTED)
