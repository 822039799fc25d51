"""A rule is released only after its tests have passed often enough and for long enough."""

import pytest

from pytest_quarantine.core import statistics
from pytest_quarantine.policy.decide import review_rules
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.policy.steps import RuleGroup

from support.history import TEST, Runs, result
from support.policy import CRASH, MAC, RERUN, flaky_runs, plan, rule, steps


def healed_runs(passes, days, action="rerun", runs=None):
    """Add passes under a rule to `runs`, spread evenly over `days`.

    By default, the earlier runs flake so often that 150 passes are enough for a release.
    """
    runs = runs or Runs().add("P", 5).add("FP", 5)
    return runs.add(result("P", rule=action), passes, days * 24 / passes)


@pytest.mark.parametrize(
    ("passes", "days", "released"), [(150, 14.1, 1), (149, 20, 0), (400, 13.9, 0)]
)
def test_a_release_takes_150_passes_and_14_days(passes, days, released):
    expected = [("release", RERUN)] if released else []
    assert steps(healed_runs(passes, days), RERUN) == expected


def test_a_rare_flake_needs_more_passes():
    runs = Runs().add("P", 150).add("FP", 3)
    (review,) = review_rules(healed_runs(150, 15, runs=runs).history(), [RERUN], runs.now)
    needed = review.release_status.platforms[0].passes_needed
    assert statistics.passes_to_rule_out(3 / 153, 0.999) <= needed <= 1000
    assert steps(runs, RERUN) == []
    assert steps(healed_runs(needed - 150, 5, runs=runs), RERUN) == [("release", RERUN)]


def test_nothing_is_released_without_history():
    assert steps(Runs(), RERUN, later=90) == []
    assert steps(Runs().add({"t.py::test_other": "P"}, 200, 6), RERUN) == []


@pytest.mark.parametrize(
    "outcome", [result("FP", "KeyError: 1"), result("PFP", mode="probe"), result("F", rule="mute")]
)
def test_any_failure_starts_the_count_again(outcome):
    assert steps(healed_runs(200, 20).add(outcome).add("P"), RERUN) == []


def test_skips_and_pull_requests_do_not_count_as_passes():
    runs = healed_runs(100, 15).add("S", 100).add("P", 100, event="pull_request")
    assert steps(runs, RERUN) == []


def test_an_outage_neither_counts_nor_starts_the_count_again():
    runs = healed_runs(200, 20).add({TEST: "FFF", **{f"t.py::t{n}": "FFF" for n in range(30)}})
    assert steps(runs, RERUN) == []
    assert steps(runs.add("P"), RERUN) == [("release", RERUN)]


def test_a_skip_steps_down_to_mute_and_then_needs_ordinary_passes():
    runs = flaky_runs(result("FP", **CRASH)).add("P", 30).add(result("S", rule="skip"))
    runs.add(result("P" * 50, mode="probe"), 15, 24)
    assert steps(runs, rule("skip")) == [("change", rule("mute"))]
    assert steps(runs.add(result("P", rule="mute"), 19), rule("mute")) == []
    assert steps(healed_runs(500, 5, "mute", runs), rule("mute")) == [("release", rule("mute"))]


def test_probes_do_not_release_a_test_that_fails_only_in_the_suite():
    runs = flaky_runs("FFFp").add(result("P" * 100, mode="probe"), 15, 24)
    assert steps(healed_runs(100, 5, "mute", runs), rule("mute")) == []
    assert steps(healed_runs(400, 5, "mute", runs), rule("mute")) == [("release", rule("mute"))]


def test_probes_do_not_release_a_test_whose_flakes_outlast_retries():
    runs = flaky_runs("FFF").add(result("P" * 100, mode="probe"), 15, 24)
    assert steps(healed_runs(100, 5, runs=runs), RERUN) == []
    assert steps(healed_runs(400, 5, runs=runs), RERUN) == [("release", RERUN)]


def test_each_platform_needs_its_own_passes_unless_it_is_idle():
    both = rule("rerun", platforms=["linux", "macos"])
    runs = healed_runs(200, 20, runs=Runs().add("FP", tags=MAC).add("FP", 5))
    assert steps(runs, both) == []
    (step,) = plan(runs.add("P", 11, 24), both).steps
    assert step.kind == "release"
    assert "no runs on macos" in step.evidence[1]
    # A run on macOS that skips the test puts macOS back in use, but adds no pass.
    assert steps(runs.add(result("S", rule="skip"), tags=MAC), both) == []


def test_a_rule_without_platforms_needs_passes_where_the_test_failed():
    runs = healed_runs(200, 20, runs=Runs().add("FP", 3, tags=MAC))
    assert steps(runs.add("P", tags=MAC), rule("mute", platforms=[])) == []


def test_every_test_of_a_rule_must_be_healthy():
    runs = Runs().add({TEST: "P", f"{TEST}2": "P"}, 200, 2)
    whole = rule("mute", "tests/test_a.py")
    assert steps(runs, whole) == [("release", whole)]
    assert steps(runs.add({TEST: "P", f"{TEST}2": "FP"}), whole) == []


def test_passes_before_a_person_asked_for_the_rule_do_not_count():
    runs = healed_runs(200, 20)
    assert steps(runs, RuleGroup(1, (RERUN,), requested_at=runs.now - DAY)) == []


def test_only_runs_with_the_versions_of_the_rule_count():
    nightly = rule("mute", versions=["Num_Py>=2"])
    assert steps(Runs().add("P", 200, 2, packages={"num-py": "1"}), nightly) == []
    assert len(steps(Runs().add("P", 200, 2, packages={"num-py": "2"}), nightly)) == 1


def test_a_rule_that_matches_its_test_by_an_alias_is_released():
    outcome = result("P", rule="mute")
    outcome["rules"][0]["test"] = "test_generic (__main__.TestOps)"
    assert len(steps(Runs().add(outcome, 200, 2), rule("mute", outcome["rules"][0]["test"]))) == 1


def test_the_estimated_release_date_is_accurate_to_a_day():
    runs = healed_runs(60, 10)
    (review,) = review_rules(runs.history(), [RERUN], runs.now)
    assert abs(review.release_status.estimated_release - healed_runs(90, 15, runs=runs).now) < DAY
