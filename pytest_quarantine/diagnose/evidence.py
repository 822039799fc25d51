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
from pytest_quarantine.process.experiment_events import Use, UseKind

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
_STRICT_CLEAN_PAIRS = 7
_STRICT_SIGNIFICANCE = 0.00002

# The command for a test that fails at less than this rate repeats it, within these two limits.
_RARE = 0.2
_SECONDS_FOR_REPEATS = 1.0
_MAX_REPEATS = 20


class Cause(StrEnum):
    """The conclusions that a diagnosis can reach. docs/diagnosis.md describes each of them."""

    POLLUTED = "polluted"
    NEEDS_SETUP = "needs-setup"
    NOT_REPEATABLE = "not-repeatable"
    HASH_SEED = "hash-seed"
    RANDOM = "random"
    TIMING = "timing"
    CLOCK = "clock"
    TIME_ZONE = "time-zone"
    LOCALE = "locale"
    TERMINAL_WIDTH = "terminal-width"
    LISTING_ORDER = "listing-order"
    SHARED_RESOURCE = "shared-resource"
    THREAD_RACE = "thread-race"
    ASYNCIO_RACE = "asyncio-race"
    INTERMITTENT = "intermittent"
    UNFINISHED = "unfinished"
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
    # to count every single run of the test, repeats within a process included. INTERMITTENT and
    # UNFINISHED use it to count the experiments of the search, whatever their recipes.
    control_count: ExperimentCount = ExperimentCount()
    # A culprit is a test that changes the outcome by running first, or a file whose import does.
    culprits: tuple[str, ...] = ()
    error: str = ""
    # These results have snapshots of the state, which show what the culprits changed.
    with_culprits: Sequence[ExperimentResult] = ()
    without_culprits: Sequence[ExperimentResult] = ()
    # This is set if the diagnosis stopped early, as it does when the budget runs out.
    is_partial: bool = False
    # If the cause came from a `Suspicion`, this is its condition.
    condition: str = ""


class Suspicion(NamedTuple):
    """A condition that may make the test fail, as a recipe with it and a control without it."""

    cause: Cause
    # These words complete the sentence "It fails ...".
    condition: str
    suspect: Recipe
    control: Recipe
    # The record, the error or what the test uses points to this condition, so it is tried early.
    is_likely: bool = False
    # The condition is worth trying even on a test that both passes and fails on this machine.
    comes_and_goes: bool = False
    # If this is the cause, the suspect fails every time and the control never does.
    is_exact: bool = True
    # A failure counts even if its error differs from the one that is to be explained.
    allows_any_error: bool = False
    # This other test is part of the condition.
    culprit: str = ""
    # The test must pass with this recipe too.
    second_control: Recipe | None = None


class PairedResults(NamedTuple):
    """The results of a recipe that was shown to fail more often than its control."""

    suspect: list[ExperimentResult]
    control: list[ExperimentResult]


def differs_from_control(
    run_pair: Callable[[], tuple[bool, bool]],
    clean_pairs: int = CLEAN_PAIRS,
    only_clean: bool = False,
    significance: float = _SIGNIFICANCE,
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
            if statistics.fisher(in_experiment, in_control, pairs) < significance:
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
        is_strict: bool = False,
    ) -> PairedResults | None:
        """Run two recipes in pairs, and return the results if `suspect` fails more than `control`.

        `only_clean` is explained in `differs_from_control`. `is_strict` asks for more evidence,
        which suits one comparison among many.
        """
        results = PairedResults([], [])

        def run_pair() -> tuple[bool, bool]:
            suspect_result, control_result = self.run([suspect, control], purpose, mode)
            results.suspect.append(suspect_result)
            results.control.append(control_result)
            # A control in which the test did not run counts against the suspected cause.
            return suspect_result.failed, not control_result.passed

        clean_pairs = _STRICT_CLEAN_PAIRS if is_strict else CLEAN_PAIRS
        significance = _STRICT_SIGNIFICANCE if is_strict else _SIGNIFICANCE
        differs = differs_from_control(run_pair, clean_pairs, only_clean, significance)
        return results if differs else None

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

    def failures_alone(self, with_load: bool = False) -> list[ExperimentResult]:
        """Return the results in which the test failed with no other test and no disturbance."""
        return [
            result
            for result in self._results
            if result.failed
            and not (result.recipe.before or result.recipe.files or result.recipe.is_disturbed)
            and (with_load or not result.recipe.load)
        ]

    def uses_of(self, test: str) -> set[Use]:
        """Return what a test was seen to use in any experiment so far."""
        return {use for result in self._results for use in result.uses.get(test, ())}

    def tests_with_uses(self) -> list[str]:
        return list(dict.fromkeys(test for result in self._results for test in result.uses))

    def test_uses(self, kind: UseKind) -> bool:
        return any(use.kind is kind for use in self.uses_of(self.test))

    def forget_all_but_first(self) -> None:
        """Drop the results that files left by earlier experiments may have distorted."""
        del self._results[1:]
        del self._samples[1:]

    def diagnosis_without_cause(self) -> Diagnosis:
        """Sum up the results when no check has found a cause.

        The test is NOT_REPRODUCED if it never failed, and BROKEN if it never passed. Otherwise it
        is UNFINISHED, with the simplest recipe that was seen to fail. That recipe has no count yet,
        because the runs for which it was chosen would overstate its failure rate.
        """
        # A disturbance that was not confirmed as a cause may simply have been unfair to the test.
        results = [
            result
            for result in self._results
            if result.failed_by_run and not result.recipe.is_disturbed
        ]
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
        elif recipe == ALONE and count.failed < _RARE * count.runs:
            # A command that runs the test only once would seldom fail.
            affordable = int(_SECONDS_FOR_REPEATS / max(simplest.seconds, 0.001))
            recipe = recipe._replace(times=min(max(affordable, 1), _MAX_REPEATS))
        search = count_failures(results)
        return Diagnosis(Cause.UNFINISHED, recipe, ExperimentCount(), search, error=simplest.error)


def _complexity(failed: ExperimentResult) -> tuple[int, bool, int]:
    """Rank a failure by the tests that ran before it, then by load, then by the repeats it took."""
    return len(failed.recipe.before), failed.recipe.load, failed.failed_by_run.index(True)
