"""Start a child that behaves like this pytest, and retry a test in such a child.

The supervisor uses `Spawner` to start its children. The retry loop calls `attempt_in_new_process`
for a fresh retry. That call comes in the middle of a run, when a fixture's mocks may be active, so
this module imports the functions that it needs by name.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from os import listdir, urandom
from pathlib import Path
from shutil import move
from time import monotonic
from typing import Any

import pytest

from pytest_quarantine.core.attempts import UNKNOWN_FINGERPRINT, Attempt, Failure, Outcome
from pytest_quarantine.plugin import reports, serialization
from pytest_quarantine.plugin.compat import child_processes, xdist_and_coverage
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.plugin.run_config import STARTUP
from pytest_quarantine.process import crashes
from pytest_quarantine.process.crashes import AttemptsBeforeCrash, ChildProgress
from pytest_quarantine.process.events import Event, has_lost_events
from pytest_quarantine.process.launcher import ChildCommand, ChildMode, ChildProcess

_CHILD_PROGRAM = "from pytest_quarantine.plugin.children.supervised import main; main()"
# multiprocessing uses the same private function to pass options such as `-O` to its children.
_PYTHON_OPTIONS = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
# pytest-randomly and pytest-random-order choose these at start-up. All children must share them.
_SEED_OPTIONS = ("randomly_seed", "random_order_seed")
# A fresh retry runs one given test, so the options that select tests or stop early are turned off.
_FRESH_RETRY_OPTIONS = {
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "pyargs"), False),
    **dict.fromkeys(("stepwise", "stepwise_skip", "stepwise_reset"), False),
    "maxfail": 0,
}
_COVERAGE_FILE = "coverage"
_SECONDS_TO_NOTICE_CTRL_C = 1
_SECONDS_FOR_TEARDOWN = 60


def startup_command(config: pytest.Config) -> ChildCommand:
    """Return the Python, folder, variables and `sys.path` that this pytest started with."""
    environ, sys_path = config.stash[STARTUP]
    folder = config.invocation_params.dir
    return ChildCommand(folder, environ, sys_path, python_options=_PYTHON_OPTIONS)


def seed_options(config: pytest.Config) -> dict[str, Any]:
    """Return the options that make a child shuffle its tests as this pytest does."""
    return {name: getattr(config.option, name, None) for name in _SEED_OPTIONS}


class Spawner:
    """Starts children with the arguments, folder and environment that this pytest started with."""

    def __init__(self, config: pytest.Config, packed_run_config: str) -> None:
        self._config = config
        self._packed_run_config = packed_run_config
        self._argv = list(sys.argv)
        command = startup_command(config)
        # All children must iterate over sets in the same order, or they could collect different
        # tests. Python does not reveal a hash seed that it chose itself, so we choose one for them.
        seed = command.environ.get("PYTHONHASHSEED") or str(1 + int.from_bytes(urandom(3), "big"))
        self._command = command._replace(environ={**command.environ, "PYTHONHASHSEED": seed})

    @contextlib.contextmanager
    def child(
        self,
        tests: list[str] | None,
        options: Mapping[str, Any],
        *,
        only_file: Path | None = None,
        fingerprint: str = "",
        retries_left: int = 0,
        earlier: AttemptsBeforeCrash | None = None,
    ) -> Iterator[ChildProcess]:
        """Start a child, and on leaving the block kill it and keep its coverage data.

        `serialization.ChildInstructions` describes the arguments.
        """
        config, invocation = self._config, self._config.invocation_params
        mode = ChildMode.QUIET if only_file else ChildMode.SUPERVISED
        coverage_file = xdist_and_coverage.coverage_file(config)
        seeds = seed_options(config)
        with ChildProcess(self._command, mode) as child:
            instructions = serialization.ChildInstructions(
                pytest_args=[str(argument) for argument in invocation.args],
                plugin_names=[name for name in invocation.plugins or () if isinstance(name, str)],
                argv=self._argv,
                run_config=self._packed_run_config,
                tests=tests,
                only_file=str(only_file) if only_file else None,
                fingerprint=fingerprint,
                options={**seeds, "basetemp": self._base_temp_for(child), **options},
                retries_left=retries_left,
                earlier_attempts=(earlier or AttemptsBeforeCrash()).to_data(),
                worker_input=getattr(config, "workerinput", None),
            )
            child.write_instructions(instructions._asdict())
            variables = {}
            if coverage_file:
                # pytest-cov erases its data file when it starts, so the child must not share ours.
                variables["COVERAGE_FILE"] = str(child.folder / _COVERAGE_FILE)
            child.start(_CHILD_PROGRAM, variables=variables)
            try:
                yield child
            finally:
                child.kill()
                if coverage_file:
                    _keep_coverage_data(child.folder, coverage_file)

    def _base_temp_for(self, child: ChildProcess) -> str | None:
        """Return the folder for a child's `tmp_path`s, or None to let the child choose one.

        It is a subfolder of ours, because pytest empties the base folder that it is given.
        """
        try:
            ours = child_processes.base_temp(self._config)
        except Exception:  # pytest may be creating the folder now, through a fixture's mocks.
            return None
        return str(ours / child.folder.name[-8:]) if ours else None


def attempt_in_new_process(
    item: pytest.Item, fingerprint: str, spawner: Spawner
) -> list[pytest.TestReport] | None:
    """Run one attempt of a test alone in a child process, and return its reports.

    Return None if the child has no case with this fingerprint, since no other case may stand in.

    If the child crashes or never reports the test, the reports describe that as a failure. If
    Ctrl-C or `pytest.exit` stops the test, the same exception is raised here. The child and its
    folder are gone when this function returns or raises.
    """
    if fingerprint == UNKNOWN_FINGERPRINT:
        return None
    test = plain_id(item.nodeid, item.config)
    last_events: dict[str, Event] = {}
    with spawner.child(
        [test], _FRESH_RETRY_OPTIONS, only_file=item.path, fingerprint=fingerprint
    ) as child:
        progress = ChildProgress(child.folder, AttemptsBeforeCrash())

        def handle_event(event: Event) -> None:
            progress.handle_event(*event)
            last_events[event[0]] = event

        try:
            for event in child.events():
                handle_event(event)
        except KeyboardInterrupt:
            wait_for_teardown(child, handle_event, lambda: serialization.STOPPED in last_events)
            raise
        if serialization.STOPPED in last_events and progress.test:
            raise exception_that_stopped(item.session, last_events[serialization.STOPPED])
        if serialization.OTHER_CASES in last_events:
            return None
        if not ended_normally(child, last_events.get(serialization.FINISHED)):
            raise_if_events_were_lost(child)
            crash = progress.describe_crash(child.returncode)
            return reports.standing_for(item, progress.attempt_ending_in(crash))
        received = _unpack_reports(item, last_events.get(serialization.REPORTS))
        if not received or (child.returncode and not any(map(reports.is_failure, received))):
            return reports.standing_for(item, _unexplained_failure(child))
    return received


def ended_normally(child: ChildProcess, finished: Event | None) -> bool:
    """Return whether a child finished its session, and then exited with the code it announced.

    `finished` is the child's FINISHED event, if it sent one. A different exit code means that the
    child died later, for example while Python was shutting down.
    """
    if finished is None:
        return False
    _name, announced_code, _shouldfail = finished
    return bool(announced_code == child.returncode)


def raise_if_events_were_lost(child: ChildProcess) -> None:
    """Raise OSError if a child could not write all its events. They may have held a failure."""
    if has_lost_events(child.folder):
        raise OSError(f"the child could not write to {child.folder.parent}; is the disk full?")


def wait_for_teardown(
    child: ChildProcess, handle_event: Callable[[Event], None], has_stopped: Callable[[], bool]
) -> None:
    """After Ctrl-C, wait while the child tears its fixtures down. A second Ctrl-C ends this."""
    # A terminal sends Ctrl-C to the child as well, and a second signal would cut its teardown
    # short. We therefore interrupt the child only if it does not stop by itself.
    deadline = monotonic() + _SECONDS_TO_NOTICE_CTRL_C
    while child.returncode is None and not has_stopped() and monotonic() < deadline:
        for event in child.events(0.05):
            handle_event(event)
    if not has_stopped():
        child.interrupt()
    for event in child.events(_SECONDS_FOR_TEARDOWN):
        handle_event(event)


def exception_that_stopped(session: pytest.Session, stopped: Event) -> BaseException:
    """Rebuild the exception that stopped a child's session, from its STOPPED event."""
    _name, class_name, message, exit_code = stopped
    if class_name == "Interrupted":
        return session.Interrupted(message)
    if class_name == "KeyboardInterrupt":
        return KeyboardInterrupt()
    return pytest.exit.Exception(message, exit_code)


def _unpack_reports(item: pytest.Item, event: Event | None) -> list[pytest.TestReport]:
    """Return the reports in a child's REPORTS event, as if this process had made them."""
    if event is None:
        return []
    _name, _test, packed = event
    unpacked = [serialization.unpack_report(item.config, data) for data in packed]
    for report in unpacked:
        report.nodeid = item.nodeid
        # The child saw only one attempt. This process decides the result from all of them.
        vars(report).pop(reports.RESULT, None)
        vars(report).pop(reports.WORKER, None)
    return unpacked


def _unexplained_failure(child: ChildProcess) -> Attempt:
    """Return a failed attempt for a child that did not run the test, or that failed without it."""
    error = f"its new process ended with exit code {child.returncode}"
    terminal = crashes.tail(child.folder / crashes.TERMINAL)
    dump = crashes.tail(child.folder / crashes.DUMP)
    failure = Failure("setup", error, f"{error}\n{terminal}{dump}")
    return Attempt(Outcome.FAILED, failures=(failure,))


def _keep_coverage_data(folder: Path, coverage_file: Path) -> None:
    """Move a child's coverage data beside our own file, where pytest-cov will combine them."""
    for number, name in enumerate(listdir(folder)):  # noqa: PTH208 (`os.listdir` may be mocked)
        # A "-journal" file is SQLite's record of an unfinished write, and not a data file.
        if name.startswith(_COVERAGE_FILE) and not name.endswith("-journal"):
            move(folder / name, f"{coverage_file}.{folder.name}.{number}")
