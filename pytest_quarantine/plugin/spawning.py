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

from pytest_quarantine.plugin import compat, neighbours, wire
from pytest_quarantine.plugin.keys import STARTUP
from pytest_quarantine.process.child import Child, Launch
from pytest_quarantine.process.journal import Event
from pytest_quarantine.process.watch import Earlier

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
        self._launch = Launch(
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
        earlier: Earlier | None = None,
    ) -> Iterator[Child]:
        """Run `tests`, or all. A child that runs one `alone` collects only that file."""
        folder = Path(tempfile.mkdtemp(prefix="pytest-quarantine-"))
        seeds = {name: getattr(self._config.option, name, None) for name in _SEEDS}
        # pytest empties a basetemp that it is given.
        temp = compat.base_temp(self._config)
        orders = {
            "snapshot": self._snapshot,
            "tests": tests,
            "alone": alone and str(alone),
            "retries": retries,
            "worker": getattr(self._config, "workerinput", None),
            "earlier": dataclasses.asdict(earlier or Earlier()),
            "options": {**seeds, "basetemp": temp and str(temp / folder.name[-8:]), **options},
        }
        launch = self._launch
        coverage_file = neighbours.coverage_file(self._config)
        if coverage_file:
            # pytest-cov erases its data file when it starts.
            own = {"COVERAGE_FILE": str(folder / "coverage")}
            launch = launch._replace(environ={**launch.environ, **own})
        try:
            with contextlib.closing(Child(launch, folder, orders, quiet=bool(alone))) as child:
                yield child
        finally:
            for number, path in enumerate(folder.glob("coverage*") if coverage_file else ()):
                if not path.name.endswith("-journal"):
                    shutil.move(path, f"{coverage_file}.{folder.name}.{number}")
            shutil.rmtree(folder, ignore_errors=True)


def wind_down(
    child: Child, handle: Callable[[Event], None], has_stopped: Callable[[], bool]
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
    assert word == wire.STOPPED
    if kind == "Interrupted":
        return session.Interrupted(message)
    return (
        KeyboardInterrupt() if kind == "KeyboardInterrupt" else pytest.exit.Exception(message, code)
    )
