"""The interface that every forge's tracker implements, and the values that it returns.

The rest of the package sees only `Tracker`, `Issue` and `Comment`. A tracker knows its forge's
paths and JSON, and leaves the sending of requests to the `Api` object that it is given.
"""

from __future__ import annotations

import abc
import datetime
import re
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

from pytest_quarantine.core.text import parse_time

# People use labels like these for "not planned" where a tracker has no such state.
_DECLINED_LABEL = re.compile(r"(.*[:/] ?)?(won'?t[ _-]?(fix|do)|not[ _-]planned|duplicate)", re.I)


class Issue(NamedTuple):
    """An issue, in the same form for every forge."""

    number: int
    title: str
    body: str
    url: str
    labels: tuple[str, ...] = ()
    # The author is empty if the account has been deleted.
    author: str = ""
    # GitLab looks up an author's access by this id, where the other forges use the name.
    author_id: str = ""
    # The issue's own data shows that the author owns the repository, so we need not ask.
    by_owner: bool = False
    # Both times are in seconds since 1970. `closed` is 0 while the issue is open.
    created: float = 0.0
    closed: float = 0.0
    # The issue was closed as not planned, or as a duplicate.
    declined: bool = False
    # This is False only if the issue is known to have no comments, which saves a request.
    has_comments: bool = True


class Comment(NamedTuple):
    """A comment on an issue."""

    # This is the id that `Tracker.edit_comment` takes.
    key: int
    body: str
    author: str
    author_id: str = ""


def timestamp_of(text: object) -> float:
    """Return an ISO time from a forge's JSON in seconds since 1970, or 0 if it is missing."""
    return parse_time(text) if isinstance(text, str) else 0.0


def iso_time(seconds: float) -> str:
    """Return a time in the form that all forges accept in a query."""
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


class RefusedError(Exception):
    """The server answered with a 4xx status, for a reason other than a rate limit."""

    def __init__(self, status: int) -> None:
        self.status = status


class Api(Protocol):
    """Sends a tracker's requests. Paths are relative to the API's base URL.

    Both methods raise RefusedError if the server refuses.
    """

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Send one request, and return the JSON of its response."""

    def pages(self, path: str) -> Iterator[Any]:
        """Yield the items on all pages of a list."""


class Tracker(abc.ABC):
    """The issues of one repository. With a label, only issues that have the label are listed."""

    # The forge's own CI writes under these account names, which are always trusted.
    BOTS: ClassVar[tuple[str, ...]] = ()
    # `commit_messages` returns at most this many messages, if the forge has such a limit.
    MAX_LISTED_COMMITS: ClassVar[int | None] = None

    def __init__(self, api: Api, repository: str, label: str = "") -> None:
        self.api = api
        self.repository = repository
        self.label = label

    def open_issues(self) -> list[Issue]:
        """Return the open issues that have the label, oldest first, without pull requests."""
        return self._labelled(self._list_issues(closed=False))

    def closed_issues(self) -> list[Issue]:
        """Return the closed issues that have the label. "wontfix" and its like set `declined`."""
        return [
            issue._replace(
                declined=issue.declined or any(map(_DECLINED_LABEL.fullmatch, issue.labels))
            )
            for issue in self._labelled(self._list_issues(closed=True))
        ]

    @abc.abstractmethod
    def issues_changed_since(self, moment: float) -> list[Issue]:
        """Return the open and closed issues that changed since then, with or without the label."""

    def _labelled(self, issues: Iterator[Issue]) -> list[Issue]:
        found = {issue.number: issue for issue in issues}
        # We check the label here, because not every server can be asked to filter by it.
        return [issue for _, issue in sorted(found.items()) if self.has_label(issue)]

    def has_label(self, issue: Issue) -> bool:
        """Say whether the issue has our label. Every issue does if no label is configured."""
        return not self.label or self.label.lower() in map(str.lower, issue.labels)

    def may_write(self, issue: Issue) -> bool | None:
        """Say whether an issue's author has write access, or return None if we cannot find out."""
        if not issue.author:
            return None
        try:
            return issue.by_owner or self._may_write(issue)
        except RefusedError as refusal:
            return False if refusal.status == 404 else None

    @abc.abstractmethod
    def _list_issues(self, closed: bool) -> Iterator[Issue]:
        """Yield the open or the closed issues, without pull requests, in any order."""

    @abc.abstractmethod
    def _may_write(self, issue: Issue) -> bool:
        """Ask the server whether the issue's author has write access."""

    @abc.abstractmethod
    def create(self, title: str, body: str) -> Issue:
        """Open an issue that has our label, and return it."""

    @abc.abstractmethod
    def edit(self, number: int, title: str, body: str) -> None:
        """Replace an issue's title and body."""

    @abc.abstractmethod
    def close(self, number: int) -> None: ...

    @abc.abstractmethod
    def reopen(self, number: int, title: str, body: str) -> None:
        """Reopen an issue and replace its title and body, in one request."""

    @abc.abstractmethod
    def comments(self, number: int) -> list[Comment]:
        """Return an issue's comments, oldest first, without the forge's own notes of events."""

    def recently_changed_comments(self) -> Iterator[list[tuple[int, Comment]]]:
        """Yield the comments of all issues, each with its issue's number, the latest change first.

        Each list costs one request. This yields nothing if the forge cannot list comments so.
        """
        return iter(())

    @abc.abstractmethod
    def comment(self, number: int, body: str) -> None:
        """Add a comment to an issue."""

    @abc.abstractmethod
    def edit_comment(self, number: int, key: int, body: str) -> None: ...

    @abc.abstractmethod
    def commit_messages(self, pull_request: int) -> list[str]: ...

    @abc.abstractmethod
    def description(self, pull_request: int) -> str:
        """Return a pull request's description."""
