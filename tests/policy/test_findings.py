"""The policy tells flakes from broken tests, and reports a regression that a rule hides."""

import pytest

from pytest_quarantine.core.values import Action

from support.history import SIGNATURE, Runs, result
from support.policy import CRASH, flaky_runs, plan, rule, steps

ERRORS = ["KeyError: 'a'", "OSError: the disk is full", "ValueError: wrong total"]


@pytest.mark.parametrize(
    ("passes", "hours", "opened"), [(97, 4, 1), (98, 4, 0), (150, 1, 1), (170, 1, 0)]
)
def test_the_window_is_7_days_or_100_runs_whichever_is_longer(passes, hours, opened):
    assert len(steps(Runs().add("FP", 3).add("P", passes, hours))) == opened


def test_a_rate_under_half_a_percent_gets_no_rule():
    assert len(steps(Runs().add("P", 597, 0.1).add("FP", 3))) == 1
    assert len(steps(Runs().add("P", 598, 0.1).add("FP", 3))) == 0


def test_a_failed_run_is_a_flake_only_if_the_same_code_also_passed():
    def count(failed, passed):
        runs = Runs().add("P", 20)
        for n in range(3):
            # The errors differ, since one error that keeps returning is a flake in any case.
            runs.add(result("F", ERRORS[n]), commit=f"x{n}", **failed(n))
            runs.add("P", **{"commit": f"x{n}", **passed(n)})
        return len(steps(runs))

    assert count(lambda n: {}, lambda n: {}) == 1
    assert count(lambda n: {}, lambda n: {"commit": f"y{n}"}) == 0
    assert count(lambda n: {}, lambda n: {"tags": ["linux", "py3.13"]}) == 0
    assert count(lambda n: {"job": "mysql"}, lambda n: {"job": "sqlite"}) == 0
    assert count(lambda n: {"job": "test 1/2"}, lambda n: {"job": "test 2/2"}) == 1
    assert count(lambda n: {}, lambda n: {"packages": {"numpy": "2"}}) == 0
    assert count(lambda n: {"pipeline": f"{n}.1"}, lambda n: {"pipeline": f"{n}.2"}) == 1


def test_a_matrix_job_that_always_fails_is_broken_and_not_flaky():
    runs = Runs().add("P", 5)
    for n in range(8):
        run_fields = {"commit": f"x{n // 2}", "pipeline": f"{n // 2}.{n % 2}"}
        runs.add("FFF", **run_fields).add("P", **run_fields)
    decision = plan(runs)
    assert (decision.steps, len(decision.broken_streaks)) == ([], 1)


@pytest.mark.parametrize(("failures", "passes"), [(3, 0), (9, 0), (5, 3)])
def test_a_commit_that_stops_passing_is_not_flaky(failures, passes):
    runs = Runs().add("P", 9, commit="c").add("FFF", failures, commit="c")
    assert steps(runs.add("P", passes, commit="c")) == []


@pytest.mark.parametrize(("failing", "total", "opened"), [(20, 399, 0), (20, 400, 1), (19, 19, 1)])
def test_failures_in_an_outage_are_not_flakes(failing, total, opened):
    tests = {f"t.py::test_{n}": "FP" if n < failing else "P" for n in range(total)}
    assert len(steps(Runs().add(tests, 3))) == opened


@pytest.mark.parametrize(
    "outcome",
    [result("FP", kind="final"), result("FP", mode="stress"), result("PF", rule="xfail")],
)
def test_final_failures_stress_runs_and_xfails_get_no_rule(outcome):
    outcome["verdict"] = "flaky"
    assert steps(flaky_runs(outcome)) == []


@pytest.mark.parametrize(
    ("runs", "commit", "broken"), [(5, {}, 1), (4, {}, 0), (9, {"commit": "c"}, 0)]
)
def test_five_failed_runs_over_two_commits_are_broken_and_get_no_rule(runs, commit, broken):
    decision = plan(flaky_runs().add("FFF", runs, **commit), forced=Action.SKIP)
    assert (decision.steps, len(decision.broken_streaks)) == ([], broken)


def test_one_python_can_be_broken_while_another_passes():
    runs = flaky_runs()
    for _ in range(5):
        runs.add("FFF", tags=["linux", "py3.14"]).add("P")
    decision = plan(runs)
    assert (decision.steps, len(decision.broken_streaks)) == ([], 1)


def test_a_job_that_is_gone_does_not_stay_broken():
    assert plan(Runs().add("FFF", 5, job="old").add("P", 10, 24)).broken_streaks == []


def test_a_muted_flake_that_stops_passing_is_a_likely_regression():
    runs = flaky_runs().add(result("F", rule="mute"), 5)
    decision = plan(runs, rule("mute", error=SIGNATURE))
    assert (decision.steps, [streak.is_regression for streak in decision.broken_streaks]) == (
        [],
        [True],
    )


def test_a_test_that_was_muted_because_it_broke_is_not_a_regression():
    runs = Runs().add("P", 9).add("FFF", 2).add(result("F", rule="mute"), 9)
    assert [streak.is_regression for streak in plan(runs, rule("mute")).broken_streaks] == [False]


def test_a_broken_test_under_a_managed_mute_is_a_regression():
    """No pass is recorded, as happens after the history is lost or for a new parameter."""
    for managed in (True, False):
        runs = Runs().add(result("F", rule="mute", managed=managed), 5)
        assert [streak.is_regression for streak in plan(runs).broken_streaks] == [managed]


def test_a_regression_is_found_when_passes_do_not_name_their_rules():
    """A JUnit file does not say which rules applied to a test that passed."""
    muted = result("F", rule="mute")
    assert plan(Runs().add("P").add(muted).add("P").add(muted, 5)).broken_streaks[0].is_regression


def test_ten_muted_failures_on_one_commit_are_a_regression():
    runs = flaky_runs().add(result("F", rule="mute"), 9, commit="c")
    assert plan(runs).broken_streaks == []
    assert plan(runs.add(result("F", rule="mute"), commit="c")).broken_streaks[0].is_regression


@pytest.mark.parametrize(("last", "is_regression"), [("P", True), ("FFF", False)])
def test_failed_probes_are_a_regression_unless_the_test_failed_before_its_skip(last, is_regression):
    runs = flaky_runs().add(last).add(result("FFF", rule="skip", mode="probe", managed=True), 2)
    assert [streak.is_regression for streak in plan(runs).broken_streaks] == [is_regression]


def test_a_test_that_has_just_failed_on_another_platform_gets_no_rule():
    gpu = {"tags": ["linux", "gpu"]}
    runs = (
        flaky_runs(result("FP", **CRASH)).add("P", **gpu).add(result("FFF", "KeyError: 1"), **gpu)
    )
    assert (steps(runs), len(steps(runs.add("P", **gpu)))) == ([], 1)


def test_probes_show_a_regression_under_a_skip():
    runs = flaky_runs().add(result("PFP", mode="probe")).add(result("FFF", mode="probe"))
    assert plan(runs, rule("skip")).broken_streaks == []
    assert plan(runs.add(result("FFF", mode="probe")), rule("skip")).broken_streaks[0].is_regression
