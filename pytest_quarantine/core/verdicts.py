"""From a test's rules and attempts to its verdict: every decision that can turn a run green."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_quarantine.core import matching, rules
from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.rules import DEFAULT_RERUNS, Rule
from pytest_quarantine.core.values import Action, StrEnum


class Verdict(StrEnum):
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

    @property
    def is_noteworthy(self) -> bool:
        """Say whether something went wrong that nobody had foretold, tolerated or not."""
        return self.fails_run or self in (Verdict.MUTED, Verdict.FLAKY)


class Mode(StrEnum):
    """Why a test is run more than once."""

    RETRY = "retry"
    # Every one of its runs must go as expected.
    STRESS = "stress"
    # Its runs are only counted.
    PROBE = "probe"
    # It is claimed to be fixed: stressed, and with no rule to shield it.
    PROVE = "prove"


class NextAttempt(StrEnum):
    DONE = "done"
    # Another attempt in this process, or alone in a new one.
    HERE = "here"
    FRESH = "fresh"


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
    fresh_reruns: int = 0
    mode: Mode = Mode.RETRY
    # How often it is stressed or probed.
    repeats: int = 0
    # How many attempts must pass; more than one only for `flaky(min_passes=...)`.
    min_passes: int = 1

    def with_action(self, action: Action) -> list[Rule]:
        return [rule for rule in self.rules if rule.action == action]

    @property
    def skipped_by(self) -> Rule | None:
        if self.mode is Mode.PROBE:
            return None
        return next(iter(self.with_action(Action.SKIP)), None)

    @property
    def intervenes(self) -> bool:
        """Say whether running the test could end otherwise than it would in plain pytest."""
        if self.rules:
            return self.skipped_by is None
        return bool(self.reruns or self.fresh_reruns or self.repeats or self.min_passes > 1)

    def judge(self, attempt: Attempt) -> Judgement:
        """Return the verdict that one attempt would get if there were no other."""
        if attempt.failures:
            return self._judge_failure(attempt)
        if attempt.outcome is Outcome.PASSED and self.rules and self.mode is not Mode.PROBE:
            expected = self.with_action(Action.XFAIL)
            if expected and not self.with_action(Action.MUTE):
                return Judgement(Verdict.UNEXPECTED_SUCCESS, expected[0])
        return Judgement(Verdict(attempt.outcome.value))

    def _judge_failure(self, attempt: Attempt) -> Judgement:
        if self.rules and not attempt.has(FailureKind.FINAL):
            if self.mode is Mode.PROBE:
                return Judgement(Verdict.MUTED, self.rules[0])
            for rule in self.with_action(Action.MUTE):
                if _covers(rule, attempt):
                    return Judgement(Verdict.MUTED, rule)
            for rule in self.with_action(Action.XFAIL):
                if _covers(rule, attempt) and not attempt.has(FailureKind.PASSED_UNEXPECTEDLY):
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

    def allowed(self, attempts: Sequence[Attempt]) -> int:
        """Return how many attempts the test could have had."""
        retries = self.retries_for(attempts[0]) + self.fresh_reruns
        return self.repeats or max(1 + retries, len(attempts))

    def next_step(self, attempts: Sequence[Attempt]) -> NextAttempt:
        last = attempts[-1]
        if last.has(FailureKind.FINAL):
            return NextAttempt.DONE
        if self.repeats:
            more = len(attempts) < self.repeats and attempts[0].outcome is not Outcome.SKIPPED
            return NextAttempt.HERE if more else NextAttempt.DONE
        judged = self._judged(attempts)
        verdict, _, shown = self._conclude(judged, attempts)
        passes_missing = self.min_passes - _passes(judged)
        if not verdict.fails_run:
            return (
                NextAttempt.HERE
                if verdict is Verdict.PASSED and passes_missing > 0
                else NextAttempt.DONE
            )
        fresh = sum(attempt.fresh for attempt in attempts)
        left = 1 + self.retries_for(attempts[shown]) - len(attempts)
        if not fresh and left >= max(passes_missing, 1):
            return NextAttempt.HERE
        return NextAttempt.FRESH if fresh < self.fresh_reruns else NextAttempt.DONE

    def _judged(self, attempts: Sequence[Attempt]) -> list[Judgement]:
        return [Judgement(*self.judge(each)[:2], shown) for shown, each in enumerate(attempts)]

    def conclude(self, attempts: Sequence[Attempt]) -> Judgement:
        """Return the verdict on a test that made these attempts."""
        return self._conclude(self._judged(attempts), attempts)

    def _conclude(self, judged: list[Judgement], attempts: Sequence[Attempt]) -> Judgement:
        bad = [judgement for judgement in judged if judgement.verdict.fails_run]
        if not bad:
            # Of repeated runs, the one that says most.
            return max(reversed(judged), key=lambda judgement: _WEIGHT[judgement.verdict])
        may_clear = not self.repeats and _passes(judged) >= self.min_passes
        if may_clear and _clears(judged[-1], attempts):
            retried = [r for r in self.with_action(Action.RERUN) if _covers(r, attempts[0])]
            _, expected, shown = judged[-1]
            return Judgement(Verdict.FLAKY, expected or next(iter(retried), None), shown)
        # A real failure says more than an unexpected success.
        real = [judgement for judgement in bad if judgement.verdict is Verdict.FAILED]
        return (real or bad)[-1]


_EXPECTED = (Verdict.PASSED, Verdict.XFAILED)
_WEIGHT = {Verdict.SKIPPED: 0, Verdict.PASSED: 1, Verdict.XFAILED: 2, Verdict.MUTED: 3}


def _passes(judged: list[Judgement]) -> int:
    return sum(each.verdict in _EXPECTED for each in judged)


def _covers(rule: Rule, attempt: Attempt) -> bool:
    if rule.error is None:
        return True
    return bool(attempt.failures) and all(f.matches(rule.error) for f in attempt.failures)


def _clears(last: Judgement, attempts: Sequence[Attempt]) -> bool:
    """Say whether the last attempt had the test's expected outcome, in all that failed before."""
    if last.verdict not in _EXPECTED:
        return False
    if any(attempt.has(FailureKind.FINAL) for attempt in attempts):
        return False
    gave_up = attempts[-1].gave_up
    for attempt in attempts:
        failed = {failure.subtest for failure in attempt.failures} - {""}
        # A subtest's label may change from one attempt to the next, so they are counted too.
        if failed and (failed.intersection(gave_up) or len(gave_up) > len(attempt.gave_up)):
            return False
    return "" not in gave_up


def judge_collection(plan: Plan, path: str, attempt: Attempt) -> Judgement:
    """Return the verdict on a file or folder that could not be collected.

    The plan's rules cover all of it. Without an `error`, only one that names it outright
    counts: a rule for a folder must not hide every broken import below.
    """
    direct = [rule for rule in plan.rules if rule.error or matching.names_exactly(rule, path)]
    return (plan if plan.mode is Mode.PROBE else Plan(tuple(direct))).judge(attempt)


# FORMER MODULE: The one value that says what became of a test.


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
