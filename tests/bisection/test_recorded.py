import pytest

from pytest_quarantine.bisection.recorded import find_break
from pytest_quarantine.core.errors import InputError

from support.history import SIGNATURE, TEST, Runs, result


def commits_for(runs):
    found = find_break(runs.history(), TEST)
    return found.good.commit, found.bad.commit


def test_a_steady_failure_starts_after_the_last_pass():
    runs = Runs().add("P", 2).add("F").add("P", 3).add("F", 2)
    assert commits_for(runs) == ("c5", "c6")
    assert find_break(runs.history(), TEST).pattern == SIGNATURE


def test_a_flaky_test_may_have_passed_by_luck_before_its_first_failure():
    runs = Runs().add("P", 30).add("FP").add("P", 2).add("FP").add("P", 2)
    assert commits_for(runs) == ("c15", "c30")


def test_runs_with_another_error_or_of_another_job_are_neither_good_nor_bad():
    runs = Runs().add("P").add(result("F", error="KeyError: 1")).add("P", tags=["windows"]).add("F")
    assert commits_for(runs) == ("c0", "c3")


@pytest.mark.parametrize(("outcome", "words"), [("P", "has a failure"), ("F", "has no pass")])
def test_both_a_pass_and_a_failure_are_needed(outcome, words):
    with pytest.raises(InputError, match=f"{words} .* --good or --package"):
        commits_for(Runs().add(outcome, 3))
