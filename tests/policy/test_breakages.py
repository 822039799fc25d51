"""A breakage names the packages that changed, its errors, and the rules that would mute it."""

import pytest

from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.policy import breakages
from pytest_quarantine.policy.overview import build_overview

from support.history import TEST, Runs, result

OLD = {"np": "1.0", "Foo_Bar": "1", "x": "1", "same": "1"}
NEW = {"np": "2.0", "Foo_Bar": "2", "x": "2", "same": "1"}


def only_breakage(runs):
    history = runs.history()
    (found,) = build_overview(history, runs.now).breakages
    return history, found


def test_the_packages_that_changed_are_named_even_in_an_outage():
    tests = [f"tests/test_{n % 3}.py::test_{n}" for n in range(30)]
    failed = dict.fromkeys(tests, result("F", "TypeError: no axis 3"))
    runs = Runs().add(dict.fromkeys(tests, "P"), packages={"np": "1.0", "x": "1", "same": "1"})
    runs.add(failed, packages={"np": "2.0.dev1+cpu", "x": "2", "same": "1"})
    runs.add(failed, 4, packages={"np": "2.0.dev2", "x": "1", "same": "1"})
    history, found = only_breakage(runs)
    assert (found.last_good.commit, found.first_bad.commit) == ("c0", "c1")
    assert breakages.versions_to_blame(history, found) == ["np>=2.0.dev1"]
    assert breakages.tests_to_mute(history, found) == [
        (test, "exactly: TypeError: no axis 3", history.runs[-1]) for test in sorted(tests)
    ]


@pytest.mark.parametrize(
    ("error", "in_traceback", "versions"),
    [
        ("TypeError: x is wrong", ["same==1", "np==2.0"], ["np>=2.0"]),
        ("ImportError: cannot import name 'a' from 'foo_bar.b'", ["same==1"], ["foo-bar>=2"]),
        ("TypeError: it is wrong", [], []),
    ],
)
def test_only_the_packages_that_took_part_are_blamed(error, in_traceback, versions):
    runs = (
        Runs().add("P", packages=OLD).add(result("F", error, packages=in_traceback), packages=NEW)
    )
    blamed = breakages.versions_to_blame(*only_breakage(runs))
    assert [text.lower().replace("_", "-") for text in blamed] == versions


def test_an_error_is_widened_only_where_it_has_varied_in_that_test_since_it_broke():
    def failure(total, status):
        return f"ValueError: total {total} with status {status}"

    other = "t.py::test_other"
    runs = Runs().add(result("FP", failure(1, 404))).add({TEST: "P", other: "P"})
    for total in (1, 2):
        runs.add({TEST: result("F", failure(total, 500)), other: result("F", failure(1, 500))})
    errors = {test: error for test, error, _ in breakages.tests_to_mute(*only_breakage(runs))}

    def is_muted(test, *values):
        return Failure("call", failure(*values)).matches(errors[test])

    assert [is_muted(TEST, 7, 500), is_muted(TEST, 1, 404)] == [True, False]
    assert [is_muted(other, 1, 500), is_muted(other, 2, 500)] == [True, False]


def test_a_test_that_is_muted_or_cannot_be_muted_gets_no_rule():
    unknown = {
        "verdict": "failed",
        "worker": "main",
        "attempts": [{"outcome": "failed", "duration": 1}],
    }
    failed = {
        "t.py::test_muted": result("F", rule="mute"),
        "t.py::test_final": result("F", kind="final"),
        "t.py::test_unknown": unknown,
        TEST: "F",
    }
    runs = Runs().add(dict.fromkeys(failed, "P")).add(failed, 2)
    assert [each.test for each in breakages.tests_to_mute(*only_breakage(runs))] == [TEST]


def test_the_id_stays_the_same_while_the_tests_keep_failing():
    runs = Runs().add("P").add("F")
    first = only_breakage(runs)[1].id
    assert only_breakage(runs.add("F", 9))[1].id == first
    assert only_breakage(runs.add("P").add("F"))[1].id != first
