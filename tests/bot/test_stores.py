"""Both stores carry out a step for some of a group's tests, and leave its other tests alone."""

import dataclasses
import time

import pytest

from pytest_quarantine.bot.issue_store import IssueStore
from pytest_quarantine.bot.markers import StatusStamp
from pytest_quarantine.bot.stores import FileStore
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats.toml_editing import TomlFile
from pytest_quarantine.history import database
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.policy.steps import Step, StepKind
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.issues import IssueFeed

BODY = "Action: rerun\nTest: test_a\nTest: test_b\nTest: test_c\n"
EVIDENCE = ("it has passed",)


@pytest.fixture
def carry_out(github, monkeypatch):
    """Return a function that applies the steps which its argument plans for the first issue."""
    monkeypatch.setenv("GITHUB_TOKEN", "dev")
    address = connection.Address.parse(github.source())

    def apply(plan):
        with (
            connection.connect(address, time.monotonic() + 120) as tracker,
            database.connect(database.IN_MEMORY, creates=True) as history,
        ):
            store = IssueStore("list", tracker, IssueFeed(address, []), Action.SKIP, time.time())
            stored = StoredHistory(history, Policy(), time.time())
            store.carry_out(plan(store.open_groups()[0]), stored, apply=True)
            return store

    return apply


def move_the_first_test(group):
    moved = dataclasses.replace(group.rules[0], fresh_reruns=1)
    return [
        Step(StepKind.OPEN, None, (moved,), EVIDENCE, moved_from=group.key),
        Step(StepKind.CHANGE, group, group.rules[1:], EVIDENCE),
    ]


def test_an_issue_is_released_test_by_test_and_closes_with_its_last(github, carry_out):
    github.open("DISABLED the upgrade", BODY)
    carry_out(lambda group: [Step(StepKind.RELEASE, group, group.rules[1:2], EVIDENCE)])
    issue = github.read(1)
    assert (issue["open"], issue["body"]) == (True, BODY.replace("Test: test_b\n", ""))
    released, status = github.comments(1)
    assert "**Released 1 test.**" in released and "- `test_b`" in released
    assert not StatusStamp.parse(status).released and "**rerun** 2 tests" in status
    carry_out(lambda group: [Step(StepKind.RELEASE, group, group.rules, EVIDENCE)])
    assert (issue["open"], StatusStamp.parse(github.comments(1)[1]).released) == (False, True)


def test_a_test_that_needs_another_rule_moves_to_a_new_issue(github, carry_out):
    github.open("DISABLED the upgrade", BODY)
    store = carry_out(move_the_first_test)
    assert [[(r.test, r.fresh_reruns) for r in group.rules] for group in store.open_groups()] == [
        [("test_b", None), ("test_c", None)],
        [("test_a", 1)],
    ]
    assert github.read(2)["body"].startswith("This rule was split from #1.\n\n- it has passed")


def test_a_test_keeps_its_rule_if_its_new_issue_is_refused(github, carry_out):
    github.open("DISABLED the upgrade", BODY)
    github.refusals, github.refused_requests = [(422, {})], "POST"
    assert carry_out(move_the_first_test).errors == ["test_a: the server answered 422"]
    assert github.read(1)["body"] == BODY


def test_a_table_is_released_and_changed_test_by_test():
    table = '[[rule]]\naction = "rerun"\nrerun_delay = 5\ntests = [{}]\n'
    file = TomlFile("list", table.format('"test_a", "test_b", "test_c", "test_d"'))
    store = FileStore(file, "", Action.SKIP)
    first, second, _, last = store.open_groups()
    steps = [Step(StepKind.RELEASE, first, first.rules, EVIDENCE)]
    for group in (second, last):
        muted = dataclasses.replace(group.rules[0], action="mute", rerun_delay=None)
        steps.append(Step(StepKind.CHANGE, group, (muted,), EVIDENCE))
    store.carry_out(steps, None, apply=True)
    file.verify()
    assert file.text == table.format('"test_c"') + (
        '\n[[rule]]\naction = "mute"\ntests = [\n    "test_b",\n    "test_d",\n]\n'
    )
