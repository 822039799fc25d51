"""Run failed and muted tests on the base and on the change, until each has a finding.

The check goes in rounds. In each round, `core.baseline` says for every open test which side must
run next, and the tests that need the same side run together in one child process.

A failure may depend on the tests before it. So a test's first run on the base follows all the tests
before it, if that fits the budget. Its other runs follow only those of its own file, unless that
turns out to change the failure.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from time import monotonic

import pytest

from pytest_quarantine.checkouts import BaseRef, CannotTell, CommitCheckout, check_out_base
from pytest_quarantine.core import baseline, baseline_messages
from pytest_quarantine.core.attempts import UNKNOWN_FINGERPRINT, Outcome
from pytest_quarantine.core.baseline import Finding, Side
from pytest_quarantine.core.same_error import ErrorComparison
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.verdicts import Result, Verdict
from pytest_quarantine.plugin.baseline import protocol
from pytest_quarantine.plugin.baseline.trials import Trial, TrialStarter, TrialTarget
from pytest_quarantine.plugin.run_config import RunConfig

# A run of all files may take this share of the time that is left.
_SHARE_FOR_ALL_FILES = 0.5
_WHY_ABSENT = {
    protocol.LACKING: "does not exist on {base}",
    protocol.NOT_COLLECTED: "cannot be collected on {base}",
    protocol.OTHER_PARAMETERS: "has other parameters on {base}",
}
_NOT_RUN_ON_BASE = "is skipped, deselected or expected to fail on {base}"


class CheckedTest:
    """One failed or muted test, and what the check has learnt about it so far."""

    def __init__(self, result: Result, seconds_to_reach: float) -> None:
        """`seconds_to_reach` is the time that this run's tests took, up to this one's end."""
        assert result.failure is not None
        self.result = result
        self.seconds_to_reach = seconds_to_reach
        is_collector = result.failure.phase == "collect"
        self.target = TrialTarget(result.test, result.failure.fingerprint, is_collector)
        self.is_muted = result.verdict is Verdict.MUTED
        self.errors = ErrorComparison(result.attempts)
        self.trials: dict[Side, list[Trial]] = {Side.BASE: [], Side.CHANGE: []}
        # This is true once the test has run on the base after all the tests before it.
        self.has_followed_all_files = False
        # This is true if the test needs the other files in order to fail as it did.
        self.needs_all_files = False
        # The finding is None while the test is open. The note is its sentence for the user.
        self.finding: Finding | None = None
        self.note = ""

    def final_result(self) -> Result:
        assert self.finding is not None
        verdict = self.finding.verdict_for(self.result.verdict)
        rule = self.result.rule if verdict is self.result.verdict else None
        return replace(self.result, verdict=verdict, rule=rule, baseline=self.note)

    def give_up(self, reason: str) -> None:
        self.finding, self.note = Finding.CANNOT_BE_TOLD, baseline_messages.cannot_be_told(reason)


class BaselineCheck:
    """The checks of one run, which share its budget of time."""

    def __init__(
        self, config: pytest.Config, run: RunConfig, ref: BaseRef, say: Callable[[str], None]
    ) -> None:
        """`say` shows a line of progress."""
        self._rootdir = config.rootpath
        self._settings = run.settings
        self._may_lack_claimed_rules = run.may_lack_claimed_rules
        self._ref = ref
        self._say = say
        self._starter = TrialStarter(config, run)
        self.seconds_spent = 0.0
        # This becomes a name such as "main at 4f1c9a0" when the merge base is known.
        self.base_name = ref.name
        self._deadline = 0.0
        self._why_base_may_differ = ""
        self._cleanup = ExitStack()
        self._checkout: CommitCheckout | None = None

    def judge(self, tests: Sequence[CheckedTest]) -> None:
        """Give each test a finding. The checkout is gone when this returns or raises."""
        started = monotonic()
        self._deadline = started + self._settings.baseline_budget - self.seconds_spent
        for test in tests:
            if test.target.fingerprint == UNKNOWN_FINGERPRINT:
                test.give_up("its id and parameters do not tell it apart from the other cases")
        try:
            with self._cleanup:
                while self._run_round(tests):
                    pass
        except CannotTell as doubt:
            for test in tests:
                # A doubt about the base also covers what its earlier runs have shown.
                if test.finding is None or test.trials[Side.BASE]:
                    test.give_up(str(doubt))
        finally:
            self._checkout = None
            self.seconds_spent += monotonic() - started

    def _run_round(self, tests: Sequence[CheckedTest]) -> bool:
        """Run each open test once, and return False if there is none."""
        batches: dict[tuple[Side, bool], list[CheckedTest]] = {}
        for test in tests:
            if test.finding is None and (side := self._next_side(test)):
                batches.setdefault((side, self._runs_all_files(test, side)), []).append(test)
        for (side, runs_all_files), batch in sorted(batches.items()):
            self._run_batch(batch, side, runs_all_files)
        return bool(batches)

    def _next_side(self, test: CheckedTest) -> Side | None:
        """Return the side on which a test runs next, or give the test its finding."""
        change, base = test.errors.tally(Side.CHANGE), test.errors.tally(Side.BASE)
        step = baseline.next_step(
            change, base, is_muted=test.is_muted, has_new_error=test.errors.has_new_error()
        )
        if isinstance(step, Side):
            return step
        on_base, on_change = test.trials[Side.BASE], test.trials[Side.CHANGE]
        if step in (Finding.PREEXISTING, Finding.BROKEN_BY_CHANGE) and (
            all(trial.is_deselected for trial in on_base)
            and not any(trial.is_deselected for trial in on_change)
        ):
            self._note_absence(test, _NOT_RUN_ON_BASE)
            return None
        if step is Finding.PREEXISTING and self._why_base_may_differ:
            test.give_up(self._why_base_may_differ)
            return None
        if step is Finding.PREEXISTING and self._may_lack_claimed_rules:
            test.give_up("a source could not be read, and this may be the test of a claimed fix")
            return None
        if step is Finding.PREEXISTING and any(trial.is_tolerated for trial in on_base):
            step = Finding.QUARANTINED_ON_BASE
        test.finding = step
        test.note = baseline_messages.describe(step, self.base_name, change, base)
        if step is Finding.PREEXISTING and not test.has_followed_all_files:
            test.note += "; the budget allowed only its own file to run"
        return None

    def _runs_all_files(self, test: CheckedTest, side: Side) -> bool:
        is_first = side is Side.BASE and not (test.is_muted or test.trials[Side.BASE])
        return test.needs_all_files or (is_first and self._fits(test, runs=1))

    def _fits(self, test: CheckedTest, runs: int) -> bool:
        """Say whether the budget allows this many runs of all the tests up to this one."""
        return test.seconds_to_reach * runs < self._seconds_left() * _SHARE_FOR_ALL_FILES

    def _seconds_left(self) -> float:
        return self._deadline - monotonic()

    def _run_batch(self, tests: list[CheckedTest], side: Side, runs_all_files: bool) -> None:
        out_of_time = (
            f"the budget of {self._settings.baseline_budget:g} s ran out (baseline_budget)"
        )
        checkout = self._base() if side is Side.BASE and self._seconds_left() > 0 else None
        if self._seconds_left() <= 0:
            for test in tests:
                test.give_up(out_of_time)
            return
        number = 1 + max(len(test.trials[side]) for test in tests)
        where = self.base_name if checkout else "the change"
        scope = ", after the tests of other files too" if runs_all_files else ""
        self._say(f"{plural(len(tests), 'test')} on {where}, run {number}{scope}")
        share = _SHARE_FOR_ALL_FILES if runs_all_files else 1
        deadline = monotonic() + self._seconds_left() * share
        targets = [test.target for test in tests]
        batch = self._starter.run(targets, checkout, runs_all_files, number, deadline)
        for position, test in enumerate(tests):
            if position in batch.trials:
                self._add_trial(test, side, batch.trials[position], runs_all_files)
            elif position in batch.absent and side is Side.BASE:
                self._note_absence(test, _WHY_ABSENT[batch.absent[position]])
            elif position in batch.absent:
                test.give_up(
                    f"it {_WHY_ABSENT[batch.absent[position]].format(base='a second run')}"
                )
            elif not batch.is_out_of_time:
                test.give_up(f"pytest did not get to it on {where} ({batch.problem})")
            elif runs_all_files and not test.needs_all_files:
                # The estimate was too low. The next round runs only the test's own file.
                test.seconds_to_reach = self._settings.baseline_budget
            else:
                test.give_up(out_of_time)

    def _base(self) -> CommitCheckout:
        """Return the checkout of the base, and make it if this is its first use."""
        if self._checkout is None:
            self._say(f"checking out the merge base with {self._ref.name}")
            self._checkout = self._cleanup.enter_context(
                check_out_base(
                    self._ref,
                    self._rootdir,
                    self._starter.environ,
                    self._settings.baseline_setup or "",
                    self._settings.baseline_python or "",
                    self._seconds_left(),
                )
            )
            self.base_name = f"{self._ref.name} at {self._checkout.commit[:7]}"
            self._why_base_may_differ = self._starter.why_base_may_differ(self._checkout)
        return self._checkout

    def _add_trial(self, test: CheckedTest, side: Side, trial: Trial, ran_all_files: bool) -> None:
        if trial.attempt.outcome in (Outcome.SKIPPED, Outcome.XFAILED):
            if side is Side.BASE:
                self._note_absence(test, _NOT_RUN_ON_BASE)
            else:
                test.give_up("it skipped itself or failed as expected when it ran again")
            return
        errors = test.errors
        test.trials[side].append(trial)
        errors.add(side, trial.attempt.failures, trial.texts)
        test.has_followed_all_files |= ran_all_files
        is_first_on_change = side is Side.CHANGE and len(test.trials[side]) == 1
        if is_first_on_change and test.has_followed_all_files and not ran_all_files:
            # If the failure came back after all the files and not after its own, it needs them.
            test.needs_all_files = (
                errors.has_repeated_exactly(Side.BASE)
                and not errors.has_repeated_exactly(Side.CHANGE)
                and self._fits(test, runs=baseline.RUNS_TO_CONFIRM)
            )
            if test.needs_all_files:
                test.trials[side].clear()
                errors.forget(side)

    def _note_absence(self, test: CheckedTest, why: str) -> None:
        test.finding = Finding.STAYS_MUTED if test.is_muted else Finding.NOT_ON_BASE
        test.note = why.format(base=self.base_name)
