"""Treat a tracker's open issues as a list of rules that can be edited.

`project.editing` uses `IssueEditor` when `add` or `remove` is pointed at a tracker. The bot edits
issues in its own way, but reads their rules with the same `parse_issue`.
"""

from __future__ import annotations

from collections.abc import Callable

from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats import issue_body
from pytest_quarantine.formats.base import ParsedList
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


class IssueEditor:
    """Add, change and delete rules by opening, editing and closing issues.

    Each edit is sent to the tracker at once. `announce` is called with a message as soon as an
    issue has been opened or closed, so that the user learns of it even if a later request fails.
    """

    def __init__(
        self, name: str, tracker: Tracker, feed: IssueFeed, announce: Callable[[str], None]
    ) -> None:
        self.name = name
        self.rules: list[Rule] = []
        self.opened_urls: list[str] = []
        self._tracker = tracker
        self._announce = announce
        # `_issues[n]` is the issue that holds `rules[n]`. One issue may hold several rules.
        self._issues: list[Issue] = []
        for issue, author_may_write in feed.vetted(tracker, {}):
            # None means that our token may not look up the author's access. A run with another
            # token may still count that issue, so it has to be editable.
            if author_may_write is not False:
                self._add_rules_of(issue)

    def append(self, rule: Rule) -> None:
        title, body = issue_body.as_issue([rule])
        issue = self._tracker.create(title, body)
        self.opened_urls.append(issue.url)
        self._add_rules_of(issue)
        self._announce(f"opened {issue.url}")

    def change(self, index: int, rule: Rule) -> None:
        issue = self._single_rule_issue(index, "change")
        body = issue_body.changed(issue.title, issue.body, [self.rules[index]], [rule])
        self._tracker.edit(issue.number, body)
        self.rules[index] = rule
        self._issues[index] = issue._replace(body=body)

    def delete(self, index: int) -> None:
        issue = self._single_rule_issue(index, "remove")
        self._tracker.close(issue.number)
        del self.rules[index], self._issues[index]
        self._announce(f"closed {issue.url}")

    def _add_rules_of(self, issue: Issue) -> None:
        for rule in parse_issue(issue, self.name, default_action=None).rules:
            self.rules.append(rule)
            self._issues.append(issue)

    def _single_rule_issue(self, index: int, verb: str) -> Issue:
        """Return the issue that holds `rules[index]`, or raise if it holds other rules too.

        Editing or closing such an issue would also affect tests that the user did not name.
        """
        issue = self._issues[index]
        if self._issues.count(issue) > 1:
            raise SourceError(
                f'{issue.url} is for several tests; to {verb} one, edit its "Test:" lines'
            )
        return issue
