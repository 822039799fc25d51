"""Download a list from a server, with a cached copy as the fallback.

`loading` calls `fetch` for each URL and each tracker. A recent copy is used without a request. If a
download fails or is not a list, an older copy is used, and the failure is returned for `loading` to
report. A `Feed` does the part that differs between a URL and a tracker.
"""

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
from pytest_quarantine.sources.cache import CachedCopy, CacheFile
from pytest_quarantine.system import clock

# The docs promise at most 15 seconds for each source. The rest of that time is left for parsing.
TIME_LIMIT = 13.0
# If a download fails, a cached copy is used only if it is younger than this many seconds.
MAX_FALLBACK_AGE = 3 * 86400

# One word without "test" in it, such as "Unauthorized", is a valid selector but is far more likely
# to be a server's error message.
_ERROR_WORD = re.compile(r"((?!test)[a-z\d!])+", re.IGNORECASE)


class Feed(Protocol):
    """Downloads and parses one remote source. `download` and `parse` may raise SourceError."""

    # Feeds with the same key share a cache file.
    key: str
    # These strings are masked in messages, in case the server repeats one in its response.
    secrets: list[str]

    def download(
        self, deadline: float, old_body: bytes | None, old_etag: str, warnings: list[str]
    ) -> tuple[bytes, str]:
        """Return the body to cache and its ETag, which may be empty.

        `deadline` is a `time.monotonic()` value. `old_body` is None if nothing is cached.
        """

    def is_incomplete(self, body: bytes) -> bool:
        """Say whether a cached body lacks something that a download may now be able to get."""

    def parse(self, body: bytes, parsed: ParsedList) -> None:
        """Add the rules in a body that `download` returned to `parsed`."""


@dataclass
class Fetched:
    """The outcome of fetching one source."""

    parsed: ParsedList
    # The server last sent or confirmed the list this many seconds ago. None means there is no list.
    age: float | None = None
    # If the download failed or its content was refused, this says why.
    failure: str = ""
    warnings: list[str] = field(default_factory=list)


def fetch(feed: Feed, empty: ParsedList, cache_dir: Path | None, ttl: float) -> Fetched:
    """Return the feed's list, from the cache or from the server.

    `empty` supplies the source's name and defaults. A cached copy that is younger than `ttl`
    seconds is used without a request. A failed download is reported in the result and not raised.
    """
    fetched = Fetched(empty)
    _Fetcher(feed, CacheFile(cache_dir, feed.key) if cache_dir else None, fetched).run(ttl)
    for secret in filter(None, feed.secrets):
        fetched.failure = fetched.failure.replace(secret, MASK)
        for messages in (fetched.parsed.problems, fetched.parsed.notes):
            messages[:] = [message.replace(secret, MASK) for message in messages]
    return fetched


class DocumentFeed:
    """The feed for a list that is one file behind a URL."""

    def __init__(self, url: str, token: str) -> None:
        self.key = self._url = url
        self._token = token
        # The query of a signed URL is as secret as a token.
        self.secrets = [token, url.partition("?")[2]]

    def download(
        self, deadline: float, old_body: bytes | None, old_etag: str, warnings: list[str]
    ) -> tuple[bytes, str]:
        # A run that uses the cached copy should not pay for importing the HTTP client.
        from pytest_quarantine.system import http

        token = self._token
        if token and not http.may_carry_token(self._url):
            warnings.append("the token was not sent, since the URL is not https")
            token = ""
        response = http.send(http.Request(self._url, etag=old_etag, token=token), deadline)
        if old_body is not None and old_etag and response.status == 304:
            return old_body, old_etag
        if response.status != 200:
            hint = f"; does it need {TOKEN_VARIABLE}?" if response.status in (401, 403) else ""
            raise SourceError(f"the server answered {response.status}{hint}")
        body, headers = response.body, response.headers
        marks_its_end = "Content-Length" in headers or "Transfer-Encoding" in headers
        # Without those headers, a dropped connection looks like the end of the body. That is
        # dangerous, because `tests/test_a.py` cut to `tests/` would select every test.
        if not (marks_its_end or body.startswith(reading.GZIP) or body.endswith((b"\n", b"}"))):
            raise SourceError("the answer was cut short")
        return body, headers.get("ETag", "")

    def is_incomplete(self, body: bytes) -> bool:
        # `download` refuses a document that is not whole.
        return False

    def parse(self, body: bytes, parsed: ParsedList) -> None:
        """Read the body as a list, and refuse plain text that looks like an error message."""
        reading.read(body, parsed)
        is_error_word = len(parsed.entries) == 1 and _ERROR_WORD.fullmatch(parsed.rules[0].test)
        has_only_bad_lines = parsed.problems and not parsed.entries
        if parsed.is_plain_text and (is_error_word or has_only_bad_lines):
            raise SourceError("its answer is text in which no line names a test")


@dataclass
class _Fetcher:
    """Carries out one call of `fetch`, and writes the outcome into `fetched`."""

    feed: Feed
    cache: CacheFile | None
    fetched: Fetched

    def run(self, ttl: float) -> None:
        deadline = time.monotonic() + TIME_LIMIT
        if self._use_cache(ttl):
            return
        with self.cache.locked(TIME_LIMIT / 2) if self.cache else contextlib.nullcontext():
            # Another process may have downloaded the list while we waited for the lock.
            if self._use_cache(ttl):
                return
            try:
                self._download(deadline)
            except SourceError as error:
                self.fetched.failure = str(error)
                self._use_cache(MAX_FALLBACK_AGE, even_if_incomplete=True)

    def _read_cache(self) -> CachedCopy | None:
        """Return the cached copy, if any. A damaged copy counts as none, and gives one warning."""
        try:
            return self.cache.read() if self.cache else None
        except ValueError:
            message = "its cached copy is damaged, and is not used"
            if message not in self.fetched.warnings:
                self.fetched.warnings.append(message)
            return None

    def _use_cache(self, max_age: float, even_if_incomplete: bool = False) -> bool:
        """Use the cached copy if it parses and is younger than `max_age`. Return True if so."""
        copy = self._read_cache()
        if copy is None or max(copy.age, 0) >= max_age:
            return False
        try:
            self._use_body(copy.body, copy.age)
        except SourceError:
            return False
        return even_if_incomplete or not self.feed.is_incomplete(copy.body)

    def _use_body(self, body: bytes, age: float) -> None:
        # We parse into a new list, so that a body that is refused halfway leaves no rules behind.
        parsed = self.fetched.parsed.empty_copy()
        self.feed.parse(body, parsed)
        self.fetched.parsed, self.fetched.age = parsed, age

    def _download(self, deadline: float) -> None:
        """Download and parse the list. Only a body that parses replaces the cached copy."""
        old, warnings = self._read_cache(), self.fetched.warnings
        old_body, old_etag = (old.body, old.etag) if old else (None, "")
        body, etag = self.feed.download(deadline, old_body, old_etag, warnings)
        self._use_body(body, 0)
        count = len(self.fetched.parsed.entries)
        if old and old.rule_count and not count:
            had = text.plural(old.rule_count, "rule")
            warnings.append(f"the list is now empty; it had {had} {text.format_age(old.age)} ago")
        try:
            if self.cache:
                self.cache.write(CachedCopy(body, etag, clock.timestamp(), count))
        except OSError as error:
            warnings.append(f"it could not be cached: {error.strerror}")
