"""A new rule gets the mildest action that would have kept the build green."""

import pytest

from pytest_quarantine.core.values import Action

from support.history import SIGNATURE, result
from support.policy import CRASH, flaky_runs, rule, steps


@pytest.mark.parametrize(
    ("outcome", "action"),
    [
        ("FFFp", "mute"),
        (result("FP", **CRASH), "skip"),
        (result("FP", "Failed: Timeout (>3.0s) from pytest-timeout."), "skip"),
        (result("FFFp", "AssertionError"), "rerun"),
    ],
)
def test_the_action_is_the_mildest_that_would_help(outcome, action):
    assert steps(flaky_runs(outcome))[0][1].action == action


def test_a_test_that_needs_more_retries_gets_more():
    assert 2 < steps(flaky_runs("FFP"))[0][1].reruns <= 5


def test_the_action_can_be_forced():
    assert steps(flaky_runs(), forced=Action.SKIP) == [("open", rule("skip", error=SIGNATURE))]


def test_a_mute_covers_the_commonest_error_and_a_rerun_covers_all_errors():
    runs = flaky_runs().add(result("FP", "KeyError: 'a'"))
    assert steps(runs)[0][1].error is None
    assert steps(runs, forced=Action.MUTE)[0][1].error == SIGNATURE
