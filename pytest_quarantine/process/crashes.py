"""The files in which a process leaves its output, and the failure that they add up to."""

from __future__ import annotations

import dataclasses
import re
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.text import clip

# What pytest had captured in the phase that was running.
STDOUT = "stdout"
STDERR = "stderr"
# The process's own stderr, where faulthandler writes.
DUMP = "dump"
# What pytest would have shown on its terminal, where pytest-timeout writes.
TERMINAL = "terminal"

_LONGEST = 10_000
_TIMEOUT_BANNER = re.compile(r"\++ Timeout \++\n")


def tail(path: Path, start: int = 0, limit: int = _LONGEST) -> str:
    """Return the end of a file, or "" if there is none."""
    try:
        with path.open("rb") as file:
            file.seek(max(start, file.seek(0, 2) - limit))
            return file.read(limit).decode("utf-8", "replace").replace("\r\n", "\n")
    except OSError:
        return ""


def describe_exit(returncode: int | None) -> str:
    if returncode is None:
        return "the worker died"
    if returncode > 0xFFFF:  # A Windows status, such as an access violation.
        return f"exit 0x{returncode:08X}"
    if returncode >= 0:
        return f"exit {returncode}"
    try:
        return signal.Signals(-returncode).name
    except ValueError:
        return f"signal {-returncode}"


def describe_crash(
    folder: Path, returncode: int | None, phase: str, earlier: Iterable[list[str]], dump_from: int
) -> Failure:
    """Describe a death. `earlier` is the output of the test's finished phases, by title."""
    error = f"Crash: {describe_exit(returncode)}"
    hint = " (was it out of memory?)" if error.endswith("SIGKILL") else ""
    dump = clip(tail(folder / DUMP, dump_from, 1 << 20), _LONGEST)
    sections = [
        ("Stack dump", dump),
        ("pytest-timeout", _timeout_report(folder)),
        *earlier,
        ("Captured stdout", tail(folder / STDOUT)),
        ("Captured stderr", tail(folder / STDERR)),
    ]
    parts = [f"{f' {title} ':-^60}\n{text.strip()}" for title, text in sections if text.strip()]
    return Failure(phase, error, "\n".join([error + hint, *parts]), FailureKind.CRASH)


def _timeout_report(folder: Path) -> str:
    # pytest-timeout frames its report with two banners, and exits right after the second.
    *pieces, after = _TIMEOUT_BANNER.split(tail(folder / TERMINAL, limit=1 << 20))
    return clip(pieces[-1], _LONGEST) if pieces and not after.strip() else ""


# FORMER MODULE: Follow what a process says it is doing, so that its death can be charged to the right test.


# The events. Each is sent as a list: this word, then its values.
COLLECTING = "collecting"  # A collector's id, or None when that is over.
STARTED = "started"  # A test's id.
PROGRESS = "progress"  # The new failures of the attempt that is running, and all its output.
ATTEMPTED = "attempted"  # An attempt that has ended, and is not the last.
WIDER = "wider"  # Whether a fixture wider than the test is being torn down.
CONCLUDING = "concluding"  # Nothing more of the test will run.


@dataclass
class AttemptsBeforeCrash:
    """Attempts that were made by processes that have died since, as plain data, by id."""

    tests: dict[str, list[Any]] = field(default_factory=dict)
    collectors: dict[str, list[Any]] = field(default_factory=dict)


class ChildProgress:
    def __init__(self, folder: Path, earlier: AttemptsBeforeCrash) -> None:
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
        failure = describe_crash(self.folder, returncode, phase, output, dump_from)
        if self._in_wider_teardown:
            return dataclasses.replace(failure, phase="teardown", kind=FailureKind.FINAL)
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
