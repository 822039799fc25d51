"""`plan_edits` widens a test's rule for the same failure, and never hides more than was seen."""

import dataclasses
import datetime

import pytest

from pytest_quarantine.core.additions import SeenFailure, WantedRule, plan_edits
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action

TEST = "t.py::test_a"
ZERO, FIVE, ANY = (
    f"exactly: AssertionError: assert {value} == 6 <at> assert total() == 6"
    for value in (0, 5, "<number>")
)
OTHER = "exactly: KeyError: 'k'"


def mute(error, platforms="linux", **fields):
    return Rule(TEST, **{"action": "mute", **fields}, error=error, platforms=platforms)


def after_adding(listed, *seen, **given):
    """Return the list after `add` with the `given` fields, for pairs of an error and its tags."""
    wanted = []
    for error, platform in seen:
        tags = platform.split("+")
        rule = Rule(TEST, **{"error": error, "platforms": tags[0], **given})
        wanted.append(WantedRule(rule, SeenFailure(TEST, error, frozenset(tags), {"lib": "2"})))
    result = list(listed)
    for edit in plan_edits(listed, wanted, given, Action.SKIP, datetime.date(2027, 1, 1)):
        if edit.old is None:
            result.append(edit.rule)
        else:
            result[edit.old_index] = edit.rule
    return result


@pytest.mark.parametrize("given", [{}, {"action": "mute"}])
@pytest.mark.parametrize(
    ("existing", "seen", "expected"),
    [
        (mute(ZERO), (ZERO, "linux"), mute(ZERO)),
        (mute(ZERO), (FIVE, "linux"), mute(ANY)),
        (mute(ANY), (FIVE, "linux"), mute(ANY)),
        (mute(ZERO), (ZERO, "macos"), mute(ZERO, "linux,macos")),
        (mute(ZERO), (FIVE, "macos"), mute(ANY, "linux,macos")),
        (mute(ZERO, ()), (FIVE, "macos"), mute(ANY, ())),
        (mute(ZERO, "linux+gpu"), (FIVE, "linux+gpu"), mute(ANY, "linux+gpu")),
        (mute(ZERO, versions="lib>=2"), (FIVE, "linux"), mute(ANY, versions="lib>=2")),
        (mute(ZERO, expires="2020-01-01"), (FIVE, "linux"), mute(ANY)),
    ],
)
def test_the_same_failure_changes_the_one_rule(existing, seen, expected, given):
    assert after_adding([existing], seen, **given) == [expected]


@pytest.mark.parametrize(
    "existing",
    [
        mute(OTHER),
        mute(None, "macos"),
        mute(None, action="rerun"),
        mute(None, expires="2020-01-01"),
        mute("AssertionError", "macos"),
        mute(ZERO, "macos", action="xfail"),
        mute(ZERO, versions="lib<2"),
        mute(ZERO, params="cuda*"),
        dataclasses.replace(mute(ZERO), test="t.py"),
        dataclasses.replace(mute(ZERO), test="t.py::test_b"),
    ],
)
def test_a_rule_for_something_else_is_left_alone(existing):
    assert after_adding([existing], (FIVE, "linux"), action="mute") == [existing, mute(FIVE)]


def test_records_widen_each_other_but_an_error_stays_on_its_own_platform():
    seen = [(ZERO, "linux"), (OTHER, "windows"), (FIVE, "macos")]
    assert after_adding([], *seen, action="mute") == [
        mute(ANY, "linux,macos"),
        mute(OTHER, "windows"),
    ]


def test_the_rule_for_this_platform_is_preferred():
    listed = [mute(FIVE, "macos"), mute(ZERO)]
    assert after_adding(listed, (FIVE, "linux")) == [listed[0], mute(ANY)]


def test_an_error_that_the_user_gives_is_written_as_it_is():
    result = after_adding([mute(ZERO)], (FIVE, "linux"), action="mute", error=FIVE)
    assert result == [mute(ZERO), mute(FIVE)]


def test_a_new_failure_beside_a_known_one_joins_its_rule():
    (rule,) = after_adding([mute(ZERO)], (f"{ZERO} <or> KeyError: 'k'", "linux"))
    assert ("0 == 6" in rule.error, "KeyError" in rule.error) == (True, True)


def test_one_skip_rule_is_enough_for_several_errors():
    assert after_adding([], (ZERO, "linux"), (OTHER, "linux")) == [mute(ZERO, action=None)]
