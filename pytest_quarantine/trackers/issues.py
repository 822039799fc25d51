"""Read a tracker's issues as a list of rules.

An open issue whose title starts with DISABLED is a rule, but only if its author may disable a test.
Otherwise anyone who can open an issue could turn tests off. `sources.remote` downloads and caches
the issues through `IssueFeed`, and the bot and the editing commands use the same check of authors.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.core.text import format_age
from pytest_quarantine.formats import base, issue_body
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.system import clock
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.base import Issue, Tracker

# We ask the tracker about an author's write access again after this many seconds.
_ACCESS_CACHE_SECONDS = 3600
# If the tracker then refuses to say, its last answer is used until it is this many seconds old.
_ACCESS_FALLBACK_SECONDS = 3 * 86400
# The cache keeps only these keys of each issue in the tracker's responses.
_CACHED_KEYS = (
    *("number", "iid", "title", "state", "html_url", "web_url", "labels", "pull_request"),
    *("user", "author", "author_association", "repository"),
)

# This maps each author to the tracker's answer about write access, and the time of the request.
AccessCache = dict[str, tuple[bool | None, float]]


class IssueFeed:
    """Downloads and parses one tracker's DISABLED issues, as a `sources.remote.Feed`."""

    def __init__(self, address: connection.Address, trusted_authors: Sequence[str]) -> None:
        self.address = address
        self._trusted = {
            name.lower().removeprefix("@") for name in (*trusted_authors, *address.bots)
        }
        # The cached copy records whose issues count, so other trusted authors need another copy.
        self.key = json.dumps([*address, sorted(self._trusted)])
        self.secrets = [address.token]

    def vetted(self, tracker: Tracker, access: AccessCache) -> Iterator[tuple[Issue, bool | None]]:
        """Yield each open DISABLED issue, and whether its author may disable a test."""
        for issue in tracker.open_issues():
            if issue_body.TITLE.match(issue.title):
                yield issue, self.trusts(tracker, issue, access)

    def trusts(self, tracker: Tracker, issue: Issue, access: AccessCache) -> bool | None:
        """Say whether an issue's author may disable a test, or return None if that is unknown.

        The bots and the `trusted_authors` may, and so may anyone with write access. The tracker
        is asked only about an author who is not yet in `access`.
        """
        if issue.author.lower() in self._trusted:
            return True
        if issue.author not in access:
            access[issue.author] = (tracker.may_write(issue), clock.timestamp())
        may_write, _ = access[issue.author]
        return may_write

    def download(
        self, deadline: float, old_body: bytes | None, old_etag: str, warnings: list[str]
    ) -> tuple[bytes, str]:
        """Return the issues as JSON for the cache, and an empty ETag.

        The JSON also holds each page of the tracker's response with its own ETag, and the authors'
        access. The next download reuses both from `old_body`, which saves requests.
        """
        cached = {"pages": {}, "access": {}} if old_body is None else json.loads(old_body)
        access = _recent_answers(cached["access"], _ACCESS_CACHE_SECONDS)
        pages = cached["pages"]
        with connection.connect(self.address, deadline, pages) as tracker:
            candidates = [issue for issue, _ in self.vetted(tracker, access)]
            _fill_in_refused_answers(access, cached["access"], warnings)
            # Every author is in `access` by now, so this makes no more requests.
            issues = [(issue, self.trusts(tracker, issue, access)) for issue in candidates]
        pages = {url: _trim_page(page) for url, page in pages.items() if page["etag"]}
        return json.dumps({"issues": issues, "pages": pages, "access": access}).encode(), ""

    def is_incomplete(self, body: bytes) -> bool:
        """Say whether the copy lacks the access of some author, and we have a token to ask with."""
        if not self.address.token:
            return False
        access: AccessCache = json.loads(body)["access"]
        # The name is empty for a deleted account, about which nobody can ask.
        return any(author and may_write is None for author, (may_write, _) in access.items())

    def parse(self, body: bytes, parsed: ParsedList) -> None:
        """Add the rules of the issues whose authors may disable a test, and report the others."""
        try:
            issues = [(Issue(*fields), trusted) for fields, trusted in json.loads(body)["issues"]]
        except (KeyError, TypeError, ValueError):
            raise SourceError("its cached copy is from another release") from None
        for issue, may_write in issues:
            place = f"issue {issue.number}"
            if may_write:
                issue_body.add_issue(parsed, place, issue.title, issue.body, issue.url)
            elif may_write is None:
                variable = self.address.token_variable
                base.drop_entry(
                    parsed,
                    place,
                    f"the access of its author {issue.author} could not be established; "
                    f"give a {variable} that may ask, or add the author to trusted_authors",
                )
            else:
                # This is a note and not a problem. Otherwise anyone could make a strict run fail by
                # opening an issue.
                parsed.notes.append(
                    f"{parsed.name}, {place}: its author {issue.author} has no write access "
                    "(entry ignored)"
                )


def _recent_answers(access: AccessCache, max_age: float) -> AccessCache:
    """Return the entries that hold an answer which is less than `max_age` seconds old."""
    return {
        author: (may_write, asked_at)
        for author, (may_write, asked_at) in access.items()
        if may_write is not None and 0 <= clock.timestamp() - asked_at < max_age
    }


def _fill_in_refused_answers(access: AccessCache, old: AccessCache, warnings: list[str]) -> None:
    """Put the old answer into `access` for each author about whom the tracker refused to say.

    Otherwise one refusal would take all the rules of that author out of the cached copy. An old
    answer keeps its time, so the next download asks again.
    """
    for author, (may_write, asked_at) in _recent_answers(old, _ACCESS_FALLBACK_SECONDS).items():
        if author in access and access[author][0] is None:
            access[author] = (may_write, asked_at)
            warnings.append(
                f"the server refused to say whether {author} has write access; "
                f"using its answer from {format_age(clock.timestamp() - asked_at)} ago"
            )


def _trim_page(page: dict[str, Any]) -> dict[str, Any]:
    """Return a page of issues without the data that we never read, to keep the cache small."""
    return {**page, "items": [_trim_issue(item) for item in page["items"]]}


def _trim_issue(item: dict[str, Any]) -> dict[str, Any]:
    keys: tuple[str, ...] = _CACHED_KEYS
    if issue_body.TITLE.match(str(item.get("title"))):
        # GitLab calls an issue's body its description.
        keys += ("body", "description")
    return {key: item[key] for key in keys if key in item}
