"""Claimed fixes: which issues a text would close, and whether a rule's issue is one of them."""

from __future__ import annotations

import re
from typing import Any, NamedTuple


class IssueReference(NamedTuple):
    # A number, or the whole text where the tracker has other keys, such as SHOP-12.
    key: str
    # In lower case; empty if it was not said.
    repository: str = ""

    def __str__(self) -> str:
        return f"{self.repository}#{self.key}" if self.key.isdigit() else self.key


REPOSITORY_PATTERN = r"[\w.-]+(?:/[\w.-]+)"
_SHORT = re.compile(rf"(?:({REPOSITORY_PATTERN}*)?#|GH-)?0*(\d+)", re.IGNORECASE)
_URL = re.compile(
    rf"https?://[^/\s]+/(?:repos/)?({REPOSITORY_PATTERN}+?)(?:/-)?/(?:issues|work_items)/(\d+)\b\S*"
)


def parse_reference(text: str) -> IssueReference:
    """Read `12`, `#12`, `owner/repo#12` or an issue's URL."""
    text = text.strip()
    if found := _SHORT.fullmatch(text) or _URL.fullmatch(text):
        return IssueReference(found[2], (found[1] or "").lower())
    return IssueReference(text.lower())


class ClaimedFixes(NamedTuple):
    """The issues that this run is to prove fixed."""

    references: tuple[IssueReference, ...] = ()
    # The repository under test, which a bare `#12` in a rule is about; empty if unknown.
    home: str = ""

    @classmethod
    def from_data(cls, data: list[Any]) -> ClaimedFixes:
        return cls(tuple(IssueReference(*each) for each in data[0]), data[1])

    def cover(self, issue: str | None) -> bool:
        if not issue or not self.references:
            return False
        key, repository = parse_reference(issue)
        repository = repository or self.home.lower()
        return any(
            claim.key == key
            and (claim.repository == repository or "" in (claim.repository, repository))
            for claim in self.references
        )
