"""Find the project's forge from its `origin`, and the place from which CI can install us.

Both addresses end up in files that are committed and in shell commands. So they lose any login that
they have, and are refused if they contain a character that could mean something there.
"""

from __future__ import annotations

import importlib.metadata
import json
import re
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import without_credentials
from pytest_quarantine.system import http
from pytest_quarantine.system.git import ask_git
from pytest_quarantine.trackers.connection import Address
from pytest_quarantine.trackers.forges import Forge

_PUBLIC_SERVERS = ("https://github.com", "https://gitlab.com", "https://gitea.com")
# A project that has one of these paths uses that forge's CI. Gitea reads `.github` too.
_FORGE_FILES = {".gitlab-ci.yml": Forge.GITLAB, ".gitea": Forge.GITEA}
_OWN_DEFAULT_BRANCH = "main"
_QUESTION_SECONDS = 5

# This is git's short form for ssh, as in `git@host:owner/repo.git`.
_SCP_FORM = re.compile(r"(?:[^@/:]+@)?([^@/:]{2,}):(?!//)/?(.+)")
# A public forge has a second host for ssh, and people add a suffix to choose one of their ssh keys.
_PUBLIC_HOST = re.compile(
    r"^https?://(?:(?:alt)?ssh\.|www\.)?(git(?:hub|lab|ea)\.com)(?:[-_]\w+)*/", re.IGNORECASE
)
_PLAIN_URL = re.compile(r"(https?://[\w.-]+(:\d+)?|file://)(/[\w.~+%-]+)+", re.ASCII)
_PLAIN_REF = re.compile(r"\w[\w./+-]*", re.ASCII)


class ProjectHome(NamedTuple):
    """The project's repository on its forge."""

    forge: Forge
    # This is the address of the forge's web pages, such as `https://github.com`.
    server: str
    repository: str

    @property
    def tracker(self) -> str:
        """The repository as a source of rules."""
        source = f"{self.forge}:{self.repository}"
        if self.server in _PUBLIC_SERVERS:
            return source
        if self.server.endswith(".ghe.com"):
            return f"{source}?api={self.server.replace('://', '://api.')}"
        version = {Forge.GITHUB: 3, Forge.GITLAB: 4, Forge.GITEA: 1}[self.forge]
        return f"{source}?api={self.server}/api/v{version}"


class PackageHome(NamedTuple):
    """A git repository of this package, and the branch, tag or commit to use."""

    url: str
    ref: str

    @property
    def requirement(self) -> str:
        # Older releases of pip refuse a name before a URL that has no host.
        name = "" if self.url.startswith("file:") else "pytest-quarantine @ "
        return f"{name}git+{self.url}@{self.ref}"

    def as_action(self, project: ProjectHome) -> str | None:
        """Return the action's name for `uses:`, if the project's forge can find it by a name."""
        name = self.url.removeprefix(f"{project.server}/").removesuffix(".git")
        is_named = project.forge is Forge.GITHUB and name.count("/") == 1
        return f"{name}@{self.ref}" if is_named else None


def find_project_home(top: Path, forge: Forge | None) -> ProjectHome:
    """Describe the `origin` of the clone at `top`. With `forge`, its kind need not be guessed."""
    origin = ask_git(top, "config", "--get", "remote.origin.url")
    if not origin:
        raise InputError(
            "this folder is not in a git clone that has a remote named origin; "
            "add one with `git remote add origin URL`"
        )
    url = _web_url(origin).removesuffix(".git")
    host = urlsplit(url).hostname if _PLAIN_URL.fullmatch(url) else None
    if not host or url.count("/") < 4:
        raise InputError(
            f"origin is {without_credentials(origin)}, which is not a repository on a server"
        )
    url = _PUBLIC_HOST.sub(lambda found: f"https://{found[1].lower()}/", url)
    # GitLab has groups within groups. For the others, a longer path is part of the server's URL.
    server, _owner, _name = url.rsplit("/", 2)
    forge = forge or _guess_forge(host, server, top)
    if forge is Forge.GITLAB:
        server = "/".join(url.split("/")[:3])
    home = ProjectHome(forge, server, url.removeprefix(f"{server}/"))
    try:
        Address.parse(home.tracker)
    except InputError:
        raise InputError(f"origin is {url}, which does not end in OWNER/REPO") from None
    return home


def parse_package_home(text: str) -> PackageHome:
    """Read a git URL as pip or git would take it, with `@REF` at its end if a ref is wanted."""
    url = _web_url(text.strip().removeprefix("git+").partition("#")[0])
    url, has_ref, ref = url.partition("@")
    if not _PLAIN_URL.fullmatch(url) or (has_ref and not _PLAIN_REF.fullmatch(ref)):
        raise InputError(
            f'"{without_credentials(text)}" is not a git URL that CI can install from; '
            "write one such as https://github.com/OWNER/pytest-quarantine@main"
        )
    return PackageHome(url, ref or _OWN_DEFAULT_BRANCH)


def find_package_home() -> PackageHome:
    """Return the repository and commit that this copy of the package was installed from."""
    url = commit = None
    try:
        # pip and uv write this file for a package that does not come from an index.
        distribution = importlib.metadata.distribution("pytest-quarantine")
        source = json.loads(distribution.read_text("direct_url.json") or "{}")
        if source.get("vcs_info", {}).get("vcs") == "git":
            url, commit = source["url"], source["vcs_info"]["commit_id"]
        elif "dir_info" in source:
            url, commit = _origin_of_checkout(Path(url2pathname(urlsplit(source["url"]).path)))
    except (importlib.metadata.PackageNotFoundError, AttributeError, KeyError, ValueError):
        pass
    if not (url and commit and _web_url(url).startswith(("http://", "https://"))):
        raise InputError(
            "CI needs an address to install pytest-quarantine from, and this copy did not come "
            "from a git server; give one, as in "
            "--install-from https://github.com/OWNER/pytest-quarantine@main"
        )
    return parse_package_home(f"{url}@{commit}")


def _origin_of_checkout(folder: Path) -> tuple[str | None, str | None]:
    """Return the `origin` of our own checkout, and its newest commit that `origin` has too."""
    # A copy inside another project's clone has that project's `origin`, which is of no use.
    if not (folder / ".git").exists():
        return None, None
    url = ask_git(folder, "config", "--get", "remote.origin.url")
    return url, ask_git(folder, "merge-base", "HEAD", "refs/remotes/origin/HEAD")


def _web_url(url: str) -> str:
    """Return a git URL without its login, and with https for ssh, since CI has no ssh key."""
    if found := _SCP_FORM.fullmatch(url):
        return f"https://{found[1]}/{found[2]}".rstrip("/")
    if found := re.fullmatch(r"(?:ssh|git)://(?:[^/]*@)?([^/:]+)(?::\d+)?(/.*)", url):
        return f"https://{found[1]}{found[2]}".rstrip("/")
    return re.sub(r"^(\w+://)[^/]*@", r"\1", url).rstrip("/")


def _guess_forge(host: str, server: str, top: Path) -> Forge:
    """Tell the kind of forge from the host's name, the project's files or the server's answer."""
    if host.endswith(".ghe.com"):
        return Forge.GITHUB
    for forge in Forge:
        if forge in re.split(r"[._-]", host):
            return forge
    for name, forge in _FORGE_FILES.items():
        if (top / name).exists():
            return forge
    try:
        # Of the three, only Gitea has this path.
        request = http.Request(f"{server}/api/v1/version")
        response = http.send(request, time.monotonic() + _QUESTION_SECONDS)
        if response.status == 200 and response.body.startswith(b'{"version"'):
            return Forge.GITEA
    except InputError:
        pass
    raise InputError(
        f"it is not clear what kind of server {host} is; "
        "say so with --forge github, --forge gitlab or --forge gitea"
    )
