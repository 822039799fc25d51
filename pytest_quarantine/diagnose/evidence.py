"""Whether an experiment and its control differ by more than chance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_quarantine.core import statistics
from pytest_quarantine.core.values import StrEnum
from pytest_quarantine.experiments.recipes import (
    Count,
    ExperimentMode,
    ExperimentResult,
    Recipe,
    Scheduler,
    count_of,
)


class Cause(StrEnum):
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
    cause: Cause
    # What fails, and how often it did.
    recipe: Recipe | None
    tried: Count
    control: Count = Count()
    # Tests, and files whose import is enough.
    culprits: tuple[str, ...] = ()
    error: str = ""
    # The watched trials with the culprits, and those without.
    watched: tuple[Sequence[ExperimentResult], Sequence[ExperimentResult]] = ((), ())
    # It was stopped before it had tried all that it would have.
    is_partial: bool = False


# If every pair goes as foretold, this many will do: luck manages that one time in 1,024 at best.
CLEAN_PAIRS = 5
# Otherwise Fisher's test is made after every so many pairs, and is strict to allow for that.
_LOOK_EVERY, _MOST_PAIRS, _CHANCE = 6, 48, 0.0005


def differs(
    pair: Callable[[], tuple[bool, bool]], clean: int = CLEAN_PAIRS, only_clean: bool = False
) -> bool:
    """`pair` runs both once, and says of each whether it showed the effect."""
    shown = control = 0
    for made in range(1, _MOST_PAIRS + 1):
        first, second = pair()
        shown, control = shown + first, control + second
        if shown - control == made:
            if made >= clean:
                return True
        elif only_clean:
            return False
        elif made % _LOOK_EVERY == 0:
            if statistics.fisher(shown, control, made) < _CHANCE:
                return True
            if shown - control < made / 8:
                return False
    return False


# FORMER MODULE: Every experiment of one inquiry, and what they add up to when no cause has been shown.


ALONE = Recipe()


class ExperimentLog:
    def __init__(self, bench: Scheduler) -> None:
        self.bench = bench
        # Each trial, and whether its seeds were new.
        self._trials: list[tuple[ExperimentResult, bool]] = []

    def run(
        self, recipes: Sequence[Recipe], why: str, extra: ExperimentMode = ExperimentMode.NOTHING
    ) -> list[ExperimentResult]:
        made = self.bench.run(recipes, why, extra)
        if extra is not ExperimentMode.CHECKPOINTS:
            is_new = (recipe == recipe.shape or not self._trials for recipe in recipes)
            self._trials += zip(made, is_new, strict=True)
        return made

    def once(
        self, recipe: Recipe, why: str, extra: ExperimentMode = ExperimentMode.NOTHING
    ) -> ExperimentResult:
        return self.run([recipe], why, extra)[0]

    def forget(self) -> None:
        del self._trials[1:]

    def compare(
        self,
        recipes: tuple[Recipe, Recipe],
        why: str,
        extra: ExperimentMode = ExperimentMode.NOTHING,
        only_clean: bool = False,
    ) -> tuple[list[ExperimentResult], list[ExperimentResult]] | None:
        """Return the trials of each, if the first fails more than the second."""
        first, second = [], []

        def pair() -> tuple[bool, bool]:
            one, other = self.run(recipes, why, extra)
            first.append(one)
            second.append(other)
            return one.went(True), not other.went(False)

        return (first, second) if differs(pair, only_clean=only_clean) else None

    def like(self, shape: Recipe) -> list[ExperimentResult]:
        """Return the trials with new seeds that tell how this would go; longer ones are cut."""
        return [
            trial._replace(
                recipe=trial.recipe._replace(times=shape.times),
                failures=trial.failures[: shape.times],
            )
            for trial, is_new in self._trials
            if is_new
            and trial.recipe.shape._replace(times=shape.times) == shape
            and (len(trial.failures) >= shape.times or trial.failed)
        ]

    @property
    def trials(self) -> list[ExperimentResult]:
        return [trial for trial, _ in self._trials if trial.failures]

    def without_a_cause(self) -> Diagnosis:
        trials = self.trials
        failed = [trial for trial in trials if trial.failed]
        if not failed:
            made = sum(len(trial.failures) for trial in trials)
            return Diagnosis(Cause.NOT_REPRODUCED, None, Count(0, len(trials)), Count(0, made))
        if all(all(trial.failures) for trial in trials):
            return Diagnosis(Cause.BROKEN, ALONE, count_of(self.like(ALONE)), error=failed[0].error)
        least = min(
            failed, key=lambda t: (len(t.recipe.before), t.recipe.load, t.failures.index(True))
        )
        # One failure in a hundred repeats is best shown by a hundred repeats.
        recipe = least.recipe._replace(times=1) if least.failures[0] else least.recipe
        count = count_of(self.like(recipe.shape))
        if count.failed:
            return Diagnosis(Cause.INTERMITTENT, recipe.shape, count, error=least.error)
        same = [trial for trial in trials if trial.recipe == least.recipe]
        return Diagnosis(Cause.INTERMITTENT, least.recipe, count_of(same), error=least.error)
