"""Claimed fixes: which issues a text would close, and whether a rule's issue is one of them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pytest_quarantine.core.words import Word


class Forge(Word):
    GITHUB = "github"
    GITLAB = "gitlab"
    GITEA = "gitea"


class Reference(NamedTuple):
    # A number, or the whole text where the tracker has other keys, such as SHOP-12.
    key: str
    # In lower case; empty if it was not said.
    repository: str = ""

    def __str__(self) -> str:
        return f"{self.repository}#{self.key}" if self.key.isdigit() else self.key


_PATH = r"[\w.-]+(?:/[\w.-]+)"
_SHORT = re.compile(rf"(?:({_PATH}*)?#|GH-)?0*(\d+)", re.IGNORECASE)
_URL = re.compile(
    rf"https?://[^/\s]+/(?:repos/)?({_PATH}+?)(?:/-)?/(?:issues|work_items)/(\d+)\b\S*"
)

_ANY_URL = r"https?://[^\s/]+/[\w./-]+/(?:issues|work_items)/\d+"
_NINE = r"close[sd]?|fix(?:e[sd])?|resolve[sd]?"
_GITLAB_REFERENCE = rf"(?:(?:{_PATH}*)?#\d+|{_ANY_URL})\b"
_CLOSING = {
    Forge.GITHUB: re.compile(
        rf"\b(?:{_NINE})(?::[ \t]*|[ \t]+)((?:{_PATH})?#\d+|GH-\d+|{_ANY_URL})\b", re.I
    ),
    Forge.GITEA: re.compile(
        rf"(?<![^\s(\[])(?:{_NINE}):? ((?:{_PATH})?#\d+|{_ANY_URL})"
        r"(?=[\s)\]'\"]|[:;,.?!](?:\s|$)|$)",
        re.I,
    ),
    # Here only the first letter may be a capital, and one keyword covers a list.
    Forge.GITLAB: re.compile(
        r"\b(?:[Cc]los(?:e[sd]?|ing)|[Ff]ix(?:e[sd]|ing)?|[Rr]esolv(?:e[sd]?|ing)"
        r"|[Ii]mplement(?:s|ed|ing)?):? +"
        rf"((?:(?:issues? +)?{_GITLAB_REFERENCE}(?: *,? +and +| *,? *))+)"
    ),
}
_CODE_SPAN = re.compile(r"(`+)[^`\n].*?\1")


def parse(text: str) -> Reference:
    """Read `12`, `#12`, `owner/repo#12` or an issue's URL."""
    text = text.strip()
    if found := _SHORT.fullmatch(text) or _URL.fullmatch(text):
        return Reference(found[2], (found[1] or "").lower())
    return Reference(text.lower())


def closed_by(lines: Iterable[str], forge: Forge, repository: str) -> Iterator[Reference]:
    """Yield the issues that these lines, written in `repository`, say are fixed."""
    home = repository.lower()
    for line in lines:
        for closing in _CLOSING[forge].finditer(line):
            for word in re.findall(rf"{_ANY_URL}|[\w./-]*#\d+|GH-\d+", closing[1], re.IGNORECASE):
                key, named = parse(word)
                if named and "/" not in named:  # GitLab's `project#12`, in the same group.
                    named = f"{home.rpartition('/')[0]}/{named}"
                yield Reference(key, named or home)


def without_code_spans(line: str) -> str:
    return _CODE_SPAN.sub("`", line)


class Claims(NamedTuple):
    """The issues that this run is to prove fixed."""

    references: tuple[Reference, ...] = ()
    # The repository under test, which a bare `#12` in a rule is about; empty if unknown.
    home: str = ""

    @classmethod
    def from_data(cls, data: list[Any]) -> Claims:
        return cls(tuple(Reference(*each) for each in data[0]), data[1])

    def cover(self, issue: str | None) -> bool:
        if not issue or not self.references:
            return False
        key, repository = parse(issue)
        repository = repository or self.home.lower()
        return any(
            claim.key == key
            and (claim.repository == repository or "" in (claim.repository, repository))
            for claim in self.references
        )
