"""A diagnosis of a simulated test, which needs no process to run."""

import random

from pytest_quarantine.diagnose.clues import Clues
from pytest_quarantine.diagnose.strategy import Strategy
from pytest_quarantine.experiments.recipes import (
    ExperimentMode,
    ExperimentResult,
    OutOfBudgetError,
    Recipe,
)
from pytest_quarantine.system.local_settings import LocalSettings

# The diagnosis takes place on Tuesday, 12 January 2027 at 10:00 UTC.
CLUES = Clues(1_799_748_000.0, LocalSettings("UTC", "C.UTF-8", "utf-8", 80))
TEST = "t.py::test_it"


class SimulatedScheduler:
    """A scheduler that calls `fails` in place of running the test.

    `fails` gets the tests that have run in the simulated process, the recipe, and `luck`, which is
    a random number from 0 to 1 that is drawn once for each process. It may return the
    error. `uses` says what each test uses, and `budget` is a number of experiments.
    """

    def __init__(self, fails, others, rng, jobs=1, seconds=0.0, uses=None, budget=600):
        self._fails, self._rng, self._jobs, self._seconds = fails, rng, jobs, seconds
        self._uses, self._budget = uses or {}, budget
        self.others = tuple(f"t.py::test_{n}" for n in range(others))
        self.started_count = 0

    def run(self, recipes, purpose, mode=ExperimentMode.PLAIN):
        return [self._run_one(recipe, mode) for recipe in recipes]

    def _run_one(self, recipe, mode):
        self.started_count += 1
        if self.started_count > self._budget:
            raise OutOfBudgetError
        if recipe.hash_seed is None:
            recipe = recipe._replace(hash_seed=self._rng.randrange(9999))
        if recipe.seed is None:
            recipe = recipe._replace(seed=self._rng.randrange(9999))
        if mode is ExperimentMode.WHOLE_SUITE:
            recipe = recipe._replace(before=self.others)
        ran, failures, luck = [], [], self._rng.random()
        for test in (*recipe.before, *[TEST] * recipe.times):
            if test == TEST and not (mode is ExperimentMode.CHECKPOINTS and any(failures)):
                failures.append(self._fails(ran, recipe, luck))
            ran.append(test)
        error = next((each if type(each) is str else "Error" for each in failures if each), "")
        uses = {test: used for test, used in self._uses.items() if test in ran}
        return ExperimentResult(recipe, tuple(map(bool, failures)), error, self._seconds, uses=uses)

    def parallelism(self):
        return self._jobs

    def has_leftover_files(self):
        return False


def diagnose(fails, others=30, seed=0, is_recorded=False, clues=CLUES, **options):
    """Return the diagnosis of a simulated test, and the number of experiments that it took."""
    scheduler = SimulatedScheduler(fails, others, random.Random(seed), **options)
    seeds = Recipe(hash_seed=seed, seed=seed)
    recorded = seeds._replace(before=scheduler.others) if is_recorded else None
    strategy = Strategy(scheduler, TEST, seeds, recorded, not is_recorded, clues)
    return strategy.diagnose(), scheduler.started_count
