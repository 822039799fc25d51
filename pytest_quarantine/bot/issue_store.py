"""The bot's rules as issues, each with one status comment.

Nothing is remembered but what the tracker shows, so a sync that is cut short can be run again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pytest_quarantine.bot import comments
from pytest_quarantine.bot.comments import Stamp
from pytest_quarantine.bot.stores import Done, RuleStore
from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.formats import issue_body
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy.decide import review_entries
from pytest_quarantine.policy.steps import Change, RuleGroup, Step
from pytest_quarantine.project.loading import Project
from pytest_quarantine.trackers.base import Comment, Issue, RefusedError, Tracker
from pytest_quarantine.trackers.issues import IssueFeed

# The issue is locked, gone or another's, or its text was not accepted. Others may still be written.
_ABOUT_ONE_ISSUE = (400, 403, 404, 410, 422)


class IssueStore(RuleStore):
    def __init__(
        self, name: str, tracker: Tracker, feed: IssueFeed, here: Project, now: float
    ) -> None:
        super().__init__(name)
        self._tracker = tracker
        self._feed = feed
        self._action = here.settings.action
        self._now = now
        self._access: dict[str, Any] = {}
        self._open = {issue.number: issue for issue, _ in feed.vetted(tracker, self._access)}
        self._closed: dict[int, Issue] = {}
        self._comments: dict[int, Comment | None] = {}
        self._since = {number: self._asked_for(issue) for number, issue in self._open.items()}

    def _counts(self, issue: Issue) -> bool | None:
        return self._feed.trusts(self._tracker, issue, self._access)

    def _status_comment(self, issue: Issue) -> Comment | None:
        if issue.number not in self._comments:
            listed = self._tracker.comments(issue.number) if issue.has_comments else []
            ours = [each for each in listed if Stamp.of(each.body)]
            by = Issue(0, "", "", "")
            trusted = [
                each
                for each in ours
                if len(ours) > 1
                and self._counts(by._replace(author=each.author, author_id=each.author_id))
            ]
            self._comments[issue.number] = next(reversed(trusted or ours), None)
        return self._comments[issue.number]

    def _stamp(self, issue: Issue) -> Stamp:
        comment = self._status_comment(issue)
        return (comment and Stamp.of(comment.body)) or Stamp()

    def _asked_for(self, issue: Issue) -> float:
        """Return when a person opened or reopened it. Passes before that did not satisfy them."""
        stamp = self._stamp(issue)
        if stamp.released:
            return int(self._now)
        return max(stamp.since, 0 if comments.BY_THE_BOT in issue.body else int(issue.created))

    def _read(self, issue: Issue) -> ParsedList:
        listing = ParsedList(self.name, self._action)
        issue_body.add_issue(listing, f"issue {issue.number}", issue.title, issue.body, issue.url)
        return listing

    def entries(self) -> list[RuleGroup]:
        return [
            RuleGroup(number, tuple(listed), self._since.get(number, 0))
            for number, issue in self._open.items()
            if self._counts(issue) and (listed := self._read(issue).rules)
        ]

    def closed_entries(self) -> list[RuleGroup]:
        found = []
        for issue in self._tracker.closed_issues():
            if (listed := self._read(issue).rules) and self._counts(issue):
                self._closed[issue.number] = issue
                found.append(
                    RuleGroup(issue.number, tuple(listed), 0, issue.closed, issue.declined)
                )
        return found

    def holds(self, rule: Rule) -> bool:
        # Also one that a cached copy of this tracker still has, though it is closed.
        source = rules.origin(rule).source
        return source == self.name or any(rule.issue == each.url for each in self._open.values())

    def carry_out(self, steps: Sequence[Step], loaded: StoredHistory, for_real: bool) -> list[Done]:
        done: list[Done] = []
        touched: set[int] = set()
        for step in steps:
            place = self._issue(step.entry).url if step.entry else ""
            if not for_real:
                touched |= {step.entry.key} if step.entry else set()
            elif issue := self._guarded(place or step.rules[0].test, self._write, step, loaded):
                place = issue.url
                touched.add(issue.number)
            else:
                continue
            done.append(Done(step.change, place, step.rules, step.evidence))
        entries = {entry.key: entry for entry in self.entries()}
        reviews = review_entries(loaded.history, list(entries.values()), self._now)
        for number, issue in self._open.items():
            entry, problems = entries.get(number), self._problems(issue)
            self.notes += (f"{issue.url}: {each}" for each in problems)
            text = comments.status(loaded, entry, reviews.get(number), problems, self._now)
            stamp = Stamp(text.gist, int(self._since.get(number, 0)))
            if stamp != self._stamp(issue):
                said = not for_real or self._guarded(issue.url, self._say, issue, stamp, text.body)
                if said and number not in touched:
                    done.append(Done("comment", issue.url, (), (text.summary,)))
        return done

    def _problems(self, issue: Issue) -> list[str]:
        if counts := self._counts(issue):
            return [each.partition(": ")[2] for each in self._read(issue).problems]
        why = "could not be established" if counts is None else "is not enough"
        return [f"its author's access {why}: only those who may write, or trusted_authors, count"]

    def _issue(self, entry: RuleGroup) -> Issue:
        return self._open.get(entry.key) or self._closed[entry.key]

    def _guarded(self, about: str, write: Callable[..., Issue], *values: Any) -> Issue | None:
        try:
            return write(*values)
        except RefusedError as refusal:
            if refusal.status not in _ABOUT_ONE_ISSUE:
                raise
            hint = "; is the token allowed to write issues?" * (refusal.status in (403, 404))
            self.errors.append(f"{about}: the server answered {refusal.status}{hint}")
        except SourceError:
            raise
        except InputError as error:
            self.notes.append(f"{about} is left as it is: {error}")
        return None

    def _write(self, step: Step, loaded: StoredHistory) -> Issue:
        if step.entry is None:
            return self._create(step, loaded)
        issue = self._issue(step.entry)
        if step.change is Change.RELEASE:
            # In this order: an open issue that says it was released has been reopened by a person.
            self._tracker.close(issue.number)
            del self._open[issue.number]
            return self._say(issue, Stamp(released=True), comments.released(step))
        body = issue_body.changed(issue.title, issue.body, step.entry.rules, step.rules)
        if step.change is Change.REOPEN:
            self._tracker.reopen(issue.number, body)
            self._since[issue.number] = self._stamp(issue).since
        else:
            self._tracker.edit(issue.number, body)
        self._open[issue.number] = issue._replace(body=body)
        return issue

    def _create(self, step: Step, loaded: StoredHistory) -> Issue:
        title, body = issue_body.as_issue(step.rules, comments.evidence(loaded, step))
        for each in self._open.values():
            if each.title == title and comments.BY_THE_BOT in each.body and not self._counts(each):
                raise InputError(f"{each.url} is for it already, but does not count")
        issue = self._tracker.create(title, body)._replace(has_comments=False)
        self._open[issue.number] = issue
        if not (self._counts(issue) and self._tracker.has_label(issue)):
            raise SourceError(issue_body.does_not_count(issue.url))
        return issue

    def _say(self, issue: Issue, stamp: Stamp, text: str) -> Issue:
        body = f"{stamp}\n{text}"
        if comment := self._status_comment(issue):
            try:
                self._tracker.edit_comment(issue.number, comment.key, body)
                return issue
            except RefusedError as refusal:
                # It was written with another account's token.
                if refusal.status not in (403, 404):
                    raise
        self._tracker.comment(issue.number, body)
        return issue
