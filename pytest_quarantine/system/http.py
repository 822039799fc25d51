"""Make one HTTP request, with retries, within a deadline.

`sources.remote` fetches lists with `send`, and `trackers.client` calls a forge's API with it.
A failure is raised as a SourceError whose message never holds the URL, because a URL may contain
a secret. Importing `requests` is slow, so import this module only when a request is needed.

The retries are our own. Those of urllib3 know no overall deadline, and do not cover a streamed
body that is cut short.
"""

from __future__ import annotations

import ipaddress
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
import urllib3

from pytest_quarantine.core.errors import SourceError, check_size
from pytest_quarantine.core.text import format_age

# These are the seconds to wait before the first and the second retry.
_RETRY_PAUSES = (0.3, 1.0)
_MAX_REDIRECTS = 10


class Request(NamedTuple):
    """What to send. An empty `etag` or `token` is left out."""

    url: str
    method: str = "GET"
    etag: str = ""
    token: str = ""
    # The body is sent as JSON.
    body: Any = None


class Response(NamedTuple):
    """What the server answered."""

    status: int
    headers: Mapping[str, str]
    # The body is not decoded, so it may be gzip data. It is empty unless the status is 2xx.
    body: bytes


class _TemporaryError(SourceError):
    """A failure that a retry may not run into, such as a dropped connection."""


def may_carry_token(url: str) -> bool:
    """Say whether a token sent to this URL is safe from eavesdroppers."""
    parts = urlsplit(url)
    try:
        return parts.scheme == "https" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"


def send(request: Request, deadline: float) -> Response:
    """Send a request and return the response, whose status is below 500.

    `deadline` is a value of `time.monotonic`. A GET follows redirects, and is retried after a
    temporary failure. A write is repeated only if a rate limit refused it, because after any
    other failure the server may already have carried it out.
    """
    pauses = list(_RETRY_PAUSES)
    while True:
        try:
            response = _run_with_deadline(deadline, lambda: _send_once(request, deadline))
            if response.status >= 500 or response.status == 408:
                raise _TemporaryError(f"the server answered {response.status}")
        except _TemporaryError:
            if request.method != "GET" or not pauses or time.monotonic() + pauses[0] + 1 > deadline:
                raise
            time.sleep(pauses.pop(0))
            continue
        if (wait := _rate_limit_wait(response)) is None:
            return response
        if not pauses or time.monotonic() + wait + 1 > deadline:
            raise SourceError(f"the server's rate limit is used up, for another {format_age(wait)}")
        time.sleep(max(wait, pauses.pop(0)))


def _rate_limit_wait(response: Response) -> float | None:
    """Return the seconds to wait if a rate limit refused the request, and otherwise None."""
    headers = response.headers
    is_used_up = "0" in (headers.get("X-RateLimit-Remaining"), headers.get("RateLimit-Remaining"))
    retry_after = headers.get("Retry-After", "")
    if not (response.status == 429 or (response.status == 403 and (is_used_up or retry_after))):
        return None
    if retry_after.isdecimal():
        return float(retry_after)
    reset = headers.get("X-RateLimit-Reset") or headers.get("RateLimit-Reset") or ""
    return max(float(reset) - time.time(), 0) if reset.isdecimal() else 60


def _run_with_deadline(deadline: float, work: Callable[[], Response]) -> Response:
    """Run `work` in a thread, and stop waiting for the thread at the deadline.

    The timeouts of `requests` apply to each read. They do not limit a slow DNS lookup, or a
    server that sends its response a few bytes at a time.
    """
    outcome: futures.Future[Response] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="quarantine-fetch", daemon=True).start()
    try:
        return outcome.result(max(deadline - time.monotonic(), 0))
    except futures.TimeoutError:
        raise SourceError("the server did not finish its answer in time") from None


def _send_once(request: Request, deadline: float) -> Response:
    url, method, etag, token, body = request
    headers = {"Accept-Encoding": "gzip", "User-Agent": "pytest-quarantine"}
    if etag:
        headers["If-None-Match"] = etag

    def authorize(prepared: requests.PreparedRequest) -> requests.PreparedRequest:
        # requests drops this header when a redirect leads to another host or port.
        prepared.headers["Authorization"] = f"Bearer {token}"
        return prepared

    try:
        with requests.Session() as session:
            session.max_redirects = _MAX_REDIRECTS
            response = session.request(
                method,
                url,
                json=body,
                # requests would turn a redirected write into a GET.
                allow_redirects=method == "GET",
                headers=headers,
                auth=authorize if token and not urlsplit(url).username else None,
                hooks={"response": _skip_redirect_body},
                stream=True,
                timeout=max(deadline - time.monotonic(), 0.1),
            )
            with response:
                return Response(
                    response.status_code, response.headers, _read_body(response, deadline)
                )
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        if isinstance(error, SourceError):
            raise
        raise _error_without_url(error) from None


def _skip_redirect_body(response: requests.Response, **_: Any) -> None:
    # requests would read a redirect's whole body into memory, however large it is.
    if response.is_redirect:
        response.close()


def _read_body(response: requests.Response, deadline: float) -> bytes:
    """Read a successful response's body, within the size limit and the deadline."""
    if not 200 <= response.status_code < 300:
        return b""
    declared = response.headers.get("Content-Length", "")
    expected = int(declared) if declared.isdecimal() else 0
    check_size(expected)
    # read1 returns as soon as any data has arrived, so a thread that is past the deadline ends
    # soon. urllib3 has had that method since 2.2.
    read = getattr(response.raw, "read1", response.raw.read)
    body = bytearray()
    while chunk := read(1 << 16, decode_content=False):
        body += chunk
        check_size(len(body))
        if time.monotonic() > deadline:
            raise SourceError("the server did not finish its answer in time")
    if len(body) < expected:
        raise _TemporaryError("the answer was cut short")
    return bytes(body)


def _error_without_url(error: Exception) -> SourceError:
    """Return an error in our own words, because the library's messages contain the full URL."""
    errors = requests.exceptions
    if isinstance(error, errors.TooManyRedirects):
        return SourceError("the server redirects in a loop")
    if isinstance(error, errors.SSLError):
        return SourceError("its TLS certificate or handshake was not accepted")
    if isinstance(error, errors.Timeout | urllib3.exceptions.TimeoutError):
        return SourceError("the server did not finish its answer in time")
    if isinstance(error, urllib3.exceptions.ProtocolError | errors.ChunkedEncodingError):
        return _TemporaryError("the answer was cut short")
    if isinstance(error, ValueError):
        return SourceError("its URL, a redirect or the token is malformed")
    cause: BaseException | None = error
    while cause is not None and not getattr(cause, "strerror", None):
        cause = cause.__cause__ or cause.__context__
    why = getattr(cause, "strerror", "the server closed it")
    return _TemporaryError(f"the connection failed: {why}")
