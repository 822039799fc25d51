"""The bot widens and strengthens its existing rules only when that is safe."""

import dataclasses
import datetime

import pytest

from pytest_quarantine.core.values import Action

from support.history import SIGNATURE, TEST, Runs, result
from support.policy import CRASH, MAC, RERUN, flaky_runs, rule, steps


def test_a_rule_steps_up_when_its_retries_fail():
    runs = flaky_runs().add(result("FFF", rule="rerun")).add("P")
    ((_, more),) = steps(runs, RERUN)
    assert (more.action, more.reruns > 2) == ("rerun", True)
    runs.add(result("F" * 6, rule="rerun")).add("P")
    assert steps(runs, more) == [("change", rule("mute", error=SIGNATURE))]
    assert steps(runs, more, forced=Action.RERUN) == []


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
