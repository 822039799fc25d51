"""A list on a server: when to trust the cache, when to ask, and what to do when that fails."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_quarantine.core import text
from pytest_quarantine.core.masking import MASK
from pytest_quarantine.sources import shelving
from pytest_quarantine.sources.cache import Copy, Slot
from pytest_quarantine.sources.listing import Listing, SourceError

# Under the 15 s that are promised, to leave time for parsing.
TIME_LIMIT = 13.0
MAX_STALE = 3 * 86400


class Feed(Protocol):
    """A document behind a URL, or a tracker's issues. Both methods may raise SourceError."""

    # What its place in the cache depends on.
    key: str
    # What must not be printed, even if the server says it back.
    secrets: list[str]

    def download(self, deadline: float, old: Copy | None, warnings: list[str]) -> tuple[bytes, str]:
        """Return what is to be cached, and its ETag."""

    def parse(self, body: bytes, listing: Listing) -> None: ...


@dataclass
class Fetched:
    listing: Listing
    # Seconds since the server vouched for the list; None if there is no list.
    age: float | None = None
    # Why the server's answer was not used.
    fault: str = ""
    warnings: list[str] = field(default_factory=list)


def fetch(feed: Feed, blank: Listing, cache_dir: Path | None, ttl: float) -> Fetched:
    """Return the best list to be had. `blank` gives its name and defaults."""
    fetched = Fetched(blank)
    _Fetch(feed, Slot(cache_dir, feed.key) if cache_dir else None, fetched).run(ttl)
    problems = fetched.listing.problems
    for secret in filter(None, feed.secrets):
        fetched.fault = fetched.fault.replace(secret, MASK)
        problems[:] = [problem.replace(secret, MASK) for problem in problems]
    return fetched


@dataclass
class _Fetch:
    feed: Feed
    slot: Slot | None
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

    def _cached(self) -> Copy | None:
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
            warnings.append(f"the list is now empty; it had {had} {text.age(old.age)} ago")
        try:
            if self.slot:
                self.slot.write(Copy(body, etag, time.time(), count))
        except OSError as error:
            warnings.append(f"it could not be cached: {error.strerror}")
