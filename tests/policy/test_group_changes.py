"""The tests that share an issue are released and changed one by one."""

import dataclasses

from pytest_quarantine.policy.steps import RuleGroup

from support.history import SIGNATURE, Runs, result
from support.policy import MAC, RERUN, WAITING, plan, rule, under

TESTS = A, B, C = [f"t.py::test_{name}" for name in "abc"]


def issue(shared_rule):
    return RuleGroup(7, tuple(dataclasses.replace(shared_rule, test=test) for test in TESTS))


def add(runs, results, times=1, **facts):
    """Add runs in which the tests that are not in `results` pass."""
    return runs.add(dict.fromkeys(TESTS, "P") | results, times, **facts)


def flaky_tests():
    return add(add(Runs(), {}, 5), dict.fromkeys(TESTS, "FP"), 5)


def outline(decision):
    return [
        (step.kind, [each.test for each in step.rules], step.rules[0].action)
        for step in decision.steps
    ]


def test_a_healthy_test_is_released_while_another_still_flakes():
    runs = add(add(flaky_tests(), {}, 160, hours=3), {B: "FP"})
    assert outline(plan(runs, issue(RERUN))) == [("release", [A, C], "rerun")]


def test_a_deleted_test_is_released_with_the_last_healthy_one():
    runs = flaky_tests().add({A: "P", B: "P"}, 160, hours=6)
    assert outline(plan(runs, issue(RERUN))) == [("release", TESTS, "rerun")]


def test_only_the_test_that_needs_a_mute_is_muted():
    runs = add(add(flaky_tests(), {B: under(WAITING, "FFFFFFf")}), {})
    decision = plan(runs, issue(WAITING))
    assert outline(decision) == [("open", [B], "mute"), ("change", [A, C], "rerun")]
    assert decision.steps[0].moved_from == 7
    assert plan(runs, issue(WAITING), most_new=0).steps == []


def test_an_issue_is_changed_in_place_if_all_its_tests_need_the_same_change():
    runs = add(add(flaky_tests(), dict.fromkeys(TESTS, under(WAITING, "FFFFFFf"))), {})
    assert outline(plan(runs, issue(WAITING))) == [("change", TESTS, "mute")]


def test_more_retries_and_platforms_do_not_split_an_issue():
    runs = add(add(flaky_tests(), {A: under(RERUN, "FFF")}), {})
    (step,) = plan(add(runs, {B: "FP"}, tags=MAC), issue(RERUN)).steps
    assert [(each.reruns > 2, each.platforms) for each in step.rules] == [
        (True, ("linux", "macos"))
    ] * 3


def test_a_mute_gets_another_platform_only_for_the_test_that_flaked_there():
    runs = add(flaky_tests(), {B: "FP"}, tags=MAC)
    moved, rest = plan(runs, issue(rule("mute", error=SIGNATURE))).steps
    assert (moved.rules[0].platforms, rest.rules[0].platforms) == (("linux", "macos"), ("linux",))


def test_a_later_step_gets_the_issue_as_the_release_left_it():
    runs = add(flaky_tests(), {}, 160, hours=3)
    add(add(runs, {B: under(WAITING, "FFFFFFf"), C: result("FP")}), {})
    decision = plan(runs, issue(WAITING))
    assert outline(decision) == [
        ("release", [A], "rerun"),
        ("open", [B], "mute"),
        ("change", [C], "rerun"),
    ]
    assert [each.test for each in decision.steps[-1].group.rules] == [B, C]
