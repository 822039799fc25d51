"""The link from a process that runs tests to the parent process that reports them.

An xdist worker or a supervised child may die at any moment. So it tells its parent what it is
running and what has failed so far, and the parent can then blame the death on the right test. It
also asks the parent before each retry, because all processes share one budget of retries.
"""

from __future__ import annotations

from os import getpid
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Attempt
from pytest_quarantine.core.text import plural
from pytest_quarantine.process.crashes import FINGERPRINTS, AttemptsBeforeCrash

# A process sends this event when it wants to retry a test.
RETRY = "retry"


class RetryBudget:
    """The retries that a run has left. The limit keeps an outage from tripling the run's length."""

    def __init__(self, total: int, warnings: list[str]) -> None:
        self.left = total
        self._warning = (
            f"the run's {plural(total, 'rerun')} ran out, and later failures were not retried; "
            "--quarantine-max-reruns sets the limit"
        )
        self._warnings = warnings

    def take(self) -> bool:
        """Use up one retry. If none is left, warn and return False."""
        if self.left > 0:
            self.left -= 1
            return True
        if self._warning not in self._warnings:
            self._warnings.append(self._warning)
        return False


class ParentLink:
    """What a process that runs tests can ask of its parent, and tell it.

    This base class serves a process that has no parent, and so it sends nothing. The subclasses are
    `ChildLink` for a child that we started, and `WorkerLink` for an xdist worker.
    """

    # This is the `RunConfig` that the parent sent, as text.
    packed = ""
    # Output that is written to this folder can still be read after the process has died.
    folder: Path | None = None
    # If this is true, we run every test ourselves, so that none is logged before it has a verdict.
    drives_all = False
    # If this is true, the process makes one attempt at each of its tests, which the parent judges.
    alone = False

    def __init__(
        self, budget: RetryBudget | None = None, earlier: AttemptsBeforeCrash | None = None
    ) -> None:
        self.budget = budget
        self.earlier = earlier or AttemptsBeforeCrash()
        self._pid = getpid()

    def tell(self, *event: Any) -> None:
        """Send an event, which is its name followed by its values."""
        # If a test forks and its child does not exit, that child runs on into our hooks. It must
        # not speak for this process.
        if getpid() == self._pid:
            self._send(list(event))

    def _send(self, event: list[Any]) -> None:
        return None

    def send_fingerprints(self, fingerprints: dict[str, str]) -> None:
        if fingerprints:
            self.tell(FINGERPRINTS, fingerprints)

    def take_retry(self) -> bool:
        """Ask for one retry from the run's budget, and say whether it was granted."""
        self.tell(RETRY)
        return self.budget is not None and self.budget.take()

    def earlier_attempts(self, test: str) -> list[Attempt]:
        """Return, and forget, the attempts at this test that dead processes have made."""
        return [Attempt.from_data(data) for data in self.earlier.tests.pop(test, ())]


# A child that we start stores its link here, before the session begins.
CHILD_LINK = pytest.StashKey[ParentLink]()
