"""The tracker for Gitea. Its API resembles GitHub's, so only the differences are here."""

from __future__ import annotations

from typing import Any, ClassVar

from pytest_quarantine.trackers.base import Issue, RefusedError
from pytest_quarantine.trackers.github import GitHub


class Gitea(GitHub):
    """The issues of a repository on a Gitea server."""

    BOTS: ClassVar[tuple[str, ...]] = ("gitea-actions",)
    _PAGE_SIZE_QUERY: ClassVar[dict[str, object]] = {"limit": 50}
    _ISSUE_FILTER_QUERY: ClassVar[dict[str, object]] = {"type": "issues"}

    # These are the accounts that issues can be assigned to, once we have had to fetch them.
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
            # Only an admin may ask about another account's permission. Any reader may ask who
            # can be assigned to issues, so we use that list instead.
            users = self.api.call("GET", f"{self._repository_path}/assignees")
            self._assignees = {str(user["login"]) for user in users}
        return issue.author in self._assignees

    def create(self, title: str, body: str) -> Issue:
        payload = {"title": title, "body": body, "labels": [self._label_id()] if self.label else []}
        return self._parse_issue(self.api.call("POST", f"{self._repository_path}/issues", payload))

    def _label_id(self) -> int:
        """Return our label's id, which Gitea wants in place of its name. Create it if needed."""
        for label in self.api.pages(f"{self._repository_path}/labels?limit=50"):
            if label["name"].lower() == self.label.lower():
                return int(label["id"])
        new_label = {"name": self.label, "color": "#fbca04"}
        return int(self.api.call("POST", f"{self._repository_path}/labels", new_label)["id"])
