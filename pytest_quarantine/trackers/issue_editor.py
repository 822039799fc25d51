"""A tracker's open issues, as a list of rules that `add` and `remove` can edit."""

from __future__ import annotations

from pytest_quarantine.cli import console
from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.formats import issue_body
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.trackers.base import Issue, Tracker
from pytest_quarantine.trackers.issues import IssueFeed


class IssueEditor:
    def __init__(self, name: str, tracker: Tracker, feed: IssueFeed) -> None:
        self.name = name
        self._tracker = tracker
        self.opened: list[str] = []
        self.rules: list[Rule] = []
        # The issue of each rule.
        self._issues: list[Issue] = []
        for issue, may_write in feed.vetted(tracker, {}):
            if may_write is not False:
                self._take(issue)

    def _take(self, issue: Issue) -> None:
        listing = ParsedList(self.name, None)
        issue_body.add_issue(listing, f"issue {issue.number}", issue.title, issue.body, issue.url)
        self.rules += listing.rules
        self._issues += [issue] * len(listing.rules)

    def append(self, rule: Rule) -> None:
        issue = self._tracker.create(*issue_body.as_issue([rule]))
        self.opened.append(issue.url)
        self._take(issue)
        console.say(f"opened {issue.url}")

    def change(self, index: int, rule: Rule) -> None:
        issue = self._alone_in(index, "change")
        body = issue_body.changed(issue.title, issue.body, [self.rules[index]], [rule])
        self._tracker.edit(issue.number, body)
        self.rules[index], self._issues[index] = rule, issue._replace(body=body)

    def delete(self, index: int) -> None:
        issue = self._alone_in(index, "remove")
        self._tracker.close(issue.number)
        del self.rules[index], self._issues[index]
        console.say(f"closed {issue.url}")

    def _alone_in(self, index: int, verb: str) -> Issue:
        issue = self._issues[index]
        if self._issues.count(issue) > 1:
            raise SourceError(
                f'{issue.url} is for several tests; to {verb} one, edit its "Test:" lines'
            )
        return issue
