"""Whose a test file is: by its `# Owner(s):` line, or else by CODEOWNERS."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from pytest_quarantine.core import selectors
from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.formats import reading
from pytest_quarantine.system import files

# In the order in which the forges look.
_PLACES = (".github", ".", "docs", ".gitlab", ".gitea")
_OWNER_LINE = re.compile(r"^#\s*Owner\(s\):(.*)", re.MULTILINE | re.IGNORECASE)
_SECTION = re.compile(r"\^?\[[^\]]*\](?:\[\d+\])?(?=\s|$)(.*)")
_MOST_BYTES = 3 << 20
_MOST_OWNERS = 10


class Owners:
    def __init__(self, rootdir: Path) -> None:
        self._rootdir = rootdir.resolve()
        self._top = files.repository_root(self._rootdir)

    def of(self, test: str) -> str | None:
        try:
            path = (self._rootdir / file_of(test)).resolve()
            parts = path.relative_to(self._top).parts
        except (OSError, ValueError):
            return None
        names = _named_in(_text(path)) or self._by_codeowners(parts)
        return ", ".join(list(dict.fromkeys(names))[:_MOST_OWNERS]) or None

    def _by_codeowners(self, parts: tuple[str, ...]) -> list[str]:
        place, lines = self._codeowners
        # The last line that fits wins; on GitLab, in each section.
        sections: list[list[str]] = [[]]
        default: list[str] = []
        for line in lines:
            if heading := _SECTION.match(line):
                sections.append([])
                default = heading[1].split()
                continue
            pattern, *names = re.split(r"(?<!\\)\s+", line)
            if _fits(pattern.replace("\\ ", " "), parts):
                sections[-1] = names or default
            elif (place == ".gitea" or ".*" in pattern) and _fits_as_regex(pattern, parts):
                sections[-1] = [*sections[-1], *names]
        return [name for names in sections for name in names if "@" in name]

    @functools.cached_property
    def _codeowners(self) -> tuple[str, list[str]]:
        for place in _PLACES:
            if text := _text(self._top / place / "CODEOWNERS"):
                lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
                return place, list(filter(None, lines))
        return "", []


def _text(path: Path) -> str:
    try:
        is_fit = path.is_file() and path.stat().st_size <= _MOST_BYTES
        return reading.decode(path.read_bytes()) if is_fit else ""
    except (OSError, SourceError):
        return ""


def _named_in(source: str) -> list[str]:
    found = _OWNER_LINE.search(source)
    names = (each.strip(" \t\"'[]") for each in found[1].split(",")) if found else ()
    return [name[:100] for name in names if name and name != "module: unknown"]


def _fits(pattern: str, parts: tuple[str, ...]) -> bool:
    """As in .gitignore, but that `docs/*` does not reach into folders below."""
    pieces = pattern.strip("/").split("/")
    if "/" not in pattern.rstrip("/"):
        pieces.insert(0, "**")
    if pattern.endswith("/"):
        pieces += ["*", "**"]
    elif pieces[-1] != "*":
        pieces.append("**")
    # How many parts of the path the pieces so far may have used up.
    reached = {0}
    for piece in filter(None, pieces):
        if piece == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            glob = piece.replace("?", "*")
            reached = {
                n + 1
                for n in reached
                if n < len(parts) and selectors.wildcard_matches(glob, parts[n])
            }
    return len(parts) in reached


def _fits_as_regex(pattern: str, parts: tuple[str, ...]) -> bool:
    """Gitea's patterns are regular expressions, and every line that fits counts."""
    try:
        fits = re.fullmatch(pattern.removeprefix("!").replace("\\\\", "\\"), "/".join(parts))
    except re.error:
        return False
    return bool(fits) != pattern.startswith("!")
