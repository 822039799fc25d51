"""The policy's settings, and the check of whether a run belongs to trunk.

`formats.native` calls `parse_policy` for the `[policy]` table of a list. `history.loading` calls
`why_not_trunk` to choose the runs that the policy gets to see.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_quarantine.core.errors import InputError, unknown_word_error

# Times are in seconds, so this is the length of a day.
DAY = 86400
_MAX_WHOLE_NUMBER = 100_000
# A rule accepts no longer `rerun_delay` than this.
_MAX_DELAY_SECONDS = 600
_MAY_BE_ZERO = ("most_new", "release_days", "release_ordinary")
# A job that one of these CI events started usually tests a pull request's code, even if the CI
# reports the default branch for it.
_PULL_REQUEST_EVENT = re.compile(r"pull_request|merge_request|merge_group|issue_comment")


class Policy(NamedTuple):
    """The keys of the `[policy]` table and their defaults. docs/bot.md explains each key."""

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
    rerun_delay: int = 15
    group_size: int = 5
    most_new: int = 10
    release_days: int = 14
    release_passes: int = 150
    release_most_passes: int = 1000
    release_confidence: float = 0.999
    release_ordinary: int = 20
    idle_days: int = 30


def parse_policy(table: object) -> Policy:
    """Return the policy that a `[policy]` table sets. A bad key or value raises `InputError`."""
    if not isinstance(table, Mapping):
        raise InputError("policy must be a table; start it with [policy]")
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower()
        if name not in Policy._fields:
            raise InputError(f"[policy]: {unknown_word_error('key', key, Policy._fields)}")
        values[name] = _parse_value(name, value)
    return Policy(**values)


def why_not_trunk(policy: Policy, repository: str, branch: str, event: str) -> str | None:
    """Return the reason why a run does not belong to trunk, or None if it does.

    The reason is worded to follow a count in a message, as in "3 runs on other branches".
    """
    if _PULL_REQUEST_EVENT.search(event):
        return "of pull requests"
    if repository and policy.repository:
        name = repository_name(repository)
        if name != repository_name(policy.repository):
            return f"of the repository {name}"
    if not branch:
        return "with no known branch"
    return None if branch in policy.branches else "on other branches"


def repository_name(url: str) -> str:
    """Return a repository's `owner/name` in lower case, given that name or any form of its URL.

    For example, "git@github.com:Acme/Shop.git" gives "acme/shop".
    """
    path = re.sub(r"^(\w+://[^/]*/|[^/]*:)", "", url.strip())
    return path.strip("/").removesuffix(".git").lower()


def _parse_value(name: str, value: Any) -> object:
    """Check and convert the value of one key. The type of the key's default says what is valid."""
    default = Policy._field_defaults[name]
    if isinstance(default, tuple):
        items = [value] if isinstance(value, str) else value
        if isinstance(items, list) and items and all(isinstance(item, str) for item in items):
            return tuple(item.strip() for item in items)
        expected = 'a list of names, such as ["main"]'
    elif isinstance(default, str):
        if isinstance(value, str):
            return value.strip()
        expected = 'text, such as "acme/shop"'
    elif isinstance(default, float):
        if type(value) in (int, float) and 0 <= value < 1:
            return float(value)
        expected = f"a share from 0 to below 1, such as {default}"
    else:
        minimum = 0 if name in _MAY_BE_ZERO else 1
        maximum = _MAX_DELAY_SECONDS if name == "rerun_delay" else _MAX_WHOLE_NUMBER
        if type(value) is int and minimum <= value <= maximum:
            return value
        expected = f"a whole number from {minimum} to {maximum:,}"
    raise InputError(f"[policy]: {name} must be {expected}, not {value!r}")
