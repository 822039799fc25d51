"""The bot's errors keep their values, and are widened only for values that vary by themselves."""

import pytest

from pytest_quarantine.core.values import Action

from support.history import Runs, result
from support.policy import plan, rule, steps, under

STATEMENT = "assert total() == 6"


def pattern(value):
    return f"exactly: AssertionError: assert {value} == 6 <at> {STATEMENT}"


def gave(value, outcomes="FP", applied_rule=None):
    """Return the result of a test whose assertion got `value` in each failed attempt."""
    error = f"AssertionError: assert {value} == 6"
    fields = {"statement": STATEMENT, "signatures": [f"{error} <at> {STATEMENT}"]}
    if applied_rule is None:
        return result(outcomes, error, **fields)
    line = under(applied_rule, outcomes, error, **fields)
    if applied_rule.action == "mute" and len(outcomes) > 1:
        # The mute did not match this value, so the test was retried.
        line["verdict"] = "flaky" if outcomes[-1] in "Pp" else "failed"
    return line


def runs_with(*results):
    """Return passing runs, among which each of `results` occurs once on a commit of its own."""
    runs = Runs().add("P", 20)
    for each in results:
        runs.add(each).add("P", 2)
    return runs


MUTE = rule("mute", error=pattern(0))
RERUN = rule("rerun", error=pattern(0), reruns=2)
STEADY_FLAKES = [gave(0)] * 3


@pytest.mark.parametrize("action", [Action.RERUN, Action.MUTE])
@pytest.mark.parametrize(("values", "expected"), [((0, 0, 0), 0), ((0, 0, 3), "<number>")])
def test_a_new_rule_keeps_a_value_unless_it_has_varied(action, values, expected):
    ((_, new_rule),) = steps(runs_with(*map(gave, values)), forced=action)
    assert new_rule.error == pattern(expected)


@pytest.mark.parametrize("action", [Action.RERUN, Action.MUTE])
def test_bad_commits_among_the_flakes_do_not_widen_a_new_rule(action):
    runs = runs_with(*STEADY_FLAKES * 2, gave(5, "FFF"), gave(7, "FFF"))
    assert steps(runs, forced=action)[0][1].error == pattern(0)


@pytest.mark.parametrize("existing", [MUTE, RERUN])
@pytest.mark.parametrize(("failed_runs", "passes"), [(1, 0), (1, 3), (2, 3), (4, 3), (30, 0)])
def test_a_regression_with_a_steady_value_never_widens_a_rule(existing, failed_runs, passes):
    runs = runs_with(*STEADY_FLAKES).add(gave(5, "FFF", existing), failed_runs).add("P", passes)
    assert steps(runs, existing) == []


def test_one_bad_commit_counts_once_however_many_jobs_it_fails():
    runs = Runs()
    for job in "abcd":
        runs.add("P", job=job).add(gave(0), job=job)
        runs.add(gave(5, "FFF", MUTE), job=job, commit="bad").add("P", job=job)
    assert steps(runs, MUTE) == []


def test_a_mute_is_widened_once_a_retry_has_passed_after_another_value():
    runs = runs_with(*STEADY_FLAKES, gave(3, "FP", MUTE))
    # The retry kept the build green, so there is no reason yet to hide more.
    assert steps(runs, MUTE) == []
    runs.add(gave(4, "FFF", MUTE)).add("P")
    wider = rule("mute", error=pattern("<number>"))
    assert steps(runs, MUTE) == steps(runs, MUTE, forced=Action.MUTE) == [("change", wider)]


def test_a_mute_is_widened_once_other_values_have_failed_three_commits():
    runs = runs_with(*STEADY_FLAKES, gave(3, "FFF", MUTE), gave(4, "FFF", MUTE))
    assert steps(runs, MUTE) == []
    runs.add(gave(8, "FFF", MUTE)).add("P")
    assert steps(runs, MUTE) == [("change", rule("mute", error=pattern("<number>")))]


def test_a_mute_does_not_gain_an_error_that_came_together_with_its_own():
    both = gave(0, "FFFp", MUTE)
    both["attempts"][1] = result("F", "KeyError: 'a'")["attempts"][0]
    assert steps(runs_with(*STEADY_FLAKES, both), MUTE) == []


def test_the_values_of_different_tests_are_never_combined():
    runs = Runs().add({f"t.py::test_{n}": gave(n // 5) for n in range(10)}, 3)
    opened = [(len(step.rules), step.rules[0].error) for step in plan(runs).steps]
    assert opened == [(5, pattern(0)), (5, pattern(1))]


def test_a_rerun_rule_is_extended_to_another_error_and_keeps_its_own():
    other = under(RERUN, "FFFp", "KeyError: 'a'")
    ((_, wider),) = steps(runs_with(other, other, other), RERUN)
    assert wider.error == f"{pattern(0)} <or> KeyError: 'a'"


@pytest.mark.parametrize("error", [f"{STATEMENT};", "assert 0 == *"])
def test_a_mute_with_a_pattern_of_release_3_0_keeps_it(error):
    old = rule("mute", error=error)
    runs = runs_with(*STEADY_FLAKES, *(gave(value, "FFFp", old) for value in range(1, 6)))
    assert steps(runs, old) == []


def test_a_rerun_rule_of_release_3_0_is_never_made_narrower():
    old = rule("rerun", error="assert * == 6", reruns=2)
    runs = runs_with(*STEADY_FLAKES, gave(0, "FFFp", old), gave(0, "FFF", old))
    assert steps(runs, old)[0][1].error == old.error
    assert steps(runs.add(under(old, "FFFp", "KeyError: 'a'")), old)[0][1].error is None
