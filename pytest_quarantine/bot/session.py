"""One sync's use of a tracker: whom it trusts, which comments it has read, and what was refused.

The modules that write rules, notices and issues for broken tests share one `TrackerSession`, so
that nothing is downloaded twice and all failures are reported together.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_quarantine.bot.markers import NoticeStamp, StatusStamp
from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.trackers.base import Comment, Issue, RefusedError, Tracker
from pytest_quarantine.trackers.issues import IssueFeed

# These HTTP statuses may concern only one issue: it is locked, is deleted or belongs to someone
# else, or the tracker rejected its text. The sync therefore continues with the other issues.
_SINGLE_ISSUE_STATUSES = (400, 403, 404, 410, 422)
# A tracker answers with one of these statuses if the token is not allowed to make a change.
PERMISSION_STATUSES = (403, 404)
# We ask for the nth page of the repository's comments only if more than n times this many issues
# are still waiting for theirs. So these pages add at most a fifth to the requests.
_ISSUES_FOR_EACH_PAGE = 5


class TrackerSession:
    """Reads a tracker for one sync. What it returns is not updated by the sync's own writes."""

    def __init__(
        self, tracker: Tracker, feed: IssueFeed, warnings: list[str], errors: list[str]
    ) -> None:
        """The session appends its messages to `warnings` and `errors`."""
        self.tracker = tracker
        self.warnings = warnings
        self._errors = errors
        self._feed = feed
        # The feed stores each author's access here, so that the tracker is asked only once.
        self._access_cache: dict[str, Any] = {}
        self._comments: dict[int, list[Comment]] = {}
        self._status_comments: dict[int, Comment | None] = {}
        self.open_issues = tracker.open_issues()

    def trusts(self, issue: Issue) -> bool | None:
        """Say whether an issue's author may quarantine tests, or return None if we cannot know."""
        return self._feed.trusts(self.tracker, issue, self._access_cache)

    def find_status_comments(self, issues: Iterable[Issue]) -> None:
        """Find the status comments of many issues with few requests, if the tracker allows that.

        The bot edits most of these comments daily, so they are among the repository's most recently
        changed ones. `status_comment` asks separately for each one that is not found here.
        """
        waiting = {issue.number for issue in issues if issue.has_comments}
        pages = self.tracker.recently_changed_comments()
        page_number = 1
        while len(waiting) > _ISSUES_FOR_EACH_PAGE * page_number and (page := next(pages, None)):
            for number, comment in page:
                is_status = number in waiting and StatusStamp.parse(comment.body)
                if is_status and self._trusts_commenter(comment):
                    self._status_comments[number] = comment
                    waiting.remove(number)
            page_number += 1

    def status_comment(self, issue: Issue) -> Comment | None:
        """Return an issue's newest comment with a status stamp, and prefer a trusted author's.

        Anyone can paste a stamp into a comment, so an issue may have several such comments.
        """
        if issue.number not in self._status_comments:
            stamped = [each for each in self._comments_on(issue) if StatusStamp.parse(each.body)]
            if len(stamped) > 1:
                stamped = list(filter(self._trusts_commenter, stamped)) or stamped
            self._status_comments[issue.number] = stamped[-1] if stamped else None
        return self._status_comments[issue.number]

    def notices_on(self, issue: Issue) -> list[NoticeStamp]:
        """Return the stamps of the notices that the bot has posted on an issue.

        A CI's token cannot ask for its own account's name. So we take a comment for the bot's if
        its author is trusted, or also wrote the status comment. The second case keeps a bot that is
        not trusted from repeating a notice at every sync.
        """
        status = self.status_comment(issue)
        return [
            stamp
            for comment in self._comments_on(issue)
            if (stamp := NoticeStamp.parse(comment.body))
            and ((status and status.author == comment.author) or self._trusts_commenter(comment))
        ]

    @contextlib.contextmanager
    def continue_after_failure(self, subject: str) -> Iterator[None]:
        """Record a failure that concerns only one issue, and let the sync continue.

        `subject` is the issue's URL, or the test if there is no issue yet. A failure that concerns
        the whole tracker is raised again, and ends the sync.
        """
        try:
            yield
        except RefusedError as refusal:
            if refusal.status not in _SINGLE_ISSUE_STATUSES:
                raise
            error = f"{subject}: the server answered {refusal.status}"
            if refusal.status in PERMISSION_STATUSES:
                error += "; is the token allowed to write issues?"
            self._errors.append(error)
        except SourceError:
            raise
        except InputError as error:
            self.warnings.append(f"{subject} is left as it is: {error}")

    def _comments_on(self, issue: Issue) -> list[Comment]:
        if issue.has_comments and issue.number not in self._comments:
            self._comments[issue.number] = self.tracker.comments(issue.number)
        return self._comments.get(issue.number, [])

    def _trusts_commenter(self, comment: Comment) -> bool | None:
        # Access can only be looked up for an issue, so we make up an issue by the comment's author.
        return self.trusts(Issue(0, "", "", "", author=comment.author, author_id=comment.author_id))
