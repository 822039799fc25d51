"""What we ask of an issue tracker. How requests are sent is the caller's business."""

from __future__ import annotations

import abc
import re
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

from pytest_quarantine.core.text import parse_time

# How people say "not planned" where a tracker has no such state.
_DECLINING = re.compile(r"(.*[:/] ?)?(won'?t[ _-]?(fix|do)|not[ _-]planned|duplicate)", re.I)


class Issue(NamedTuple):
    number: int
    title: str
    body: str
    url: str
    labels: tuple[str, ...] = ()
    # Empty for an account that has been deleted.
    author: str = ""
    # What the tracker needs to look the author up, if not the name.
    author_id: str = ""
    # The answer itself shows that the author owns the repository.
    by_owner: bool = False
    # In seconds since 1970; `closed` is 0 while it is open.
    created: float = 0.0
    closed: float = 0.0
    # It was closed as not planned, or as a duplicate.
    declined: bool = False
    # False only if it is known to have none.
    has_comments: bool = True


class Comment(NamedTuple):
    key: int
    body: str
    author: str
    author_id: str = ""


def time_of(text: object) -> float:
    return parse_time(text) if isinstance(text, str) else 0.0


class RefusedError(Exception):
    """The server answered 4xx, and not for a rate limit."""

    def __init__(self, status: int) -> None:
        self.status = status


class Api(Protocol):
    """Paths are below the API's base. A refusal raises RefusedError."""

    def call(self, method: str, path: str, body: Any = None) -> Any: ...

    def pages(self, path: str) -> Iterator[Any]: ...


class Tracker(abc.ABC):
    # The account that the forge's own CI writes as.
    BOTS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, api: Api, repository: str, label: str = "") -> None:
        self.api = api
        self.repository = repository
        self.label = label

    def open_issues(self) -> list[Issue]:
        """Return the open issues that have the label, oldest first, without pull requests."""
        return self._labelled(self._list(closed=False))

    def closed_issues(self) -> list[Issue]:
        return [
            issue._replace(declined=issue.declined or any(map(_DECLINING.fullmatch, issue.labels)))
            for issue in self._labelled(self._list(closed=True))
        ]

    def _labelled(self, issues: Iterator[Issue]) -> list[Issue]:
        found = {issue.number: issue for issue in issues}
        # Gitea passes over a label that it does not know, and so returns everything.
        return [issue for _, issue in sorted(found.items()) if self.has_label(issue)]

    def has_label(self, issue: Issue) -> bool:
        return not self.label or self.label.lower() in map(str.lower, issue.labels)

    def may_write(self, issue: Issue) -> bool | None:
        """Say whether an issue's author has write access; None if we are not allowed to know."""
        if not issue.author:
            return None
        try:
            return issue.by_owner or self._may_write(issue)
        except RefusedError as refusal:
            return False if refusal.status == 404 else None

    @abc.abstractmethod
    def _list(self, closed: bool) -> Iterator[Issue]: ...

    @abc.abstractmethod
    def _may_write(self, issue: Issue) -> bool: ...

    @abc.abstractmethod
    def create(self, title: str, body: str) -> Issue:
        """Open an issue, with the label."""

    @abc.abstractmethod
    def edit(self, number: int, body: str) -> None: ...

    @abc.abstractmethod
    def close(self, number: int) -> None: ...

    @abc.abstractmethod
    def reopen(self, number: int, body: str) -> None: ...

    @abc.abstractmethod
    def comments(self, number: int) -> list[Comment]:
        """Return what people and programs have written, oldest first."""

    @abc.abstractmethod
    def comment(self, number: int, body: str) -> None: ...

    @abc.abstractmethod
    def edit_comment(self, number: int, key: int, body: str) -> None: ...

    @abc.abstractmethod
    def commit_messages(self, pull_request: int) -> list[str]: ...

    @abc.abstractmethod
    def description(self, pull_request: int) -> str: ...
