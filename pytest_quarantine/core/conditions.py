"""Parse and check the `platforms` and `versions` fields, which limit where a rule applies.

A run has a set of tags, such as `linux`, `py3.12` and `gpu`. A platform is one tag, or several tags
joined by `+`, as in `linux+gpu`. A rule applies to a run that has all the tags of at least one of
the rule's platforms.

The `versions` field lists requirements such as `numpy>=2.1`. A rule applies only if the installed
packages satisfy all of them. Few rules have this field, so `packaging` is imported on first use.

`rules` calls the parsers, and `matching` calls the checks for the current run. The commands and the
bot's policy also apply the checks to recorded runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from re import fullmatch, sub

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.values import is_true

# Each key is another spelling of the tag that is its value.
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

# Such a function takes a package's name and returns its version, or None if it is not installed.
VersionLookup = Callable[[str], str | None]


def built_in_tags(names: Iterable[str], is_ci: bool) -> set[str]:
    """Return the tags that a run has without any configuration.

    `names` are the names of the operating system, processor and interpreter as Python reports them,
    such as "Darwin" and "AMD64". A character that is not allowed in a tag becomes a dash.
    """
    tags = {"ci"} if is_ci else set()
    for name in filter(None, names):
        tags.add(parse_tag("".join(char if _is_tag_character(char) else "-" for char in name)))
    return tags


def is_built_in_tag(name: str) -> bool:
    """Return whether this is a well-known tag that the plugin sets itself on some machines."""
    return name in BUILT_IN_TAGS or fullmatch(r"py3\.\d+", name) is not None


def tags_from_variables(bindings: Iterable[str], environ: Mapping[str, str]) -> set[str]:
    """Return the tag of each `TAG=VARIABLE` binding whose variable is true in `environ`."""
    pairs = (binding.split("=") for binding in bindings)
    return {tag for tag, variable in pairs if is_true(environ.get(variable))}


def parse_tag(text: str) -> str:
    """Return a tag in its standard spelling, such as "macos" for "Darwin", or raise InputError."""
    name = text.strip().lower()
    if not name or not all(map(_is_tag_character, name)):
        raise InputError(
            f'"{text}" is not a platform; write tags such as linux, '
            "joined by + where both must hold and by commas where either will do"
        )
    return TAG_ALIASES.get(name, name)


def parse_platform(text: str) -> str:
    """Return a platform with each tag once and in its standard spelling, or raise InputError."""
    parts = text.split("+")
    if not all(part.strip() for part in parts):
        # For a text such as "linux+", the error should quote the whole text and not an empty tag.
        parts = [text]
    return "+".join(dict.fromkeys(map(parse_tag, parts)))


def narrow_platforms(platforms: tuple[str, ...], limit: str) -> tuple[str, ...]:
    """Return a rule's platforms with the platform `limit` added as a further condition.

    For example, `("linux", "macos")` and the limit `gpu` give `("gpu+linux", "gpu+macos")`.
    """
    if not platforms:
        return (parse_platform(limit),)
    return tuple(parse_platform(f"{limit}+{platform}") for platform in platforms)


def platforms_hold(platforms: tuple[str, ...], tags: frozenset[str]) -> bool:
    """Return whether a run with these tags is on one of the platforms, or none are given."""
    return not platforms or any(tags.issuperset(platform.split("+")) for platform in platforms)


def parse_requirement(text: str) -> str:
    """Return `text` if it is a package name with an optional version range, or raise InputError."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        parsed = None
    # A bare version such as "2.1" is a valid package name, but is almost certainly a mistake.
    if parsed is None or parsed.url or parsed.marker or parsed.extras or text[0].isdigit():
        raise InputError(
            f'"{text}" is not a package with a version range, such as "numpy>=2.1,<2.2"'
        )
    return text


def package_of(text: str) -> str:
    """Return the package name in a requirement, such as "numpy" for "numpy>=2.1"."""
    from packaging.requirements import Requirement

    return Requirement(text).name


def versions_hold(requirements: tuple[str, ...], installed: VersionLookup) -> bool:
    """Return whether every required package is installed in a version within its range."""
    return all(_is_satisfied(requirement, installed) for requirement in requirements)


def version_lookup(packages: Mapping[str, str]) -> VersionLookup:
    """Return a function that looks up versions in a run record's table of installed packages."""
    return lambda name: packages.get(normalize_package_name(name))


def normalize_package_name(package: str) -> str:
    """Return a name in the form in which PyPI compares names, such as "foo-bar" for "Foo_Bar"."""
    return sub(r"[-_.]+", "-", package).lower()


def requirement_from_change(package: str, before: str | None, after: str) -> str | None:
    """Return a requirement that the version `after` satisfies and the version `before` does not.

    This gives the `versions` field for a test that broke when a package changed. An upgrade to 2.1
    gives `>=2.1`, as does a first installation, and a downgrade to 2.1 gives `<=2.1`. The result is
    None if the name or a version is invalid.
    """
    from packaging.version import InvalidVersion, Version

    try:
        old = Version(before) if before else None
        new = Version(after)
        if old is not None and old.public == new.public:
            # Only a local suffix such as `+cpu` changed, and a range cannot contain such a suffix.
            return parse_requirement(f"{package}=={new}")
        comparison = "<=" if old is not None and new < old else ">="
        return parse_requirement(f"{package}{comparison}{new.public}")
    except (InvalidVersion, InputError):
        return None


def _is_tag_character(character: str) -> bool:
    return character.isalnum() or character in "_.-"


def _is_satisfied(requirement: str, installed: VersionLookup) -> bool:
    from packaging.requirements import Requirement
    from packaging.version import InvalidVersion

    parsed = Requirement(requirement)
    version = installed(parsed.name)
    try:
        return version is not None and parsed.specifier.contains(version, prereleases=True)
    except InvalidVersion:
        return False
