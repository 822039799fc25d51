"""Gitea's API, where it departs from GitHub's."""

from __future__ import annotations

from typing import Any, ClassVar

from pytest_quarantine.trackers.base import Issue, RefusedError
from pytest_quarantine.trackers.github import GitHub


class Gitea(GitHub):
    BOTS: ClassVar[tuple[str, ...]] = ("gitea-actions",)
    _PAGE: ClassVar[dict[str, object]] = {"limit": 50}
    _FILTER: ClassVar[dict[str, object]] = {"type": "issues"}

    _assignees: set[str] | None = None

    def _is_owner(self, item: Any, author: str) -> bool:
        return bool(author) and (item.get("repository") or {}).get("owner") == author

    def _may_write(self, issue: Issue) -> bool:
        if self._assignees is None:
            try:
                return super()._may_write(issue)
            except RefusedError as refusal:
                if refusal.status != 403:
                    raise
            # Only an admin may ask about others. Any reader may ask who can be assigned.
            listed = self.api.call("GET", f"{self._repo}/assignees")
            self._assignees = {str(user["login"]) for user in listed}
        return issue.author in self._assignees

    def create(self, title: str, body: str) -> Issue:
        given = {"title": title, "body": body, "labels": [self._label_id()] if self.label else []}
        return self._issue(self.api.call("POST", f"{self._repo}/issues", given))

    def _label_id(self) -> int:
        for label in self.api.pages(f"{self._repo}/labels?limit=50"):
            if label["name"].lower() == self.label.lower():
                return int(label["id"])
        new = {"name": self.label, "color": "#fbca04"}
        return int(self.api.call("POST", f"{self._repo}/labels", new)["id"])
