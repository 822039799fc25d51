"""Find the issues that the pull request under test claims to fix, as with `Fixes #412`.

The plugin calls `claimed` in CI, and then makes the tests of those issues prove the fix. The
pull request is described by the CI's variables, and its commits are read from the local clone.
The forge's API is asked only for what is missing there. If anything stays unread, a warning
says so. Otherwise the merge could close an issue whose fix was never proved.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.issue_references import (
    REPOSITORY_PATTERN,
    ClaimedFixes,
    IssueReference,
    parse_reference,
)
from pytest_quarantine.system import environment
from pytest_quarantine.system.environment import has_lost_ci_variables
from pytest_quarantine.system.git import ask_git, has_whole_range
from pytest_quarantine.trackers.forges import Forge, own_api, running_ci

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from pytest_quarantine.trackers.base import Tracker

_API_TIMEOUT_SECONDS = 13.0
_MISSED = "a claimed fix may have been missed"

_ISSUE_URL = r"https?://[^\s/]+/[\w./-]+/(?:issues|work_items)/\d+"
_KEYWORD = r"close[sd]?|fix(?:e[sd])?|resolve[sd]?"
_GITLAB_REFERENCE = rf"(?:(?:{REPOSITORY_PATTERN}*)?#\d+|{_ISSUE_URL})\b"
# Each pattern matches a closing keyword, and captures the references that follow it. A run needs
# one pattern at most, so they are not compiled here.
_CLOSING_PATTERNS = {
    Forge.GITHUB: (
        rf"(?i)\b(?:{_KEYWORD})(?::[ \t]*|[ \t]+)"
        rf"((?:{REPOSITORY_PATTERN})?#\d+|GH-\d+|{_ISSUE_URL})\b"
    ),
    Forge.GITEA: (
        rf"(?i)(?<![^\s(\[])(?:{_KEYWORD}):? ((?:{REPOSITORY_PATTERN})?#\d+|{_ISSUE_URL})"
        r"(?=[\s)\]'\"]|[:;,.?!](?:\s|$)|$)"
    ),
    # On GitLab only the first letter may be a capital, and one keyword covers a list of issues.
    Forge.GITLAB: (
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
    and for commits that the clone lacks. A message is added to `warnings` if some part of the
    pull request could not be read.
    """
    forge = running_ci()
    request = None
    if forge is Forge.GITLAB:
        request = _from_gitlab_ci(warnings)
    elif forge:
        request = _from_actions_event(forge, warnings)
    elif not environment.ci_system(os.environ) and has_lost_ci_variables(os.environ, folder):
        _warn_of_lost_variables("the CI's variables", warnings)
    if forge is None or request is None:
        return ClaimedFixes(
            home=os.environ.get("GITHUB_REPOSITORY") or os.environ.get("CI_PROJECT_PATH", "")
        )
    descriptions, messages = _read_texts(forge, request, folder, may_ask, warnings)
    # Titles and commit messages are not Markdown, so nothing in them is code or a comment.
    lines = [request.title]
    for description in filter(_KEYWORD_STEM.search, descriptions):
        from pytest_quarantine.formats import markdown

        lines += markdown.outside_code(description)
    lines += "\n".join(messages).splitlines()
    references = closed_by(lines, forge, request.repository)
    return ClaimedFixes(tuple(dict.fromkeys(references)), request.repository)


def closed_by(lines: Iterable[str], forge: Forge, repository: str) -> Iterator[IssueReference]:
    """Yield the issues that `forge` would close for these lines, if written in `repository`."""
    home, pattern = repository.lower(), re.compile(_CLOSING_PATTERNS[forge])
    for line in lines:
        for closing in pattern.finditer(line):
            for text in re.findall(rf"{_ISSUE_URL}|[\w./-]*#\d+|GH-\d+", closing[1], re.I):
                key, project = parse_reference(text)
                if project and "/" not in project:
                    # On GitLab, `project#12` names a project in the same group.
                    group = home.rpartition("/")[0]
                    project = f"{group}/{project}"
                yield IssueReference(key, project or home)


def _read_texts(
    forge: Forge, request: _PullRequest, folder: Path, may_ask: bool, warnings: list[str]
) -> tuple[list[str], list[str]]:
    """Return the versions of the description that we can get, and the commit messages."""
    descriptions = [request.description]
    commits = f"{request.base}..{request.head}"
    log = ask_git(folder, "log", "--format=%B", "--end-of-options", commits)
    messages = [log or ""]
    lacks_commits = log is None or not has_whole_range(folder, commits)
    if not (lacks_commits or request.is_description_truncated):
        return descriptions, messages
    problem = "commits are not all in this clone" if lacks_commits else "description is cut short"
    if may_ask:
        try:
            with _connect(forge, request.repository) as tracker:
                if request.is_description_truncated:
                    descriptions.append(tracker.description(int(request.number)))
                if not lacks_commits:
                    return descriptions, messages
                listed = tracker.commit_messages(int(request.number))
            if len(listed) != tracker.MAX_LISTED_COMMITS:
                # We drop the clone's messages. In a shallow clone git may not see where the branch
                # began, and then takes commits of the target branch for the pull request's own.
                return descriptions, listed
            messages += listed
            problem += f", and {forge} lists only {len(listed)} of them"
        except InputError as error:
            problem += f", and asking {forge} failed: {error}"
    if lacks_commits:
        setting = "GIT_DEPTH: 0" if forge is Forge.GITLAB else "fetch-depth: 0"
        problem += f" (`{setting}` fetches all commits)"
    warnings.append(f"{_MISSED}: the pull request's {problem}")
    return descriptions, messages


def _connect(forge: Forge, repository: str) -> AbstractContextManager[Tracker]:
    """Connect to the server whose CI is running us."""
    # Most runs find everything in the clone, and need not import the trackers.
    from pytest_quarantine.trackers import connection

    if not (api := own_api(forge)):
        raise InputError("the CI names no API")
    address = connection.Address(forge, repository, api.rstrip("/"))
    return connection.connect(address, time.monotonic() + _API_TIMEOUT_SECONDS)


def _warn_of_lost_variables(what: str, warnings: list[str]) -> None:
    advice = environment.pass_env_advice(os.environ)
    warnings.append(f"{_MISSED}: {what} did not reach pytest; {advice}")


def _from_actions_event(forge: Forge, warnings: list[str]) -> _PullRequest | None:
    """Read the pull request from the event file of GitHub Actions or Gitea Actions."""
    if not (path := os.environ.get("GITHUB_EVENT_PATH")):
        if environment.may_describe_pull_request(os.environ):
            _warn_of_lost_variables("GITHUB_EVENT_PATH", warnings)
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
        warnings.append(f"{_MISSED}: GITHUB_EVENT_PATH cannot be read")
        return None


def _from_gitlab_ci(warnings: list[str]) -> _PullRequest | None:
    """Read the merge request from the variables of GitLab CI."""

    def variable(name: str) -> str:
        return os.environ.get(f"CI_MERGE_REQUEST_{name}", "")

    if not (variable("IID") or variable("DESCRIPTION")):
        if environment.may_describe_pull_request(os.environ):
            _warn_of_lost_variables("the CI_MERGE_REQUEST_* variables", warnings)
        return None
    title, description = variable("TITLE"), variable("DESCRIPTION")
    is_truncated = variable("DESCRIPTION_IS_TRUNCATED") == "true"
    if not (variable("DESCRIPTION_IS_TRUNCATED") or "CI_MERGE_REQUEST_DESCRIPTION" in os.environ):
        # An old GitLab does not set the description's variables, and tox may have dropped them.
        is_truncated = True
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
        # GitLab sets this variable if HEAD is a merge with the target branch, as in a merge train.
        # A range that ended at HEAD would then include the commits of other merge requests.
        head=variable("SOURCE_BRANCH_SHA") or "HEAD",
        is_description_truncated=is_truncated,
    )


def _is_other_branch(target: str | None, default: str | None) -> bool:
    """Say whether the target branch is known to differ from the default branch."""
    return bool(target and default and target != default)
