"""A rule checks its fields, and applies only where and while its conditions hold."""

import datetime

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.core import rules
from pytest_quarantine.core.issue_references import ClaimedFixes, IssueReference
from pytest_quarantine.core.matching import RunConditions

TODAY = datetime.date(2027, 2, 1)
INSTALLED = {"torch": "1.12.0.dev20220427", "numpy": "2.1.0+local", "odd": "not a version"}


def split(tags="linux arm64", **fields):
    conditions = RunConditions(frozenset(tags.split()), TODAY, INSTALLED.get)
    return conditions.split([Rule("test_a", **fields)])


def applies(**fields):
    return bool(split(**fields)[0])


@pytest.mark.parametrize(
    ("platforms", "expected"),
    [
        ([], True),
        (["LINUX"], True),
        (["macos", "linux"], True),
        ("windows, linux", True),
        (["linux + aarch64"], True),
        (["linux+x86_64"], False),
        (["linxu"], False),
        (["cuda"], False),
    ],
)
def test_a_rule_applies_if_any_of_its_platforms_holds(platforms, expected):
    assert applies(platforms=platforms) is expected


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        (["torch>=1.12.0.dev20220426,<1.12.0.dev20220428"], True),
        (["torch>=1.12.0.dev20220428"], False),
        (["torch>=1.11"], True),
        (["numpy==2.1.0"], True),
        (["numpy"], True),
        ("numpy>=2,<3, torch<2", True),
        (["numpy>=2", "torch>=2"], False),
        (["absent"], False),
        (["absent!=1"], False),
        (["odd>=1"], False),
    ],
)
def test_a_rule_applies_if_all_of_its_versions_hold(versions, expected):
    assert applies(versions=versions) is expected


def test_a_rule_applies_through_its_last_day():
    assert applies(expires=TODAY)
    active, expired = split(expires="2027-01-31")
    assert (len(active), len(expired)) == (0, 1)


def test_a_rule_for_another_platform_is_not_reported_as_expired():
    assert split(expires="2020-01-01", platforms=["windows"]) == ((), ())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"action": "mutte"}, 'unknown action "mutte"; did you mean "mute"'),
        ({"action": False}, "unknown action"),
        ({"platfroms": []}, 'did you mean "platforms"'),
        ({"platforms": [""]}, "blank"),
        ({"platforms": ""}, "blank"),
        ({"platforms": False}, "list of texts"),
        ({"platforms": ["linux+"]}, "not a platform"),
        ({"platforms": ["linux macos"]}, "not a platform"),
        ({"platforms": [["linux"]]}, "list of texts"),
        ({"versions": ["2.1"]}, "not a package"),
        ({"versions": ["numpy=2"]}, "not a package"),
        ({"versions": ["numpy; os_name == 'nt'"]}, "not a package"),
        ({"reruns": -1}, "whole number"),
        ({"reruns": True}, "whole number"),
        ({"expires": "1/2/2027"}, "must be a date"),
        ({"error": ["a"]}, "must be text"),
        ({"error": ""}, "blank"),
        ({"params": " "}, "blank"),
        ({"managed": "perhaps"}, "true or false"),
        ({"Test": "test_b"}, "given twice"),
    ],
)
def test_a_bad_field_is_named(fields, message):
    with pytest.raises(ValueError, match=message):
        rules.from_fields({"test": "test_a", **fields}, rules.Origin())


def test_a_rule_is_unchanged_after_conversion_to_data_and_back():
    rule = Rule(
        "tests/test_a.py::test_b",
        "rerun",
        params="*x",
        platforms=["mac+arm64"],
        versions=["python>=3"],
        error="E*",
        reruns=0,
        fresh_reruns=1,
        rerun_delay=0.5,
        reason="r",
        issue="i",
        owner="o",
        managed=True,
        expires=TODAY,
        _origin=rules.Origin("a", "b", "c/"),
    )
    copy = rules.from_data(rules.to_data(rule))
    assert (copy, rules.origin(copy)) == (rule, rules.origin(rule))
    assert list(rules.to_fields(rule)) == list(rules.FIELDS)


def test_a_rule_can_ask_for_retries_in_new_processes_and_for_a_wait():
    rule = Rule("test_a", "rerun", fresh_reruns="1", rerun_delay="30.0")
    fields = {"test": "test_a", "action": "rerun", "fresh_reruns": 1, "rerun_delay": 30}
    assert repr(rules.to_fields(rule)) == repr(fields)


@pytest.mark.parametrize("delay", [-1, "soon", True, float("nan"), 601])
def test_a_bad_wait_is_refused(delay):
    with pytest.raises(ValueError, match="rerun_delay"):
        Rule("test_a", "rerun", rerun_delay=delay)


@pytest.mark.parametrize(
    ("fields", "reason", "reenabled"),
    [
        ({"issue": "#8", "expires": TODAY}, None, False),
        ({"issue": "#7"}, "its issue #7 is re-enabled", True),
        ({"issue": "#7", "platforms": ["macos"]}, "it is for macos", False),
        ({"expires": datetime.date(2027, 1, 1)}, "it expired on 2027-01-01", False),
        ({"versions": ["numpy<2"]}, "it needs numpy<2, and numpy 2.1.0+local is installed", False),
        ({"versions": ["scipy<2"]}, "it needs scipy<2, and scipy is not installed", False),
    ],
)
def test_the_conditions_say_why_a_rule_does_not_apply(fields, reason, reenabled):
    claims = ClaimedFixes((IssueReference("7"),))
    conditions = RunConditions(frozenset({"linux"}), TODAY, INSTALLED.get, claims)
    rule = Rule("test_a", **fields)
    assert (conditions.why_not(rule), conditions.is_reenabled(rule)) == (reason, reenabled)
