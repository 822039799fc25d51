"""Follow what a process says it is doing, so that its death can be charged to the right test."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_quarantine.core.attempts import Attempt, Failure, Kind, Outcome
from pytest_quarantine.process import remains

# The events. Each is sent as a list: this word, then its values.
COLLECTING = "collecting"  # A collector's id, or None when that is over.
STARTED = "started"  # A test's id.
PROGRESS = "progress"  # The new failures of the attempt that is running, and all its output.
ATTEMPTED = "attempted"  # An attempt that has ended, and is not the last.
WIDER = "wider"  # Whether a fixture wider than the test is being torn down.
CONCLUDING = "concluding"  # Nothing more of the test will run.


@dataclass
class Earlier:
    """Attempts that were made by processes that have died since, as plain data, by id."""

    tests: dict[str, list[Any]] = field(default_factory=dict)
    collectors: dict[str, list[Any]] = field(default_factory=dict)


class Watch:
    def __init__(self, folder: Path, earlier: Earlier) -> None:
        self.folder = folder
        self.earlier = earlier
        self.test: str | None = None
        self._collector: str | None = None
        self._attempts: list[Any] = []
        self._begin_attempt()

    def _begin_attempt(self) -> None:
        self._failures: list[Failure] = []
        self._output: list[list[str]] = []
        self._in_wider_teardown = False
        self._concluding = False
        self._began = time.monotonic()

    def note(self, word: str, *values: Any) -> None:
        if word == STARTED:
            self.test = values[0]
            self._attempts = list(self.earlier.tests.get(values[0], ()))
            self._begin_attempt()
        elif word == ATTEMPTED:
            self._attempts.append(values[0])
            self._begin_attempt()
        elif word == PROGRESS:
            self._failures += map(Failure.from_data, values[0])
            self._output = values[1]
        elif word == COLLECTING:
            self._collector = values[0]
        elif word == WIDER:
            self._in_wider_teardown = values[0]
        elif word == CONCLUDING:
            self._concluding = True

    def finished(self, test: str) -> None:
        """A test has been reported, and so can no longer be charged."""
        self.earlier.tests.pop(test, None)
        if self.test == test:
            self.test = None

    def crash(self, returncode: int | None, dump_from: int = 0) -> Failure:
        phase = "collect" if self._collector else "call"
        output = self._output if self.test else []
        failure = remains.crash(self.folder, returncode, phase, output, dump_from)
        if self._in_wider_teardown:
            return dataclasses.replace(failure, phase="teardown", kind=Kind.FINAL)
        return failure

    def attempt_ending_in(self, crash: Failure) -> Attempt:
        return Attempt(Outcome.FAILED, time.monotonic() - self._began, (*self._failures, crash))

    def charge(self, crash: Failure) -> bool:
        """Add the death to `earlier`. Return False if it came outside any test or import."""
        attempt = self.attempt_ending_in(crash).to_data()
        if self._collector is not None:
            self.earlier.collectors.setdefault(self._collector, []).append(attempt)
        elif self.test is not None and not self._concluding:
            self.earlier.tests[self.test] = [*self._attempts, attempt]
        else:
            return False
        return True
