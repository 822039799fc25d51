"""What the policy is given to change, and what it decides."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_quarantine.core.policy.findings import Flakiness, Streak, is_covered
from pytest_quarantine.core.policy.past import History, Observation
from pytest_quarantine.core.policy.release import Standing
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.words import Word


class Entry(NamedTuple):
    """An issue, or a `[[rule]]`. Its rules differ only in their test, and each has an action."""

    key: int
    rules: tuple[Rule, ...]
    # When a person asked for it, if that is known.
    since: float = 0.0
    # When it was closed, and whether as not planned.
    closed: float | None = None
    declined: bool = False


class Change(Word):
    OPEN = "open"
    REOPEN = "reopen"
    CHANGE = "change"
    RELEASE = "release"


class Step(NamedTuple):
    change: Change
    # None for one that is to be opened.
    entry: Entry | None
    # What the entry holds afterwards, or what it held if it is released.
    rules: tuple[Rule, ...]
    evidence: tuple[str, ...]
    # For each test, the flakes that led to it.
    flakiness: tuple[tuple[str, Flakiness], ...] = ()

    def covers(self, history: History, seen: Observation) -> bool:
        return is_covered(history, seen, self.rules[0].error)


class Review(NamedTuple):
    """How the tests of an open entry are doing."""

    tests: tuple[str, ...]
    flakiness: Flakiness
    standing: Standing
    streaks: tuple[Streak, ...]


@dataclass
class Decision:
    steps: list[Step] = field(default_factory=list)
    # Some test is flaky enough for a rule, so closed entries bear on the steps.
    has_candidates: bool = False
    # Of every test that is broken, whether or not a rule names it.
    broken: list[Streak] = field(default_factory=list)
    # What was left undone, and why.
    notes: list[str] = field(default_factory=list)
