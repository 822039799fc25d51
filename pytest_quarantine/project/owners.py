"""Find out who owns a test, from its file's `# Owner(s):` line or else from CODEOWNERS.

`sync` writes the owners into new rules, and `report` shows them. One reader serves GitHub's,
GitLab's and Gitea's CODEOWNERS files. A library for .gitignore would not do: on GitHub, `docs/*`
does not match nested files and `!` and `[ ]` are not special, and Gitea uses regular expressions.
"""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Iterable
from pathlib import Path

from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.formats import reading
from pytest_quarantine.system import files

# The forges look for CODEOWNERS in these folders. We use the first file that we find.
_CODEOWNERS_FOLDERS = (".github", ".", "docs", ".gitlab", ".gitea")
_OWNER_LINE = re.compile(r"^#\s*Owner\(s\):(.*)", re.MULTILINE | re.IGNORECASE)
# This matches a GitLab section heading, such as `^[Docs][2] @writers`.
_SECTION = re.compile(r"\^?\[[^\]]*\](?:\[\d+\])?(?=\s|$)(.*)")
_MAX_FILE_BYTES = 3 << 20
_MAX_OWNERS = 10


class Owners:
    """Looks up the owners of the tests below one rootdir."""

    def __init__(self, rootdir: Path) -> None:
        self._rootdir = rootdir.resolve()
        self._repository_root = files.repository_root(self._rootdir)

    def of(self, test: str) -> str | None:
        """Return a test's owners, separated by commas, or None if it has none."""
        try:
            path = (self._rootdir / file_of(test)).resolve()
            parts = path.relative_to(self._repository_root).parts
        except (OSError, ValueError):
            return None
        names = _owners_in_header(_read_text(path)) or self._by_codeowners(parts)
        return ", ".join(list(dict.fromkeys(names))[:_MAX_OWNERS]) or None

    def of_all(self, tests: Iterable[str]) -> list[str | None]:
        """Return the owners of each file that has one of these tests."""
        return list(map(self.of, dict.fromkeys(map(file_of, tests))))

    def _by_codeowners(self, parts: tuple[str, ...]) -> list[str]:
        folder, lines = self._codeowners
        # The last matching line wins. On GitLab, each section has a winner of its own.
        sections: list[list[str]] = [[]]
        default_owners: list[str] = []
        for line in lines:
            if heading := _SECTION.match(line):
                sections.append([])
                default_owners = heading[1].split()
                continue
            pattern, *names = re.split(r"(?<!\\)\s+", line)
            if _matches_glob(pattern.replace("\\ ", " "), parts):
                sections[-1] = names or default_owners
            elif (folder == ".gitea" or ".*" in pattern) and _matches_regex(pattern, parts):
                # On Gitea, every matching line adds its owners.
                sections[-1] = [*sections[-1], *names]
        return [name for names in sections for name in names if "@" in name]

    @functools.cached_property
    def _codeowners(self) -> tuple[str, list[str]]:
        """The folder that holds CODEOWNERS, and the file's lines without comments."""
        for folder in _CODEOWNERS_FOLDERS:
            if text := _read_text(self._repository_root / folder / "CODEOWNERS"):
                lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
                return folder, list(filter(None, lines))
        return "", []


def _read_text(path: Path) -> str:
    """Return a file's text, or "" if the file is missing, too large or unreadable."""
    try:
        is_readable = path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES
        return reading.decode(path.read_bytes()) if is_readable else ""
    except (OSError, SourceError):
        return ""


def _owners_in_header(source: str) -> list[str]:
    """Return the names in a line such as `# Owner(s): ["module: nn"]`, as PyTorch writes it."""
    found = _OWNER_LINE.search(source)
    names = (name.strip(" \t\"'[]") for name in found[1].split(",")) if found else ()
    return [name[:100] for name in names if name and name != "module: unknown"]


def _matches_glob(pattern: str, parts: tuple[str, ...]) -> bool:
    """Say whether a pattern of GitHub's or GitLab's kind matches the path with these parts.

    The rules are those of .gitignore, except that `docs/*` matches no nested file, and that only
    `*`, `**` and `?` are special.
    """
    pieces = pattern.strip("/").split("/")
    if "/" not in pattern.rstrip("/"):
        pieces.insert(0, "**")
    if pattern.endswith("/"):
        pieces += ["*", "**"]
    elif pieces[-1] != "*":
        pieces.append("**")
    # This set holds each number of leading path parts that the pieces so far can match.
    matched_counts = {0}
    for piece in filter(None, pieces):
        if piece == "**":
            matched_counts = set(range(min(matched_counts, default=len(parts) + 1), len(parts) + 1))
        else:
            glob = piece.replace("[", "[[]")
            matched_counts = {
                n + 1
                for n in matched_counts
                if n < len(parts) and fnmatch.fnmatchcase(parts[n], glob)
            }
    return len(parts) in matched_counts


def _matches_regex(pattern: str, parts: tuple[str, ...]) -> bool:
    """Say whether a pattern of Gitea's kind matches: a regular expression, which `!` negates."""
    try:
        found = re.fullmatch(pattern.removeprefix("!").replace("\\\\", "\\"), "/".join(parts))
    except re.error:
        return False
    return bool(found) != pattern.startswith("!")
