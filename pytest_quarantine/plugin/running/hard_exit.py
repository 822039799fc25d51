"""Keep `os._exit(0)` from ending a run green while we hold a test's reports back.

That call ends the process at once, so no hook can log the failure that led to a retry. A worker or
child has a parent that notices its death. A process without a parent uses `HardExitGuard`, which
replaces `os._exit` while a test with a rule or a failure is running.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from os import _exit, getpid
from typing import Any, NoReturn

import pytest


class HardExitGuard:
    """Makes `os._exit` print the failures that would be lost, and turns its 0 into 1."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._pid = getpid()
        # This is the id of the guarded test, and a function that returns its failures as text.
        self._guarded: tuple[str, Callable[[], str]] | None = None

        @wraps(_exit)
        def guarded_exit(status: int) -> NoReturn:
            self._exit(status)

        # A test may send `os._exit` to a process pool, and pickle finds a function by its module.
        guarded_exit.__module__ = "os"
        self._replacement: Any = guarded_exit

    def start(self, test: str, failures: Callable[[], str]) -> None:
        """Guard a test. If it has mocked `os._exit` itself, its mock stays."""
        self._guarded = (test, failures)
        if os._exit is _exit:
            os._exit = self._replacement

    def stop(self) -> None:
        self._guarded = None
        if os._exit is self._replacement:
            os._exit = _exit

    def _exit(self, status: int) -> NoReturn:
        # A process that the test has forked ends with `os._exit(0)` as a matter of course.
        if self._guarded is None or getpid() != self._pid:
            _exit(status)
        test, failures = self._guarded
        try:
            capture: Any = self._config.pluginmanager.get_plugin("capturemanager")
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                sys.stderr.write(
                    f"\n{failures()}\npytest-quarantine: os._exit({status}) ended the run in "
                    f"{test}, so the run has failed; to carry on after such an exit, give "
                    "--quarantine-survive-crashes\n"
                )
                sys.stderr.flush()
        finally:
            # Unix keeps only the lowest byte of the code, so 256 would also count as success.
            _exit(status if status % 256 else pytest.ExitCode.TESTS_FAILED)
