"""A tracker as a source: its open issues titled DISABLED, by authors who may disable a test."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.formats import base, issue_body
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.sources.cache import CachedCopy
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.base import Issue, Tracker

# How long an answer about an author's access is trusted.
_ACCESS_SECONDS = 3600
# Of a listed issue, a cached page needs no more.
_KEPT = (
    *("number", "iid", "title", "state", "html_url", "web_url", "labels", "pull_request"),
    *("user", "author", "author_association", "repository"),
)


class IssueFeed:
    def __init__(self, address: connection.Address, trusted_authors: Sequence[str]) -> None:
        self.address = address
        self._trusted = {
            name.lower().removeprefix("@") for name in (*trusted_authors, *address.bots)
        }
        self.key = json.dumps([*address, sorted(self._trusted)])
        self.secrets = [address.token]

    def vetted(
        self, tracker: Tracker, access: dict[str, Any]
    ) -> Iterator[tuple[Issue, bool | None]]:
        """Yield each open DISABLED issue, and whether its author may disable a test."""
        for issue in tracker.open_issues():
            if issue_body.TITLE.match(issue.title):
                yield issue, self.trusts(tracker, issue, access)

    def trusts(self, tracker: Tracker, issue: Issue, access: dict[str, Any]) -> bool | None:
        if issue.author.lower() in self._trusted:
            return True
        if issue.author not in access:
            access[issue.author] = [tracker.may_write(issue), time.time()]
        may_write: bool | None = access[issue.author][0]
        return may_write

    def download(
        self, deadline: float, old: CachedCopy | None, warnings: list[str]
    ) -> tuple[bytes, str]:
        before = json.loads(old.body) if old else {"pages": {}, "access": {}}
        access = {
            author: known
            for author, known in before["access"].items()
            if known[0] is not None and 0 <= time.time() - known[1] < _ACCESS_SECONDS
        }
        pages = before["pages"]
        with connection.connect(self.address, deadline, pages) as tracker:
            issues = list(self.vetted(tracker, access))
        pages = {url: _slim(page) for url, page in pages.items() if page["etag"]}
        return json.dumps({"issues": issues, "pages": pages, "access": access}).encode(), ""

    def parse(self, body: bytes, listing: ParsedList) -> None:
        try:
            issues = [(Issue(*fields), may) for fields, may in json.loads(body)["issues"]]
        except (KeyError, TypeError, ValueError):
            raise SourceError("its cached copy is from another release") from None
        for issue, may_write in issues:
            place = f"issue {issue.number}"
            if may_write:
                issue_body.add_issue(listing, place, issue.title, issue.body, issue.url)
            elif may_write is None:
                variable = self.address.token_variable
                base.drop_entry(
                    listing,
                    place,
                    f"the access of its author {issue.author} could not be established; "
                    f"give a {variable} that may ask, or add the author to trusted_authors",
                )
            else:
                # Not a fault, or anyone could end a strict run by opening an issue.
                listing.notes.append(
                    f"{listing.name}, {place}: its author {issue.author} has no write access "
                    "(entry ignored)"
                )


def _slim(page: dict[str, Any]) -> dict[str, Any]:
    def slim(item: dict[str, Any]) -> dict[str, Any]:
        text = ("body", "description") if issue_body.TITLE.match(str(item.get("title"))) else ()
        return {key: item[key] for key in (*_KEPT, *text) if key in item}

    return {**page, "items": [slim(item) for item in page["items"]]}
