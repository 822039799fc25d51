"""From a test's rules and attempts to its verdict: every decision that can turn a run green."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_quarantine.core import matching, rules
from pytest_quarantine.core.attempts import Attempt, Failure, Kind, Outcome
from pytest_quarantine.core.rules import DEFAULT_RERUNS, Action, Rule, Word


class Verdict(Word):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    MUTED = "muted"
    FLAKY = "flaky"
    UNEXPECTED_SUCCESS = "unexpected-success"

    @property
    def fails_run(self) -> bool:
        return self in (Verdict.FAILED, Verdict.UNEXPECTED_SUCCESS)


class Judgement(NamedTuple):
    verdict: Verdict
    # The rule that brought it about.
    rule: Rule | None = None
    # Which attempt's reports stand for the test.
    shown: int = 0


@dataclass(frozen=True, slots=True)
class Plan:
    """What is to be done with one test."""

    rules: tuple[Rule, ...] = ()
    # Rules that would apply had they not expired. They change nothing but the summary.
    expired: tuple[Rule, ...] = ()
    reruns: int = 0

    def with_action(self, action: Action) -> list[Rule]:
        return [rule for rule in self.rules if rule.action == action]

    @property
    def skipped_by(self) -> Rule | None:
        return next(iter(self.with_action(Action.SKIP)), None)

    @property
    def intervenes(self) -> bool:
        """Say whether running the test could end otherwise than it would in plain pytest."""
        return bool(self.reruns or self.rules) and self.skipped_by is None

    def judge(self, attempt: Attempt) -> Judgement:
        """Return the verdict that one attempt would get if there were no other."""
        if attempt.failures:
            return self._judge_failure(attempt)
        if attempt.outcome is Outcome.PASSED and self.rules:
            expected = self.with_action(Action.XFAIL)
            if expected and not self.with_action(Action.MUTE):
                return Judgement(Verdict.UNEXPECTED_SUCCESS, expected[0])
        return Judgement(Verdict(attempt.outcome.value))

    def _judge_failure(self, attempt: Attempt) -> Judgement:
        if not attempt.has(Kind.FINAL):
            for rule in self.with_action(Action.MUTE):
                if _covers(rule, attempt):
                    return Judgement(Verdict.MUTED, rule)
            for rule in self.with_action(Action.XFAIL):
                if _covers(rule, attempt) and not attempt.has(Kind.PASSED_UNEXPECTEDLY):
                    return Judgement(Verdict.XFAILED, rule)
        return Judgement(Verdict.FAILED)

    def retries_for(self, attempt: Attempt) -> int:
        """Return how many retries a test gets whose latest failure is this one."""
        granted = [
            DEFAULT_RERUNS if rule.reruns is None else rule.reruns
            for rule in self.with_action(Action.RERUN)
            if _covers(rule, attempt)
        ]
        return max([self.reruns, *granted])

    def wants_retry(self, attempts: Sequence[Attempt]) -> bool:
        verdict, _, shown = self.conclude(attempts)
        if not verdict.fails_run or attempts[-1].has(Kind.FINAL):
            return False
        return len(attempts) <= self.retries_for(attempts[shown])

    def conclude(self, attempts: Sequence[Attempt]) -> Judgement:
        """Return the verdict on a test that made these attempts."""
        judged = [self.judge(attempt)._replace(shown=n) for n, attempt in enumerate(attempts)]
        bad = [judgement for judgement in judged if judgement.verdict.fails_run]
        if not bad:
            return judged[-1]
        if _clears(judged[-1], attempts):
            retried = [r for r in self.with_action(Action.RERUN) if _covers(r, attempts[0])]
            return judged[-1]._replace(
                verdict=Verdict.FLAKY, rule=retried[0] if retried else judged[-1].rule
            )
        # Nobody is told to remove an expected failure that also failed for real.
        real = [judgement for judgement in bad if judgement.verdict is Verdict.FAILED]
        return (real or bad)[-1]


def _covers(rule: Rule, attempt: Attempt) -> bool:
    if rule.error is None:
        return True
    return bool(attempt.failures) and all(f.matches(rule.error) for f in attempt.failures)


def _clears(last: Judgement, attempts: Sequence[Attempt]) -> bool:
    """Say whether the last attempt had the test's expected outcome, in all that failed before."""
    if last.verdict not in (Verdict.PASSED, Verdict.XFAILED):
        return False
    if any(attempt.has(Kind.FINAL) for attempt in attempts):
        return False
    failed = {failure.subtest for attempt in attempts for failure in attempt.failures}
    return failed.union([""]).isdisjoint(attempts[-1].gave_up)


def judge_collection(active: Sequence[Rule], path: str, failure: Failure) -> Judgement:
    """Return the verdict on a file or folder that could not be collected.

    `active` are the rules that cover all of it. Without an `error`, only one that names
    it outright counts: a rule for a folder must not hide every broken import below.
    """
    direct = [rule for rule in active if rule.error or matching.names_exactly(rule, path)]
    return Plan(tuple(direct)).judge(Attempt(Outcome.FAILED, failures=(failure,)))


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
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any], worker: str) -> Result:
        parsed = {
            "verdict": Verdict(data["verdict"]),
            "attempts": tuple(map(Attempt.from_data, data["attempts"])),
            "rules": tuple(map(rules.from_data, data["rules"])),
            "rule": data["rule"] and rules.from_data(data["rule"]),
            "expired": tuple(map(rules.from_data, data["expired"])),
        }
        return cls(**{**data, **parsed, "worker": worker})
