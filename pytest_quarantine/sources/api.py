"""Send a tracker's requests: paging, conditional requests, and redirects after a rename."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from pytest_quarantine.sources import formats, http
from pytest_quarantine.sources.listing import SourceError, check_count
from pytest_quarantine.trackers.base import RefusedError

_NEXT = re.compile(r'<([^>]*)>;\s*rel="next"')
# GitHub asks for this long between writes.
WRITE_PAUSE = 1.0
_SMALLEST_FULL_PAGE = 50
_MOST_REDIRECTS = 5


class Client:
    def __init__(self, base: str, token: str, deadline: float, known: dict[str, Any]) -> None:
        """`known` holds the pages of an earlier listing. `fetched` will hold this one's."""
        self._base = base
        self._token = token
        self._deadline = deadline
        self._known = known
        self.fetched: dict[str, Any] = {}
        self._last_write = -WRITE_PAUSE

    def call(self, method: str, path: str, body: Any = None) -> Any:
        url = self._base + path
        if method == "GET":
            return _json(self._send(method, url))
        time.sleep(max(self._last_write + WRITE_PAUSE - time.monotonic(), 0))
        for _ in range(_MOST_REDIRECTS):
            answer = self._send(method, url, body=body)
            self._last_write = time.monotonic()
            if not 300 <= answer.status < 400:
                return _json(answer)
            url = self._on_our_server(urljoin(url, answer.headers.get("Location", "")))
        raise SourceError("the server redirects in a loop")

    def pages(self, path: str) -> Iterator[Any]:
        url: str | None = self._base + path
        seen: set[str] = set()
        count = 0
        while url:
            if url in seen:
                raise SourceError("its pages lead in a circle")
            seen.add(url)
            page = self.fetched[_key(url)] = self._page(url)
            count += len(page["items"])
            check_count(count)
            yield from page["items"]
            url = page["next"] and self._on_our_server(page["next"])

    def _page(self, url: str) -> dict[str, Any]:
        known: dict[str, Any] = self._known.get(_key(url), {})
        # A full last page may be unchanged, and yet have gained a page after it.
        is_sure = known and (known["next"] or len(known["items"]) < _SMALLEST_FULL_PAGE)
        answer = self._send("GET", url, etag=known["etag"] if is_sure else "")
        if answer.status == 304 and is_sure:
            return known
        items = _json(answer)
        if not isinstance(items, list):
            raise SourceError("its answer is not a list of issues; is the API's URL right?")
        following = None
        if link := _NEXT.search(answer.headers.get("Link", "")):
            following = _key(urljoin(url, link[1]))
        elif number := answer.headers.get("X-Next-Page"):
            parts = urlsplit(url)
            query = urlencode({**dict(parse_qsl(parts.query)), "page": number})
            following = f"{parts.path}?{query}"
        return {"items": items, "next": following, "etag": answer.headers.get("ETag", "")}

    def _on_our_server(self, url: str) -> str:
        """Keep to the configured host: it alone may see the token, whatever name a proxy hides."""
        base = urlsplit(self._base)
        return f"{base.scheme}://{base.netloc}{_key(url)}"

    def _send(self, method: str, url: str, *, etag: str = "", body: Any = None) -> http.Answer:
        request = http.Request(url, method, etag, self._token, body)
        answer = http.send(request, self._deadline)
        if 400 <= answer.status < 500:
            raise RefusedError(answer.status)
        return answer


def _key(url: str) -> str:
    parts = urlsplit(url)
    return f"/{parts.path.lstrip('/')}?{parts.query}".removesuffix("?")


def _json(answer: http.Answer) -> Any:
    try:
        return json.loads(formats.unpack(answer.body))
    except (ValueError, RecursionError) as error:
        if isinstance(error, SourceError):
            raise
        raise SourceError("its answer is not JSON; is the API's URL right?") from None
