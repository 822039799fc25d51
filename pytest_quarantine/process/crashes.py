"""Work out which test a dead process was running, and describe its death as a failure.

A child process or xdist worker sends progress events while it runs, and keeps its output in files.
The parent passes the events to a `ChildProgress`. When the process dies, that object turns the
files into a `Failure`, and adds the failed attempt to an `AttemptsBeforeCrash` for the next
process.

Every pytest run imports this module for the event names, so it must stay quick to import.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from signal import Signals
from time import monotonic
from typing import Any

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome, is_same_test
from pytest_quarantine.core.text import clip
from pytest_quarantine.system import clock

# The progress events follow.
# A collector has started, and the value is its id. The value None means that it has finished.
COLLECTING = "collecting"
# Collection is over. The value maps the ids of tests to their fingerprints, if they have any.
FINGERPRINTS = "fingerprints"
# A test has started. The values are its id and its location.
STARTED = "started"
# A phase has ended. The values are its failures, and all output of the attempt so far.
PROGRESS = "progress"
# The value lists the failures of the running attempt that pytest has not made a report for yet.
UNREPORTED = "unreported"
# An attempt has ended and another will follow. The value is the attempt.
ATTEMPTED = "attempted"
# The value says whether a fixture with a scope wider than one test is being torn down.
WIDER = "wider"
# The test's last attempt is over, so a crash from now on is not the test's fault.
CONCLUDING = "concluding"

# The names of the output files in a process's folder follow.
# These two hold what pytest has captured in the phase that is running.
STDOUT = "stdout"
STDERR = "stderr"
# This holds the process's real stderr, where faulthandler writes its stack dump.
DUMP = "dump"
# This holds what pytest would have shown on the terminal, including pytest-timeout's report.
TERMINAL = "terminal"

_MAX_SECTION_LENGTH = 10_000
_MAX_BYTES_READ = 1 << 20
_TIMEOUT_BANNER = r"\++ Timeout \++\n"


class CaseTracker:
    """Notices if the cases of a test change when another process takes over from a dead one.

    Suppose that a process dies after it has run half of some shuffled cases. The next one has them
    in another order under the same ids, so it would run some of them twice and others never.
    """

    def __init__(self) -> None:
        self.reported: set[str] = set()
        # These are the fingerprints of the cases that a dead process has left for others.
        self._expected: dict[str, str] = {}
        # These tests ran with other parameters than the dead process had for them.
        self.changed: list[str] = []

    def expect_rest(self, begun: set[str], fingerprints: dict[str, str]) -> None:
        """Remember the other cases of each test that a dead process had begun."""
        functions = set(map(_without_case, begun))
        for test, fingerprint in fingerprints.items():
            is_left = test not in begun and test not in self.reported
            if is_left and _without_case(test) in functions:
                self._expected.setdefault(test, fingerprint)

    def check(self, test: str, fingerprint: str) -> None:
        """Note that a process has reported a test, which has this fingerprint there."""
        self.reported.add(test)
        if test in self._expected and not is_same_test(self._expected.pop(test), fingerprint):
            self.changed.append(test)


def _without_case(test: str) -> str:
    """Return what `test_a[x]` has in common with `test_a[y]`, or `test_1` with `test_2`."""
    path, _, names = test.partition("::")
    return f"{path}::{re.sub('[0-9]+', '', names.partition('[')[0])}"


class AttemptsBeforeCrash:
    """The attempts that dead processes made, by the id of the test or collector.

    The attempts are plain data, because they are sent to the process that carries on.
    """

    def __init__(
        self,
        tests: dict[str, list[Any]] | None = None,
        collectors: dict[str, list[Any]] | None = None,
    ) -> None:
        self.tests = {} if tests is None else tests
        self.collectors = {} if collectors is None else collectors
        # Only the parent uses this, so it is not sent.
        self.cases = CaseTracker()

    def to_data(self) -> dict[str, Any]:
        """Return the keyword arguments from which another process can build a copy."""
        return {"tests": dict(self.tests), "collectors": dict(self.collectors)}


class ChildProgress:
    """What one child process or xdist worker is doing, according to its progress events."""

    def __init__(self, folder: Path, earlier: AttemptsBeforeCrash) -> None:
        self.folder = folder
        self.earlier = earlier
        # This is the id of the test that has started and has not been reported yet.
        self.test: str | None = None
        self._collector: str | None = None
        self._attempts: list[Any] = []
        self._fingerprints: dict[str, str] = {}
        # This process has reported these tests, all of which have a fingerprint.
        self._reported_cases: set[str] = set()
        self._begin_attempt()

    def _begin_attempt(self) -> None:
        self._failures: list[Failure] = []
        self._unreported_failures: list[Failure] = []
        self._output: list[list[str]] = []
        self._in_wider_teardown = False
        self._concluding = False
        self._start_time = monotonic()

    def handle_event(self, name: str, *values: Any) -> None:
        """Update the state from a progress event. Events of other kinds are ignored."""
        if name == STARTED:
            test = self.test = values[0]
            self._attempts = list(self.earlier.tests.get(test, ()))
            self._begin_attempt()
        elif name == ATTEMPTED:
            self._attempts.append(values[0])
            self._begin_attempt()
        elif name == PROGRESS:
            failures, self._output = values
            self._failures += map(Failure.from_data, failures)
        elif name == UNREPORTED:
            self._unreported_failures = list(map(Failure.from_data, values[0]))
        elif name == FINGERPRINTS:
            self._fingerprints = values[0]
        elif name == COLLECTING:
            self._collector = values[0]
        elif name == WIDER:
            self._in_wider_teardown = values[0]
        elif name == CONCLUDING:
            self._concluding = True

    def mark_reported(self, test: str) -> None:
        """Forget a test whose result has arrived, so that a later crash is not blamed on it."""
        self.earlier.tests.pop(test, None)
        if fingerprint := self._fingerprints.get(test):
            self._reported_cases.add(test)
            self.earlier.cases.check(test, fingerprint)
        if self.test == test:
            self.test = None

    def describe_crash(self, returncode: int | None, dump_start: int = 0) -> Failure:
        """Return the failure that stands for the death of the process, with its last output.

        The first `dump_start` bytes of its stderr are left out, as too old to be about the crash.
        """
        phase = "collect" if self._collector else "call"
        earlier_output = self._output if self.test else []
        failure = _crash_failure(self.folder, returncode, phase, earlier_output, dump_start)
        failure = failure._replace(fingerprint=self._fingerprints.get(self.test or "", ""))
        if self._in_wider_teardown:
            return failure._replace(phase="teardown", kind=FailureKind.FINAL)
        return failure

    def attempt_ending_in(self, crash: Failure) -> Attempt:
        """Return the attempt that was running, with its failures so far and then the crash."""
        failures = (*self._failures, *self._unreported_failures, crash)
        duration = monotonic() - self._start_time
        return Attempt(Outcome.FAILED, duration, failures, started=clock.timestamp() - duration)

    def record_crash(self, crash: Failure) -> bool:
        """Add the crash to `earlier`, as an attempt of the running test or collector.

        Return False, and add nothing, if neither a test nor a collector was running.
        """
        attempt = self.attempt_ending_in(crash).to_data()
        if self._collector is not None:
            self.earlier.collectors.setdefault(self._collector, []).append(attempt)
        elif self.test is not None and not self._concluding:
            self.earlier.tests[self.test] = [*self._attempts, attempt]
            self.earlier.cases.expect_rest({self.test, *self._reported_cases}, self._fingerprints)
        else:
            return False
        return True


def describe_exit(returncode: int | None) -> str:
    """Return how a process ended, such as "exit 3" or "SIGSEGV".

    The code is None for an xdist worker whose exit we cannot see, as on another machine.
    """
    if returncode is None:
        return "the worker died"
    if returncode > 0xFFFF:  # This is a Windows status code, such as an access violation.
        return f"exit 0x{returncode:08X}"
    if returncode >= 0:
        return f"exit {returncode}"
    try:
        return Signals(-returncode).name
    except ValueError:
        return f"signal {-returncode}"


def tail(path: Path, start: int = 0, limit: int = _MAX_SECTION_LENGTH) -> str:
    """Return the last `limit` bytes after `start` of a file as text, or "" if it is unreadable."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, 2)
            file.seek(max(start, size - limit))
            return file.read(limit).decode("utf-8", "replace").replace("\r\n", "\n")
    except OSError:
        return ""


def _crash_failure(
    folder: Path,
    returncode: int | None,
    phase: str,
    earlier_output: Iterable[list[str]],
    dump_start: int,
) -> Failure:
    """Build a crash's failure from the output files in `folder`.

    `earlier_output` holds a title and a text for each section of the phases that had finished.
    """
    error = f"Crash: {describe_exit(returncode)}"
    hint = " (was it out of memory?)" if error.endswith("SIGKILL") else ""
    dump = clip(tail(folder / DUMP, dump_start, _MAX_BYTES_READ), _MAX_SECTION_LENGTH)
    sections = [
        ("Stack dump", dump),
        ("pytest-timeout", _timeout_report(folder)),
        *earlier_output,
        ("Captured stdout", tail(folder / STDOUT)),
        ("Captured stderr", tail(folder / STDERR)),
    ]
    parts = [f"{f' {title} ':-^60}\n{text.strip()}" for title, text in sections if text.strip()]
    return Failure(phase, error, "\n".join([error + hint, *parts]), FailureKind.CRASH)


def _timeout_report(folder: Path) -> str:
    """Return pytest-timeout's report if that plugin ended the process, and otherwise ""."""
    # pytest-timeout frames its report with two banners, and exits right after the second.
    terminal = tail(folder / TERMINAL, limit=_MAX_BYTES_READ)
    *pieces, after_last = re.split(_TIMEOUT_BANNER, terminal)
    if not pieces or after_last.strip():
        return ""
    return clip(pieces[-1], _MAX_SECTION_LENGTH)
