"""What we ask of an issue tracker. How requests are sent is the caller's business."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Protocol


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
        found = {issue.number: issue for issue in self._list()}
        # Gitea passes over a label that it does not know, and so returns everything.
        wanted = self.label.lower()
        return [
            issue
            for _, issue in sorted(found.items())
            if not wanted or wanted in map(str.lower, issue.labels)
        ]

    def may_write(self, issue: Issue) -> bool | None:
        """Say whether an issue's author has write access; None if we are not allowed to know."""
        if not issue.author:
            return None
        try:
            return issue.by_owner or self._may_write(issue)
        except RefusedError as refusal:
            return False if refusal.status == 404 else None

    @abc.abstractmethod
    def _list(self) -> Iterator[Issue]: ...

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
    def commit_messages(self, pull_request: int) -> list[str]: ...

    @abc.abstractmethod
    def description(self, pull_request: int) -> str: ...
