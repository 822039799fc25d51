"""Send a tracker's requests: paging, conditional requests, and redirects after a rename."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from pytest_quarantine.core.errors import InputError, SourceError, unknown_word_error
from pytest_quarantine.core.settings import TOKEN_VARIABLE
from pytest_quarantine.core.values import StrEnum
from pytest_quarantine.formats import reading
from pytest_quarantine.formats.base import check_count
from pytest_quarantine.system import environment, http
from pytest_quarantine.trackers.base import RefusedError, Tracker
from pytest_quarantine.trackers.gitea import Gitea
from pytest_quarantine.trackers.github import GitHub
from pytest_quarantine.trackers.gitlab import GitLab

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

    def _send(self, method: str, url: str, *, etag: str = "", body: Any = None) -> http.Response:
        request = http.Request(url, method, etag, self._token, body)
        answer = http.send(request, self._deadline)
        if 400 <= answer.status < 500:
            raise RefusedError(answer.status)
        return answer


def _key(url: str) -> str:
    parts = urlsplit(url)
    return f"/{parts.path.lstrip('/')}?{parts.query}".removesuffix("?")


def _json(answer: http.Response) -> Any:
    try:
        return json.loads(reading.unpack(answer.body))
    except (ValueError, RecursionError) as error:
        if isinstance(error, SourceError):
            raise
        raise SourceError("its answer is not JSON; is the API's URL right?") from None


class Forge(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"
    GITEA = "gitea"


# FORMER MODULE: `github:OWNER/REPO` and its like: which server that means, and with which token.


# The class, the public server, and the path of the API on any other.
_FORGES: dict[Forge, tuple[type[Tracker], str, str]] = {
    Forge.GITHUB: (GitHub, "https://api.github.com", ""),
    Forge.GITLAB: (GitLab, "https://gitlab.com/api/v4", "/api/v4"),
    Forge.GITEA: (Gitea, "https://gitea.com/api/v1", "/api/v1"),
}


def running_ci() -> Forge | None:
    system = environment.ci_system(os.environ)
    return next((forge for forge in Forge if forge == system), None)


def own_api(forge: Forge) -> str:
    """Return the API of the CI that is running us, if it is this forge's."""
    if running_ci() not in (forge, None) or (forge is Forge.GITEA and running_ci() is None):
        return ""
    return os.environ.get("CI_API_V4_URL" if forge is Forge.GITLAB else "GITHUB_API_URL", "")


class Address(NamedTuple):
    forge: Forge
    repository: str
    api: str
    label: str = ""

    @classmethod
    def parse(cls, text: str) -> Address:
        name, _, rest = text.partition(":")
        forge = Forge(name.lower())
        repository, _, query = rest.strip().partition("?")
        repository = repository.strip("/").removesuffix(".git")
        depth = "+" if forge is Forge.GITLAB else ""
        if not re.fullmatch(rf"[\w-][\w.-]*(/\.?[\w-][\w.-]*){depth}", repository):
            raise InputError(f"write {forge}:OWNER/REPO, and ?api=URL for another server")
        given = dict(parse_qsl(query.replace("+", "%2B").replace("?", "&"), keep_blank_values=True))
        for key, value in given.items():
            if key not in ("label", "api"):
                raise unknown_word_error("parameter", key, ["label", "api"])
            if not value.strip():
                raise InputError(f"its {key} is blank")
        _, public, usual_path = _FORGES[forge]
        api = (given.get("api") or own_api(forge) or public).rstrip("/")
        if not re.fullmatch(r"https?://[^/\s\[\]]+(/\S*)?|https?://\[[\da-f:]+\]\S*", api):
            raise InputError("its api must be an http or https URL")
        api += "" if urlsplit(api).path else usual_path
        return cls(forge, repository, api, given.get("label", "").strip())

    @property
    def token_variable(self) -> str:
        return f"{self.forge.upper()}_TOKEN"

    @property
    def token(self) -> str:
        # Under Gitea Actions, GITHUB_TOKEN is Gitea's.
        is_foreign = self.forge is Forge.GITHUB and running_ci() is Forge.GITEA
        usual = "" if is_foreign else os.environ.get(self.token_variable, "")
        return (os.environ.get(TOKEN_VARIABLE) or usual).strip()

    @property
    def bots(self) -> tuple[str, ...]:
        return _FORGES[self.forge][0].BOTS


@contextlib.contextmanager
def connect(
    address: Address, deadline: float, pages: dict[str, Any] | None = None
) -> Iterator[Tracker]:
    """Yield a tracker whose faults are SourceErrors. `pages` is read, then brought up to date."""
    from pytest_quarantine.system import http

    token = address.token
    if token and not http.may_carry_token(address.api):
        raise SourceError("its API is not https, so the token cannot be sent safely")
    client = Client(address.api, token, deadline, pages or {})
    try:
        yield _FORGES[address.forge][0](client, address.repository, address.label)
    except RefusedError as refusal:
        needs = (
            "is that token allowed to do this"
            if token
            else f"does it need {address.token_variable}"
        )
        hint = f"; is the name right, and {needs}?" if refusal.status in (401, 403, 404) else ""
        if refusal.status == 405:  # GitLab takes no writes under a project's old name.
            hint = "; if the project has moved, use its new name"
        raise SourceError(f"the server answered {refusal.status}{hint}") from None
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SourceError(f"its answer is not what {address.forge} sends") from None
    if pages is not None:
        pages.clear()
        pages.update(client.fetched)
