"""Which attempts a plan asks for, and which verdict it gives them.

The tables write a test's attempts as a script with one character for each attempt. For example,
"AP" is a test that fails with the error A and then passes. `ATTEMPTS` defines the characters.
"""

import dataclasses
import json

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.verdicts import (
    Mode,
    NextAttempt,
    Plan,
    Result,
    Verdict,
    judge_collection,
)


def failed(*errors, kind=FailureKind.ORDINARY):
    return Attempt(Outcome.FAILED, failures=tuple(Failure("call", e, kind=kind) for e in errors))


ATTEMPTS = {
    # The test passes, or skips itself.
    "P": Attempt(Outcome.PASSED),
    "S": Attempt(Outcome.SKIPPED, gave_up=("",)),
    # The test fails as its xfail marker expects, or calls `pytest.xfail()`.
    "X": Attempt(Outcome.XFAILED),
    "x": Attempt(Outcome.XFAILED, gave_up=("",)),
    # The test fails with the error A, with the error B, or with both.
    "A": failed("A: a"),
    "B": failed("B: b"),
    "2": failed("A: a", "B: b"),
    # The test kills its process.
    "C": failed("Crashed: SIGSEGV", kind=FailureKind.CRASH),
    # The teardown of a wider fixture fails.
    "W": failed("A: a", kind=FailureKind.FINAL),
    # The test passes although it has a strict xfail marker.
    "U": failed("[XPASS(strict)]", kind=FailureKind.PASSED_UNEXPECTEDLY),
    # The subtest n=1 fails. In "3", the subtest n=2 also skips.
    "1": Attempt(Outcome.FAILED, failures=(Failure("call", "A: a", subtest="n=1"),)),
    "3": Attempt(Outcome.FAILED, 0, (Failure("call", "A: a", subtest="n=1"),), gave_up=("n=2",)),
    # The test passes, but the subtest n=1 or n=2 skips.
    "s": Attempt(Outcome.PASSED, gave_up=("n=1",)),
    "t": Attempt(Outcome.PASSED, gave_up=("n=2",)),
}
STRESS = {"mode": Mode.STRESS, "repeats": 3}
PROBE = {"mode": Mode.PROBE, "repeats": 3}


def plan_of(rules="", **more):
    """Return a plan whose rules are written as words of the form `action` or `action:error`."""
    pairs = (each.partition(":") for each in rules.split())
    return Plan(tuple(Rule("t", action, error=error or None) for action, _, error in pairs), **more)


def attempts_of(plan, script):
    """Return the attempts that the plan asks for. If the script runs out, its last one repeats."""
    attempts = [ATTEMPTS[script[0]]]
    while (step := plan.next_step(attempts)) is not NextAttempt.DONE:
        attempt = ATTEMPTS[script[min(len(attempts), len(script) - 1)]]
        attempts.append(dataclasses.replace(attempt, fresh=step is NextAttempt.FRESH))
        assert len(attempts) < 10
    return attempts


@pytest.mark.parametrize(
    ("rules", "reruns", "script", "verdict", "attempts"),
    [
        ("", 0, "A", "failed", 1),
        ("", 2, "P", "passed", 1),
        ("", 2, "S", "skipped", 1),
        ("", 2, "X", "xfailed", 1),
        ("", 2, "AP", "flaky", 2),
        ("", 2, "A", "failed", 3),
        ("", 2, "AS", "failed", 3),
        ("", 2, "ASP", "flaky", 3),
        ("", 2, "AX", "flaky", 2),
        ("", 2, "Ax", "failed", 3),
        ("", 2, "WP", "failed", 1),
        ("", 2, "AWP", "failed", 2),
        ("mute", 2, "A", "muted", 1),
        ("mute", 2, "P", "passed", 1),
        ("mute", 2, "W", "failed", 1),
        ("mute:A", 0, "B", "failed", 1),
        ("mute:A", 0, "2", "failed", 1),
        ("mute:A mute:B", 0, "B", "muted", 1),
        ("mute:A mute:B", 0, "2", "failed", 1),
        ("mute:A", 2, "BA", "failed", 3),
        ("mute:A", 2, "BAP", "flaky", 3),
        ("xfail mute", 0, "A", "muted", 1),
        ("xfail mute", 0, "P", "passed", 1),
        ("xfail mute:B", 0, "A", "xfailed", 1),
        ("xfail", 2, "A", "xfailed", 1),
        ("xfail", 0, "P", "unexpected-success", 1),
        ("xfail", 0, "S", "skipped", 1),
        ("xfail", 0, "U", "failed", 1),
        ("xfail", 2, "P", "unexpected-success", 3),
        ("xfail", 2, "PA", "flaky", 2),
        ("xfail", 2, "PS", "unexpected-success", 3),
        ("xfail:A", 0, "P", "unexpected-success", 1),
        ("xfail:A", 0, "B", "failed", 1),
        ("xfail:A", 1, "BP", "failed", 2),
        ("xfail rerun", 0, "PPA", "flaky", 3),
        ("xfail rerun:A", 0, "PA", "unexpected-success", 1),
        ("rerun", 0, "A", "failed", 3),
        ("rerun", 4, "A", "failed", 5),
        ("rerun:A", 0, "BP", "failed", 1),
        ("rerun:A", 0, "ABP", "failed", 2),
        ("rerun:A", 1, "BP", "flaky", 2),
        ("rerun:A", 0, "BAP", "failed", 1),
        ("rerun:A", 1, "BAP", "flaky", 3),
    ],
)
def test_rules_and_retries_decide_the_verdict_and_the_number_of_attempts(
    rules, reruns, script, verdict, attempts
):
    plan = plan_of(rules, reruns=reruns)
    made = attempts_of(plan, script)
    assert (plan.conclude(made).verdict, len(made)) == (verdict, attempts)


@pytest.mark.parametrize(
    ("plan", "script", "verdict", "steps"),
    [
        ({"reruns": 1, "fresh_reruns": 2}, "A", "failed", "hhff"),
        ({"reruns": 1, "fresh_reruns": 2}, "AAP", "flaky", "hhf"),
        ({"fresh_reruns": 1}, "WP", "failed", "h"),
        # The rule allows retries for the second error, but the test does not come back from a
        # new process to use them.
        ({"rules": "rerun:B", "fresh_reruns": 1}, "AB", "failed", "hf"),
        ({"reruns": 1}, "CP", "flaky", "hh"),
        ({"reruns": 1, "rerun_crashes": False}, "CP", "failed", "h"),
        ({"reruns": 1, "rerun_crashes": False}, "AP", "flaky", "hh"),
        ({"rules": "rerun", "rerun_crashes": False}, "CP", "flaky", "hh"),
        ({"reruns": 2, "min_passes": 2}, "P", "passed", "hh"),
        ({"reruns": 2, "min_passes": 2}, "S", "skipped", "h"),
        ({"reruns": 2, "min_passes": 2}, "APP", "flaky", "hhh"),
        ({"reruns": 2, "min_passes": 2}, "APA", "failed", "hhh"),
        ({"reruns": 2, "min_passes": 2}, "AAP", "failed", "hh"),
        ({"reruns": 3, "min_passes": 2}, "APPA", "flaky", "hhh"),
        (STRESS, "P", "passed", "hhh"),
        (STRESS, "PAP", "failed", "hhh"),
        (STRESS, "SP", "skipped", "h"),
        (STRESS, "PSS", "passed", "hhh"),
        (STRESS, "PWP", "failed", "hh"),
        (STRESS, "XPP", "xfailed", "hhh"),
        ({**STRESS, "rules": "mute"}, "AXP", "muted", "hhh"),
        ({**STRESS, "rules": "mute:A"}, "ABP", "failed", "hhh"),
        ({**STRESS, "rules": "xfail"}, "APA", "unexpected-success", "hhh"),
        ({**PROBE, "rules": "xfail"}, "P", "passed", "hhh"),
        ({**PROBE, "rules": "skip"}, "PBP", "muted", "hhh"),
        ({**PROBE, "rules": "mute:A"}, "PW", "failed", "hh"),
        (PROBE, "A", "failed", "hhh"),
        # A subtest that has failed must pass on the retry. Skipping is not enough.
        ({"reruns": 1}, "1P", "flaky", "hh"),
        ({"reruns": 1}, "1s", "failed", "hh"),
        ({"reruns": 1}, "1t", "failed", "hh"),
        ({"reruns": 1}, "3s", "failed", "hh"),
        ({"reruns": 1}, "3t", "flaky", "hh"),
        ({"reruns": 1}, "As", "flaky", "hh"),
    ],
)
def test_fresh_retries_repeats_and_subtests_decide_the_attempts(plan, script, verdict, steps):
    """`steps` has an "h" for each attempt that ran here, and an "f" for each in a fresh process."""
    plan = plan_of(**plan)
    attempts = attempts_of(plan, script)
    made = "".join("f" if attempt.fresh else "h" for attempt in attempts)
    assert (plan.conclude(attempts).verdict, made) == (verdict, steps)


@pytest.mark.parametrize(
    ("rules", "script", "verdict"),
    [
        ("", "WP", "failed"),
        ("", "AWP", "failed"),
        ("mute:A", "BPA", "failed"),
        ("", "APS", "failed"),
    ],
)
def test_a_pass_clears_no_final_failure_and_counts_only_in_the_last_attempt(rules, script, verdict):
    assert plan_of(rules).conclude([ATTEMPTS[each] for each in script]).verdict == verdict


@pytest.mark.parametrize(
    ("rules", "script", "rule", "shown"),
    [
        ("rerun:B rerun:A", "AP", 1, 1),
        ("rerun:B", "AP", None, 1),
        ("rerun xfail", "PPA", 1, 2),
        ("xfail:A", "BPA", 0, 2),
        ("mute:B mute:A", "A", 1, 0),
        ("xfail:A xfail:B", "P", 0, 0),
        ("", "ABS", None, 1),
        ("xfail:A", "BP", None, 0),
        ("", "PP", None, 1),
    ],
)
def test_a_verdict_names_its_rule_and_the_attempt_to_show(rules, script, rule, shown):
    plan = plan_of(rules)
    judgement = plan.conclude([ATTEMPTS[each] for each in script])
    assert judgement[1:] == (None if rule is None else plan.rules[rule], shown)


def test_a_probe_skips_nothing_and_mutes_a_failure_under_the_first_rule():
    plan = plan_of("skip mute", **PROBE)
    assert (plan.judge(ATTEMPTS["A"]), plan.skipped_by) == (("muted", plan.rules[0], 0), None)


def test_a_rerun_rule_can_set_its_own_number_of_retries():
    for reruns in (0, 5):
        assert len(attempts_of(Plan((Rule("t", "rerun", reruns=reruns),)), "A")) == 1 + reruns


@pytest.mark.parametrize(("script", "fresh", "delay"), [("A", 3, 5), ("B", 1, 0.5)])
def test_the_matching_rule_that_allows_most_sets_the_fresh_retries_and_delay(script, fresh, delay):
    generous = Rule("t", "rerun", error="A", fresh_reruns=3, rerun_delay=5)
    plan = Plan((generous, Rule("t", "rerun", rerun_delay=0.5)), fresh_reruns=1)
    attempt = ATTEMPTS[script]
    assert (plan.fresh_retries_for(attempt), plan.delay_after(attempt)) == (fresh, delay)


@pytest.mark.parametrize("rules", ["", "rerun"])
def test_a_retry_does_not_wait_unless_a_rule_says_so(rules):
    assert plan_of(rules, reruns=1).delay_after(ATTEMPTS["A"]) == 0


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ({"rules": "mute rerun", "reruns": 2}, False),
        ({"rules": "xfail"}, True),
        ({"rules": "xfail skip"}, False),
        (STRESS, True),
        ({"min_passes": 2}, True),
    ],
)
def test_whether_a_first_pass_can_still_fail_the_run(plan, expected):
    assert plan_of(**plan).needs_more_than_a_pass is expected


@pytest.mark.parametrize(
    ("plan", "script", "allowed"),
    [
        ({}, "A", 1),
        ({"reruns": 2, "fresh_reruns": 1}, "AP", 4),
        ({"rules": "rerun:A"}, "AB", 3),
        ({"rules": "rerun:A", "reruns": 1}, "BAP", 3),
        (STRESS, "S", 3),
    ],
)
def test_the_allowed_attempts_include_every_kind_of_retry(plan, script, allowed):
    assert plan_of(**plan).allowed([ATTEMPTS[each] for each in script]) == allowed


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ({}, False),
        ({"rules": "mute"}, True),
        ({"rules": "mute skip", "reruns": 2}, False),
        ({"rules": "skip", **PROBE}, True),
        ({"reruns": 1}, True),
        ({"fresh_reruns": 1}, True),
        (STRESS, True),
        ({"min_passes": 2}, True),
    ],
)
def test_a_plan_intervenes_if_it_may_repeat_a_test_or_change_its_outcome(plan, expected):
    assert plan_of(**plan).intervenes is expected


@pytest.mark.parametrize(
    ("rule", "mode", "verdict"),
    [
        (Rule("t/test_a.py", "mute"), Mode.RETRY, "muted"),
        (Rule("t/test_a.py", "xfail"), Mode.RETRY, "xfailed"),
        (Rule("t/test_a.py", "mute", error="B"), Mode.RETRY, "failed"),
        (Rule("t/test_a.py", "rerun"), Mode.RETRY, "failed"),
        (Rule("t/", "mute"), Mode.RETRY, "failed"),
        (Rule("t/", "mute", error="A"), Mode.RETRY, "muted"),
        (Rule("t/", "skip"), Mode.PROBE, "muted"),
    ],
)
def test_a_collection_error_needs_a_rule_that_names_the_file_or_the_error(rule, mode, verdict):
    plan = Plan((rule,), mode=mode)
    assert judge_collection(plan, "t/test_a.py", ATTEMPTS["A"]).verdict == verdict


def test_two_verdicts_fail_the_run_and_three_are_not_noteworthy():
    assert [each for each in Verdict if each.fails_run] == ["failed", "unexpected-success"]
    assert [each for each in Verdict if not each.is_noteworthy] == ["passed", "skipped", "xfailed"]


@pytest.mark.parametrize(
    ("script", "shown", "error"),
    [("AB", 1, "B: b"), ("ABP", 2, "A: a"), ("P2", 0, "A: a"), ("P", 0, None)],
)
def test_a_result_prefers_the_shown_failure_and_then_the_first(script, shown, error):
    attempts = tuple(ATTEMPTS[each] for each in script)
    failure = Result("t", Verdict.FAILED, attempts, shown=shown).failure
    assert (failure.error if failure else None) == error


def test_a_result_shows_its_only_attempt_by_default():
    result = Result("t", Verdict.PASSED, (ATTEMPTS["P"],))
    assert (result.shown, result.allowed) == (0, 1)


@pytest.mark.parametrize("deciding_rule", [None, Rule("t", "mute"), Rule("other", "mute")])
def test_a_result_is_unchanged_after_being_sent_as_json(deciding_rule):
    applied = (Rule("t", "rerun"), Rule("t", "mute"))
    result = Result("t", Verdict.MUTED, (ATTEMPTS["A"],), applied, deciding_rule, worker="gw1")
    assert Result.from_data(json.loads(json.dumps(result.to_data())), "gw1") == result
