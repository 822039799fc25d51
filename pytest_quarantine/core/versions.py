"""The `versions` field: requirement strings, held against what is installed."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from pytest_quarantine.core.errors import InputError

# Returns the installed version of a package, or None.
Installed = Callable[[str], str | None]


def requirement(text: str) -> str:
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


def hold(requirements: tuple[str, ...], installed: Installed) -> bool:
    return all(_holds(text, installed) for text in requirements)


def _holds(text: str, installed: Installed) -> bool:
    from packaging.requirements import Requirement
    from packaging.version import InvalidVersion

    parsed = Requirement(text)
    version = installed(parsed.name)
    try:
        return version is not None and parsed.specifier.contains(version, prereleases=True)
    except InvalidVersion:
        return False


def looking_in(packages: Mapping[str, str]) -> Installed:
    """Look versions up in a record's table of packages."""
    return lambda name: packages.get(normal_name(name))


def normal_name(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def from_here_on(package: str, before: str | None, after: str) -> str | None:
    """Return a requirement that holds for `after` and what lies beyond it, but not for `before`."""
    from packaging.version import InvalidVersion, Version

    try:
        old, new = Version(before) if before else None, Version(after)
        if old is not None and old.public == new.public:
            return requirement(f"{package}=={new}")
        return requirement(f"{package}{'<=' if old and new < old else '>='}{new.public}")
    except (InvalidVersion, InputError):
        return None
