"""The search, on simulated results. benchmarks/bisect_search.py has the large simulations."""

import random

import pytest

from pytest_quarantine.bisection.search import RUNS_TO_REPRODUCE, BayesianSearch, Found


def search_with(length, rate_at, seed=0, unusable=(), max_runs=5000):
    search, chance = BayesianSearch(length), random.Random(seed).random
    for _ in range(max_runs):
        if search.answer():
            break
        position = search.next_position()
        assert position not in search.passed_over
        if position in unusable:
            search.pass_over(position)
        else:
            search.record(position, chance() < rate_at(position))
    return search


@pytest.mark.parametrize("culprit", [1, 2, 333, 500, 501, 999, 1000])
def test_a_steady_failure_among_1000_commits_takes_at_most_16_steps(culprit):
    search = search_with(1001, lambda position: position >= culprit)
    assert search.answer()[:3] == (Found.CULPRIT, culprit - 1, culprit)
    assert search.answer().confidence >= 0.99
    assert len(search.runs) <= 16
    assert search.runs.total() <= 20


@pytest.mark.parametrize(("before", "after"), [(0, 0.8), (0, 0.4), (0.05, 0.7)])
def test_a_flaky_test_s_culprit_is_found(before, after):
    wrong = 0
    for seed in range(50):
        culprit = seed % 19 + 1
        search = search_with(20, lambda at, first=culprit: after if at >= first else before, seed)
        wrong += search.answer()[:3] != (Found.CULPRIT, culprit - 1, culprit)
    assert wrong <= 1


@pytest.mark.parametrize("length", [2, 10])
@pytest.mark.parametrize("rate", [1, 0.6])
def test_nobody_is_blamed_if_the_good_end_fails_as_often(length, rate):
    findings = [search_with(length, lambda _: rate, seed).answer().finding for seed in range(50)]
    assert findings.count(Found.NOBODY) >= 49


def test_one_failure_and_one_pass_prove_nothing():
    search = BayesianSearch(2)
    search.record(1, True)
    search.record(0, False)
    assert search.answer() is None


def test_a_test_that_never_fails_is_not_searched():
    search = search_with(50, lambda _: 0)
    assert search.answer().finding is Found.NOT_REPRODUCED
    assert search.runs == {49: RUNS_TO_REPRODUCE}


def test_the_answer_is_the_narrowest_that_the_usable_steps_allow():
    for seed in range(300):
        choose = random.Random(seed)
        length = choose.randint(2, 16)
        culprit = choose.randrange(length)
        usable = {position for position in range(length) if choose.random() < 0.6} | {length - 1}
        unusable = set(range(length)) - usable
        answer = search_with(length, culprit.__le__, unusable=unusable, max_runs=40).answer()
        good = max((each for each in usable if each < culprit), default=None)
        bad = min(each for each in usable if each >= culprit)
        assert answer, seed
        if good is None:
            assert (answer.finding, answer.bad) == (Found.NOBODY, bad), seed
        else:
            finding = Found.CULPRIT if bad - good == 1 else Found.RANGE
            assert answer[:3] == (finding, good, bad), seed


@pytest.mark.parametrize(("culprit", "ends"), [(500, (299, 700)), (750, (749, 750))])
def test_a_long_run_of_unusable_steps_is_not_tried_one_by_one(culprit, ends):
    search = search_with(1001, lambda at: at >= culprit, unusable=range(300, 700))
    assert search.answer()[1:3] == ends
    assert len(search.runs) + len(search.passed_over) < 40


def test_the_results_of_a_step_are_forgotten_when_it_is_passed_over():
    search, fresh = BayesianSearch(10), BayesianSearch(10)
    for each in (search, fresh):
        each.record(9, True)
        each.record(2, False)
    search.record(5, True)
    for each in (search, fresh):
        each.pass_over(5)
    assert search.answer_so_far()[1:] == pytest.approx(fresh.answer_so_far()[1:])


def test_an_unfinished_search_gives_a_range_and_no_culprit():
    answer = search_with(1001, lambda at: at >= 400, max_runs=12).answer_so_far()
    assert answer.finding is Found.UNFINISHED
    assert answer.good < 400 <= answer.bad < 1000
