"""Send a tracker's requests, and handle paging, ETags and redirects after a rename.

`connection.connect` creates the client and gives it to a `Tracker`. This module imports
`requests`, which is slow, so it is loaded only when a server is really asked.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from requests.utils import parse_header_links

from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.core.text import format_age
from pytest_quarantine.formats import reading
from pytest_quarantine.formats.base import check_count
from pytest_quarantine.system import http
from pytest_quarantine.trackers.base import RefusedError

# GitHub asks clients to wait this many seconds between writes.
_WRITE_PAUSE = 1.0
# A wait of more than this many seconds is announced. Only a command has a deadline that allows one.
_LONGEST_SILENT_WAIT = 15
_MAX_REDIRECTS = 5


class ApiClient:
    """Implements `base.Api` for one server, with one deadline for all requests.

    `cached_pages` holds the pages that an earlier client fetched. They are revalidated by their
    ETags, so that an unchanged page is not downloaded again.
    """

    def __init__(
        self, base: str, token: str, deadline: float, cached_pages: dict[str, Any]
    ) -> None:
        self._base = base
        self._token = token
        self._deadline = deadline
        self._cached_pages = cached_pages
        # These are the pages that this client has listed, by path and query, for the next one.
        self.fetched_pages: dict[str, Any] = {}
        self._last_write = -_WRITE_PAUSE

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Send one request, and return the JSON of its response.

        A write follows redirects here, because `requests` would turn it into a GET.
        """
        url = self._base + path
        if method == "GET":
            return _parse_json(self._send(method, url))
        time.sleep(max(self._last_write + _WRITE_PAUSE - time.monotonic(), 0))
        for _ in range(_MAX_REDIRECTS):
            response = self._send(method, url, body=body)
            self._last_write = time.monotonic()
            if not 300 <= response.status < 400:
                return _parse_json(response)
            url = self._on_our_server(urljoin(url, response.headers.get("Location", "")))
        raise SourceError("the server redirects in a loop")

    def pages(self, path: str) -> Iterator[Any]:
        """Yield the items on all pages of a list."""
        url: str | None = self._base + path
        seen: set[str] = set()
        count = 0
        while url:
            if url in seen:
                raise SourceError("its pages lead in a circle")
            seen.add(url)
            page = self.fetched_pages[_path_and_query(url)] = self._fetch_page(url)
            count += len(page["items"])
            check_count(count)
            yield from page["items"]
            url = self._on_our_server(page["next"]) if page["next"] else None

    def _fetch_page(self, url: str) -> dict[str, Any]:
        """Return one page's items, its ETag, and the path of the next page if there is one."""
        cached: dict[str, Any] = self._cached_pages.get(_path_and_query(url), {})
        # We do not revalidate a last page that is full. It may be unchanged although a new page
        # now follows it, and the cached copy has no link to that page.
        may_revalidate = cached and (cached["next"] or len(cached["items"]) < _page_size(url))
        response = self._send("GET", url, etag=cached["etag"] if may_revalidate else "")
        if response.status == 304 and may_revalidate:
            return cached
        items = _parse_json(response)
        if not isinstance(items, list):
            raise SourceError("its answer is not a list of issues; is the API's URL right?")
        next_page = None
        links = {
            link.get("rel"): link for link in parse_header_links(response.headers.get("Link", ""))
        }
        if "next" in links:
            next_page = _path_and_query(urljoin(url, links["next"]["url"]))
        elif number := response.headers.get("X-Next-Page"):
            parts = urlsplit(url)
            query = urlencode({**dict(parse_qsl(parts.query)), "page": number})
            next_page = f"{parts.path}?{query}"
        return {"items": items, "next": next_page, "etag": response.headers.get("ETag", "")}

    def _on_our_server(self, url: str) -> str:
        """Return `url` with the scheme and host of the configured API.

        Only that host may see the token. A server behind a proxy may also put its internal name
        in links.
        """
        base = urlsplit(self._base)
        return f"{base.scheme}://{base.netloc}{_path_and_query(url)}"

    def _send(self, method: str, url: str, *, etag: str = "", body: Any = None) -> http.Response:
        request = http.Request(url, method, etag, self._token, body)
        response = http.send(request, self._deadline, _announce_wait)
        if 400 <= response.status < 500:
            raise RefusedError(response.status)
        return response


def _announce_wait(seconds: float) -> None:
    if seconds > _LONGEST_SILENT_WAIT:
        sys.stderr.write(f"waiting {format_age(seconds)} for the server's rate limit to end\n")


def _page_size(url: str) -> int:
    """Return how many items a page's URL asks for, or 0 if it does not say."""
    query = dict(parse_qsl(urlsplit(url).query))
    return int(query.get("per_page") or query.get("limit") or 0)


def _path_and_query(url: str) -> str:
    parts = urlsplit(url)
    return f"/{parts.path.lstrip('/')}?{parts.query}".removesuffix("?")


def _parse_json(response: http.Response) -> Any:
    try:
        return json.loads(reading.unpack(response.body))
    except (ValueError, RecursionError) as error:
        if isinstance(error, SourceError):
            raise
        raise SourceError("its answer is not JSON; is the API's URL right?") from None
