"""Describe one attempt at a test: how it ended, and which failures it had.

The plugin builds an `Attempt` from pytest's reports, and the command builds one from a run record.
`verdicts` then judges the attempts. This module also decides whether a failure matches the `error`
field of a rule. The `to_data` and `from_data` methods convert to and from plain lists and dicts, so
that an xdist worker or a child process can send attempts to its parent.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_quarantine.core import selectors, signatures
from pytest_quarantine.core.values import StrEnum

# A test has this fingerprint if its parameters cannot be told from those of another test.
UNKNOWN_FINGERPRINT = "unknown"


class Outcome(StrEnum):
    """How an attempt ended, before any rule is applied."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"


class FailureKind(StrEnum):
    """The category of a failure, which limits the rules and retries that may tolerate it."""

    ORDINARY = "ordinary"
    # The process died while it ran the test.
    CRASH = "crash"
    # The test passed, although pytest's xfail marker or unittest's expectedFailure said that it
    # would fail. An `xfail` rule does not accept this as the failure that the rule expects.
    PASSED_UNEXPECTEDLY = "passed-unexpectedly"
    # No rule or retry may hide this failure, because it concerns more than the one test. Examples
    # are a usage error, `pytest.exit()`, and an error in the teardown of a module-scoped fixture.
    FINAL = "final"


class ErrorText(NamedTuple):
    """One description of a failure, in which the `error` field of a rule is searched for."""

    # The text is either `Type: message` or the source of a failed assertion.
    text: str
    # The module that defines the exception's type lets a rule say `requests.Timeout`.
    module: str = ""
    # This is true for a text such as "DID NOT RAISE KeyError". A rule for `KeyError` must not
    # match that text, because the failure is that no KeyError happened.
    not_raised: bool = False

    def matches(self, error: str) -> bool:
        """Return whether a rule's `error` occurs in this text. A `*` stands for any characters."""
        if self.not_raised and "raise" not in error.lower():
            return False
        if selectors.wildcard_matches(f"*{error}*", self.text):
            return True
        if self.module and error.startswith(f"{self.module}."):
            return selectors.wildcard_matches(f"{error}*", f"{self.module}.{self.text}")
        return False


class Failure(NamedTuple):
    """The failure of one phase of a test, or of one subtest."""

    # The phase is "collect", "setup", "call" or "teardown".
    phase: str
    # The error has the form `Type: message`.
    error: str
    traceback: str = ""
    kind: FailureKind = FailureKind.ORDINARY
    # If an assertion failed, this is the assertion's source code.
    statement: str = ""
    # If a subtest failed, this is the subtest's label, such as "n=1".
    subtest: str = ""
    # This shell command reproduces the failure.
    repro: str = ""
    # A failure may consist of several exceptions, such as the leaves of an exception group. Each
    # has one tuple here, with the texts of that exception, of its `raise ... from` causes and of
    # its failed assertion. If there are no leaves, rules are matched against `error` alone.
    leaves: tuple[tuple[ErrorText, ...], ...] = ()
    # This is a digest of the failed test's parameters, from `plugin.fingerprints`. It is empty if
    # the test's id says all there is to know.
    fingerprint: str = ""
    # Each leaf has one line here that identifies it. Use `signed`, which also works without them.
    signatures: tuple[str, ...] = ()
    # These are the installed packages in the traceback, as `name==version`, innermost first.
    packages: tuple[str, ...] = ()
    # This is the one of those packages that the exception comes from, if any.
    raised_by: str = ""

    def signed(self) -> tuple[str, ...]:
        """Return the signature of each exception, which exact patterns are matched against."""
        signed = self.signatures or (
            signatures.from_text(self.error, self.statement, self.traceback),
            *(signatures.from_text(error.text) for error, *_ in self.leaves[1:]),
        )
        subtest = signatures.in_subtest(self.subtest)
        return tuple(signature + subtest for signature in signed)

    def matches(self, error: str) -> bool:
        """Return whether a rule's `error` matches every exception in this failure.

        A known error must not hide an unknown one that was raised in the same exception group.
        """
        if error.startswith(signatures.EXACT):
            wanted = signatures.alternatives(error)
            return all(
                any(signatures.matches(each, signature) for each in wanted)
                for signature in self.signed()
            )
        leaves = self.leaves or ((ErrorText(self.error),),)
        return all(any(text.matches(error) for text in leaf) for leaf in leaves)

    def to_data(self) -> dict[str, Any]:
        return {
            "phase": self.phase,
            "error": self.error,
            "traceback": self.traceback,
            "kind": self.kind.value,
            "statement": self.statement,
            "subtest": self.subtest,
            "repro": self.repro,
            "leaves": [[list(text) for text in leaf] for leaf in self.leaves],
            "fingerprint": self.fingerprint,
            "signatures": list(self.signatures),
            "packages": list(self.packages),
            "raised_by": self.raised_by,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Failure:
        leaves = tuple(tuple(ErrorText(*text) for text in leaf) for leaf in data["leaves"])
        lists = {name: tuple(data[name]) for name in ("signatures", "packages")}
        return cls(**{**data, **lists, "kind": FailureKind(data["kind"]), "leaves": leaves})


@dataclass(frozen=True, slots=True)
class Attempt:
    """One run of a test, from its setup to its teardown, with any subtests.

    `outcome`, `duration`, `error` and `traceback` are public, through `pytest_quarantine_result`.
    """

    outcome: Outcome
    # The duration is in seconds.
    duration: float = 0.0
    failures: tuple[Failure, ...] = ()
    # A test or subtest "gives up" if it skips or calls `pytest.xfail()`, which does not show that
    # an earlier failure has gone away. These are the labels of the subtests that gave up. The empty
    # label stands for the test itself.
    gave_up: tuple[str, ...] = ()
    # This is true if the attempt ran alone in a new process.
    fresh: bool = False
    # A failed attempt started at this time, in seconds since 1970. It is 0 if that is not known.
    started: float = 0.0

    @property
    def error(self) -> str | None:
        """Return `Type: message` for the first failure, or None if nothing failed."""
        return self.failures[0].error if self.failures else None

    @property
    def traceback(self) -> str:
        """Return the tracebacks of all the attempt's failures as one text."""
        return "\n\n".join(failure.traceback for failure in self.failures)

    def has(self, kind: FailureKind) -> bool:
        """Return whether any of the attempt's failures is of this kind."""
        return any(failure.kind is kind for failure in self.failures)

    def to_data(self) -> list[Any]:
        failures = [failure.to_data() for failure in self.failures]
        gave_up = list(self.gave_up)
        return [self.outcome.value, self.duration, failures, gave_up, self.fresh, self.started]

    @classmethod
    def from_data(cls, data: list[Any]) -> Attempt:
        outcome, duration, failure_data, gave_up, fresh, started = data
        failures = tuple(map(Failure.from_data, failure_data))
        return cls(Outcome(outcome), duration, failures, tuple(gave_up), fresh, started)


def is_same_test(fingerprint: str, other: str) -> bool:
    """Return whether two fingerprints show that two processes mean the same test."""
    return fingerprint == other != UNKNOWN_FINGERPRINT


def mark_statement_end(statement: str) -> str:
    """Return the source of an assertion with a `;` appended, for matching against rules.

    A rule's `error` may match any part of a text, so `x == 10` also matches `x == 100`. With the
    mark, a rule can say `x == 10;` to match only the first.
    """
    return f"{statement};"


def distinct_failures(attempts: Iterable[Attempt]) -> list[Failure]:
    """Return the first failure for each combination of phase and exception type."""
    first_failures: dict[tuple[str, str], Failure] = {}
    for attempt in attempts:
        for failure in attempt.failures:
            exception_type = failure.error.partition(":")[0]
            first_failures.setdefault((failure.phase, exception_type), failure)
    return list(first_failures.values())


def tracebacks_of(attempts: Iterable[Attempt]) -> str:
    """Return the tracebacks of the attempts as one text, with one for each distinct failure."""
    failures = distinct_failures(attempts)
    return "\n\n".join(failure.traceback for failure in failures if failure.traceback)
