"""Keep the bot's rules as issues in a tracker, and give each open issue one status comment.

`bot.sync` uses this store when its target is a tracker. The bot keeps no state outside the tracker,
so a sync that was interrupted can simply be run again. What the bot must remember about an issue
is in the hidden first line of that issue's status comment (see `markers.StatusStamp`).
"""

from __future__ import annotations

from collections.abc import Sequence

from pytest_quarantine.bot import comments
from pytest_quarantine.bot.markers import OPENED_BY_BOT_MARK, StatusStamp
from pytest_quarantine.bot.session import PERMISSION_STATUSES, TrackerSession
from pytest_quarantine.bot.stores import RuleStore, SyncEdit
from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats import issue_body, issue_writing
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy.decide import review_groups
from pytest_quarantine.policy.steps import RuleGroup, Step, StepKind
from pytest_quarantine.trackers.base import Issue, RefusedError, Tracker
from pytest_quarantine.trackers.issue_editor import parse_issue
from pytest_quarantine.trackers.issues import IssueFeed


class IssueStore(RuleStore):
    """Keep the bot's rules in a tracker. The key of a group is the number of its issue."""

    def __init__(
        self, name: str, tracker: Tracker, feed: IssueFeed, default_action: Action, now: float
    ) -> None:
        super().__init__(name)
        self.session = TrackerSession(tracker, feed, self.warnings, self.errors)
        self._tracker = tracker
        self._default_action = default_action
        self._now = now
        # This includes the issues of untrusted authors, because the bot comments on those too.
        self._open_issues = {
            issue.number: issue
            for issue in self.session.open_issues
            if issue_body.TITLE.match(issue.title)
        }
        self._closed_issues: dict[int, Issue] = {}
        self.session.find_status_comments(self._open_issues.values())
        self._requested_at = {
            number: self._time_of_request(issue) for number, issue in self._open_issues.items()
        }

    def open_groups(self) -> list[RuleGroup]:
        groups = []
        for number, issue in self._open_issues.items():
            if self.session.trusts(issue) and (issue_rules := self._parse(issue).rules):
                requested_at = self._requested_at.get(number, 0)
                groups.append(RuleGroup(number, tuple(issue_rules), requested_at))
        return groups

    def issue_of(self, group: RuleGroup) -> Issue:
        return self._open_issues.get(group.key) or self._closed_issues[group.key]

    def closed_groups(self) -> list[RuleGroup]:
        groups = []
        for issue in self._tracker.closed_issues():
            # We parse first, because checking the author may cost a request.
            issue_rules = tuple(self._parse(issue).rules)
            if issue_rules and self.session.trusts(issue):
                self._closed_issues[issue.number] = issue
                groups.append(RuleGroup(issue.number, issue_rules, 0, issue.closed, issue.declined))
        return groups

    def is_source_of(self, rule: Rule) -> bool:
        # Comparing the source also finds the rule of a closed issue that the project's cached copy
        # of this tracker still has. Comparing URLs finds rules that came through an exported file.
        if rules.origin(rule).source == self.name:
            return True
        return any(rule.issue == issue.url for issue in self._open_issues.values())

    def carry_out(
        self, steps: Sequence[Step], stored: StoredHistory, apply: bool
    ) -> list[SyncEdit]:
        """Carry out the steps, and then update the status comment of every open issue."""
        edits = []
        edited_numbers = set()
        # A step assumes that the earlier steps for its issue have succeeded.
        failed_numbers = set()
        for step in steps:
            issue = self.issue_of(step.group) if step.group else None
            if apply:
                number = step.group.key if step.group else step.moved_from
                issue = None if number in failed_numbers else self._try_step(step, stored)
                if issue is None:
                    if number is not None:
                        failed_numbers.add(number)
                    continue
            if issue is not None:
                edited_numbers.add(issue.number)
            place = issue.url if issue else ""
            edits.append(SyncEdit(step.kind, place, step.rules, step.evidence))
        for issue, summary in self._update_status_comments(stored, apply):
            # A new comment is listed as an edit only if no step for that issue is listed already.
            if issue.number not in edited_numbers:
                edits.append(SyncEdit("comment", issue.url, (), (summary,)))
        return edits

    def _parse(self, issue: Issue) -> ParsedList:
        return parse_issue(issue, self.name, self._default_action)

    def _time_of_request(self, issue: Issue) -> float:
        """Return when a person last opened or reopened an issue, or 0 if only the bot has.

        Passes before that time do not count toward release. The person asked for the rule in spite
        of those passes.
        """
        stamp = self._stamp_of(issue)
        if stamp.released:
            # The bot closed this issue, so a person has reopened it since the last sync.
            return int(self._now)
        if OPENED_BY_BOT_MARK in issue.body:
            return stamp.requested_at
        return max(stamp.requested_at, int(issue.created))

    def _stamp_of(self, issue: Issue) -> StatusStamp:
        """Return the stamp of an issue's status comment, or an empty stamp if it has none."""
        comment = self.session.status_comment(issue)
        stamp = StatusStamp.parse(comment.body) if comment else None
        return stamp or StatusStamp()

    def _try_step(self, step: Step, stored: StoredHistory) -> Issue | None:
        """Write one step to the tracker and return its issue, or None if the step failed."""
        url = self.issue_of(step.group).url if step.group else ""
        issue = None
        with self.session.continue_after_failure(url or step.rules[0].test):
            if step.group is None:
                issue = self._open_issue(step, stored)
            elif step.kind is StepKind.RELEASE:
                issue = self._release_issue(step.group, step)
            else:
                issue = self._change_issue(step.group, step)
        return issue

    def _open_issue(self, step: Step, stored: StoredHistory) -> Issue:
        title, body = issue_writing.as_issue(step.rules, comments.new_issue_text(stored, step))
        # If the bot's own issues do not count, the test seems to have no rule at every sync. This
        # check keeps the bot from opening one more issue each time.
        for existing in self._open_issues.values():
            is_our_issue = existing.title == title and OPENED_BY_BOT_MARK in existing.body
            if is_our_issue and not self.session.trusts(existing):
                raise InputError(
                    f"{existing.url} was already opened for it, but runs ignore that issue "
                    "because its author is not trusted"
                )
        issue = self._tracker.create(title, body)._replace(has_comments=False)
        self._open_issues[issue.number] = issue
        if not (self.session.trusts(issue) and self._tracker.has_label(issue)):
            raise SourceError(issue_body.does_not_count(issue.url))
        return issue

    def _release_issue(self, group: RuleGroup, step: Step) -> Issue:
        issue = self.issue_of(group)
        released = set(step.rules)
        if remaining := [rule for rule in group.rules if rule not in released]:
            # The issue stays open for its other tests. The comment records which ones have gone.
            self._change_issue(group, step._replace(rules=tuple(remaining)))
            self._tracker.comment(issue.number, comments.partial_release_text(step))
            return issue
        # We close the issue before we stamp it as released. If the sync died between the two in the
        # other order, the next sync would conclude that a person had reopened the issue.
        self._tracker.close(issue.number)
        del self._open_issues[issue.number]
        self._write_status_comment(issue, StatusStamp(released=True), comments.release_text(step))
        return issue

    def _change_issue(self, group: RuleGroup, step: Step) -> Issue:
        """Write the step's rules into an existing issue, and reopen it if the step says so."""
        issue = self.issue_of(group)
        title, body = issue_writing.changed(issue.title, issue.body, group.rules, step.rules)
        if step.kind is StepKind.REOPEN:
            self._tracker.reopen(issue.number, title, body)
            self._requested_at[issue.number] = self._stamp_of(issue).requested_at
        else:
            self._tracker.edit(issue.number, title, body)
        self._open_issues[issue.number] = issue._replace(title=title, body=body)
        return issue

    def _update_status_comments(
        self, stored: StoredHistory, apply: bool
    ) -> list[tuple[Issue, str]]:
        """Rewrite the status comments that are out of date, or only find them if `apply` is off.

        This returns each issue with such a comment, and a few words on what the new comment says.
        """
        groups = {group.key: group for group in self.open_groups()}
        reviews = review_groups(stored.history, list(groups.values()), self._now)
        updated = []
        for number, issue in self._open_issues.items():
            problems = self._problems_of(issue)
            self.warnings += (f"{issue.url}: {problem}" for problem in problems)
            status = comments.status_comment(
                stored, groups.get(number), reviews.get(number), problems, self._now
            )
            stamp = StatusStamp(status.digest, int(self._requested_at.get(number, 0)))
            if stamp == self._stamp_of(issue):
                continue
            with self.session.continue_after_failure(issue.url):
                if apply:
                    self._write_status_comment(issue, stamp, status.text)
                updated.append((issue, status.summary))
        return updated

    def _problems_of(self, issue: Issue) -> list[str]:
        """Return the reasons that an issue, or a part of it, quarantines nothing."""
        is_trusted = self.session.trusts(issue)
        if is_trusted:
            # Each problem starts with the issue's name and a colon, which a comment does not need.
            return [problem.partition(": ")[2] for problem in self._parse(issue).problems]
        why = "could not be established" if is_trusted is None else "is not enough"
        return [
            f"its author's access {why}: an issue counts only if its author has write access "
            "or is in trusted_authors"
        ]

    def _write_status_comment(self, issue: Issue, stamp: StatusStamp, text: str) -> None:
        """Edit the issue's status comment, or add one if there is none that we may edit."""
        body = f"{stamp}\n{text}"
        if comment := self.session.status_comment(issue):
            try:
                self._tracker.edit_comment(issue.number, comment.key, body)
                return
            except RefusedError as refusal:
                # We may not edit a comment that was written with another account's token.
                if refusal.status not in PERMISSION_STATUSES:
                    raise
        self._tracker.comment(issue.number, body)
