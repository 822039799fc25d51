"""Platform tags: their spellings, and whether a rule's platforms hold for a run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.words import is_true

ALIASES = {
    "mac": "macos",
    "darwin": "macos",
    "win": "windows",
    "win32": "windows",
    "amd64": "x86_64",
    "aarch64": "arm64",
}
SYSTEMS = frozenset({"linux", "macos", "windows"})
BUILT_IN = SYSTEMS | {"x86_64", "arm64", "cpython", "pypy", "ci"}


# These are set by CI systems that do not always set `CI`.
_CI_VARIABLES = ("GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "JENKINS_URL", "CIRCLECI", "TF_BUILD")


def in_known_ci(environ: Mapping[str, str]) -> bool:
    return any(map(environ.get, _CI_VARIABLES))


def built_in(names: Iterable[str], environ: Mapping[str, str]) -> set[str]:
    """Return the tags of a process whose system, processor and Python go by these names."""
    spelt = ("".join(each if _is_tag_character(each) else "-" for each in name) for name in names)
    is_ci = is_true(environ.get("CI")) or in_known_ci(environ)
    return {*map(tag, filter(None, spelt)), *["ci"] * is_ci}


def _is_tag_character(character: str) -> bool:
    return character.isalnum() or character in "_.-"


def tag(text: str) -> str:
    """Return the one spelling of a tag."""
    name = text.strip().lower()
    if not name or not all(map(_is_tag_character, name)):
        raise InputError(
            f'"{text}" is not a platform; write tags such as linux, '
            "joined by + where both must hold and by commas where either will do"
        )
    return ALIASES.get(name, name)


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or re.fullmatch(r"py3\.\d+", name) is not None


def platform(text: str) -> str:
    """Return the one spelling of `a` or `a+b`."""
    parts = text.split("+")
    if not all(part.strip() for part in parts):
        parts = [text]
    return "+".join(dict.fromkeys(map(tag, parts)))


def narrowed(platforms: tuple[str, ...], limit: str) -> tuple[str, ...]:
    """Return platforms that hold only where both `platforms` and `limit` do."""
    return tuple(platform(f"{limit}+{each}") for each in platforms) or (platform(limit),)


def hold(platforms: tuple[str, ...], tags: frozenset[str]) -> bool:
    return not platforms or any(tags.issuperset(each.split("+")) for each in platforms)


def from_variables(bindings: Iterable[str], environ: Mapping[str, str]) -> set[str]:
    """Return the tags of those `TAG=VARIABLE` bindings whose variable is true."""
    pairs = (binding.split("=") for binding in bindings)
    return {name for name, variable in pairs if is_true(environ.get(variable))}
