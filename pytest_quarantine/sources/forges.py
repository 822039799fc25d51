"""`github:OWNER/REPO` and its like: which server that means, and with which token."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from pytest_quarantine.core.claims import Forge
from pytest_quarantine.core.errors import InputError, unknown
from pytest_quarantine.core.settings import TOKEN_VARIABLE
from pytest_quarantine.sources.listing import SourceError
from pytest_quarantine.trackers.base import RefusedError, Tracker
from pytest_quarantine.trackers.gitea import Gitea
from pytest_quarantine.trackers.github import GitHub
from pytest_quarantine.trackers.gitlab import GitLab

# The class, the public server, and the path of the API on any other.
_FORGES: dict[Forge, tuple[type[Tracker], str, str]] = {
    Forge.GITHUB: (GitHub, "https://api.github.com", ""),
    Forge.GITLAB: (GitLab, "https://gitlab.com/api/v4", "/api/v4"),
    Forge.GITEA: (Gitea, "https://gitea.com/api/v1", "/api/v1"),
}


def running_ci() -> Forge | None:
    # Gitea Actions sets GitHub's variables too.
    names = {
        "GITEA_ACTIONS": Forge.GITEA,
        "GITHUB_ACTIONS": Forge.GITHUB,
        "GITLAB_CI": Forge.GITLAB,
    }
    return next((forge for name, forge in names.items() if os.environ.get(name)), None)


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
                raise unknown("parameter", key, ["label", "api"])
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
    from pytest_quarantine.sources import api, http

    token = address.token
    if token and not http.may_carry_token(address.api):
        raise SourceError("its API is not https, so the token cannot be sent safely")
    client = api.Client(address.api, token, deadline, pages or {})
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
