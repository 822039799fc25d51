"""Download one document, within a deadline, without ever quoting its URL."""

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

from pytest_quarantine.sources.listing import SourceError, check_size

_PAUSES = (0.3, 1.0)
_MAX_REDIRECTS = 10


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    # As sent: it may be gzip.
    body: bytes


class _PassingError(SourceError):
    """A fault that another try may not meet."""


def may_carry_token(url: str) -> bool:
    """Say whether a token sent to this URL is safe from eavesdroppers."""
    parts = urlsplit(url)
    try:
        return parts.scheme == "https" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"


def get(url: str, deadline: float, *, etag: str = "", token: str = "") -> Answer:
    """Return an answer with status 200 or 304. `deadline` is by `time.monotonic`."""
    pauses = list(_PAUSES)
    while True:
        try:
            return _within(deadline, lambda: _request(url, deadline, etag, token))
        except _PassingError:
            if not pauses or time.monotonic() + pauses[0] + 1 > deadline:
                raise
            time.sleep(pauses.pop(0))


def _within(deadline: float, work: Callable[[], Answer]) -> Answer:
    # The timeouts of requests are per read, so a slow name server or a server that drips
    # outlasts them. Only walking away from a thread bounds the whole.
    outcome: futures.Future[Answer] = futures.Future()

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


def _request(url: str, deadline: float, etag: str, token: str) -> Answer:
    headers = {"Accept-Encoding": "gzip", "User-Agent": "pytest-quarantine"}
    if etag:
        headers["If-None-Match"] = etag

    def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
        # requests drops this header when a redirect leads to another host or port.
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    try:
        with requests.Session() as session:
            session.max_redirects = _MAX_REDIRECTS
            response = session.get(
                url,
                headers=headers,
                auth=authorize if token and not urlsplit(url).username else None,
                hooks={"response": _skip_redirect_body},
                stream=True,
                timeout=max(deadline - time.monotonic(), 0.1),
            )
            with response:
                _check_status(response.status_code, bool(etag))
                return Answer(response.status_code, response.headers, _body(response, deadline))
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        if isinstance(error, SourceError):
            raise
        raise _explain(error) from None


def _skip_redirect_body(response: requests.Response, **_: Any) -> None:
    # requests would read it whole, whatever its size.
    if response.is_redirect:
        response.close()


def _check_status(status: int, conditional: bool) -> None:
    if status == 200 or (status == 304 and conditional):
        return
    hint = "; does it need PYTEST_QUARANTINE_TOKEN?" if status in (401, 403) else ""
    kind = _PassingError if status >= 500 or status in (408, 429) else SourceError
    raise kind(f"the server answered {status}{hint}")


def _body(response: requests.Response, deadline: float) -> bytes:
    if response.status_code == 304:
        return b""
    declared = response.headers.get("Content-Length", "")
    expected = int(declared) if declared.isdecimal() else 0
    check_size(expected)
    # read1 returns what has arrived, so that an abandoned thread soon ends. It needs urllib3 2.2.
    read = getattr(response.raw, "read1", response.raw.read)
    body = bytearray()
    while chunk := read(1 << 16, decode_content=False):
        body += chunk
        check_size(len(body))
        if time.monotonic() > deadline:
            raise SourceError("the server did not finish its answer in time")
    if len(body) < expected:
        raise _PassingError("the answer was cut short")
    return bytes(body)


def _explain(error: Exception) -> SourceError:
    """Say what went wrong in our own words: the library's hold the URL with its query string."""
    errors = requests.exceptions
    if isinstance(error, errors.TooManyRedirects):
        return SourceError("the server redirects in a loop")
    if isinstance(error, errors.SSLError):
        return SourceError("its TLS certificate or handshake was not accepted")
    if isinstance(error, errors.Timeout | urllib3.exceptions.TimeoutError):
        return SourceError("the server did not finish its answer in time")
    if isinstance(error, urllib3.exceptions.ProtocolError | errors.ChunkedEncodingError):
        return _PassingError("the answer was cut short")
    if isinstance(error, ValueError):
        return SourceError("its URL, a redirect or the token is malformed")
    cause: BaseException | None = error
    while cause is not None and not getattr(cause, "strerror", None):
        cause = cause.__cause__ or cause.__context__
    why = getattr(cause, "strerror", "the server closed it")
    return _PassingError(f"the connection failed: {why}")
