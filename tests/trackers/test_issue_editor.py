"""An issue for several tests is edited test by test, on every forge."""

import contextlib
import dataclasses
import time

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.issue_editor import IssueEditor
from pytest_quarantine.trackers.issues import IssueFeed

ERROR = "exactly: E: @visitor #1 <*> 'a' | \"b\" <at> assert a * b == c[<number>] \\"


@pytest.fixture
def editing(request, monkeypatch):
    """Return a context manager that opens the test's forge, and checks the editor's view of it."""
    forge = request.getfixturevalue("forge" if "forge" in request.fixturenames else "github")
    for name, value in forge.environment().items():
        monkeypatch.setenv(name, value)
    address = connection.Address.parse(forge.source())

    @contextlib.contextmanager
    def open_editor(dry_run=False):
        with connection.connect(address, time.monotonic() + 120) as tracker:
            feed = IssueFeed(address, [])
            editor = IssueEditor("tracker", tracker, feed, print, dry_run=dry_run)
            yield editor
            if not dry_run:
                assert set(editor.rules) == set(IssueEditor("", tracker, feed, print).rules)

    return open_editor


def group(*names):
    return [Rule(f"t.py::test_{name}", "mute", error=ERROR) for name in names]


def test_an_issue_gains_and_loses_tests_and_closes_with_its_last(forge, editing):
    with editing() as editor:
        editor.append_group(group("a"))
        editor.add_to_group(0, ["t.py::test_b", "t.py::test_c", "t.py::test_d"])
        assert [rule.error for rule in editor.rules] == [ERROR] * 4
    assert forge.read(1)["title"] == "DISABLED t.py::test_a and 3 more"
    with editing() as editor:
        editor.change(1, dataclasses.replace(editor.rules[1], action="rerun", rerun_delay=2))
        editor.delete(0)
    assert forge.read(1)["title"] == "DISABLED t.py::test_c and 1 more"
    assert forge.read(2)["title"] == "DISABLED t.py::test_b"
    assert "Rerun delay: 2\n" in forge.read(2)["body"]
    with editing() as editor:
        editor.delete_all(editor.group_of(0))
        assert [rule.test for rule in editor.rules] == ["t.py::test_b"]
    assert (forge.read(1)["open"], forge.read(2)["open"]) == (False, True)


def test_tests_that_are_too_many_for_one_body_get_more_issues(github, editing):
    many = group(*(f"{n}[{'é' * 100}]" for n in range(600)))
    with editing() as editor:
        editor.append_group(many[:400])
        assert len(github.issues) == 2
        editor.add_to_group(399, [rule.test for rule in many[400:]])
        assert [rule.test for rule in editor.rules] == [rule.test for rule in many]
    assert [len(issue["body"].encode()) < 65_536 for issue in github.issues.values()] == [True] * 3


def test_removing_many_tests_of_an_issue_takes_one_request(github, editing):
    with editing() as editor:
        editor.append_group(group(*range(50)))
        before = len(github.requests)
        editor.delete_all(range(40))
        assert len(github.requests) == before + 1


def test_a_dry_run_sends_and_announces_nothing(github, editing, capsys):
    github.open("DISABLED both", "Test: test_a\nTest: test_b")
    before = github.state()
    with editing(dry_run=True) as editor:
        editor.append_group(group("c", "d"))
        editor.change(0, Rule("test_a", "mute"))
        editor.delete_all([1, 2])
        assert [rule.test for rule in editor.rules] == ["test_a", "t.py::test_d"]
    assert (github.state(), capsys.readouterr().out) == (before, "")
