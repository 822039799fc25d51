"""The history keeps each error's values, and stays small when they vary in every run."""

import json
import random

import pytest

from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.history import encoding
from pytest_quarantine.history.causes import MAX_EXACT_CAUSES
from pytest_quarantine.policy import findings

from support.history import TEST, Runs, result


def error(total, status=500):
    return f"ValueError: total {total} with status {status}"


def history_of(errors):
    runs = Runs()
    for text in errors:
        runs.add(result("FP", text))
    return runs.history()


def matches(pattern, text):
    return Failure("call", text).matches(pattern)


def test_a_pattern_keeps_its_values_until_they_are_seen_to_vary():
    history = history_of([error(0), error(0), error(5)])
    (narrow,) = findings.error_patterns(history, history.failures[TEST][:2])
    (wide,) = findings.error_patterns(history, history.failures[TEST])
    assert [matches(narrow, error(total)) for total in (0, 5, 10)] == [True, False, False]
    assert [matches(wide, error(10)), matches(wide, error(0, 404))] == [True, False]


def test_the_signatures_of_a_record_are_kept():
    signature = "AssertionError: assert 0 == 6 <at> assert total() == 6"
    history = Runs().add(result("F", "AssertionError: cut...", signatures=[signature])).history()
    assert findings.error_patterns(history, history.failures[TEST]) == [f"exactly: {signature}"]


@pytest.mark.parametrize("values", [1, 6])
def test_values_that_vary_in_every_run_need_few_causes(values):
    rng = random.Random(values)
    errors = [
        error(" and ".join(str(rng.randrange(999)) for _ in range(values))) for _ in range(200)
    ]
    history = history_of(errors)
    failures = history.failures[TEST]
    assert len({failure.cause for failure in failures}) <= MAX_EXACT_CAUSES + values
    for failure, text in zip(failures, errors, strict=True):
        assert matches(history.causes.error_pattern(failure.cause), text)
    (group,) = findings.error_groups(history, failures)
    assert not matches(group.pattern, errors[0].replace("status 500", "status 404"))


def test_a_rule_for_the_example_of_a_shared_cause_does_not_cover_it():
    history = history_of(map(error, range(30)))
    latest = history.failures[TEST][-1]
    example = history.causes.first_error(latest.cause)
    assert not findings.is_covered(history, latest, f"exactly: {example}")
    assert findings.is_covered(history, latest, f"exactly: {error('<number>')}")
    assert findings.is_covered(history, latest, "ValueError: total * with status 500")


def test_one_odd_value_among_many_does_not_become_a_wildcard_for_later_failures():
    history = history_of([error(0, 404), *map(error, range(40))])
    (pattern,) = findings.error_patterns(history, history.failures[TEST][1:])
    assert [matches(pattern, error(99)), matches(pattern, error(0, 404))] == [True, False]


def test_noise_neither_adds_causes_nor_costs_a_later_error_its_values():
    noisy = [f"{error(0)} in <Cart at 0x7f00{n:08x}>" for n in range(50)]
    history = history_of([*noisy, noisy[0].replace("total 0", "total 5")])
    *earlier, latest = history.failures[TEST]
    assert len({failure.cause for failure in earlier}) <= MAX_EXACT_CAUSES
    assert not matches(history.causes.error_pattern(latest.cause), noisy[0])


def test_the_many_values_of_one_error_do_not_crowd_out_another_error():
    failures = [Failure("call", text) for text in (*map(error, range(30)), "KeyError: 'a'")]
    causes = encoding.StoredCauses({1: encoding.pack_cause(failures)})
    assert not causes.is_covered(1, "ValueError")


def test_the_wide_pattern_that_release_3_0_stored_is_not_used():
    stored = [
        "assert total() == 6;",
        ["call", "ordinary", "AssertionError: assert 0 == 6", "assert total() == 6"],
    ]
    causes = encoding.StoredCauses({1: json.dumps(stored).encode()})
    assert (
        causes.error_pattern(1) == "exactly: AssertionError: assert 0 == 6 <at> assert total() == 6"
    )
    assert causes.is_covered(1, stored[0])


@pytest.mark.parametrize("text", ["assert False", "assert [1, 2, ...] == [1, 3, ...]"])
def test_an_assertion_whose_values_release_3_0_did_not_keep_has_no_pattern(text):
    stored = ["assert f();", ["call", "ordinary", f"AssertionError: {text}", "assert f()"]]
    assert encoding.StoredCauses({1: json.dumps(stored).encode()}).error_pattern(1) is None
