"""The line from a process that runs tests to the one that answers for the run."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pytest_quarantine.core.attempts import Attempt
from pytest_quarantine.core.text import plural
from pytest_quarantine.process.watch import Earlier

# The event by which a process asks for, or says that it wanted, one retry.
RETRY = "retry"


class Budget:
    """The retries that a run has left, so that an outage does not triple its length."""

    def __init__(self, total: int, warnings: list[str]) -> None:
        self.left = total
        self._warning = (
            f"the run's {plural(total, 'rerun')} ran out, and later failures were not retried; "
            "--quarantine-max-reruns sets the limit"
        )
        self._warnings = warnings

    def take(self) -> bool:
        if self.left > 0:
            self.left -= 1
            return True
        if self._warning not in self._warnings:
            self._warnings.append(self._warning)
        return False


class Link:
    """For a process that answers for itself, so that there is nobody to tell."""

    # The snapshot that came from the other end.
    packed = ""
    # Where to leave output that must outlive this process.
    folder: Path | None = None
    # Every test is to be driven, so that nothing of it is logged before its verdict.
    drives_all = False
    # This process makes one attempt at one test, for a trial in another.
    alone = False

    def __init__(self, budget: Budget | None = None, earlier: Earlier | None = None) -> None:
        self.budget = budget
        self.earlier = earlier or Earlier()
        self._pid = os.getpid()

    def tell(self, *event: Any) -> None:
        # A test's forked child may run on into our hooks.
        if os.getpid() == self._pid:
            self._send(list(event))

    def _send(self, event: list[Any]) -> None:
        return None

    def take_retry(self) -> bool:
        self.tell(RETRY)
        return self.budget is not None and self.budget.take()

    def earlier_attempts(self, test: str) -> list[Attempt]:
        return [Attempt.from_data(data) for data in self.earlier.tests.pop(test, ())]
