"""A list behind a URL: when to trust the cache, when to ask, and what to do when that fails."""

from __future__ import annotations

import contextlib
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from pytest_quarantine.core import text
from pytest_quarantine.sources import formats
from pytest_quarantine.sources.cache import Copy, Slot
from pytest_quarantine.sources.listing import Listing, SourceError

# Under the 15 s that are promised, to leave time for parsing.
TIME_LIMIT = 13.0
MAX_STALE = 3 * 86400


@dataclass
class Fetched:
    listing: Listing
    # Seconds since the server vouched for the list; None if there is no list.
    age: float | None = None
    # Why the server's answer was not used.
    fault: str = ""
    warnings: list[str] = field(default_factory=list)


def fetch(url: str, blank: Listing, cache_dir: Path | None, ttl: float, token: str) -> Fetched:
    """Return the best list to be had. `blank` gives its name and defaults."""
    deadline = time.monotonic() + TIME_LIMIT
    fetched = Fetched(blank)
    slot = Slot(cache_dir, url) if cache_dir else None
    copy = _cached(slot, fetched)
    if copy and copy.age < ttl and _use(copy, fetched):
        return fetched
    with slot.locked(TIME_LIMIT / 2) if slot else contextlib.nullcontext():
        # Whoever held the lock may have fetched it meanwhile.
        copy = _cached(slot, fetched)
        if copy and copy.age < ttl and _use(copy, fetched):
            return fetched
        try:
            _save(slot, _download(url, deadline, token, copy, fetched), fetched)
        except SourceError as error:
            fetched.fault = str(error)
            copy = _cached(slot, fetched)
            if copy and copy.age < MAX_STALE:
                _use(copy, fetched)
    return fetched


def _cached(slot: Slot | None, fetched: Fetched) -> Copy | None:
    try:
        return slot.read() if slot else None
    except ValueError:
        if (message := "its cached copy is damaged, and is not used") not in fetched.warnings:
            fetched.warnings.append(message)
        return None


def _use(copy: Copy, fetched: Fetched) -> bool:
    try:
        fetched.listing = _parse(copy.body, fetched.listing)
    except SourceError:
        return False
    fetched.age = copy.age
    return True


def _parse(body: bytes, like: Listing) -> Listing:
    listing = like.blank()
    formats.read(body, listing)
    # "Unauthorized" could be a test's name, but hardly is.
    is_word = len(listing.rules) == 1 and re.fullmatch(
        r"(?i)((?!test)[a-z\d!])+", listing.rules[0].test
    )
    if listing.plain and (is_word or (listing.problems and not listing.rules)):
        raise SourceError("its answer is text in which no line names a test")
    return listing


def _download(url: str, deadline: float, token: str, old: Copy | None, fetched: Fetched) -> Copy:
    from pytest_quarantine.sources import http

    if token and not http.may_carry_token(url):
        fetched.warnings.append("the token was not sent, since the URL is not https")
        token = ""
    answer = http.get(url, deadline, etag=old.etag if old else "", token=token)
    if old and answer.status == 304:
        body, etag = old.body, old.etag
    else:
        body, etag = answer.body, answer.headers.get("ETag", "")
        framed = "Content-Length" in answer.headers or "Transfer-Encoding" in answer.headers
        # With no length, a dropped connection looks like the end, and `tests/test_a.py`
        # cut to `tests/` would cover everything.
        if not (framed or body.startswith(formats.GZIP) or body.endswith((b"\n", b"}"))):
            raise SourceError("the answer was cut short")
    fetched.listing, fetched.age = _parse(body, fetched.listing), 0
    count = len(fetched.listing.rules)
    if old and old.rules and not count:
        had = text.plural(old.rules, "rule")
        fetched.warnings.append(f"the list is now empty; it had {had} {text.age(old.age)} ago")
    return Copy(body, etag, time.time(), count)


def _save(slot: Slot | None, copy: Copy, fetched: Fetched) -> None:
    try:
        if slot:
            slot.write(copy)
    except OSError as error:
        fetched.warnings.append(f"it could not be cached: {error.strerror}")
