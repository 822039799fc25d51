"""Flaky tests get new rules, in a new issue, a reopened issue or a shared issue."""

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.policy.steps import RuleGroup

from support.history import Runs, result
from support.policy import RERUN, flaky_runs, plan, rule, steps


def many_flaky_tests(count, error=lambda n: "OSError: the disk is full"):
    """Return three runs in which `count` tests flake. Test `n` fails with `error(n)`."""
    return Runs().add({f"t.py::test_{n}": result("FP", error(n)) for n in range(count)}, 3)


def test_three_flakes_get_a_rule_with_their_platform_and_error():
    assert steps(flaky_runs()) == [("open", RERUN)]
    assert steps(Runs().add("P", 40).add("FP", 2)) == []


def test_the_platform_includes_custom_tags():
    ((_, new_rule),) = steps(flaky_runs(tags=["linux", "rocm", "x86_64", "ci"]))
    assert new_rule.platforms == ("linux+rocm",)


@pytest.mark.parametrize("test", ["tests/test_a.py", "t.py::test_*", "t.py::a\nb"])
def test_an_id_that_would_cover_other_tests_gets_no_rule(test):
    decision = plan(Runs().add({test: "FP"}, 3))
    assert (decision.steps, "select that one test alone" in decision.notes[0]) == ([], True)


def test_a_rule_in_another_source_is_not_duplicated():
    assert steps(flaky_runs(), others=[Rule("test_it", "mute")]) == []


def test_a_rule_that_a_person_removed_comes_back_only_on_new_flakes():
    runs = flaky_runs().add(result("FP", rule="rerun"))
    assert steps(runs) == steps(runs.add("FP", 2)) == []
    assert [change for change, _ in steps(runs.add("FP"))] == ["open"]


def test_a_closed_issue_is_reopened_only_for_later_flakes():
    runs = flaky_runs()
    closed = RuleGroup(7, (rule("skip", owner="@me"),), closed_at=runs.now)
    assert steps(runs.add("FP", 2), closed) == []
    (step,) = plan(runs.add("FP"), closed).steps
    assert (step.kind, step.group.key, step.rules[0].owner) == ("reopen", 7, "@me")


def test_an_issue_closed_as_not_planned_prevents_a_new_rule():
    decision = plan(flaky_runs(), RuleGroup(7, (RERUN,), closed_at=1, declined=True))
    assert (decision.steps, "issue 7 was closed as not" in decision.notes[0]) == ([], True)


def test_an_unmanaged_issue_stays_closed_and_a_new_issue_is_opened():
    assert steps(flaky_runs(), RuleGroup(7, (rule("skip", managed=False),), closed_at=1)) == [
        ("open", RERUN)
    ]


def test_five_tests_with_one_specific_error_share_an_issue():
    assert [len(step.rules) for step in plan(many_flaky_tests(4)).steps] == [1] * 4
    assert [len(step.rules) for step in plan(many_flaky_tests(5)).steps] == [5]
    assert len(plan(many_flaky_tests(5, lambda n: "TimeoutError")).steps) == 5


def test_a_later_test_with_the_same_error_joins_the_shared_issue():
    (opened,) = plan(many_flaky_tests(5)).steps
    (step,) = plan(many_flaky_tests(6), RuleGroup(1, opened.rules)).steps
    assert (step.kind, step.rules[:5], len(step.rules)) == ("change", opened.rules, 6)


def test_one_sync_opens_at_most_ten_issues():
    decision = plan(many_flaky_tests(13, lambda n: f"OSError: disk_{n} is full"))
    assert (len(decision.steps), decision.notes[0][:22]) == (10, "3 more flaky tests mus")
