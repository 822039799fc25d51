"""GitLab's REST API."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from pytest_quarantine.trackers.base import Comment, Issue, Tracker, time_of

_DEVELOPER = 30


class GitLab(Tracker):
    @property
    def _project(self) -> str:
        return f"/projects/{quote(self.repository, safe='')}"

    def _list(self, closed: bool) -> Iterator[Issue]:
        labels = {"labels": self.label} if self.label else {}
        state = "closed" if closed else "opened"
        query = urlencode({"state": state, "per_page": 100, **labels})
        for item in self.api.pages(f"{self._project}/issues?{query}"):
            if item["state"] == state:
                yield _issue(item)

    def _may_write(self, issue: Issue) -> bool:
        member = self.api.call("GET", f"{self._project}/members/all/{quote(issue.author_id)}")
        return int(member["access_level"]) >= _DEVELOPER

    def create(self, title: str, body: str) -> Issue:
        given = {"title": title, "description": body, "labels": self.label}
        return _issue(self.api.call("POST", f"{self._project}/issues", given))

    def edit(self, number: int, body: str) -> None:
        self.api.call("PUT", f"{self._project}/issues/{number}", {"description": body})

    def close(self, number: int) -> None:
        self.api.call("PUT", f"{self._project}/issues/{number}", {"state_event": "close"})

    def reopen(self, number: int, body: str) -> None:
        given = {"state_event": "reopen", "description": body}
        self.api.call("PUT", f"{self._project}/issues/{number}", given)

    def comments(self, number: int) -> list[Comment]:
        path = f"{self._project}/issues/{number}/notes?sort=asc&per_page=100"
        return [
            Comment(int(item["id"]), item["body"] or "", by["username"], str(by["id"]))
            for item in self.api.pages(path)
            if not item.get("system") and (by := item["author"])
        ]

    def comment(self, number: int, body: str) -> None:
        self.api.call("POST", f"{self._project}/issues/{number}/notes", {"body": body})

    def edit_comment(self, number: int, key: int, body: str) -> None:
        self.api.call("PUT", f"{self._project}/issues/{number}/notes/{key}", {"body": body})

    def commit_messages(self, pull_request: int) -> list[str]:
        path = f"{self._project}/merge_requests/{pull_request}/commits?per_page=100"
        return [str(item["message"]) for item in self.api.pages(path)]

    def description(self, pull_request: int) -> str:
        request = self.api.call("GET", f"{self._project}/merge_requests/{pull_request}")
        return str(request["description"] or "")


def _issue(item: Any) -> Issue:
    author, is_closed = item["author"] or {}, item["state"] == "closed"
    return Issue(
        int(item["iid"]),
        str(item["title"]),
        str(item.get("description") or ""),
        str(item["web_url"]),
        tuple(map(str, item["labels"])),
        str(author.get("username", "")),
        str(author.get("id", "")),
        created=time_of(item.get("created_at")),
        # Old issues may lack `closed_at`.
        closed=time_of(item.get("closed_at") or item.get("updated_at")) if is_closed else 0.0,
        declined=bool((item.get("_links") or {}).get("closed_as_duplicate_of")),
        has_comments=item.get("user_notes_count") != 0,
    )
