"""GitHub's REST API."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

from pytest_quarantine.trackers.base import Comment, Issue, Tracker, time_of


class GitHub(Tracker):
    BOTS: ClassVar[tuple[str, ...]] = ("github-actions[bot]",)
    _PAGE: ClassVar[dict[str, object]] = {"per_page": 100}
    _FILTER: ClassVar[dict[str, object]] = {}

    @property
    def _repo(self) -> str:
        return f"/repos/{quote(self.repository)}"

    def _list(self, closed: bool) -> Iterator[Issue]:
        # A comma would be read as two labels, so such a label is checked on our side alone.
        labels = {"labels": self.label} if self.label and "," not in self.label else {}
        state = "closed" if closed else "open"
        query = urlencode({"state": state, **self._FILTER, **self._PAGE, **labels})
        for item in self.api.pages(f"{self._repo}/issues?{query}"):
            # Gitea gives plain issues this key too, as null.
            if item.get("pull_request") is None and item["state"] == state:
                yield self._issue(item)

    def _issue(self, item: Any) -> Issue:
        names = (each if isinstance(each, str) else each["name"] for each in item["labels"] or ())
        author = str((item["user"] or {}).get("login", ""))
        return Issue(
            int(item["number"]),
            str(item["title"]),
            str(item.get("body") or ""),
            str(item["html_url"]),
            tuple(map(str, names)),
            author,
            by_owner=self._is_owner(item, author),
            created=time_of(item.get("created_at")),
            closed=time_of(item.get("closed_at")) if item["state"] == "closed" else 0.0,
            declined=item.get("state_reason") in ("not_planned", "duplicate"),
            has_comments=item.get("comments") != 0,
        )

    def _is_owner(self, item: Any, author: str) -> bool:
        # MEMBER and COLLABORATOR say nothing about write access.
        return bool(item.get("author_association") == "OWNER")

    def _may_write(self, issue: Issue) -> bool:
        path = f"{self._repo}/collaborators/{quote(issue.author, safe='')}/permission"
        return self.api.call("GET", path)["permission"] in ("owner", "admin", "write")

    def create(self, title: str, body: str) -> Issue:
        given = {"title": title, "body": body, "labels": [self.label] if self.label else []}
        return self._issue(self.api.call("POST", f"{self._repo}/issues", given))

    def edit(self, number: int, body: str) -> None:
        self.api.call("PATCH", f"{self._repo}/issues/{number}", {"body": body})

    def close(self, number: int) -> None:
        self.api.call("PATCH", f"{self._repo}/issues/{number}", {"state": "closed"})

    def reopen(self, number: int, body: str) -> None:
        self.api.call("PATCH", f"{self._repo}/issues/{number}", {"state": "open", "body": body})

    def comments(self, number: int) -> list[Comment]:
        path = f"{self._repo}/issues/{number}/comments?{urlencode(self._PAGE)}"
        return [
            Comment(int(item["id"]), item.get("body") or "", (item["user"] or {}).get("login", ""))
            for item in self.api.pages(path)
        ]

    def comment(self, number: int, body: str) -> None:
        self.api.call("POST", f"{self._repo}/issues/{number}/comments", {"body": body})

    def edit_comment(self, number: int, key: int, body: str) -> None:
        self.api.call("PATCH", f"{self._repo}/issues/comments/{key}", {"body": body})

    def commit_messages(self, pull_request: int) -> list[str]:
        path = f"{self._repo}/pulls/{pull_request}/commits?{urlencode(self._PAGE)}"
        return [str(item["commit"]["message"]) for item in self.api.pages(path)]

    def description(self, pull_request: int) -> str:
        return str(self.api.call("GET", f"{self._repo}/pulls/{pull_request}")["body"] or "")
