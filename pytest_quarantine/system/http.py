"""Make one HTTP request, with retries, within a deadline.

`sources.remote` fetches lists with `send`, and `trackers.client` calls a forge's API with it.
A failure is raised as a SourceError whose message never holds the URL, because a URL may contain
a secret. Importing `requests` is slow, so import this module only when a request is needed.

The retries are our own. Those of urllib3 know no overall deadline, and do not cover a streamed
body that is cut short.
"""

from __future__ import annotations

import ipaddress
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
import urllib3
from requests.auth import HTTPBasicAuth
from requests.utils import get_auth_from_url, get_netrc_auth

from pytest_quarantine.core.errors import SourceError, check_size
from pytest_quarantine.core.text import format_age
from pytest_quarantine.system import clock

# These are the seconds to wait before the first and the second retry.
_RETRY_PAUSES = (0.3, 1.0)
_MAX_REDIRECTS = 10
# GitHub's secondary rate limit may answer 403 with no header that tells it from a lack of
# permission. Only the message does, and older servers call that limit "abuse detection".
_RATE_LIMIT_MESSAGE = re.compile(rb"rate.limit|abuse detection", re.IGNORECASE)
_MAX_MESSAGE_BYTES = 4096
# GitHub asks for a wait of this many seconds if a rate limit does not say when it ends.
_RATE_LIMIT_PAUSE = 60


class Request(NamedTuple):
    """What to send. An empty `etag` or `token` is left out."""

    url: str
    method: str = "GET"
    etag: str = ""
    token: str = ""
    # Bytes are sent as they are, and any other body as JSON.
    body: Any = None


class Response(NamedTuple):
    """What the server answered."""

    status: int
    headers: Mapping[str, str]
    # The body of a 2xx response is not decoded, so it may be gzip data. For a 403, this is the
    # start of the server's message. It is empty for any other status.
    body: bytes


class _TemporaryError(SourceError):
    """A failure that a retry may not run into, such as a dropped connection."""


def may_carry_token(url: str) -> bool:
    """Say whether a token sent to this URL is safe from eavesdroppers."""
    return urlsplit(url).scheme == "https" or _is_on_this_machine(url)


def _is_on_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def send(
    request: Request, deadline: float, announce_wait: Callable[[float], None] | None = None
) -> Response:
    """Send a request and return the response, whose status is below 500.

    `deadline` is a value of `time.monotonic`. A GET follows redirects, and is retried after a
    temporary failure. A write is repeated only if a rate limit refused it, because after any
    other failure the server may already have carried it out. `announce_wait` is called with the
    number of seconds before each wait for a rate limit.
    """
    pauses = list(_RETRY_PAUSES)
    unstated_wait = _RATE_LIMIT_PAUSE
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
        if not _is_rate_limited(response):
            return response
        if (wait := _stated_wait(response.headers)) is None:
            wait, unstated_wait = unstated_wait, 2 * unstated_wait
        if not pauses or time.monotonic() + wait + 1 > deadline:
            raise SourceError(f"the server's rate limit is used up, for another {format_age(wait)}")
        if announce_wait:
            announce_wait(wait)
        time.sleep(max(wait, pauses.pop(0)))


def _is_rate_limited(response: Response) -> bool:
    """Say whether a rate limit refused the request."""
    if response.status != 403:
        return response.status == 429
    return bool(
        _is_quota_used_up(response.headers)
        or response.headers.get("Retry-After")
        or _RATE_LIMIT_MESSAGE.search(response.body)
    )


def _is_quota_used_up(headers: Mapping[str, str]) -> bool:
    return "0" in (headers.get("X-RateLimit-Remaining"), headers.get("RateLimit-Remaining"))


def _stated_wait(headers: Mapping[str, str]) -> float | None:
    """Return the seconds until a rate limit ends, or None if the headers do not say."""
    retry_after = headers.get("Retry-After", "")
    if retry_after.isdecimal():
        return float(retry_after)
    # Every response says when the hourly quota is renewed. If some of the quota is left, another
    # limit has refused the request, and that time does not apply.
    reset = headers.get("X-RateLimit-Reset") or headers.get("RateLimit-Reset") or ""
    if reset.isdecimal() and _is_quota_used_up(headers):
        return max(float(reset) - clock.timestamp(), 0)
    return None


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


class _Session(requests.Session):
    """A session that decides for itself which credentials a request carries, and by which route.

    A plain session sends the login from `~/.netrc` to any URL, even in place of our token after a
    redirect. It also hands a request for `http://localhost` to the proxy, token included. Turning
    off `trust_env` would stop both, but would also lose the user's proxies and CA certificates.
    """

    def __init__(self, token: str) -> None:
        super().__init__()
        self._token = token
        self.auth = self._authorize
        self.max_redirects = _MAX_REDIRECTS

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the login in the URL, or else the token, or else the login from `~/.netrc`."""
        url = request.url or ""
        if urlsplit(url).username:
            HTTPBasicAuth(*get_auth_from_url(url))(request)
        elif self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        else:
            _add_netrc_login(request)
        return request

    def rebuild_auth(
        self, prepared_request: requests.PreparedRequest, response: requests.Response
    ) -> None:
        """Keep the credentials after a redirect, unless it leads to another host or port."""
        old_url, new_url = response.request.url, prepared_request.url
        if self.should_strip_auth(old_url, new_url):  # type: ignore[no-untyped-call]
            prepared_request.headers.pop("Authorization", None)
            if not self._token:
                _add_netrc_login(prepared_request)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Send one request. Credentials for this machine never go through a proxy."""
        if "Authorization" in request.headers and _is_on_this_machine(request.url or ""):
            options["proxies"] = {}
            request.headers.pop("Proxy-Authorization", None)
        return super().send(request, **options)


def _add_netrc_login(request: requests.PreparedRequest) -> None:
    """Add the login that `~/.netrc` has for the request's host, but only over https."""
    url = request.url or ""
    if urlsplit(url).scheme == "https" and (login := get_netrc_auth(url)):
        HTTPBasicAuth(*login)(request)


def _send_once(request: Request, deadline: float) -> Response:
    url, method, etag, token, body = request
    headers = {"Accept-Encoding": "gzip", "User-Agent": "pytest-quarantine"}
    if etag:
        headers["If-None-Match"] = etag
    try:
        with _Session(token) as session:
            response = session.request(
                method,
                url,
                data=body if isinstance(body, bytes) else None,
                json=None if isinstance(body, bytes) else body,
                # requests would turn a redirected write into a GET.
                allow_redirects=method == "GET",
                headers=headers,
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
    """Read what `Response.body` holds, within the size limit and the deadline."""
    if response.status_code == 403:
        return response.raw.read(_MAX_MESSAGE_BYTES, decode_content=True)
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
