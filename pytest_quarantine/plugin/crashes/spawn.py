"""Start a child that behaves as this pytest does, and take in what it leaves."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Attempt, Failure, Outcome
from pytest_quarantine.plugin import reports, serialization
from pytest_quarantine.plugin.compat import pytest_internals, xdist_and_coverage
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.plugin.run_config import STARTUP
from pytest_quarantine.process import crashes
from pytest_quarantine.process.crashes import AttemptsBeforeCrash, ChildProgress
from pytest_quarantine.process.events import Event
from pytest_quarantine.process.launcher import ChildCommand, ChildProcess

# Chosen at start-up by the plugins that own them, and to be the same in every process.
_SEEDS = ("randomly_seed", "random_order_seed")
_CTRL_C_PATIENCE = 1
_TEARDOWN_PATIENCE = 60


class Spawner:
    def __init__(self, config: pytest.Config, packed_snapshot: str) -> None:
        self._config = config
        self._snapshot = packed_snapshot
        environ, sys_path = config.stash[STARTUP]
        # An unset seed cannot be recovered, and children must agree on the order of sets.
        seed = environ.get("PYTHONHASHSEED") or str(1 + int.from_bytes(os.urandom(3), "big"))
        given = config.invocation_params
        self._launch = ChildCommand(
            [str(word) for word in given.args],
            [plugin for plugin in given.plugins or () if isinstance(plugin, str)],
            given.dir,
            {**environ, "PYTHONHASHSEED": seed},
            sys_path,
        )

    @contextlib.contextmanager
    def child(
        self,
        tests: list[str] | None,
        options: Mapping[str, Any],
        *,
        alone: Path | None = None,
        retries: int = 0,
        earlier: AttemptsBeforeCrash | None = None,
    ) -> Iterator[ChildProcess]:
        """Run `tests`, or all. A child that runs one `alone` collects only that file."""
        folder = Path(tempfile.mkdtemp(prefix="pytest-quarantine-"))
        seeds = {name: getattr(self._config.option, name, None) for name in _SEEDS}
        # pytest empties a basetemp that it is given.
        temp = pytest_internals.base_temp(self._config)
        orders = {
            "snapshot": self._snapshot,
            "tests": tests,
            "alone": alone and str(alone),
            "retries": retries,
            "worker": getattr(self._config, "workerinput", None),
            "earlier": dataclasses.asdict(earlier or AttemptsBeforeCrash()),
            "options": {**seeds, "basetemp": temp and str(temp / folder.name[-8:]), **options},
        }
        launch = self._launch
        coverage_file = xdist_and_coverage.coverage_file(self._config)
        if coverage_file:
            # pytest-cov erases its data file when it starts.
            own = {"COVERAGE_FILE": str(folder / "coverage")}
            launch = launch._replace(environ={**launch.environ, **own})
        try:
            with contextlib.closing(
                ChildProcess(launch, folder, orders, quiet=bool(alone))
            ) as child:
                yield child
        finally:
            for number, path in enumerate(folder.glob("coverage*") if coverage_file else ()):
                if not path.name.endswith("-journal"):
                    shutil.move(path, f"{coverage_file}.{folder.name}.{number}")
            shutil.rmtree(folder, ignore_errors=True)


def wind_down(
    child: ChildProcess, handle: Callable[[Event], None], has_stopped: Callable[[], bool]
) -> None:
    """After Ctrl-C, let the child tear its fixtures down. A second Ctrl-C ends the wait."""
    # A terminal sends the signal to the child too, and a second would cut its teardown short.
    deadline = time.monotonic() + _CTRL_C_PATIENCE
    while child.returncode is None and not has_stopped() and time.monotonic() < deadline:
        for event in child.events(0.05):
            handle(event)
    if not has_stopped():
        child.interrupt()
    for event in child.events(_TEARDOWN_PATIENCE):
        handle(event)


def stop_like(session: pytest.Session, stopped: Event) -> BaseException:
    """Return the exception that stopped a child, as told by its `wire.STOPPED` event."""
    word, kind, message, code = stopped
    assert word == serialization.STOPPED
    if kind == "Interrupted":
        return session.Interrupted(message)
    return (
        KeyboardInterrupt() if kind == "KeyboardInterrupt" else pytest.exit.Exception(message, code)
    )


# FORMER MODULE: One attempt at a test, alone in a new process.


_ALONE = {
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "pyargs"), False),
    **dict.fromkeys(("stepwise", "stepwise_skip", "stepwise_reset"), False),
    "maxfail": 0,
}


def attempt_in_new_process(item: pytest.Item, spawner: Spawner) -> list[pytest.TestReport]:
    """Return the attempt's reports."""
    config = item.config
    test = plain_id(item.nodeid, config)
    heard: dict[str, Event] = {}
    with spawner.child([test], _ALONE, alone=item.path) as child:
        watch = ChildProgress(child.folder, AttemptsBeforeCrash())

        def handle(event: Event) -> None:
            watch.note(*event)
            heard[event[0]] = event

        try:
            for event in child.events():
                handle(event)
        except KeyboardInterrupt:
            wind_down(child, handle, lambda: serialization.STOPPED in heard)
            raise
        if serialization.STOPPED in heard and watch.test:
            raise stop_like(item.session, heard[serialization.STOPPED])
        finished = heard.get(serialization.FINISHED)
        if finished is None or finished[1] != child.returncode:
            return reports.standing_for(
                item, watch.attempt_ending_in(watch.crash(child.returncode))
            )
        packed = heard[serialization.REPORTS][2] if serialization.REPORTS in heard else []
        held = [serialization.unpack_report(config, data) for data in packed]
        if not held or (child.returncode and not any(map(reports.is_failure, held))):
            error = f"its new process ended with exit code {child.returncode}"
            text = crashes.tail(child.folder / crashes.TERMINAL) + crashes.tail(
                child.folder / crashes.DUMP
            )
            failure = Failure("setup", error, f"{error}\n{text}")
            return reports.standing_for(item, Attempt(Outcome.FAILED, failures=(failure,)))
    for report in held:
        report.nodeid = item.nodeid
        vars(report).pop(reports.RESULT, None)
        vars(report).pop(reports.WORKER, None)
    return held
