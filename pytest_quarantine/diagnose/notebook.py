"""Every experiment of one inquiry, and what they add up to when no cause has been shown."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_quarantine.diagnose import contrast
from pytest_quarantine.diagnose.recipes import (
    Bench,
    Cause,
    Count,
    Extra,
    Finding,
    Recipe,
    Trial,
    count_of,
)

ALONE = Recipe()


class Notebook:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        # Each trial, and whether its seeds were new.
        self._trials: list[tuple[Trial, bool]] = []

    def run(self, recipes: Sequence[Recipe], why: str, extra: Extra = Extra.NOTHING) -> list[Trial]:
        made = self.bench.run(recipes, why, extra)
        if extra is not Extra.CHECKPOINTS:
            is_new = (recipe == recipe.shape or not self._trials for recipe in recipes)
            self._trials += zip(made, is_new, strict=True)
        return made

    def once(self, recipe: Recipe, why: str, extra: Extra = Extra.NOTHING) -> Trial:
        return self.run([recipe], why, extra)[0]

    def forget(self) -> None:
        del self._trials[1:]

    def compare(
        self,
        recipes: tuple[Recipe, Recipe],
        why: str,
        extra: Extra = Extra.NOTHING,
        only_clean: bool = False,
    ) -> tuple[list[Trial], list[Trial]] | None:
        """Return the trials of each, if the first fails more than the second."""
        first, second = [], []

        def pair() -> tuple[bool, bool]:
            one, other = self.run(recipes, why, extra)
            first.append(one)
            second.append(other)
            return one.went(True), not other.went(False)

        return (first, second) if contrast.differs(pair, only_clean=only_clean) else None

    def like(self, shape: Recipe) -> list[Trial]:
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
    def trials(self) -> list[Trial]:
        return [trial for trial, _ in self._trials if trial.failures]

    def without_a_cause(self) -> Finding:
        trials = self.trials
        failed = [trial for trial in trials if trial.failed]
        if not failed:
            made = sum(len(trial.failures) for trial in trials)
            return Finding(Cause.NOT_REPRODUCED, None, Count(0, len(trials)), Count(0, made))
        if all(all(trial.failures) for trial in trials):
            return Finding(Cause.BROKEN, ALONE, count_of(self.like(ALONE)), error=failed[0].error)
        least = min(
            failed, key=lambda t: (len(t.recipe.before), t.recipe.load, t.failures.index(True))
        )
        # One failure in a hundred repeats is best shown by a hundred repeats.
        recipe = least.recipe._replace(times=1) if least.failures[0] else least.recipe
        count = count_of(self.like(recipe.shape))
        if count.failed:
            return Finding(Cause.INTERMITTENT, recipe.shape, count, error=least.error)
        same = [trial for trial in trials if trial.recipe == least.recipe]
        return Finding(Cause.INTERMITTENT, least.recipe, count_of(same), error=least.error)
