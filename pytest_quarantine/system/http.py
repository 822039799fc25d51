"""Make one request, within a deadline, without ever quoting its URL."""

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

_PAUSES = (0.3, 1.0)
_MAX_REDIRECTS = 10


class Request(NamedTuple):
    url: str
    method: str = "GET"
    etag: str = ""
    token: str = ""
    # Sent as JSON.
    body: Any = None


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    # As sent: it may be gzip. Empty unless the status is 2xx.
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


def send(request: Request, deadline: float) -> Response:
    """Return an answer with a status under 500. `deadline` is by `time.monotonic`.

    A GET follows redirects and is tried again after a passing fault. A write is not, since
    it may have been carried out; it is repeated only when a rate limit has refused it.
    """
    pauses = list(_PAUSES)
    while True:
        try:
            answer = _within(deadline, lambda: _request(request, deadline))
            if answer.status >= 500 or answer.status == 408:
                raise _PassingError(f"the server answered {answer.status}")
        except _PassingError:
            if request.method != "GET" or not pauses or time.monotonic() + pauses[0] + 1 > deadline:
                raise
            time.sleep(pauses.pop(0))
            continue
        if (wait := _rate_limit(answer)) is None:
            return answer
        if not pauses or time.monotonic() + wait + 1 > deadline:
            raise SourceError(f"the server's rate limit is used up, for another {format_age(wait)}")
        time.sleep(max(wait, pauses.pop(0)))


def _rate_limit(answer: Response) -> float | None:
    """Return the seconds that the server asks us to wait, if that is why it has refused."""
    headers = answer.headers
    is_spent = "0" in (headers.get("X-RateLimit-Remaining"), headers.get("RateLimit-Remaining"))
    after = headers.get("Retry-After", "")
    if not (answer.status == 429 or (answer.status == 403 and (is_spent or after))):
        return None
    if after.isdecimal():
        return float(after)
    reset = headers.get("X-RateLimit-Reset") or headers.get("RateLimit-Reset") or ""
    return max(float(reset) - time.time(), 0) if reset.isdecimal() else 60


def _within(deadline: float, work: Callable[[], Response]) -> Response:
    # The timeouts of requests are per read, so a slow name server or a server that drips
    # outlasts them. Only walking away from a thread bounds the whole.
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


def _request(wanted: Request, deadline: float) -> Response:
    url, method, etag, token, body = wanted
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
                return Response(response.status_code, response.headers, _body(response, deadline))
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        if isinstance(error, SourceError):
            raise
        raise _explain(error) from None


def _skip_redirect_body(response: requests.Response, **_: Any) -> None:
    # requests would read it whole, whatever its size.
    if response.is_redirect:
        response.close()


def _body(response: requests.Response, deadline: float) -> bytes:
    if not 200 <= response.status_code < 300:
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
