import json

import pytest

from pytest_quarantine.core.attempts import (
    Attempt,
    ErrorText,
    Failure,
    FailureKind,
    Outcome,
    distinct_failures,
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
def test_what_an_error_fits(text, error, expected):
    assert text.fits(error) is expected


def test_each_leaf_must_fit_in_one_of_its_texts():
    caused = (ErrorText("OSError: io"), ErrorText("TimeoutError: late"))
    assert Failure("call", "", leaves=(caused, (ErrorText("TimeoutError"),))).matches(
        "TimeoutError"
    )
    assert not Failure("call", "", leaves=(caused, (ErrorText("KeyError"),))).matches(
        "TimeoutError"
    )
    assert Failure("call", "KeyError: 1").matches("KeyError")
    assert not Failure("call", "KeyError: 1").matches("TimeoutError")


def test_an_attempt_has_the_kind_of_any_of_its_failures():
    failures = (Failure("call", "A"), Failure("teardown", "B", kind=FailureKind.FINAL))
    attempt = Attempt(Outcome.FAILED, failures=failures)
    assert (attempt.has(FailureKind.FINAL), attempt.has(FailureKind.CRASH), attempt.error) == (
        True,
        False,
        "A",
    )
    assert (Attempt(Outcome.PASSED).error, Attempt(Outcome.PASSED).fresh) == (None, False)


def test_an_attempt_survives_the_trip_from_a_worker():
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
