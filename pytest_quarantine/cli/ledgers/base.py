"""What `sync` asks of its target."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import NamedTuple

from pytest_quarantine.core.policy.numbers import Policy
from pytest_quarantine.core.policy.steps import Entry, Step
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.history.loading import Loaded


class Done(NamedTuple):
    """One write, made or planned."""

    word: str
    place: str
    rules: tuple[Rule, ...]
    evidence: tuple[str, ...]


class Ledger(abc.ABC):
    def __init__(self, name: str, policy: Policy | None = None) -> None:
        self.name = name
        self.policy = policy
        self.notes: list[str] = []
        self.errors: list[str] = []

    @abc.abstractmethod
    def entries(self) -> list[Entry]: ...

    def closed_entries(self) -> list[Entry]:
        return []

    @abc.abstractmethod
    def holds(self, rule: Rule) -> bool:
        """Say whether one of the project's rules came from here."""

    @abc.abstractmethod
    def carry_out(self, steps: Sequence[Step], loaded: Loaded, for_real: bool) -> list[Done]: ...
