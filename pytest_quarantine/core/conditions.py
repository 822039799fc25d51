"""Platform tags: their spellings, and whether a rule's platforms hold for a run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.values import is_true

TAG_ALIASES = {
    "mac": "macos",
    "darwin": "macos",
    "win": "windows",
    "win32": "windows",
    "amd64": "x86_64",
    "aarch64": "arm64",
}
SYSTEMS = frozenset({"linux", "macos", "windows"})
BUILT_IN_TAGS = SYSTEMS | {"x86_64", "arm64", "cpython", "pypy", "ci"}


def built_in_tags(names: Iterable[str], is_ci: bool) -> set[str]:
    """Return the tags of a process whose system, processor and Python go by these names."""
    spelt = ("".join(each if _is_tag_character(each) else "-" for each in name) for name in names)
    return {*map(parse_tag, filter(None, spelt)), *["ci"] * is_ci}


def _is_tag_character(character: str) -> bool:
    return character.isalnum() or character in "_.-"


def parse_tag(text: str) -> str:
    """Return the one spelling of a tag."""
    name = text.strip().lower()
    if not name or not all(map(_is_tag_character, name)):
        raise InputError(
            f'"{text}" is not a platform; write tags such as linux, '
            "joined by + where both must hold and by commas where either will do"
        )
    return TAG_ALIASES.get(name, name)


def is_built_in_tag(name: str) -> bool:
    return name in BUILT_IN_TAGS or re.fullmatch(r"py3\.\d+", name) is not None


def parse_platform(text: str) -> str:
    """Return the one spelling of `a` or `a+b`."""
    parts = text.split("+")
    if not all(part.strip() for part in parts):
        parts = [text]
    return "+".join(dict.fromkeys(map(parse_tag, parts)))


def narrow_platforms(platforms: tuple[str, ...], limit: str) -> tuple[str, ...]:
    """Return platforms that hold only where both `platforms` and `limit` do."""
    return tuple(parse_platform(f"{limit}+{each}") for each in platforms) or (
        parse_platform(limit),
    )


def platforms_hold(platforms: tuple[str, ...], tags: frozenset[str]) -> bool:
    return not platforms or any(tags.issuperset(each.split("+")) for each in platforms)


def tags_from_variables(bindings: Iterable[str], environ: Mapping[str, str]) -> set[str]:
    """Return the tags of those `TAG=VARIABLE` bindings whose variable is true."""
    pairs = (binding.split("=") for binding in bindings)
    return {name for name, variable in pairs if is_true(environ.get(variable))}


# FORMER MODULE: The `versions` field: requirement strings, held against what is installed.


# Returns the installed version of a package, or None.
VersionLookup = Callable[[str], str | None]


def parse_requirement(text: str) -> str:
    """Return `text` if it is a package name with, at most, a version range."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        parsed = None
    if parsed is None or parsed.url or parsed.marker or parsed.extras or text[0].isdigit():
        raise InputError(
            f'"{text}" is not a package with a version range, such as "numpy>=2.1,<2.2"'
        )
    return text


def package_of(text: str) -> str:
    from packaging.requirements import Requirement

    return Requirement(text).name


def versions_hold(requirements: tuple[str, ...], installed: VersionLookup) -> bool:
    return all(_version_holds(text, installed) for text in requirements)


def _version_holds(text: str, installed: VersionLookup) -> bool:
    from packaging.requirements import Requirement
    from packaging.version import InvalidVersion

    parsed = Requirement(text)
    version = installed(parsed.name)
    try:
        return version is not None and parsed.specifier.contains(version, prereleases=True)
    except InvalidVersion:
        return False


def version_lookup(packages: Mapping[str, str]) -> VersionLookup:
    """Look versions up in a record's table of packages."""
    return lambda name: packages.get(normalize_package_name(name))


def normalize_package_name(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def requirement_from_change(package: str, before: str | None, after: str) -> str | None:
    """Return a requirement that holds for `after` and what lies beyond it, but not for `before`."""
    from packaging.version import InvalidVersion, Version

    try:
        old, new = Version(before) if before else None, Version(after)
        if old is not None and old.public == new.public:
            return parse_requirement(f"{package}=={new}")
        return parse_requirement(f"{package}{'<=' if old and new < old else '>='}{new.public}")
    except (InvalidVersion, InputError):
        return None
