"""The bot widens and strengthens its existing rules only when that is safe."""

import dataclasses
import datetime

import pytest

from pytest_quarantine.core.values import Action

from support.history import SIGNATURE, TEST, Runs, result
from support.policy import CRASH, MAC, RERUN, WAITING, flaky_runs, rule, steps, under


def test_a_rule_steps_up_when_its_retries_fail():
    runs = flaky_runs().add(result("FFF", rule="rerun")).add("P")
    ((_, more),) = steps(runs, RERUN)
    assert (more.action, more.reruns > 2) == ("rerun", True)
    runs.add(under(more, "F" * 6)).add("P")
    assert steps(runs, more) == [("change", WAITING)]
    assert steps(runs, WAITING) == []
    runs.add(under(WAITING, "FFFFFFf")).add("P")
    assert steps(runs, WAITING) == [("change", rule("mute", error=SIGNATURE))]
    assert steps(runs, WAITING, forced=Action.RERUN) == []


def test_a_wait_that_has_mostly_helped_is_given_up_only_at_its_second_failure():
    runs = flaky_runs("FFF").add(under(WAITING, "FFP"), 3)
    assert steps(runs.add(under(WAITING, "FFFFFFf")).add("P"), WAITING) == []
    ((_, muted),) = steps(runs.add(under(WAITING, "FFFFFFf")).add("P"), WAITING)
    assert muted == rule("mute", error=SIGNATURE)


def test_a_flake_that_did_not_get_the_retries_of_the_rule_does_not_lead_to_a_mute():
    assert steps(flaky_runs("FFF").add(under(WAITING, "FFF")).add("P"), WAITING) == []


def test_a_test_is_muted_although_it_cannot_be_retried_in_a_new_process():
    ((_, muted),) = steps(flaky_runs("FFF").add(under(WAITING, "F" * 6)).add("P"), WAITING)
    assert muted.action == "mute"


def test_a_rule_gets_a_retry_in_a_new_process_once_its_test_needs_one():
    runs = flaky_runs("FFFp").add(under(RERUN, "FFFp"))
    fresh = dataclasses.replace(RERUN, fresh_reruns=1)
    assert steps(runs, RERUN) == [("change", fresh)]
    assert steps(runs.add(under(fresh, "FFFp"), 9), fresh) == []


@pytest.mark.parametrize(
    ("outcome", "times", "passes"),
    [("F" * 6, 1, 0), ("F" * 6, 2, 0), ("F" * 6, 2, 1)],
)
def test_a_rule_does_not_step_up_for_what_may_be_a_regression(outcome, times, passes):
    assert (
        steps(flaky_runs().add(result(outcome, rule="rerun"), times).add("P", passes), RERUN) == []
    )


@pytest.mark.parametrize("failure", [{"error": "ValueError: wrong total"}, CRASH])
def test_bad_commits_that_are_soon_fixed_do_not_step_a_rule_up(failure):
    runs = flaky_runs()
    for _ in range(9):
        runs.add(result("F" * 6, rule="rerun", **failure), 2).add("P")
    assert steps(runs, RERUN) == steps(runs, rule("rerun")) == []


def test_a_mute_is_never_extended_to_another_error():
    runs = flaky_runs()
    for n in range(9):
        other = result("FFF", "KeyError: 'a'", rule="rerun")
        runs.add(other, commit=f"x{n}").add("P", commit=f"x{n}")
    assert steps(runs, rule("mute", error=SIGNATURE)) == []


def test_widening_a_skip_needs_as_many_flakes_as_a_new_rule():
    skip, crash = rule("skip", error=CRASH["error"]), result("FP", **CRASH)
    runs = Runs().add(crash, 2, tags=MAC)
    assert steps(runs, skip) == []
    wider = dataclasses.replace(skip, platforms=["linux", "macos"])
    assert steps(runs.add(crash, tags=MAC), skip) == [("change", wider)]


def test_a_flake_with_the_same_error_adds_its_platform_to_the_rule():
    wider = dataclasses.replace(RERUN, platforms=["linux", "macos"])
    assert steps(flaky_runs().add("FP", tags=MAC), RERUN) == [("change", wider)]
    assert steps(flaky_runs().add(result("FP", "KeyError: 1"), tags=MAC), RERUN) == []
    assert steps(flaky_runs().add("FFF", tags=MAC), RERUN) == []


def test_a_platform_that_a_person_took_out_of_a_rule_comes_back_only_on_a_new_flake():
    runs = flaky_runs().add(under(RERUN, "FP"), tags=MAC)
    assert steps(runs, RERUN) == []
    assert steps(runs.add("FP", tags=MAC), RERUN)[0][1].platforms == ("linux", "macos")


@pytest.mark.parametrize(
    "fields", [{"managed": False}, {"expires": datetime.date(2020, 1, 1)}, {"action": "xfail"}]
)
def test_unmanaged_expired_and_xfail_rules_are_not_changed_or_duplicated(fields):
    their_rule = dataclasses.replace(RERUN, **fields)
    assert steps(flaky_runs().add("FP", tags=MAC), their_rule) == []
    assert steps(flaky_runs().add("P", 500), their_rule) == []


def test_a_rule_for_a_whole_file_is_not_widened_for_one_test():
    runs = flaky_runs().add({TEST: "FP", f"{TEST}2": "P"}, tags=MAC)
    assert steps(runs, rule("mute", "tests/test_a.py", error=SIGNATURE)) == []


def test_a_rule_for_a_file_with_one_known_test_is_not_widened():
    runs = flaky_runs().add("FP", tags=MAC)
    assert steps(runs, rule("mute", "tests/test_a.py", error=SIGNATURE)) == []
    assert len(steps(runs, rule("mute", "test_it", error=SIGNATURE))) == 1
