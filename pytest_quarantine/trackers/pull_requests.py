"""Find the issues that the pull request under test claims to fix, as with `Fixes #412`.

The plugin calls `claimed` in CI, and then makes the tests of those issues prove the fix. The
pull request is described by the CI's variables, and its commits are read from the local clone.
The forge's API is asked only for what is missing there.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_quarantine.core.claims import (
    REPOSITORY_PATTERN,
    ClaimedFixes,
    IssueReference,
    parse_reference,
)
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.formats import markdown
from pytest_quarantine.system.git import ask_git
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.connection import Forge

_API_TIMEOUT_SECONDS = 13.0

_ISSUE_URL = r"https?://[^\s/]+/[\w./-]+/(?:issues|work_items)/\d+"
_KEYWORD = r"close[sd]?|fix(?:e[sd])?|resolve[sd]?"
_GITLAB_REFERENCE = rf"(?:(?:{REPOSITORY_PATTERN}*)?#\d+|{_ISSUE_URL})\b"
# Each pattern matches a closing keyword, and captures the references that follow it.
_CLOSING_PATTERNS = {
    Forge.GITHUB: re.compile(
        rf"\b(?:{_KEYWORD})(?::[ \t]*|[ \t]+)"
        rf"((?:{REPOSITORY_PATTERN})?#\d+|GH-\d+|{_ISSUE_URL})\b",
        re.I,
    ),
    Forge.GITEA: re.compile(
        rf"(?<![^\s(\[])(?:{_KEYWORD}):? ((?:{REPOSITORY_PATTERN})?#\d+|{_ISSUE_URL})"
        r"(?=[\s)\]'\"]|[:;,.?!](?:\s|$)|$)",
        re.I,
    ),
    # On GitLab only the first letter may be a capital, and one keyword covers a list of issues.
    Forge.GITLAB: re.compile(
        r"\b(?:[Cc]los(?:e[sd]?|ing)|[Ff]ix(?:e[sd]|ing)?|[Rr]esolv(?:e[sd]?|ing)"
        r"|[Ii]mplement(?:s|ed|ing)?):? +"
        rf"((?:(?:issues? +)?{_GITLAB_REFERENCE}(?:(?: *,)? +and +| *,? *))+)"
    ),
}
# A description without any of these stems claims nothing, so it need not be parsed.
_KEYWORD_STEM = re.compile(r"clos|fix|resolv|implement", re.I)


class _PullRequest(NamedTuple):
    """What the CI says about the pull request under test."""

    repository: str
    number: str
    # The title and the description are empty if the forge would not act on their keywords.
    title: str
    description: str
    # The pull request's commits are the git range `base..head`.
    base: str
    head: str
    is_description_truncated: bool = False


def claimed(folder: Path, may_ask: bool, warnings: list[str]) -> ClaimedFixes:
    """Return the fixes that the pull request claims, or none outside a pull request.

    `folder` is inside the clone. With `may_ask`, the forge is asked for a truncated description
    and for commits that the clone lacks. If that fails, a message is added to `warnings`.
    """
    forge = connection.running_ci()
    request = None
    if forge is Forge.GITLAB:
        request = _from_gitlab_ci()
    elif forge:
        request = _from_actions_event(forge, warnings)
    if forge is None or request is None:
        return ClaimedFixes(
            home=os.environ.get("GITHUB_REPOSITORY") or os.environ.get("CI_PROJECT_PATH", "")
        )
    descriptions = [request.description]
    log = ask_git(
        folder, "log", "--format=%B", "--end-of-options", f"{request.base}..{request.head}"
    )
    messages = [log or ""]
    if may_ask and (log is None or request.is_description_truncated):
        try:
            if not (api := connection.own_api(forge)):
                raise InputError("the CI names no API")
            address = connection.Address(forge, request.repository, api.rstrip("/"))
            with connection.connect(address, time.monotonic() + _API_TIMEOUT_SECONDS) as tracker:
                if request.is_description_truncated:
                    descriptions.append(tracker.description(int(request.number)))
                if log is None:
                    messages = tracker.commit_messages(int(request.number))
        except InputError as error:
            what = "commits are not in this clone" if log is None else "description is cut short"
            warnings.append(
                f"a claimed fix may have been missed: the pull request's {what}, "
                f"and asking {forge} failed: {error}"
            )
    # Titles and commit messages are not Markdown, so nothing in them is code or a comment.
    lines = [request.title]
    for description in filter(_KEYWORD_STEM.search, descriptions):
        lines += markdown.outside_code(description)
    lines += "\n".join(messages).splitlines()
    references = closed_by(lines, forge, request.repository)
    return ClaimedFixes(tuple(dict.fromkeys(references)), request.repository)


def closed_by(lines: Iterable[str], forge: Forge, repository: str) -> Iterator[IssueReference]:
    """Yield the issues that `forge` would close for these lines, if written in `repository`."""
    home = repository.lower()
    for line in lines:
        for closing in _CLOSING_PATTERNS[forge].finditer(line):
            for text in re.findall(rf"{_ISSUE_URL}|[\w./-]*#\d+|GH-\d+", closing[1], re.I):
                key, project = parse_reference(text)
                if project and "/" not in project:
                    # On GitLab, `project#12` names a project in the same group.
                    group = home.rpartition("/")[0]
                    project = f"{group}/{project}"
                yield IssueReference(key, project or home)


def _from_actions_event(forge: Forge, warnings: list[str]) -> _PullRequest | None:
    """Read the pull request from the event file of GitHub Actions or Gitea Actions."""
    if not (path := os.environ.get("GITHUB_EVENT_PATH")):
        return None
    try:
        event: Any = json.loads(Path(path).read_bytes())
        if not (request := event.get("pull_request")):
            return None
        base, head = request.get("base") or {}, request.get("head") or {}
        repository = event.get("repository") or {}
        title, description = "", str(request.get("body") or "")
        if forge is Forge.GITEA:
            title = str(request.get("title") or "")
        elif _is_other_branch(base.get("ref"), repository.get("default_branch")):
            # GitHub closes no issue for a pull request into another branch.
            description = ""
        base_branch = base.get("ref") or os.environ.get("GITHUB_BASE_REF")
        return _PullRequest(
            repository=os.environ.get("GITHUB_REPOSITORY") or str(repository.get("full_name", "")),
            number=str(request.get("number") or event.get("number")),
            title=title,
            description=description,
            base=str(base.get("sha") or f"origin/{base_branch}"),
            head=str(head.get("sha") or "HEAD"),
        )
    except (OSError, ValueError, AttributeError):
        warnings.append("a claimed fix may have been missed: GITHUB_EVENT_PATH cannot be read")
        return None


def _from_gitlab_ci() -> _PullRequest | None:
    """Read the merge request from the variables of GitLab CI."""

    def variable(name: str) -> str:
        return os.environ.get(f"CI_MERGE_REQUEST_{name}", "")

    if not (variable("IID") or variable("DESCRIPTION")):
        return None
    title, description = variable("TITLE"), variable("DESCRIPTION")
    is_truncated = variable("DESCRIPTION_IS_TRUNCATED") == "true"
    if _is_other_branch(variable("TARGET_BRANCH_NAME"), os.environ.get("CI_DEFAULT_BRANCH")):
        title, description, is_truncated = "", "", False
    elif is_truncated:
        # We drop the last word, because the cut may have turned `#412` into `#41`.
        description = description.rpartition(" ")[0]
    return _PullRequest(
        repository=variable("PROJECT_PATH") or os.environ.get("CI_PROJECT_PATH", ""),
        number=variable("IID"),
        title=title,
        description=description,
        base=variable("DIFF_BASE_SHA") or f"origin/{variable('TARGET_BRANCH_NAME')}",
        head="HEAD",
        is_description_truncated=is_truncated,
    )


def _is_other_branch(target: str | None, default: str | None) -> bool:
    """Say whether the target branch is known to differ from the default branch."""
    return bool(target and default and target != default)
