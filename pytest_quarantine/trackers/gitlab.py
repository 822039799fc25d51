"""The tracker for GitLab's REST API, which calls comments notes and a repository a project."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from pytest_quarantine.trackers.base import Comment, Issue, Tracker, iso_time, timestamp_of

# This is the access level of the Developer role, the lowest role that may push.
_DEVELOPER_LEVEL = 30


class GitLab(Tracker):
    """The issues of a project on gitlab.com or on another GitLab server."""

    @property
    def _project_path(self) -> str:
        return f"/projects/{quote(self.repository, safe='')}"

    def _list_issues(self, closed: bool) -> Iterator[Issue]:
        labels = {"labels": self.label} if self.label else {}
        state = "closed" if closed else "opened"
        query = urlencode({"state": state, "per_page": 100, **labels})
        for item in self.api.pages(f"{self._project_path}/issues?{query}"):
            if item["state"] == state:
                yield _parse_issue(item)

    def issues_changed_since(self, moment: float) -> list[Issue]:
        query = urlencode({"updated_after": iso_time(moment), "per_page": 100})
        return list(map(_parse_issue, self.api.pages(f"{self._project_path}/issues?{query}")))

    def _may_write(self, issue: Issue) -> bool:
        member = self.api.call("GET", f"{self._project_path}/members/all/{quote(issue.author_id)}")
        return int(member["access_level"]) >= _DEVELOPER_LEVEL

    def create(self, title: str, body: str) -> Issue:
        payload = {"title": title, "description": body, "labels": self.label}
        return _parse_issue(self.api.call("POST", f"{self._project_path}/issues", payload))

    def edit(self, number: int, title: str, body: str) -> None:
        payload = {"title": title, "description": body}
        self.api.call("PUT", f"{self._project_path}/issues/{number}", payload)

    def close(self, number: int) -> None:
        self.api.call("PUT", f"{self._project_path}/issues/{number}", {"state_event": "close"})

    def reopen(self, number: int, title: str, body: str) -> None:
        payload = {"state_event": "reopen", "title": title, "description": body}
        self.api.call("PUT", f"{self._project_path}/issues/{number}", payload)

    def comments(self, number: int) -> list[Comment]:
        path = f"{self._project_path}/issues/{number}/notes?sort=asc&per_page=100"
        return [
            Comment(int(item["id"]), item["body"] or "", author["username"], str(author["id"]))
            for item in self.api.pages(path)
            if not item.get("system") and (author := item["author"])
        ]

    def comment(self, number: int, body: str) -> None:
        self.api.call("POST", f"{self._project_path}/issues/{number}/notes", {"body": body})

    def edit_comment(self, number: int, key: int, body: str) -> None:
        self.api.call("PUT", f"{self._project_path}/issues/{number}/notes/{key}", {"body": body})

    def commit_messages(self, pull_request: int) -> list[str]:
        path = f"{self._project_path}/merge_requests/{pull_request}/commits?per_page=100"
        return [str(item["message"]) for item in self.api.pages(path)]

    def description(self, pull_request: int) -> str:
        request = self.api.call("GET", f"{self._project_path}/merge_requests/{pull_request}")
        return str(request["description"] or "")


def _parse_issue(item: Any) -> Issue:
    author, is_closed = item["author"] or {}, item["state"] == "closed"
    return Issue(
        int(item["iid"]),
        str(item["title"]),
        str(item.get("description") or ""),
        str(item["web_url"]),
        tuple(map(str, item["labels"])),
        str(author.get("username", "")),
        str(author.get("id", "")),
        created=timestamp_of(item.get("created_at")),
        # Old issues may lack `closed_at`.
        closed=timestamp_of(item.get("closed_at") or item.get("updated_at")) if is_closed else 0.0,
        declined=bool((item.get("_links") or {}).get("closed_as_duplicate_of")),
        has_comments=item.get("user_notes_count") != 0,
    )
