"""How a rule's `error` matches failures, and what an attempt says about its failures."""

import json

import pytest

from pytest_quarantine.core.attempts import (
    UNKNOWN_FINGERPRINT,
    Attempt,
    ErrorText,
    Failure,
    FailureKind,
    Outcome,
    distinct_failures,
    is_same_test,
    tracebacks_of,
)


@pytest.mark.parametrize(
    ("text", "error", "expected"),
    [
        (ErrorText("KeyError: 'a'"), "KeyError", True),
        (ErrorText("KeyError: 'a'"), "Key*'a'", True),
        (ErrorText("KeyError: 'a'"), "keyerror", False),
        (ErrorText("Timeout: late", "requests"), "requests.Timeout", True),
        (ErrorText("Timeout: late", "requests"), "requests.Refused", False),
        (ErrorText("Timeout: late", "requests"), "req*.Timeout", False),
        (ErrorText("Timeout: late", "urllib"), "requests.Timeout", False),
        (ErrorText("Timeout: late"), ".Timeout", False),
        (ErrorText("Failed: DID NOT RAISE KeyError", not_raised=True), "KeyError", False),
        (ErrorText("Failed: DID NOT RAISE KeyError", not_raised=True), "NOT RAISE KeyError", True),
    ],
)
def test_an_error_matches_part_of_a_text_or_a_type_with_its_module(text, error, expected):
    assert text.matches(error) is expected


def test_an_error_must_match_every_exception_of_a_group_or_one_of_its_causes():
    caused_by_timeout = (ErrorText("OSError: io"), ErrorText("TimeoutError: late"))
    only_timeouts = Failure("call", "", leaves=(caused_by_timeout, (ErrorText("TimeoutError"),)))
    with_key_error = Failure("call", "", leaves=(caused_by_timeout, (ErrorText("KeyError"),)))
    assert only_timeouts.matches("TimeoutError")
    assert not with_key_error.matches("TimeoutError")


def test_a_failure_without_leaves_is_matched_by_its_error():
    assert Failure("call", "KeyError: 1").matches("KeyError")
    assert not Failure("call", "KeyError: 1").matches("TimeoutError")


def test_an_attempt_has_the_kinds_of_all_its_failures_and_the_error_of_the_first():
    failures = (Failure("call", "A"), Failure("teardown", "B", kind=FailureKind.FINAL))
    attempt = Attempt(Outcome.FAILED, failures=failures)
    assert attempt.has(FailureKind.FINAL)
    assert not attempt.has(FailureKind.CRASH)
    assert attempt.error == "A"


def test_a_passed_attempt_has_no_error_and_is_not_fresh_by_default():
    attempt = Attempt(Outcome.PASSED)
    assert (attempt.error, attempt.fresh) == (None, False)


def test_an_attempt_is_unchanged_after_being_sent_as_json():
    failure = Failure(
        "call", "A: a", "trace", FailureKind.CRASH, leaves=((ErrorText("A: a", "m", True),),)
    )
    attempt = Attempt(Outcome.FAILED, 1.5, (failure,), ("n=1",), fresh=True)
    assert Attempt.from_data(json.loads(json.dumps(attempt.to_data()))) == attempt


def test_one_failure_of_each_type_and_phase_is_shown():
    made = [("call", "A: 1"), ("call", "A: 2"), ("call", "B: 1"), ("setup", "A: 1")]
    attempts = [Attempt(Outcome.FAILED, failures=(Failure(*each, each[1]),)) for each in made]
    assert [(f.phase, f.error) for f in distinct_failures(attempts)] == [made[0], *made[2:]]
    assert tracebacks_of(attempts) == "A: 1\n\nB: 1\n\nA: 1"


def test_a_failure_without_a_traceback_adds_no_blank_lines():
    failures = (Failure("setup", "A"), Failure("call", "B", "trace"))
    assert tracebacks_of([Attempt(Outcome.FAILED, failures=failures)]) == "trace"


def test_only_equal_fingerprints_that_are_known_show_the_same_test():
    assert is_same_test("a", "a")
    assert not is_same_test("a", "b")
    assert not is_same_test(UNKNOWN_FINGERPRINT, UNKNOWN_FINGERPRINT)


def test_a_failure_without_signatures_gets_one_for_each_exception_of_its_group():
    leaves = tuple((ErrorText(text),) for text in ("A: a", "B: b", "C: c"))
    assert Failure("call", "A: a", leaves=leaves).signed() == ("A: a", "B: b", "C: c")
