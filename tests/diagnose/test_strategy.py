"""The decisions alone, against made-up tests that cost nothing to run."""

import random
from collections import Counter

import pytest

from pytest_quarantine.core import statistics
from pytest_quarantine.diagnose.strategy import Strategy
from pytest_quarantine.experiments.recipes import (
    ExperimentMode,
    ExperimentResult,
    Recipe,
    StopError,
)

TEST = "t.py::test_it"


class MadeUpBench:
    def __init__(self, fails, others, dice, width=1, seconds=0.0):
        """`fails` gets what has run in the process, the recipe, and the process's own luck."""
        self._fails, self._dice, self._width, self._seconds = fails, dice, width, seconds
        self.others = tuple(f"t.py::test_{n}" for n in range(others))
        self.count = 0

    def run(self, recipes, why, extra=ExperimentMode.NOTHING):
        return [self._one(recipe, extra) for recipe in recipes]

    def _one(self, recipe, extra):
        self.count += 1
        if self.count > 600:
            raise StopError
        new = {
            k: self._dice.randrange(9999)
            for k in ("hash_seed", "seed")
            if getattr(recipe, k) is None
        }
        recipe = recipe._replace(
            **new, **{"before": self.others} if extra is ExperimentMode.SUITE else {}
        )
        ran, failures, luck = [], [], self._dice.random()
        for test in (*recipe.before, *[TEST] * recipe.times):
            if test == TEST and not (extra is ExperimentMode.CHECKPOINTS and any(failures)):
                failures.append(bool(self._fails(ran, recipe, luck)))
            ran.append(test)
        return ExperimentResult(recipe, tuple(failures), "Error" * any(failures), self._seconds)

    def width(self):
        return self._width

    def has_leftovers(self):
        return False


def inquire(fails, others=30, seed=0, is_recorded=False, **how):
    bench = MadeUpBench(fails, others, random.Random(seed), **how)
    seeds = Recipe(hash_seed=seed, seed=seed)
    recorded = seeds._replace(before=bench.others) if is_recorded else None
    return Strategy(bench, TEST, seeds, recorded, not is_recorded).conclude(), bench.count


@pytest.mark.parametrize("each_process", [False, True])
@pytest.mark.parametrize("rate", [0.02, 0.1, 0.3, 0.5, 0.7, 0.9])
def test_luck_is_blamed_on_something_under_one_time_in_a_hundred(rate, each_process):
    dice = random.Random(1)

    def fails(ran, recipe, luck):
        return (luck if each_process else dice.random()) < rate

    found = (inquire(fails, 200, n, n % 2, width=n % 3 or 2)[0] for n in range(600))
    causes = Counter(each.cause.value for each in found)
    blamed = 600 - causes["intermittent"] - causes["not-reproduced"] - causes["broken"]
    print(rate, each_process, blamed, causes)
    assert blamed < 6
    assert causes["intermittent"] > 450


def test_a_healthy_test_is_not_reproduced():
    finding, count = inquire(lambda *_: False)
    assert (finding.cause, finding.culprits, finding.recipe) == ("not-reproduced", (), None)
    assert finding.tried == (0, count)


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("fails_again", [False, True])
def test_one_polluter_among_a_thousand_takes_at_most_16_runs(fails_again, width):
    for place in (*range(0, 1000, 37), 999):
        culprit = f"t.py::test_{place}"

        def fails(ran, *_, culprit=culprit):
            return culprit in ran or (fails_again and TEST in ran)

        finding, count = inquire(fails, 1000, place, place % 2, width=width)
        assert (finding.cause, finding.culprits, count <= 16) == ("polluted", (culprit,), True)


def test_several_polluters_are_found_whatever_order_they_need():
    dice = random.Random(2)
    for seed in range(30):
        needed = tuple(f"t.py::test_{n}" for n in dice.sample(range(60), dice.choice([2, 2, 3])))

        def fails(ran, *_, needed=needed):
            return tuple(each for each in ran if each in needed) == needed

        assert inquire(fails, 60, seed)[0].culprits == needed


def test_a_polluter_is_found_behind_a_test_that_cleans_up():
    def fails(ran, *_):
        return [each for each in ran if each[-2:] in ("_3", "_5")][-1:] == ["t.py::test_3"]

    assert inquire(fails, 10)[0].culprits == ("t.py::test_3",)


def test_pollution_that_strikes_only_at_times_is_mostly_found():
    def fails(ran, recipe, luck):
        return "t.py::test_7" in ran and luck < 0.6

    found = Counter(inquire(fails, seed=seed)[0].culprits for seed in range(100))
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
    causes = Counter(inquire(fails, seed=seed)[0].cause.value for seed in range(100))
    assert causes[cause] >= 90, causes


def test_fisher_s_test():
    assert statistics.fisher(5, 0, 5) == pytest.approx(1 / 252)
    assert statistics.fisher(3, 1, 4) == pytest.approx(17 / 70)
