"""The tracker for GitHub's REST API. Gitea's tracker builds on this one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

from pytest_quarantine.trackers.base import Comment, Issue, Tracker, iso_time, timestamp_of

_PAGE_SIZE = 100


class GitHub(Tracker):
    """The issues of a repository on github.com or on a GitHub Enterprise server."""

    BOTS: ClassVar[tuple[str, ...]] = ("github-actions[bot]",)
    MAX_LISTED_COMMITS: ClassVar[int | None] = 250
    _PAGE_SIZE_QUERY: ClassVar[dict[str, object]] = {"per_page": _PAGE_SIZE}
    # GitHub has no parameter that leaves pull requests out of a list of issues.
    _ISSUES_ONLY_QUERY: ClassVar[dict[str, object]] = {}

    @property
    def _repository_path(self) -> str:
        return f"/repos/{quote(self.repository)}"

    def _label_filter(self) -> dict[str, str]:
        """Return the query parameters that make the server leave out issues without our label."""
        # The server would read a label with a comma as two labels, so we filter by it ourselves.
        return {"labels": self.label} if self.label and "," not in self.label else {}

    def _list_issues(self, closed: bool) -> Iterator[Issue]:
        state = "closed" if closed else "open"
        return self._find_issues({"state": state, **self._label_filter()})

    def issues_changed_since(self, moment: float) -> list[Issue]:
        return list(self._find_issues({"state": "all", "since": iso_time(moment)}))

    def _find_issues(self, filters: dict[str, str]) -> Iterator[Issue]:
        query = urlencode({**filters, **self._PAGE_SIZE_QUERY, **self._ISSUES_ONLY_QUERY})
        for item in self.api.pages(f"{self._repository_path}/issues?{query}"):
            # The list includes pull requests. Gitea gives plain issues this key too, as null.
            if item.get("pull_request") is None and filters["state"] in ("all", item["state"]):
                yield self._parse_issue(item)

    def _parse_issue(self, item: Any) -> Issue:
        names = (
            label if isinstance(label, str) else label["name"] for label in item["labels"] or ()
        )
        author = str((item["user"] or {}).get("login", ""))
        return Issue(
            int(item["number"]),
            str(item["title"]),
            str(item.get("body") or ""),
            str(item["html_url"]),
            tuple(map(str, names)),
            author,
            by_owner=self._is_owner(item, author),
            created=timestamp_of(item.get("created_at")),
            closed=timestamp_of(item.get("closed_at")) if item["state"] == "closed" else 0.0,
            declined=item.get("state_reason") in ("not_planned", "duplicate"),
            has_comments=item.get("comments") != 0,
        )

    def _is_owner(self, item: Any, author: str) -> bool:
        """Say whether an issue's JSON shows that its author owns the repository."""
        # The other associations, such as MEMBER and COLLABORATOR, do not imply write access.
        return bool(item.get("author_association") == "OWNER")

    def _may_write(self, issue: Issue) -> bool:
        path = f"{self._repository_path}/collaborators/{quote(issue.author, safe='')}/permission"
        return self.api.call("GET", path)["permission"] in ("owner", "admin", "write")

    def create(self, title: str, body: str) -> Issue:
        payload = {"title": title, "body": body, "labels": [self.label] if self.label else []}
        return self._parse_issue(self.api.call("POST", f"{self._repository_path}/issues", payload))

    def edit(self, number: int, title: str, body: str) -> None:
        payload = {"title": title, "body": body}
        self.api.call("PATCH", f"{self._repository_path}/issues/{number}", payload)

    def close(self, number: int) -> None:
        self.api.call("PATCH", f"{self._repository_path}/issues/{number}", {"state": "closed"})

    def reopen(self, number: int, title: str, body: str) -> None:
        payload = {"state": "open", "title": title, "body": body}
        self.api.call("PATCH", f"{self._repository_path}/issues/{number}", payload)

    def comments(self, number: int) -> list[Comment]:
        path = (
            f"{self._repository_path}/issues/{number}/comments?{urlencode(self._PAGE_SIZE_QUERY)}"
        )
        return list(map(_parse_comment, self.api.pages(path)))

    def recently_changed_comments(self) -> Iterator[list[tuple[int, Comment]]]:
        query = urlencode({"sort": "updated", "direction": "desc", **self._PAGE_SIZE_QUERY})
        items = self.api.pages(f"{self._repository_path}/issues/comments?{query}")
        while page := list(itertools.islice(items, _PAGE_SIZE)):
            yield [(int(item["issue_url"].split("/")[-1]), _parse_comment(item)) for item in page]

    def comment(self, number: int, body: str) -> None:
        self.api.call("POST", f"{self._repository_path}/issues/{number}/comments", {"body": body})

    def edit_comment(self, number: int, key: int, body: str) -> None:
        self.api.call("PATCH", f"{self._repository_path}/issues/comments/{key}", {"body": body})

    def commit_messages(self, pull_request: int) -> list[str]:
        query = urlencode(self._PAGE_SIZE_QUERY)
        path = f"{self._repository_path}/pulls/{pull_request}/commits?{query}"
        return [str(item["commit"]["message"]) for item in self.api.pages(path)]

    def description(self, pull_request: int) -> str:
        return str(
            self.api.call("GET", f"{self._repository_path}/pulls/{pull_request}")["body"] or ""
        )


def _parse_comment(item: Any) -> Comment:
    return Comment(int(item["id"]), item.get("body") or "", (item["user"] or {}).get("login", ""))
