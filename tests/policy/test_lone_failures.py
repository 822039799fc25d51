"""Lone failures that keep returning are flakes, and tests that were broken and mended are not."""

import pytest

from pytest_quarantine.policy.findings import SingleTestHistory

from support.history import ERROR, TEST, Runs, result
from support.policy import steps

MUTED = result("F", rule="mute")


def flakes(runs):
    """Return the test's number of flakes, and the number of runs in which they were counted."""
    flakiness = SingleTestHistory(runs.history(), TEST).flakiness(runs.now)
    return len(flakiness.flakes), flakiness.run_count


def failing_now_and_then(errors, in_a_row=1, passes=4):
    runs = Runs()
    for error in errors:
        runs.add("P", passes - 1).add(result("FFF", error), in_a_row).add("P")
    return runs


def test_six_lone_failures_in_thirty_runs_are_flakes_and_get_a_rule():
    runs = failing_now_and_then([ERROR] * 6)
    assert flakes(runs) == (6, 30)
    assert [kind for kind, _ in steps(runs)] == ["open"]


@pytest.mark.parametrize(("times", "count"), [(2, 0), (3, 3)])
def test_the_error_must_occur_three_times(times, count):
    assert flakes(failing_now_and_then([ERROR] * times))[0] == count


def test_a_test_that_was_broken_for_several_runs_each_time_is_not_flaky():
    assert flakes(failing_now_and_then([ERROR] * 6, in_a_row=2))[0] == 0


def test_a_test_that_was_broken_with_different_errors_is_not_flaky():
    errors = ["KeyError: 'a'", "OSError: the disk is full", "ValueError: wrong total", ERROR]
    assert flakes(failing_now_and_then(errors))[0] == 0
    assert flakes(failing_now_and_then([*errors, ERROR, ERROR]))[0] == 3


def test_a_failure_needs_a_pass_before_it_and_after_it():
    runs = Runs().add("FFF").add("P").add("FFF").add("P").add("FFF").add("P").add("FFF")
    assert flakes(runs)[0] == 0
    assert flakes(runs.add("P"))[0] == 3


def test_an_error_that_retries_have_fixed_has_returned_already():
    assert flakes(Runs().add("FP", 2).add("FFF").add("P"))[0] == 3


def test_one_bad_commit_that_fails_every_job_is_not_a_flake():
    runs = Runs()
    for commit, outcome in enumerate(["P", "FFF", "P"]):
        for python in ("py3.11", "py3.12", "py3.13"):
            runs.add(outcome, commit=f"x{commit}", tags=["linux", python])
    assert flakes(runs)[0] == 0


def test_lone_failures_in_outages_are_not_flakes():
    tests = [TEST, *(f"t.py::test_{n}" for n in range(20))]
    runs = Runs()
    for outcome in ["P", "FFF"] * 4 + ["P"]:
        runs.add(dict.fromkeys(tests, outcome))
    assert flakes(runs)[0] == 0


def test_rare_lone_failures_are_found_in_a_window_four_times_as_long():
    runs = Runs()
    for _ in range(3):
        runs.add("P", 120, hours=4).add("FFF")
    assert flakes(runs.add("P")) == (3, 364)
    assert flakes(runs.add("P", 100, hours=4))[0] == 0


@pytest.mark.parametrize(("package", "count"), [("numpy", 0), ("own", 4)])
def test_a_failure_that_a_package_mended_is_no_flake_unless_that_always_changes(package, count):
    runs, upgrades = Runs(), 0
    for number, outcome in enumerate(["P", "P", "P", "FFF"] * 4 + ["P"]):
        packages = {"own": f"1.dev{number}", "numpy": str(upgrades)}
        runs.add(outcome, packages=packages)
        upgrades += package == "numpy" and outcome == "FFF"
    assert flakes(runs)[0] == count


@pytest.mark.parametrize(("version", "count"), [("2", 3), ("3", 0)])
def test_muted_failures_that_an_upgrade_ended_are_not_flakes(version, count):
    runs = Runs().add("P", 9, packages={"np": "1"}).add(MUTED, 3, packages={"np": "2"})
    assert flakes(runs.add("P", 5, packages={"np": version}))[0] == count


def test_a_test_that_was_muted_while_it_was_broken_is_not_flaky_once_it_is_mended():
    assert flakes(Runs().add("P", 9).add("FFF").add(MUTED, 3).add("P", 5))[0] == 0


@pytest.mark.parametrize("outcomes", ["FFF", "FP"])
def test_a_preexisting_failure_is_neither_a_flake_nor_a_pass(outcomes):
    preexisting = result(outcomes) | {"verdict": "preexisting"}
    runs = Runs()
    for _ in range(4):
        runs.add("P", commit="x").add(preexisting, commit="x")
    assert flakes(runs)[0] == 0
    (streak,) = SingleTestHistory(runs.history(), TEST).streaks()
    assert streak.first_bad == 7


@pytest.mark.parametrize(("times", "count"), [(5, 0), (6, 6)])
def test_an_error_whose_values_vary_must_occur_six_times(times, count):
    errors = [f"AssertionError: assert {total} == 60" for total in range(times)]
    assert flakes(failing_now_and_then(errors))[0] == count


def test_one_bug_with_another_value_does_not_join_the_flakes():
    errors = ["AssertionError: assert 0 == 6"] * 6 + ["AssertionError: assert 5 == 6"]
    assert flakes(failing_now_and_then(errors))[0] == 6
