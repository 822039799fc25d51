"""What happened when a test ran once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from pytest_quarantine.core import selectors
from pytest_quarantine.core.values import StrEnum


class Outcome(StrEnum):
    """How an attempt ended, before any rule is applied."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"


class FailureKind(StrEnum):
    """What sort of failure this is, which decides what may shield it."""

    ORDINARY = "ordinary"
    CRASH = "crash"
    # A test that pytest's own xfail marker, or unittest's expectedFailure, said would fail.
    PASSED_UNEXPECTEDLY = "passed-unexpectedly"
    # Not the test's own: a wider fixture's teardown, a usage error, an attempt to stop the run.
    FINAL = "final"


class ErrorText(NamedTuple):
    """One text that a rule's `error` is held against."""

    text: str
    # The module of the exception's type, for errors written as pytest prints them.
    module: str = ""
    # It names an exception that failed to happen, which is the opposite of that exception.
    not_raised: bool = False

    def fits(self, error: str) -> bool:
        if self.not_raised and "raise" not in error.lower():
            return False
        return selectors.wildcard_matches(f"*{error}*", self.text) or (
            bool(self.module)
            and error.startswith(f"{self.module}.")
            and selectors.wildcard_matches(f"{error}*", f"{self.module}.{self.text}")
        )


def mark_statement_end(statement: str) -> str:
    """Return a statement with its end marked, so that `x == 10;` is not found in `x == 100;`."""
    return f"{statement};"


@dataclass(frozen=True, slots=True)
class Failure:
    """One failed phase or subtest."""

    phase: str
    # `Type: message`.
    error: str
    traceback: str = ""
    kind: FailureKind = FailureKind.ORDINARY
    # For a failed assertion, its source.
    statement: str = ""
    subtest: str = ""
    repro: str = ""
    # For each leaf of an exception group, or for the one exception: its text, its explicit
    # causes' and its failing statement. Empty if `error` is all there is.
    leaves: tuple[tuple[ErrorText, ...], ...] = ()

    def matches(self, error: str) -> bool:
        leaves = self.leaves or ((ErrorText(self.error),),)
        return all(any(text.fits(error) for text in leaf) for leaf in leaves)

    def to_data(self) -> dict[str, Any]:
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        leaves = [[list(text) for text in leaf] for leaf in self.leaves]
        return {**data, "kind": self.kind.value, "leaves": leaves}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Failure:
        leaves = tuple(tuple(ErrorText(*text) for text in leaf) for leaf in data["leaves"])
        return cls(**{**data, "kind": FailureKind(data["kind"]), "leaves": leaves})


@dataclass(frozen=True, slots=True)
class Attempt:
    """One run of a test: its setup, call, subtests and teardown."""

    outcome: Outcome
    duration: float = 0.0
    failures: tuple[Failure, ...] = ()
    # The subtests that skipped or called pytest.xfail(); "" stands for the test itself.
    gave_up: tuple[str, ...] = ()
    # It ran alone, in a new process.
    fresh: bool = False

    @property
    def error(self) -> str | None:
        return self.failures[0].error if self.failures else None

    @property
    def traceback(self) -> str:
        return "\n\n".join(failure.traceback for failure in self.failures)

    def has(self, kind: FailureKind) -> bool:
        return any(failure.kind is kind for failure in self.failures)

    def to_data(self) -> list[Any]:
        failures = [failure.to_data() for failure in self.failures]
        return [self.outcome.value, self.duration, failures, list(self.gave_up), self.fresh]

    @classmethod
    def from_data(cls, data: list[Any]) -> Attempt:
        outcome, duration, failures, gave_up, fresh = data
        found = tuple(map(Failure.from_data, failures))
        return cls(Outcome(outcome), duration, found, tuple(gave_up), fresh)


def distinct_failures(attempts: Iterable[Attempt]) -> list[Failure]:
    """Return the first failure of each type and phase."""
    found: dict[tuple[str, str], Failure] = {}
    for failure in (failure for attempt in attempts for failure in attempt.failures):
        found.setdefault((failure.phase, failure.error.partition(":")[0]), failure)
    return list(found.values())


def tracebacks_of(attempts: Iterable[Attempt]) -> str:
    return "\n\n".join(filter(None, (each.traceback for each in distinct_failures(attempts))))
