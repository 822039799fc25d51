"""Compare the issues that a run claims to fix with the issues that rules name.

The claims come from `--quarantine-reenable` and from `trackers.pull_requests`. A rule whose issue
is claimed no longer protects its tests. Runs in CI import this module, so it imports little.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

# This matches `owner/repo`. A `*` or `+` right after it repeats the `/repo` part, which allows
# for GitLab's nested groups.
REPOSITORY_PATTERN = r"[\w.-]+(?:/[\w.-]+)"
_SHORT_REFERENCE = re.compile(rf"(?:({REPOSITORY_PATTERN}*)?#|GH-)?0*(\d+)", re.IGNORECASE)
_ISSUE_URL = re.compile(
    rf"https?://[^/\s]+/(?:repos/)?({REPOSITORY_PATTERN}+?)(?:/-)?/(?:issues|work_items)/(\d+)\b\S*"
)


class IssueReference(NamedTuple):
    """An issue, in a form that can be compared however it was written."""

    # This is the issue's number. For a key such as SHOP-12, it is the whole text in lower case.
    key: str
    # This is `owner/repo` in lower case. It is empty if the reference names no repository.
    repository: str = ""

    def __str__(self) -> str:
        return f"{self.repository}#{self.key}" if self.key.isdigit() else self.key


def parse_reference(text: str) -> IssueReference:
    """Read `12`, `#12`, `owner/repo#12` or an issue's URL. Any other text becomes the key."""
    text = text.strip()
    if found := _SHORT_REFERENCE.fullmatch(text) or _ISSUE_URL.fullmatch(text):
        repository, number = found.groups("")
        return IssueReference(number, repository.lower())
    return IssueReference(text.lower())


class ClaimedFixes(NamedTuple):
    """The issues that this run must prove fixed."""

    references: tuple[IssueReference, ...] = ()
    # This is the repository under test, to which a bare `#12` in a rule refers. It may be empty.
    home: str = ""

    @classmethod
    def from_data(cls, data: list[Any]) -> ClaimedFixes:
        """Rebuild the value from the plain lists in which another process sent it."""
        references, home = data
        return cls(tuple(IssueReference(*reference) for reference in references), home)

    def cover(self, issue: str | None) -> bool:
        """Say whether a rule's `issue` is one of the claimed issues.

        If the repository of either side is unknown, equal keys are enough.
        """
        if not issue or not self.references:
            return False
        key, repository = parse_reference(issue)
        repository = repository or self.home.lower()
        return any(
            claim.key == key
            and (claim.repository == repository or "" in (claim.repository, repository))
            for claim in self.references
        )
