"""The breakages of all jobs form incidents, which end when their tests pass everywhere."""

import pytest

from pytest_quarantine.policy import incidents
from pytest_quarantine.policy.incidents import FiledIncident

from support.history import Runs, result
from support.policy import MAC, plan

A, B, C = (f"t.py::test_{name}" for name in "abc")


def results(letters):
    """Return a result for each of the tests A, B and C. A space stands for one that did not run."""
    return {test: did for test, did in zip((A, B, C), letters, strict=False) if did != " "}


def new_issues(runs, *filed):
    """Return the tests of each incident that needs an issue."""
    history = runs.history()
    found = incidents.find_incidents(history, plan(runs).broken_streaks, filed)
    return [sorted(each.tests) for each in found if incidents.needs_issue(history, each)]


def issue_for(runs, number, *tests, closed_at=None):
    """Return an issue for tests that broke in the run with this number."""
    run = runs.history().runs[number]
    return FiledIncident(1, run.commit, run.started, frozenset(tests), closed_at)


def passing():
    return Runs().add(results("PPP"), tags=MAC).add(results("PPP"))


def test_jobs_that_break_at_one_commit_are_one_incident_even_with_different_tests():
    runs = passing()
    for commit in "vwxyz":
        runs.add(results("FP"), commit=commit).add(results("PF"), commit=commit, tags=MAC)
    assert new_issues(runs) == [[A, B]]


def test_a_job_that_runs_later_joins_with_its_own_first_bad_commit():
    runs = passing().add(results("FP"), 5).add(results("FF"), 5, tags=MAC)
    assert new_issues(runs) == [[A, B]]
    assert new_issues(runs, issue_for(runs, 2, A)) == []
    assert new_issues(runs, issue_for(runs, 2, A, closed_at=runs.now - 8 * 3600)) == []


def test_an_upgrade_that_reaches_a_platform_later_is_the_same_incident():
    runs = passing().add(results("F"), 5).add(results("P"), tags=MAC).add(results("F"), 5, tags=MAC)
    assert new_issues(runs) == [[A]]


def test_an_old_incident_does_not_swallow_a_new_one_that_shares_a_test():
    runs = passing().add(results("F"), 5, tags=MAC).add(results("PPP")).add(results("FFF"), 5)
    assert new_issues(runs) == [[A], [A, B, C]]
    assert new_issues(runs, issue_for(runs, 2, A)) == [[A, B, C]]


@pytest.mark.parametrize("tags", [["linux", "py3.12"], ["linux", "py3.14"]])
def test_a_closed_issue_does_not_cover_a_test_that_has_recovered_since(tags):
    runs = passing().add(results("F"), 5).add(results("P")).add(results("F"), 5, tags=tags)
    assert new_issues(runs, issue_for(runs, 2, A, closed_at=runs.now)) == [[A]]


def test_an_issue_that_is_over_does_not_cover_another_test_of_its_commit():
    runs = passing().add(results("F"), 5).add(results("P"))
    runs.add(results(" F"), commit="c2", tags=MAC).add(results(" F"), 4, tags=MAC)
    assert new_issues(runs, issue_for(runs, 2, A, closed_at=runs.now)) == [[B]]


@pytest.mark.parametrize(
    "last", [result("F", rule="mute"), result("P"), result("FF", mode="stress")]
)
def test_a_test_that_is_muted_passes_or_fails_only_under_stress_gets_no_issue(last):
    runs = passing().add(results("P" if "mode" in last else "F"), 5).add({A: last}, 2)
    assert new_issues(runs) == []


def test_an_incident_is_over_when_each_test_passes_wherever_it_failed():
    runs = passing().add(results("FF")).add(results("F"), tags=MAC)
    since = runs.history().runs[2].started

    def recovery():
        return incidents.recovery_of(runs.history(), [A, B], since)

    runs.add(results("PP"))
    assert recovery() is None
    # The job on macOS is rare, so `status` has stopped showing its failure.
    runs.add(results("PP"), hours=20 * 24)
    assert recovery() is None
    runs.add(results("P"), tags=MAC)
    assert recovery() == ([A, B], [])


def test_a_test_that_no_longer_runs_is_waited_for_until_it_is_idle():
    runs = passing().add(results("FF"))
    since = runs.now
    runs.add(results("P"), hours=29 * 24)
    assert incidents.recovery_of(runs.history(), [A, B], since) is None
    runs.add(results("P"), hours=2 * 24)
    assert incidents.recovery_of(runs.history(), [A, B], since) == ([A], [B])


def test_a_pass_from_before_the_incident_ends_nothing():
    runs = passing()
    assert incidents.recovery_of(runs.history(), [A], runs.now + 1) is None
