"""The tracker for Gitea. Its API resembles GitHub's, so only the differences are here."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar
from urllib.parse import quote

from pytest_quarantine.trackers.base import Comment, Issue, RefusedError
from pytest_quarantine.trackers.github import GitHub


class Gitea(GitHub):
    """The issues of a repository on a Gitea server."""

    BOTS: ClassVar[tuple[str, ...]] = ("gitea-actions",)
    MAX_LISTED_COMMITS: ClassVar[int | None] = None
    _PAGE_SIZE_QUERY: ClassVar[dict[str, object]] = {"limit": 50}
    _ISSUES_ONLY_QUERY: ClassVar[dict[str, object]] = {"type": "issues"}

    # These are the accounts that issues can be assigned to, once we have had to fetch them.
    _assignees: set[str] | None = None
    # This is the id of our label, once we have seen the label on an issue.
    _seen_label_id: int | None = None

    def _label_filter(self) -> dict[str, str]:
        # We do not let Gitea filter by the label. Several labels may have its name, such as one of
        # the organisation and one of the repository, and Gitea would hide the issues of the former.
        return {}

    def recently_changed_comments(self) -> Iterator[list[tuple[int, Comment]]]:
        # Gitea can list a repository's comments only with the oldest first.
        return iter(())

    def _parse_issue(self, item: Any) -> Issue:
        self._seen_label_id = self._seen_label_id or self._our_label_among(item["labels"] or ())
        return super()._parse_issue(item)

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
        if found := self._seen_label_id or self._look_up_label(self._repository_path):
            return found
        owner = self.repository.partition("/")[0]
        # The server refuses if the owner is a person, or if the token may not read organisations.
        with contextlib.suppress(RefusedError):
            if found := self._look_up_label(f"/orgs/{quote(owner)}"):
                return found
        new_label = {"name": self.label, "color": "#fbca04"}
        return int(self.api.call("POST", f"{self._repository_path}/labels", new_label)["id"])

    def _look_up_label(self, path: str) -> int | None:
        """Return our label's id if the repository or the organisation at `path` defines it."""
        return self._our_label_among(self.api.pages(f"{path}/labels?limit=50"))

    def _our_label_among(self, labels: Iterable[Any]) -> int | None:
        name = self.label.lower()
        return next((int(label["id"]) for label in labels if label["name"].lower() == name), None)
