"""Which runs tested the code that everyone builds on."""

from __future__ import annotations

import re

from pytest_quarantine.core.policy.numbers import Policy

# These report the default branch, though their jobs most often check out a pull request.
_ABOUT_A_CHANGE = re.compile(r"pull_request|merge_request|merge_group|issue_comment")


def repository_name(url: str) -> str:
    """Return `owner/name` from any way of writing where a repository is."""
    path = re.sub(r"^(\w+://[^/]*/|[^/]*:)", "", url.strip())
    return path.strip("/").removesuffix(".git").lower()


def why_not(policy: Policy, repository: str, branch: str, event: str) -> str | None:
    """Return how a run is not one of trunk, in words that follow "3 runs"."""
    if _ABOUT_A_CHANGE.search(event):
        return "of pull requests"
    if repository and policy.repository:
        name = repository_name(repository)
        if name != repository_name(policy.repository):
            return f"of the repository {name}"
    if not branch:
        return "with no known branch"
    return None if branch in policy.branches else "on other branches"
