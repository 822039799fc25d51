"""A list behind a URL."""

from __future__ import annotations

import re

from pytest_quarantine.core.settings import TOKEN_VARIABLE
from pytest_quarantine.sources import formats
from pytest_quarantine.sources.cache import Copy
from pytest_quarantine.sources.listing import Listing, SourceError

# "Unauthorized" could be a test's name, but hardly is.
_ERROR_WORD = re.compile(r"((?!test)[a-z\d!])+", re.IGNORECASE)


class DocumentFeed:
    def __init__(self, url: str, token: str) -> None:
        self.key = url
        self._token = token
        self.secrets = [token, url.partition("?")[2]]

    def download(self, deadline: float, old: Copy | None, warnings: list[str]) -> tuple[bytes, str]:
        from pytest_quarantine.sources import http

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
        if not (framed or body.startswith(formats.GZIP) or body.endswith((b"\n", b"}"))):
            raise SourceError("the answer was cut short")
        return body, answer.headers.get("ETag", "")

    def parse(self, body: bytes, listing: Listing) -> None:
        formats.read(body, listing)
        is_word = len(listing.rules) == 1 and _ERROR_WORD.fullmatch(listing.rules[0].test)
        if listing.plain and (is_word or (listing.problems and not listing.rules)):
            raise SourceError("its answer is text in which no line names a test")
