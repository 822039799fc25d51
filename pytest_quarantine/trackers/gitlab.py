"""GitLab's REST API."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from pytest_quarantine.trackers.base import Issue, Tracker

_DEVELOPER = 30


class GitLab(Tracker):
    @property
    def _project(self) -> str:
        return f"/projects/{quote(self.repository, safe='')}"

    def _list(self) -> Iterator[Issue]:
        labels = {"labels": self.label} if self.label else {}
        query = urlencode({"state": "opened", "per_page": 100, **labels})
        for item in self.api.pages(f"{self._project}/issues?{query}"):
            if item["state"] == "opened":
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

    def commit_messages(self, pull_request: int) -> list[str]:
        path = f"{self._project}/merge_requests/{pull_request}/commits?per_page=100"
        return [str(item["message"]) for item in self.api.pages(path)]

    def description(self, pull_request: int) -> str:
        request = self.api.call("GET", f"{self._project}/merge_requests/{pull_request}")
        return str(request["description"] or "")


def _issue(item: Any) -> Issue:
    author = item["author"] or {}
    return Issue(
        int(item["iid"]),
        str(item["title"]),
        str(item.get("description") or ""),
        str(item["web_url"]),
        tuple(map(str, item["labels"])),
        str(author.get("username", "")),
        str(author.get("id", "")),
    )
