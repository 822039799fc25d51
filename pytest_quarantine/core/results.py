"""The one value that says what became of a test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_quarantine.core import rules
from pytest_quarantine.core.attempts import Attempt, Failure
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.verdicts import Mode, Verdict


@dataclass(frozen=True, slots=True)
class Result:
    """A test's verdict with all its attempts. Every reporter reads this one value."""

    test: str
    verdict: Verdict
    attempts: tuple[Attempt, ...]
    # The rules that applied to the test, and the one among them that decided its verdict.
    rules: tuple[Rule, ...] = ()
    rule: Rule | None = None
    expired: tuple[Rule, ...] = ()
    # Which attempt pytest's reports show, and how many attempts the test was allowed.
    shown: int = 0
    allowed: int = 1
    repro: str = ""
    mode: Mode = Mode.RETRY
    worker: str = "main"

    @property
    def failure(self) -> Failure | None:
        """Return the failure to tell people about: the shown attempt's, or else the first."""
        for attempt in (self.attempts[self.shown], *self.attempts):
            if attempt.failures:
                return attempt.failures[0]
        return None

    def to_data(self) -> dict[str, Any]:
        return {
            "test": self.test,
            "verdict": self.verdict.value,
            "attempts": [attempt.to_data() for attempt in self.attempts],
            "rules": [rules.to_data(rule) for rule in self.rules],
            "rule": self.rule and rules.to_data(self.rule),
            "expired": [rules.to_data(rule) for rule in self.expired],
            "shown": self.shown,
            "allowed": self.allowed,
            "repro": self.repro,
            "mode": self.mode.value,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any], worker: str) -> Result:
        applied = tuple(map(rules.from_data, data["rules"]))
        is_applied = data["rule"] in data["rules"]
        parsed = {
            "verdict": Verdict(data["verdict"]),
            "mode": Mode(data["mode"]),
            "attempts": tuple(map(Attempt.from_data, data["attempts"])),
            "rules": applied,
            "rule": applied[data["rules"].index(data["rule"])]
            if is_applied
            else data["rule"] and rules.from_data(data["rule"]),
            "expired": tuple(map(rules.from_data, data["expired"])),
        }
        return cls(**{**data, **parsed, "worker": worker})
