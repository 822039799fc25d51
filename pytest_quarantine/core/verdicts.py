"""Decide from a test's rules and attempts whether to run it again, and what its verdict is.

The plugin gives each test a `Plan`. After each attempt it asks the plan whether another attempt
follows, and after the last attempt it asks for the verdict. The verdict and the attempts then go
into a `Result`, which every reporter reads.

This module decides which failures are tolerated, so a mistake here can turn a red run green.
docs/retries.md describes the same decisions for users.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_quarantine.core import matching, rules
from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.rules import DEFAULT_RERUNS, Rule
from pytest_quarantine.core.values import Action, StrEnum


class Verdict(StrEnum):
    """How a test ended, once its rules and all its attempts are taken into account."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    # The test failed, as an `xfail` rule or pytest's own xfail said that it would.
    XFAILED = "xfailed"
    # The test failed, but a `mute` rule or a probe tolerates the failure.
    MUTED = "muted"
    # An attempt would have failed the run, but a retry had the expected outcome.
    FLAKY = "flaky"
    # The test passed, although an `xfail` rule expects it to fail.
    UNEXPECTED_SUCCESS = "unexpected-success"
    # The test failed, but the baseline check has shown that it fails alike without the change.
    PREEXISTING = "preexisting"

    @property
    def fails_run(self) -> bool:
        return self in (Verdict.FAILED, Verdict.UNEXPECTED_SUCCESS)

    @property
    def is_noteworthy(self) -> bool:
        """Return whether the test went wrong, even if that leaves the run green."""
        return self.fails_run or self in (Verdict.MUTED, Verdict.FLAKY, Verdict.PREEXISTING)


# An attempt with one of these verdicts did what was expected of the test.
_EXPECTED_VERDICTS = (Verdict.PASSED, Verdict.XFAILED)
# If no attempt fails the run, the test gets the verdict that ranks highest here. For example, one
# muted failure among 50 passes makes the test muted.
_VERDICT_RANK = {Verdict.SKIPPED: 0, Verdict.PASSED: 1, Verdict.XFAILED: 2, Verdict.MUTED: 3}


class Mode(StrEnum):
    """The reason for which a test may run more than once."""

    # This is the usual mode. A test that fails runs again if it has retries left.
    RETRY = "retry"
    # The test runs a fixed number of times, and fails if any one attempt would fail the run.
    STRESS = "stress"
    # A quarantined test runs a fixed number of times, and its failures are counted and muted.
    PROBE = "probe"
    # A commit or pull request claims to fix the test, so it is stressed with its rules turned off.
    PROVE = "prove"


class NextAttempt(StrEnum):
    """Whether a test gets another attempt, and where that attempt runs."""

    # The test is finished.
    DONE = "done"
    # The next attempt runs in the current process.
    HERE = "here"
    # The next attempt runs alone in a new process.
    FRESH = "fresh"


class Judgement(NamedTuple):
    """A verdict, with the rule and the attempt that led to it."""

    verdict: Verdict
    # This is None if no rule had a part in the verdict.
    rule: Rule | None = None
    # This is the index of the attempt whose reports pytest will show for the test.
    shown: int = 0


class Plan(NamedTuple):
    """The rules, retries and repeats that apply to one test.

    A plan keeps no state, so many tests can share one. Its methods take the attempts made so far.
    """

    rules: tuple[Rule, ...] = ()
    # These rules would apply if they had not expired. They are reported, but change no verdict.
    expired: tuple[Rule, ...] = ()
    # Any failure gets this many retries in the same process. A `rerun` rule may allow more.
    reruns: int = 0
    # After the other retries, the test gets this many more, each alone in a new process. A `rerun`
    # rule may allow more of these too.
    fresh_reruns: int = 0
    mode: Mode = Mode.RETRY
    # A stressed or probed test runs this many times. The number is 0 in the mode RETRY.
    repeats: int = 0
    # This many attempts must pass. Only the marker `flaky(min_passes=...)` asks for more than one.
    min_passes: int = 1
    # If this is false, a crash does not get the retries of `reruns`.
    rerun_crashes: bool = True

    def with_action(self, action: Action) -> list[Rule]:
        """Return the plan's rules that have this action."""
        return [rule for rule in self.rules if rule.action == action]

    @property
    def skipped_by(self) -> Rule | None:
        """Return the rule that skips the test, if there is one. A probe ignores `skip` rules."""
        if self.mode is Mode.PROBE:
            return None
        skip_rules = self.with_action(Action.SKIP)
        return skip_rules[0] if skip_rules else None

    @property
    def intervenes(self) -> bool:
        """Return whether the plugin must run this test itself, to retry it or change its outcome.

        The answer is no for a test that a rule skips, because pytest can do the skipping.
        """
        if self.rules:
            return self.skipped_by is None
        return bool(self.reruns or self.fresh_reruns or self.repeats or self.min_passes > 1)

    @property
    def needs_more_than_a_pass(self) -> bool:
        """Return whether the test can fail the run although its first attempt passes."""
        if self.skipped_by:
            return False
        return bool(self.repeats or self.min_passes > 1 or self.with_action(Action.XFAIL))

    def judge(self, attempt: Attempt) -> Judgement:
        """Return the verdict that the test would get if this were its only attempt."""
        if attempt.failures:
            return self._judge_failure(attempt)
        if attempt.outcome is Outcome.PASSED and self.rules and self.mode is not Mode.PROBE:
            xfail_rules = self.with_action(Action.XFAIL)
            # A `mute` rule says that the test may pass or fail, so it overrides an `xfail` rule.
            if xfail_rules and not self.with_action(Action.MUTE):
                return Judgement(Verdict.UNEXPECTED_SUCCESS, xfail_rules[0])
        return Judgement(Verdict(attempt.outcome.value))

    def retries_for(self, attempt: Attempt) -> int:
        """Return the total number of retries in the same process that this failure allows.

        That is the largest of the plan's own number and the numbers of the matching `rerun` rules.
        """
        allowed_by_rules = [
            DEFAULT_RERUNS if rule.reruns is None else rule.reruns
            for rule in self._rerun_rules_for(attempt)
        ]
        has_own = self.rerun_crashes or not attempt.has(FailureKind.CRASH)
        return max([self.reruns if has_own else 0, *allowed_by_rules])

    def fresh_retries_for(self, attempt: Attempt) -> int:
        """Return the total number of retries in new processes that this failure allows."""
        allowed_by_rules = [rule.fresh_reruns or 0 for rule in self._rerun_rules_for(attempt)]
        return max([self.fresh_reruns, *allowed_by_rules])

    def delay_after(self, attempt: Attempt) -> float:
        """Return the longest wait, in seconds, that a `rerun` rule asks for after this failure."""
        return max((rule.rerun_delay or 0 for rule in self._rerun_rules_for(attempt)), default=0)

    def allowed(self, attempts: Sequence[Attempt]) -> int:
        """Return how many attempts the test was allowed, which is the 3 in "attempt 2 of 3"."""
        if self.repeats:
            return self.repeats
        retries = self.retries_for(attempts[0]) + self.fresh_retries_for(attempts[0])
        # A later failure may have matched a rule that allows more retries than the first did.
        return max(1 + retries, len(attempts))

    def next_step(self, attempts: Sequence[Attempt]) -> NextAttempt:
        """Return whether the test should run again after these attempts, and in which process."""
        if attempts[-1].has(FailureKind.FINAL):
            return NextAttempt.DONE
        if self.repeats:
            # A test that skips itself on its first attempt is not worth repeating.
            if len(attempts) < self.repeats and attempts[0].outcome is not Outcome.SKIPPED:
                return NextAttempt.HERE
            return NextAttempt.DONE

        judgements = self._judge_each(attempts)
        verdict, _, shown = self._combine(judgements, attempts)
        passes_missing = self.min_passes - _count_passes(judgements)
        if not verdict.fails_run:
            if verdict is Verdict.PASSED and passes_missing > 0:
                return NextAttempt.HERE
            return NextAttempt.DONE

        fresh_attempts = sum(attempt.fresh for attempt in attempts)
        retries_left = 1 + self.retries_for(attempts[shown]) - len(attempts)
        # Once a test has moved to new processes, it does not come back to this one. A retry here is
        # also pointless if too few retries are left to reach `min_passes`.
        if not fresh_attempts and retries_left >= max(passes_missing, 1):
            return NextAttempt.HERE
        if fresh_attempts < self.fresh_retries_for(attempts[shown]):
            return NextAttempt.FRESH
        return NextAttempt.DONE

    def conclude(self, attempts: Sequence[Attempt]) -> Judgement:
        """Return the final verdict of a test that made these attempts."""
        return self._combine(self._judge_each(attempts), attempts)

    def _rerun_rules_for(self, attempt: Attempt) -> list[Rule]:
        return [rule for rule in self.with_action(Action.RERUN) if _covers(rule, attempt)]

    def _judge_failure(self, attempt: Attempt) -> Judgement:
        """Return MUTED or XFAILED if a rule tolerates this failed attempt, and otherwise FAILED."""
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

    def _judge_each(self, attempts: Sequence[Attempt]) -> list[Judgement]:
        """Judge each attempt on its own, and put the attempt's index in its judgement."""
        judgements = []
        for index, attempt in enumerate(attempts):
            verdict, rule, _ = self.judge(attempt)
            judgements.append(Judgement(verdict, rule, index))
        return judgements

    def _combine(self, judgements: list[Judgement], attempts: Sequence[Attempt]) -> Judgement:
        """Combine the judgements of the single attempts into the judgement of the test."""
        failing = [judgement for judgement in judgements if judgement.verdict.fails_run]
        if not failing:
            # `max` returns the first of several equal items, and we want the latest attempt.
            return max(reversed(judgements), key=lambda judgement: _VERDICT_RANK[judgement.verdict])

        last = judgements[-1]
        may_be_flaky = not self.repeats and _count_passes(judgements) >= self.min_passes
        if may_be_flaky and _has_recovered(last, attempts):
            rerun_rules = iter(self._rerun_rules_for(attempts[0]))
            return Judgement(Verdict.FLAKY, last.rule or next(rerun_rules, None), last.shown)

        # We prefer to show a real failure, which tells the user more than an unexpected success.
        real_failures = [judgement for judgement in failing if judgement.verdict is Verdict.FAILED]
        return real_failures[-1] if real_failures else failing[-1]


@dataclass(frozen=True, slots=True)
class Result:
    """The verdict of a finished test, with all its attempts.

    Every reporter reads this one value, so the terminal, the JUnit file and the run record agree.
    The hook `pytest_quarantine_result` also receives it, which makes `test`, `verdict`, `attempts`,
    `rules`, `repro` and `worker` public.
    """

    # This is the id of the test, or the path of a file that was skipped or could not be collected.
    test: str
    verdict: Verdict
    attempts: tuple[Attempt, ...]
    # These are all the rules that applied to the test.
    rules: tuple[Rule, ...] = ()
    # This rule decided the verdict.
    rule: Rule | None = None
    # These rules would have applied if they had not expired.
    expired: tuple[Rule, ...] = ()
    # This is the index of the attempt whose reports pytest shows.
    shown: int = 0
    # The test was allowed this many attempts.
    allowed: int = 1
    # This shell command reproduces the failure. It is empty if there is no such command.
    repro: str = ""
    mode: Mode = Mode.RETRY
    # This is the name of the xdist worker that ran the test, or "main" without xdist.
    worker: str = "main"
    # If a retry in another process was due but could not be made, this sentence says why.
    why_not_retried: str = ""
    # This is what the baseline check has found, if anything, such as "passes on main at 4f1c9a0".
    baseline: str = ""
    # If the check has held the result back, this many tests of its worker ran before this one.
    position: int | None = None

    @property
    def failure(self) -> Failure | None:
        """Return the failure to show to the user, or None if no attempt failed.

        We prefer the shown attempt's failure. If that attempt passed, as it does for a flaky test,
        we take the test's first failure.
        """
        for attempt in (self.attempts[self.shown], *self.attempts):
            if attempt.failures:
                return attempt.failures[0]
        return None

    def to_data(self) -> dict[str, Any]:
        """Return plain data that a pytest report can carry to another process."""
        return {
            "test": self.test,
            "verdict": self.verdict.value,
            "attempts": [attempt.to_data() for attempt in self.attempts],
            "rules": [rules.to_data(rule) for rule in self.rules],
            "rule": rules.to_data(self.rule) if self.rule else None,
            "expired": [rules.to_data(rule) for rule in self.expired],
            "shown": self.shown,
            "allowed": self.allowed,
            "repro": self.repro,
            "mode": self.mode.value,
            "why_not_retried": self.why_not_retried,
            "baseline": self.baseline,
            "position": self.position,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any], worker: str) -> Result:
        """Rebuild a result from the output of `to_data`, and add the worker that sent it."""
        applied_rules = tuple(map(rules.from_data, data["rules"]))
        deciding_rule = None
        if data["rule"] in data["rules"]:
            # The deciding rule is usually one of the applied rules, and need not be parsed twice.
            deciding_rule = applied_rules[data["rules"].index(data["rule"])]
        elif data["rule"]:
            deciding_rule = rules.from_data(data["rule"])
        parsed = {
            "verdict": Verdict(data["verdict"]),
            "mode": Mode(data["mode"]),
            "attempts": tuple(map(Attempt.from_data, data["attempts"])),
            "rules": applied_rules,
            "rule": deciding_rule,
            "expired": tuple(map(rules.from_data, data["expired"])),
        }
        return cls(**{**data, **parsed, "worker": worker})


def judge_collection(plan: Plan, path: str, attempt: Attempt) -> Judgement:
    """Return the verdict for a file or folder that could not be collected.

    Each rule in `plan` must cover the whole of `path`. A rule without an `error` counts only if it
    names exactly this path. Otherwise a rule for a folder would hide every broken import below the
    folder. In a probe, all the rules count.
    """
    if plan.mode is Mode.PROBE:
        return plan.judge(attempt)
    specific = [rule for rule in plan.rules if rule.error or matching.names_exactly(rule, path)]
    return Plan(tuple(specific)).judge(attempt)


def _count_passes(judgements: list[Judgement]) -> int:
    """Count the attempts that passed. An expected failure counts as a pass."""
    return sum(judgement.verdict in _EXPECTED_VERDICTS for judgement in judgements)


def _covers(rule: Rule, attempt: Attempt) -> bool:
    """Return whether the rule has no `error`, or the attempt failed with that error only."""
    if rule.error is None:
        return True
    failures = attempt.failures
    return bool(failures) and all(failure.matches(rule.error) for failure in failures)


def _has_recovered(last: Judgement, attempts: Sequence[Attempt]) -> bool:
    """Return whether the last attempt shows that the earlier failures were only flakes.

    The last attempt must have the expected outcome. Skipping or calling `pytest.xfail()` is not
    enough, either for the test or for a subtest that failed before.
    """
    if last.verdict not in _EXPECTED_VERDICTS:
        return False
    if any(attempt.has(FailureKind.FINAL) for attempt in attempts):
        return False
    gave_up = attempts[-1].gave_up
    for attempt in attempts:
        failed_subtests = {failure.subtest for failure in attempt.failures if failure.subtest}
        if not failed_subtests:
            continue
        if failed_subtests.intersection(gave_up):
            return False
        # A subtest's label may change between attempts. If more subtests gave up in the end than
        # in this attempt, one of them may be a failed subtest under a new label.
        if len(gave_up) > len(attempt.gave_up):
            return False
    # The empty label means that the test itself gave up.
    return "" not in gave_up
