"""The strategy finds the right cause for simulated tests, which need no process to run."""

import random
from collections import Counter

import pytest

from pytest_quarantine.core import statistics
from pytest_quarantine.process.experiment_events import Use, UseKind

from support.diagnosis import TEST, diagnose


@pytest.mark.parametrize("decided_per_process", [False, True])
@pytest.mark.parametrize("rate", [0.02, 0.1, 0.3, 0.5, 0.7, 0.9])
def test_chance_failures_get_a_false_cause_less_than_once_in_a_hundred(rate, decided_per_process):
    rng = random.Random(1)

    def fails(ran, recipe, luck):
        return (luck if decided_per_process else rng.random()) < rate

    # Every fifth test uses threads, an event loop and listings, and so is tried for more causes.
    busy = {TEST: {Use(UseKind.THREAD), Use(UseKind.EVENT_LOOP), Use(UseKind.LISTING)}}
    found = (
        diagnose(fails, 200, n, n % 2, jobs=n % 3 or 2, uses={} if n % 5 else busy)[0]
        for n in range(600)
    )
    causes = Counter(diagnosis.cause.value for diagnosis in found)
    causes["intermittent"] += causes.pop("unfinished", 0)
    blamed = 600 - causes["intermittent"] - causes["not-reproduced"] - causes["broken"]
    print(rate, decided_per_process, blamed, causes)
    assert blamed < 6
    assert causes["intermittent"] > 450


def test_a_healthy_test_is_not_reproduced():
    diagnosis, count = diagnose(lambda *_: False)
    assert (diagnosis.cause, diagnosis.culprits, diagnosis.recipe) == ("not-reproduced", (), None)
    # The experiments that changed the clock or a setting say nothing about the usual failure rate.
    assert 0 == diagnosis.recipe_count.failed < diagnosis.recipe_count.runs < count - 20


def test_a_budget_that_runs_out_is_not_called_intermittent():
    diagnosis, _ = diagnose(lambda ran, recipe, luck: luck < 0.5, budget=15)
    assert (diagnosis.cause, diagnosis.is_partial) == ("unfinished", True)
    assert diagnosis.recipe_count == (0, 0)


def test_the_rate_of_an_intermittent_test_leaves_out_the_runs_that_were_chosen_for_failing():
    found = [diagnose(lambda ran, recipe, luck: luck < 0.02, seed=n)[0] for n in range(200)]
    counts = [each.recipe_count for each in found if each.cause == "intermittent"]
    assert 0.01 < sum(count.failed for count in counts) / sum(count.runs for count in counts) < 0.03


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
