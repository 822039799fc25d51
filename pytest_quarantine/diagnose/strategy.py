"""Choose which cause to test next, until one is found or the budget runs out.

The experiments themselves are in `diagnose.causes`. Cheap and likely causes come first. Nothing
here does any I/O, so the decisions can be tested against a simulated scheduler.
"""

from __future__ import annotations

from pytest_quarantine.diagnose.causes import alone
from pytest_quarantine.diagnose.causes.conditions import ConditionChecks
from pytest_quarantine.diagnose.causes.order import OrderChecks
from pytest_quarantine.diagnose.clues import Clues
from pytest_quarantine.diagnose.evidence import (
    ALONE,
    FIRST_REPEATS,
    Cause,
    Diagnosis,
    ExperimentLog,
)
from pytest_quarantine.experiments.recipes import (
    ExperimentMode,
    ExperimentResult,
    OutOfBudgetError,
    Recipe,
    Scheduler,
    count_failures,
)

# A test that has not failed yet gets this many rounds of new seeds, load and more orders.
_ROUNDS = 6
_ORDERS_PER_ROUND = 4
# The conditions that no clue points to take about 40 experiments, so they come after this round.
_ROUND_FOR_ALL_CONDITIONS = 2


class Strategy:
    """Diagnoses one test. The first experiment runs it alone, and that result picks the path.

    `seeds` is a recipe with the seeds for the first experiment and for every order. `recorded`
    repeats the recorded run, if there is one. `may_run_suite` allows running the whole suite.
    `clues` say which conditions around the test to try first.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        test: str,
        seeds: Recipe,
        recorded: Recipe | None,
        may_run_suite: bool,
        clues: Clues,
    ) -> None:
        self._log = ExperimentLog(scheduler, test)
        self._orders = OrderChecks(self._log, seeds, recorded, may_run_suite)
        self._conditions = ConditionChecks(self._log, clues)
        self._seeds = seeds
        self._clues = clues
        self.was_interrupted = False

    @property
    def other_failures(self) -> list[str]:
        """A sentence on each failure that an experiment has caused, but that was not counted."""
        return list(self._conditions.other_failures.values())

    @property
    def has_repeated_recorded_failure(self) -> bool:
        """Whether one of the `other_failures` was like the failure in the record."""
        return self._conditions.has_repeated_recorded_failure

    def diagnose(self) -> Diagnosis:
        """Return the diagnosis. At the end of the budget, or on Ctrl-C, return a partial one."""
        log = self._log
        try:
            recipe = self._seeds._replace(times=FIRST_REPEATS)
            first = log.run_one(recipe, "alone", ExperimentMode.TIME_LIMITED)
            if first.failed_by_run:
                found = self._after_failure() if first.failed_by_run[0] else self._after_pass()
                return found or self._without_cause()
        except OutOfBudgetError:
            pass
        except KeyboardInterrupt:
            self.was_interrupted = True
        return log.diagnosis_without_cause()._replace(is_partial=True)

    def _without_cause(self) -> Diagnosis:
        """Sum up a search that is over. The most useful thing left to report is a failure rate."""
        diagnosis = self._log.diagnosis_without_cause()
        if diagnosis.cause is not Cause.UNFINISHED:
            return diagnosis
        assert diagnosis.recipe is not None
        count = alone.measure_failure_rate(self._log, diagnosis.recipe)
        return diagnosis._replace(cause=Cause.INTERMITTENT, recipe_count=count)

    def _after_pass(self) -> Diagnosis | None:
        """Diagnose a test that passed its very first run. Its repeats may still have failed."""
        first = self._log.first
        # If some repeats passed and others failed, one failing order would prove nothing.
        repeats_agree = len(set(first.failed_by_run[1:])) < 2
        if repeats_agree and (found := self._orders.check_first_order()):
            return found
        if first.failed:
            return self._after_failure_with_repeats(first)
        return self._provoke_failure()

    def _after_failure(self) -> Diagnosis | None:
        """Diagnose a test that failed its very first run. It may need set-up, or be broken."""
        log, orders, conditions = self._log, self._orders, self._conditions
        # We try a few orders after only three failures, because the full search for a pass is slow.
        seems_to_always_fail = not alone.find_pass(log, max_tries=3)
        if seems_to_always_fail and (found := orders.check_next_orders(3, want_failure=False)):
            return found
        if seems_to_always_fail and (found := conditions.find_passing_condition(only_likely=True)):
            return found
        if alone.find_pass(log):
            return self._explain_mixed_outcomes(log.first)
        if found := alone.check_sets_itself_up(log):
            return found
        if found := orders.check_next_orders(_ORDERS_PER_ROUND, want_failure=False):
            return found
        return conditions.find_passing_condition(only_likely=False)

    def _provoke_failure(self) -> Diagnosis | None:
        """Try orders, new seeds, load and conditions, on a test that has always passed alone."""
        log, orders, conditions = self._log, self._orders, self._conditions
        if self._clues.failed_attempts and (found := self._follow_the_record()):
            return found
        for number in range(1, _ROUNDS + 1):
            if found := orders.check_next_orders(1, want_failure=True):
                return found
            if failed := alone.provoke_with_new_seeds(log):
                return self._after_failure_with_repeats(failed)
            if found := conditions.find_failing_condition(only_likely=True):
                return found
            if failed := alone.provoke_with_load(log):
                # That failure is a new clue, and load may only have made another cause more likely.
                if found := conditions.find_failing_condition(only_likely=True):
                    return found
                times = 1 if failed.failed_by_run[0] else len(failed.failed_by_run)
                if found := alone.check_load(log, times):
                    return found
            if found := orders.check_next_orders(_ORDERS_PER_ROUND - 1, want_failure=True):
                return found
            is_due = number == _ROUND_FOR_ALL_CONDITIONS
            if is_due and (found := conditions.find_failing_condition(only_likely=False)):
                return found
        return None

    def _follow_the_record(self) -> Diagnosis | None:
        """Try the conditions that the recorded failure points to."""
        log, overlapping = self._log, self._clues.overlapping_tests
        if overlapping and any(use.name for use in log.uses_of(log.test)):
            # This run shows which ports and files the other workers' tests use.
            recipe = self._seeds._replace(before=overlapping)
            result = log.run_one(recipe, "after the tests that overlapped it")
            if result.failed and (found := self._orders.find_culprits(result)):
                return found
        return self._conditions.find_failing_condition(only_likely=True)

    def _after_failure_with_repeats(self, failed: ExperimentResult) -> Diagnosis | None:
        """Diagnose a test that has passed alone, but failed in an experiment that repeated it."""
        passed_first_run = not failed.failed_by_run[0]
        if passed_first_run and (found := alone.check_repeated_run(self._log, failed)):
            return found
        return self._explain_mixed_outcomes(failed)

    def _explain_mixed_outcomes(self, failed: ExperimentResult) -> Diagnosis | None:
        """Check seeds, races, load and order, for a test that has both passed and failed alone."""
        log = self._log
        failing = failed.recipe._replace(times=failed.failed_by_run.index(True) + 1)
        if found := alone.check_seeds(log, failing):
            return found
        if found := self._conditions.find_failing_condition(only_likely=True):
            return found
        has_failed_a_first_run = count_failures(log.samples_of(ALONE)).failed > 0
        times = 1 if has_failed_a_first_run else min(failing.times, FIRST_REPEATS)
        if found := alone.check_load(log, times):
            return found
        if failing_order := self._orders.find_reliably_failing_order():
            return self._orders.find_culprits(failing_order)
        return self._conditions.find_failing_condition(only_likely=False)
