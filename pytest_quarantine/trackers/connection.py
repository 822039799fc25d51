"""Turn a source such as `github:OWNER/REPO` into a connected `Tracker`.

`Address.parse` reads the source, and works out which server and token it means. `connect` then
gives the tracker to the code that reads or edits issues.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from pytest_quarantine.core.errors import InputError, SourceError, unknown_word_error
from pytest_quarantine.core.settings import TOKEN_VARIABLE
from pytest_quarantine.trackers.base import RefusedError, Tracker
from pytest_quarantine.trackers.forges import Forge, own_api, running_ci
from pytest_quarantine.trackers.gitea import Gitea
from pytest_quarantine.trackers.github import GitHub
from pytest_quarantine.trackers.gitlab import GitLab


class _ForgeDetails(NamedTuple):
    tracker_class: type[Tracker]
    public_api: str
    # This path is added to an `api` URL that names only a server.
    api_path: str


_FORGES = {
    Forge.GITHUB: _ForgeDetails(GitHub, "https://api.github.com", ""),
    Forge.GITLAB: _ForgeDetails(GitLab, "https://gitlab.com/api/v4", "/api/v4"),
    Forge.GITEA: _ForgeDetails(Gitea, "https://gitea.com/api/v1", "/api/v1"),
}


class Address(NamedTuple):
    """A repository on a forge, with the base URL of the API and the label to filter by."""

    forge: Forge
    repository: str
    api: str
    label: str = ""

    @classmethod
    def parse(cls, text: str) -> Address:
        """Read `FORGE:OWNER/REPO?label=NAME&api=URL`, in which both parameters are optional."""
        name, _, rest = text.partition(":")
        forge = Forge(name.lower())
        repository, _, query = rest.strip().partition("?")
        repository = repository.strip("/").removesuffix(".git")
        # Only GitLab has nested groups, as in `group/subgroup/project`.
        depth = "+" if forge is Forge.GITLAB else ""
        if not re.fullmatch(rf"[\w-][\w.-]*(/\.?[\w-][\w.-]*){depth}", repository):
            raise InputError(f"write {forge}:OWNER/REPO, and ?api=URL for another server")
        parameters = dict(
            parse_qsl(query.replace("+", "%2B").replace("?", "&"), keep_blank_values=True)
        )
        for key, value in parameters.items():
            if key not in ("label", "api"):
                raise unknown_word_error("parameter", key, ["label", "api"])
            if not value.strip():
                raise InputError(f"its {key} is blank")
        api = (parameters.get("api") or own_api(forge) or _FORGES[forge].public_api).rstrip("/")
        if not re.fullmatch(r"https?://[^/\s\[\]]+(/\S*)?|https?://\[[\da-f:]+\]\S*", api):
            raise InputError("its api must be an http or https URL")
        if not urlsplit(api).path:
            api += _FORGES[forge].api_path
        return cls(forge, repository, api, parameters.get("label", "").strip())

    @property
    def token_variable(self) -> str:
        return f"{self.forge.upper()}_TOKEN"

    @property
    def token(self) -> str:
        """The token from our own variable, or else from the forge's variable. It may be empty."""
        # Under Gitea Actions, GITHUB_TOKEN holds Gitea's token, which must not go to GitHub.
        is_foreign = self.forge is Forge.GITHUB and running_ci() is Forge.GITEA
        forge_token = "" if is_foreign else os.environ.get(self.token_variable, "")
        return (os.environ.get(TOKEN_VARIABLE) or forge_token).strip()

    @property
    def bots(self) -> tuple[str, ...]:
        """The account names under which the forge's own CI writes."""
        return _FORGES[self.forge].tracker_class.BOTS


@contextlib.contextmanager
def connect(
    address: Address, deadline: float, pages: dict[str, Any] | None = None
) -> Iterator[Tracker]:
    """Yield a tracker, and turn refusals and malformed responses in the block into SourceErrors.

    `deadline` is a value of `time.monotonic`. `pages` holds the cached pages of an earlier
    connection. If the block succeeds, they are replaced with the pages that were listed in it.
    """
    # These modules import `requests`, which a run with a fresh cached copy does not need.
    from pytest_quarantine.system import http
    from pytest_quarantine.trackers.client import ApiClient

    token = address.token
    if token and not http.may_carry_token(address.api):
        raise SourceError("its API is not https, so the token cannot be sent safely")
    client = ApiClient(address.api, token, deadline, pages or {})
    try:
        yield _FORGES[address.forge].tracker_class(client, address.repository, address.label)
    except RefusedError as refusal:
        hint = _refusal_hint(refusal.status, address)
        raise SourceError(f"the server answered {refusal.status}{hint}") from None
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SourceError(f"its answer is not what {address.forge} sends") from None
    if pages is not None:
        pages.clear()
        pages.update(client.fetched_pages)


def _refusal_hint(status: int, address: Address) -> str:
    """Return the end of an error message, which suggests why the server refused."""
    if status == 405:
        # GitLab accepts no writes under a project's old name.
        return "; if the project has moved, use its new name"
    if status not in (401, 403, 404):
        return ""
    if address.token:
        return "; is the name right, and is that token allowed to do this?"
    return f"; is the name right, and does it need {address.token_variable}?"
