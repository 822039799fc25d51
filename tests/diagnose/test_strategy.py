"""The strategy finds the right cause for simulated tests, which need no process to run."""

import random
from collections import Counter

import pytest

from pytest_quarantine.core import statistics
from pytest_quarantine.diagnose.strategy import Strategy
from pytest_quarantine.experiments.recipes import (
    ExperimentMode,
    ExperimentResult,
    OutOfBudgetError,
    Recipe,
)

TEST = "t.py::test_it"


class SimulatedScheduler:
    """A scheduler that calls `fails` in place of running the test. Its budget is 600 experiments.

    `fails` gets the tests that have run in the simulated process, the recipe, and `luck`, which is
    a random number from 0 to 1 that is drawn once for each process.
    """

    def __init__(self, fails, others, rng, jobs=1, seconds=0.0):
        self._fails, self._rng, self._jobs, self._seconds = fails, rng, jobs, seconds
        self.others = tuple(f"t.py::test_{n}" for n in range(others))
        self.started_count = 0

    def run(self, recipes, purpose, mode=ExperimentMode.PLAIN):
        return [self._run_one(recipe, mode) for recipe in recipes]

    def _run_one(self, recipe, mode):
        self.started_count += 1
        if self.started_count > 600:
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
                failures.append(bool(self._fails(ran, recipe, luck)))
            ran.append(test)
        error = "Error" if any(failures) else ""
        return ExperimentResult(recipe, tuple(failures), error, self._seconds)

    def parallelism(self):
        return self._jobs

    def has_leftover_files(self):
        return False


def diagnose(fails, others=30, seed=0, is_recorded=False, **options):
    """Return the diagnosis of a simulated test, and the number of experiments that it took."""
    scheduler = SimulatedScheduler(fails, others, random.Random(seed), **options)
    seeds = Recipe(hash_seed=seed, seed=seed)
    recorded = seeds._replace(before=scheduler.others) if is_recorded else None
    return Strategy(
        scheduler, TEST, seeds, recorded, not is_recorded
    ).diagnose(), scheduler.started_count


@pytest.mark.parametrize("decided_per_process", [False, True])
@pytest.mark.parametrize("rate", [0.02, 0.1, 0.3, 0.5, 0.7, 0.9])
def test_chance_failures_get_a_false_cause_less_than_once_in_a_hundred(rate, decided_per_process):
    rng = random.Random(1)

    def fails(ran, recipe, luck):
        return (luck if decided_per_process else rng.random()) < rate

    found = (diagnose(fails, 200, n, n % 2, jobs=n % 3 or 2)[0] for n in range(600))
    causes = Counter(diagnosis.cause.value for diagnosis in found)
    blamed = 600 - causes["intermittent"] - causes["not-reproduced"] - causes["broken"]
    print(rate, decided_per_process, blamed, causes)
    assert blamed < 6
    assert causes["intermittent"] > 450


def test_a_healthy_test_is_not_reproduced():
    diagnosis, count = diagnose(lambda *_: False)
    assert (diagnosis.cause, diagnosis.culprits, diagnosis.recipe) == ("not-reproduced", (), None)
    assert diagnosis.recipe_count == (0, count)


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("fails_again", [False, True])
def test_one_polluter_among_a_thousand_takes_at_most_16_runs(fails_again, jobs):
    for place in (*range(0, 1000, 37), 999):
        culprit = f"t.py::test_{place}"

        def fails(ran, *_, culprit=culprit):
            return culprit in ran or (fails_again and TEST in ran)

        diagnosis, count = diagnose(fails, 1000, place, place % 2, jobs=jobs)
        assert (diagnosis.cause, diagnosis.culprits, count <= 16) == ("polluted", (culprit,), True)


def test_several_polluters_are_found_whatever_order_they_need():
    rng = random.Random(2)
    for seed in range(30):
        needed = tuple(f"t.py::test_{n}" for n in rng.sample(range(60), rng.choice([2, 2, 3])))

        def fails(ran, *_, needed=needed):
            return tuple(test for test in ran if test in needed) == needed

        assert diagnose(fails, 60, seed)[0].culprits == needed


def test_a_polluter_is_found_although_a_later_test_undoes_its_change():
    def fails(ran, *_):
        return [test for test in ran if test[-2:] in ("_3", "_5")][-1:] == ["t.py::test_3"]

    assert diagnose(fails, 10)[0].culprits == ("t.py::test_3",)


def test_a_polluter_that_only_sometimes_causes_a_failure_is_usually_found():
    def fails(ran, recipe, luck):
        return "t.py::test_7" in ran and luck < 0.6

    found = Counter(diagnose(fails, seed=seed)[0].culprits for seed in range(100))
    assert all("t.py::test_7" in culprits for culprits in found if culprits)
    assert found["t.py::test_7",] > 90


@pytest.mark.parametrize(
    ("cause", "fails"),
    [
        ("needs-setup", lambda ran, *_: "t.py::test_7" not in ran),
        ("not-repeatable", lambda ran, *_: ran.count(TEST) % 2),
        ("not-repeatable", lambda ran, *_: ran.count(TEST) > 2),
        ("not-repeatable", lambda ran, *_: ran.count(TEST) > 11),
        ("hash-seed", lambda ran, recipe, _: recipe.hash_seed % 8),
        ("hash-seed", lambda ran, recipe, _: recipe.hash_seed % 8 == 3),
        ("random", lambda ran, r, _: random.Random(f"{r.seed} {len(ran)}").random() < 0.1),
        ("random", lambda ran, r, _: random.Random(f"{r.seed} {len(ran)}").random() < 0.01),
        ("timing", lambda ran, recipe, luck: luck < (0.7 if recipe.load else 0.03)),
        ("broken", lambda *_: True),
    ],
)
def test_each_cause_is_found_nearly_always(cause, fails):
    causes = Counter(diagnose(fails, seed=seed)[0].cause.value for seed in range(100))
    assert causes[cause] >= 90, causes


def test_fishers_exact_test_gives_the_known_probabilities():
    assert statistics.fisher(5, 0, 5) == pytest.approx(1 / 252)
    assert statistics.fisher(3, 1, 4) == pytest.approx(17 / 70)
