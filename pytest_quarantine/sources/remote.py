"""A list on a server: when to trust the cache, when to ask, and what to do when that fails."""

from __future__ import annotations

import contextlib
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_quarantine.core import text
from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.core.settings import TOKEN_VARIABLE
from pytest_quarantine.core.text import MASK
from pytest_quarantine.formats import reading
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.sources import shelving
from pytest_quarantine.sources.cache import CachedCopy, CacheFile

# Under the 15 s that are promised, to leave time for parsing.
TIME_LIMIT = 13.0
MAX_STALE = 3 * 86400


class Feed(Protocol):
    """A document behind a URL, or a tracker's issues. Both methods may raise SourceError."""

    # What its place in the cache depends on.
    key: str
    # What must not be printed, even if the server says it back.
    secrets: list[str]

    def download(
        self, deadline: float, old: CachedCopy | None, warnings: list[str]
    ) -> tuple[bytes, str]:
        """Return what is to be cached, and its ETag."""

    def parse(self, body: bytes, listing: ParsedList) -> None: ...


@dataclass
class Fetched:
    listing: ParsedList
    # Seconds since the server vouched for the list; None if there is no list.
    age: float | None = None
    # Why the server's answer was not used.
    fault: str = ""
    warnings: list[str] = field(default_factory=list)


def fetch(feed: Feed, blank: ParsedList, cache_dir: Path | None, ttl: float) -> Fetched:
    """Return the best list to be had. `blank` gives its name and defaults."""
    fetched = Fetched(blank)
    _Fetch(feed, CacheFile(cache_dir, feed.key) if cache_dir else None, fetched).run(ttl)
    problems = fetched.listing.problems
    for secret in filter(None, feed.secrets):
        fetched.fault = fetched.fault.replace(secret, MASK)
        problems[:] = [problem.replace(secret, MASK) for problem in problems]
    return fetched


@dataclass
class _Fetch:
    feed: Feed
    slot: CacheFile | None
    fetched: Fetched

    def run(self, ttl: float) -> None:
        deadline = time.monotonic() + TIME_LIMIT
        if self._use_cache(ttl):
            return
        with self.slot.locked(TIME_LIMIT / 2) if self.slot else contextlib.nullcontext():
            # Whoever held the lock may have fetched it meanwhile.
            if self._use_cache(ttl):
                return
            try:
                self._download(deadline)
            except SourceError as error:
                self.fetched.fault = str(error)
                self._use_cache(MAX_STALE)

    def _cached(self) -> CachedCopy | None:
        try:
            return self.slot.read() if self.slot else None
        except ValueError:
            message = "its cached copy is damaged, and is not used"
            self.fetched.warnings += [] if message in self.fetched.warnings else [message]
            return None

    def _use_cache(self, max_age: float) -> bool:
        copy = self._cached()
        if copy is None or max(copy.age, 0) >= max_age:
            return False
        try:
            self._use(copy.body, copy.age)
        except SourceError:
            return False
        return True

    def _use(self, body: bytes, age: float) -> None:
        listing = self.fetched.listing.blank()
        folder = self.slot.path.parent if self.slot else None
        shelving.read(body, listing, lambda: folder, lambda: self.feed.parse(body, listing))
        self.fetched.listing, self.fetched.age = listing, age

    def _download(self, deadline: float) -> None:
        old, warnings = self._cached(), self.fetched.warnings
        body, etag = self.feed.download(deadline, old, warnings)
        self._use(body, 0)
        count = self.fetched.listing.count
        if old and old.rules and not count:
            had = text.plural(old.rules, "rule")
            warnings.append(f"the list is now empty; it had {had} {text.format_age(old.age)} ago")
        try:
            if self.slot:
                self.slot.write(CachedCopy(body, etag, time.time(), count))
        except OSError as error:
            warnings.append(f"it could not be cached: {error.strerror}")


# FORMER MODULE: A list behind a URL.


# "Unauthorized" could be a test's name, but hardly is.
_ERROR_WORD = re.compile(r"((?!test)[a-z\d!])+", re.IGNORECASE)


class DocumentFeed:
    def __init__(self, url: str, token: str) -> None:
        self.key = url
        self._token = token
        self.secrets = [token, url.partition("?")[2]]

    def download(
        self, deadline: float, old: CachedCopy | None, warnings: list[str]
    ) -> tuple[bytes, str]:
        from pytest_quarantine.system import http

        token = self._token
        if token and not http.may_carry_token(self.key):
            warnings.append("the token was not sent, since the URL is not https")
            token = ""
        request = http.Request(self.key, etag=old.etag if old else "", token=token)
        answer = http.send(request, deadline)
        if old and old.etag and answer.status == 304:
            return old.body, old.etag
        if answer.status != 200:
            hint = f"; does it need {TOKEN_VARIABLE}?" if answer.status in (401, 403) else ""
            raise SourceError(f"the server answered {answer.status}{hint}")
        body = answer.body
        framed = "Content-Length" in answer.headers or "Transfer-Encoding" in answer.headers
        # With no length, a dropped connection looks like the end, and `tests/test_a.py`
        # cut to `tests/` would cover everything.
        if not (framed or body.startswith(reading.GZIP) or body.endswith((b"\n", b"}"))):
            raise SourceError("the answer was cut short")
        return body, answer.headers.get("ETag", "")

    def parse(self, body: bytes, listing: ParsedList) -> None:
        reading.read(body, listing)
        is_word = len(listing.rules) == 1 and _ERROR_WORD.fullmatch(listing.rules[0].test)
        if listing.plain and (is_word or (listing.problems and not listing.rules)):
            raise SourceError("its answer is text in which no line names a test")
