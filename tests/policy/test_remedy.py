"""A new rule gets the mildest action that would have kept the build green."""

import pytest

from pytest_quarantine.core.values import Action

from support.history import SIGNATURE, result
from support.policy import CRASH, WAITING, flaky_runs, rule, steps


@pytest.mark.parametrize(
    ("outcome", "action"),
    [
        ("FFFp", "rerun"),
        ("FFF", "rerun"),
        (result("FP", **CRASH), "skip"),
        (result("FP", "Failed: Timeout (>3.0s) from pytest-timeout."), "skip"),
    ],
)
def test_the_action_is_the_mildest_that_would_help(outcome, action):
    assert steps(flaky_runs(outcome))[0][1].action == action


def test_a_test_that_needs_more_retries_gets_more():
    assert 2 < steps(flaky_runs("FFP"))[0][1].reruns <= 5


def test_the_action_can_be_forced():
    assert steps(flaky_runs(), forced=Action.SKIP) == [("open", rule("skip", error=SIGNATURE))]


def test_a_test_that_passes_only_alone_is_retried_in_a_new_process():
    fresh = rule("rerun", error=SIGNATURE, reruns=2, fresh_reruns=1)
    assert steps(flaky_runs("FFFp")) == [("open", fresh)]
    assert steps(flaky_runs("FFFfp"))[0][1].fresh_reruns == 2


def test_a_test_whose_flakes_outlast_retries_gets_a_wait():
    assert steps(flaky_runs("FFF")) == [("open", WAITING)]
    assert steps(flaky_runs("FFF"), rerun_delay=40)[0][1].rerun_delay == 40


def test_a_test_that_was_never_retried_gets_plain_retries_first():
    assert steps(flaky_runs("F")) == [("open", rule("rerun", error=SIGNATURE, reruns=2))]


def test_a_test_is_not_muted_if_its_error_is_unknown():
    runs = flaky_runs(result("FP", "AssertionError"))
    assert steps(runs, forced=Action.MUTE) == [("open", rule("rerun", reruns=2))]


def test_a_mute_covers_the_commonest_error_and_a_rerun_covers_all_errors():
    runs = flaky_runs().add(result("FP", "KeyError: 'a'"))
    assert steps(runs)[0][1].error == f"{SIGNATURE} <or> KeyError: 'a'"
    assert steps(runs, forced=Action.MUTE)[0][1].error == SIGNATURE
