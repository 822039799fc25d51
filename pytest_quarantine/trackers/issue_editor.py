"""Treat a tracker's open issues as a list of rules that can be edited.

`project.editing` uses `IssueEditor` when `add` or `remove` is pointed at a tracker. The bot edits
issues in its own way, but reads their rules with the same `parse_issue`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats import issue_body, issue_writing
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.formats.editing import RuleEditor, StoredGroup
from pytest_quarantine.trackers.base import Issue, Tracker
from pytest_quarantine.trackers.issues import IssueFeed


def parse_issue(issue: Issue, tracker_name: str, default_action: Action | None) -> ParsedList:
    """Return the rules that one issue describes, and the problems in its text.

    A rule whose issue names no action gets `default_action`. This function does not check whether
    the issue's author is allowed to quarantine tests.
    """
    parsed = ParsedList(tracker_name, default_action)
    issue_body.add_issue(parsed, f"issue {issue.number}", issue.title, issue.body, issue.url)
    return parsed


class _Connection(NamedTuple):
    """Where an editor's changes go."""

    name: str
    # This is None in a dry run, which sends nothing.
    tracker: Tracker | None
    announce: Callable[[str], None]


class _StoredIssue(StoredGroup):
    """An open issue, and the rules that it holds."""

    def __init__(self, issue: Issue, connection: _Connection) -> None:
        self._issue = issue
        self._connection = connection
        self.rules = parse_issue(issue, connection.name, default_action=None).rules

    def check(self, group: Sequence[Rule]) -> None:
        self._edited(group)

    def rewrite(self, group: Sequence[Rule]) -> None:
        issue = self._edited(group)
        if self._connection.tracker:
            self._connection.tracker.edit(issue.number, issue.title, issue.body)
        self._issue, self.rules = issue, list(group)

    def remove(self) -> None:
        if self._connection.tracker:
            self._connection.tracker.close(self._issue.number)
            self._connection.announce(f"closed {self._issue.url}")

    def room_for(self, more: Sequence[Rule]) -> int:
        return issue_writing.room_for(self._issue.body, more)

    def _edited(self, group: Sequence[Rule]) -> Issue:
        issue = self._issue
        try:
            title, body = issue_writing.changed(issue.title, issue.body, self.rules, group)
        except InputError as error:
            raise InputError(f"{issue.url}: {error}; please edit that issue by hand") from None
        return issue._replace(title=title, body=body)


class IssueEditor(RuleEditor):
    """Add, change and delete rules by opening, editing and closing issues.

    Each edit is sent to the tracker at once, unless this is a dry run. `announce` is called with a
    message as soon as an issue has been opened or closed, so that the user learns of it even if a
    later request fails.
    """

    def __init__(
        self,
        name: str,
        tracker: Tracker,
        feed: IssueFeed,
        announce: Callable[[str], None],
        *,
        dry_run: bool = False,
    ) -> None:
        self.opened_urls: list[str] = []
        self._connection = _Connection(name, None if dry_run else tracker, announce)
        # The access is None if our token may not look it up. A run with another token may still
        # count that issue, so it has to be editable.
        issues = (issue for issue, may_write in feed.vetted(tracker, {}) if may_write is not False)
        super().__init__(name, (_StoredIssue(issue, self._connection) for issue in issues))

    def _check_new(self, group: Sequence[Rule]) -> None:
        for part in issue_writing.split_to_fit(group):
            issue_writing.as_issue(part)

    def _create(self, group: Sequence[Rule], moved_from: StoredGroup | None) -> list[StoredGroup]:
        return [self._open(part) for part in issue_writing.split_to_fit(group)]

    def _open(self, group: Sequence[Rule]) -> StoredGroup:
        title, body = issue_writing.as_issue(group)
        issue = Issue(0, title, body, "")
        if self._connection.tracker:
            issue = self._connection.tracker.create(title, body)
            self.opened_urls.append(issue.url)
            self._connection.announce(f"opened {issue.url}")
        return _StoredIssue(issue, self._connection)
