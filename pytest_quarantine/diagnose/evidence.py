"""Keep the results of a diagnosis so far, and say when a difference is more than chance.

The checks in `diagnose.causes` run every experiment through an `ExperimentLog`, so that one check
can reuse the results of another. Each check compares an experiment with a control, which is the
same experiment without the suspected cause. The conclusion is a `Diagnosis`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_quarantine.core import statistics
from pytest_quarantine.core.values import StrEnum
from pytest_quarantine.experiments.recipes import (
    ExperimentCount,
    ExperimentMode,
    ExperimentResult,
    Recipe,
    Scheduler,
    count_failures,
)

# This recipe runs the test once, with no other test and with new seeds.
ALONE = Recipe()
# The first experiment of every diagnosis runs the test alone this many times in one process.
FIRST_REPEATS = 5

# A pair of runs is clean if the experiment shows the effect and its control does not. This many
# clean pairs in a row prove a cause, because luck gives them at most one time in 1,024.
CLEAN_PAIRS = 5
# Once a pair has not been clean, we apply Fisher's exact test after every few pairs. Each look is
# another chance of a false alarm, so the significance level is strict.
_PAIRS_BETWEEN_LOOKS = 6
_SIGNIFICANCE = 0.0005
_MAX_PAIRS = 48


class Cause(StrEnum):
    """The conclusions that a diagnosis can reach. docs/diagnosis.md describes each of them."""

    POLLUTED = "polluted"
    NEEDS_SETUP = "needs-setup"
    NOT_REPEATABLE = "not-repeatable"
    HASH_SEED = "hash-seed"
    RANDOM = "random"
    TIMING = "timing"
    INTERMITTENT = "intermittent"
    BROKEN = "broken"
    NOT_REPRODUCED = "not-reproduced"


class Diagnosis(NamedTuple):
    """A cause, with a recipe that makes the test fail and the counts that support the cause."""

    cause: Cause
    # The recipe is None if the test never failed.
    recipe: Recipe | None
    # The test failed this often with the recipe.
    recipe_count: ExperimentCount
    # The test failed this often in the control. NOT_REPRODUCED has no control, and uses this field
    # to count every single run of the test, repeats within a process included.
    control_count: ExperimentCount = ExperimentCount()
    # A culprit is a test that changes the outcome by running first, or a file whose import does.
    culprits: tuple[str, ...] = ()
    error: str = ""
    # These results have snapshots of the state, which show what the culprits changed.
    with_culprits: Sequence[ExperimentResult] = ()
    without_culprits: Sequence[ExperimentResult] = ()
    # This is set if the diagnosis stopped early, as it does when the budget runs out.
    is_partial: bool = False


class PairedResults(NamedTuple):
    """The results of a recipe that was shown to fail more often than its control."""

    suspect: list[ExperimentResult]
    control: list[ExperimentResult]


def differs_from_control(
    run_pair: Callable[[], tuple[bool, bool]],
    clean_pairs: int = CLEAN_PAIRS,
    only_clean: bool = False,
) -> bool:
    """Run pairs until it is clear whether an experiment shows an effect more than its control.

    `run_pair` runs the experiment and the control once, and returns whether each showed the effect.
    The answer is True as soon as the first `clean_pairs` pairs have all been clean. With
    `only_clean`, any other pair makes the answer False. That saves time when the suspected cause
    should have its effect every time.
    """
    in_experiment = in_control = 0
    for pairs in range(1, _MAX_PAIRS + 1):
        experiment_showed, control_showed = run_pair()
        in_experiment += experiment_showed
        in_control += control_showed
        lead = in_experiment - in_control
        if lead == pairs:
            if pairs >= clean_pairs:
                return True
        elif only_clean:
            return False
        elif pairs % _PAIRS_BETWEEN_LOOKS == 0:
            if statistics.fisher(in_experiment, in_control, pairs) < _SIGNIFICANCE:
                return True
            if lead < pairs / 8:
                # So small a lead is unlikely to become significant in the remaining pairs.
                return False
    return False


class ExperimentLog:
    """Runs the experiments on one test through a scheduler, and remembers their results."""

    def __init__(self, scheduler: Scheduler, test: str) -> None:
        self.scheduler = scheduler
        self.test = test
        self._results: list[ExperimentResult] = []
        # These results are fair samples of a failure rate, because their seeds had not been used
        # before. A result with reused seeds may only repeat what is already known.
        self._samples: list[ExperimentResult] = []

    @property
    def first(self) -> ExperimentResult:
        """The result of the first experiment, which ran the test alone before any other test."""
        return self._results[0]

    def run(
        self, recipes: Sequence[Recipe], purpose: str, mode: ExperimentMode = ExperimentMode.PLAIN
    ) -> list[ExperimentResult]:
        """Run one experiment for each recipe. The arguments are those of `Scheduler.run`."""
        results = self.scheduler.run(recipes, purpose, mode)
        # A run with checkpoints is not remembered, because it would make a poor repro command.
        if mode is not ExperimentMode.CHECKPOINTS:
            for recipe, result in zip(recipes, results, strict=True):
                if recipe == recipe.without_seeds() or not self._results:
                    self._samples.append(result)
                self._results.append(result)
        return results

    def run_one(
        self, recipe: Recipe, purpose: str, mode: ExperimentMode = ExperimentMode.PLAIN
    ) -> ExperimentResult:
        [result] = self.run([recipe], purpose, mode)
        return result

    def compare(
        self,
        suspect: Recipe,
        control: Recipe,
        purpose: str,
        mode: ExperimentMode = ExperimentMode.PLAIN,
        only_clean: bool = False,
    ) -> PairedResults | None:
        """Run two recipes in pairs, and return the results if `suspect` fails more than `control`.

        `only_clean` is explained in `differs_from_control`.
        """
        results = PairedResults([], [])

        def run_pair() -> tuple[bool, bool]:
            suspect_result, control_result = self.run([suspect, control], purpose, mode)
            results.suspect.append(suspect_result)
            results.control.append(control_result)
            # A control in which the test did not run counts against the suspected cause.
            return suspect_result.failed, not control_result.passed

        return results if differs_from_control(run_pair, only_clean=only_clean) else None

    def samples_of(self, recipe: Recipe) -> list[ExperimentResult]:
        """Return the results so far that show how a recipe without seeds tends to end.

        A result that repeated the test more often counts too, and is cut to the recipe's `times`.
        A result with fewer repeats counts only if the test had already failed in it.
        """
        times = recipe.times
        return [
            result._replace(
                recipe=result.recipe._replace(times=times),
                failed_by_run=result.failed_by_run[:times],
            )
            for result in self._samples
            if result.recipe.without_seeds()._replace(times=times) == recipe
            and (len(result.failed_by_run) >= times or result.failed)
        ]

    def forget_all_but_first(self) -> None:
        """Drop the results that files left by earlier experiments may have distorted."""
        del self._results[1:]
        del self._samples[1:]

    def diagnosis_without_cause(self) -> Diagnosis:
        """Sum up the results when no check has found a cause.

        The test is NOT_REPRODUCED if it never failed, BROKEN if it never passed, and otherwise
        INTERMITTENT, with the simplest recipe that was seen to fail.
        """
        results = [result for result in self._results if result.failed_by_run]
        failed = [result for result in results if result.failed]
        if not failed:
            processes = ExperimentCount(0, len(results))
            runs = ExperimentCount(0, sum(len(result.failed_by_run) for result in results))
            return Diagnosis(Cause.NOT_REPRODUCED, None, processes, runs)
        if all(all(result.failed_by_run) for result in results):
            count = count_failures(self.samples_of(ALONE))
            return Diagnosis(Cause.BROKEN, ALONE, count, error=failed[0].error)
        simplest = min(failed, key=_complexity)
        recipe = simplest.recipe.without_seeds()
        # If only a later repeat failed, we keep all the repeats, since the failure may be rare.
        if simplest.failed_by_run[0]:
            recipe = recipe._replace(times=1)
        count = count_failures(self.samples_of(recipe))
        if not count.failed:
            # The recipe has never failed with new seeds, so we give the seeds that it failed with.
            recipe = simplest.recipe
            count = count_failures([result for result in results if result.recipe == recipe])
        return Diagnosis(Cause.INTERMITTENT, recipe, count, error=simplest.error)


def _complexity(failed: ExperimentResult) -> tuple[int, bool, int]:
    """Rank a failure by the tests that ran before it, then by load, then by the repeats it took."""
    return len(failed.recipe.before), failed.recipe.load, failed.failed_by_run.index(True)
