"""The `[policy]` table of quarantine.toml."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_quarantine.core.errors import InputError, unknown_word_error

DAY = 86400
_LARGEST = 100_000


class Policy(NamedTuple):
    """docs/bot.md says what each number does."""

    branches: tuple[str, ...] = ("main", "master")
    repository: str = ""
    min_flakes: int = 3
    min_rate: float = 0.005
    window_days: int = 7
    window_runs: int = 100
    broken_runs: int = 5
    outage_share: float = 0.05
    outage_tests: int = 20
    most_reruns: int = 5
    group_size: int = 5
    most_new: int = 10
    release_days: int = 14
    release_passes: int = 150
    release_most_passes: int = 1000
    release_confidence: float = 0.999
    release_ordinary: int = 20
    idle_days: int = 30


def parse_policy(table: object) -> Policy:
    if not isinstance(table, Mapping):
        raise InputError("policy must be a table; start it with [policy]")
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower()
        if name not in Policy._fields:
            raise InputError(f"[policy]: {unknown_word_error('key', key, Policy._fields)}")
        values[name] = _value(name, value)
    return Policy(**values)


def _value(name: str, value: Any) -> object:
    default = Policy._field_defaults[name]
    if isinstance(default, tuple):
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list) and names and all(isinstance(each, str) for each in names):
            return tuple(each.strip() for each in names)
        wanted = 'a list of names, such as ["main"]'
    elif isinstance(default, str):
        if isinstance(value, str):
            return value.strip()
        wanted = 'text, such as "acme/shop"'
    elif isinstance(default, float):
        if type(value) in (int, float) and 0 <= value < 1:
            return float(value)
        wanted = f"a share from 0 to below 1, such as {default}"
    else:
        least = 0 if name in ("most_new", "release_days", "release_ordinary") else 1
        if type(value) is int and least <= value <= _LARGEST:
            return value
        wanted = f"a whole number from {least} to {_LARGEST:,}"
    raise InputError(f"[policy]: {name} must be {wanted}, not {value!r}")


# FORMER MODULE: Which runs tested the code that everyone builds on.


# These report the default branch, though their jobs most often check out a pull request.
_ABOUT_A_CHANGE = re.compile(r"pull_request|merge_request|merge_group|issue_comment")


def repository_name(url: str) -> str:
    """Return `owner/name` from any way of writing where a repository is."""
    path = re.sub(r"^(\w+://[^/]*/|[^/]*:)", "", url.strip())
    return path.strip("/").removesuffix(".git").lower()


def why_not_trunk(policy: Policy, repository: str, branch: str, event: str) -> str | None:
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
