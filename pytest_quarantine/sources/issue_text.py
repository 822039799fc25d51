"""The `Field: value` lines of an issue's body, or of a file in a directory of rules."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pytest_quarantine.core import markdown
from pytest_quarantine.core.errors import InputError, nearest
from pytest_quarantine.core.rules import FIELDS
from pytest_quarantine.sources import entries
from pytest_quarantine.sources.listing import Listing

TITLE = re.compile(r"\s*DISABLED\s+(.*)", re.DOTALL)
# People decorate: `**Platforms:** linux`, `- Platforms: linux`. To miss such a line
# would disable the test everywhere.
_FIELD = re.compile(r"[\s>#*_`+-]*([A-Za-z()]{3,14})[\s*_`]*[:=\uff1a](?:[*_]{1,2}(?=\s|$))?")
_BARE_PLATFORMS = re.compile(r"[\s>#*_`-]{0,12}platforms?\b[\s*_`-]*([\w.+-]+(\s*,.*)?)?", re.I)
_PLATFORMS_HEADING = re.compile(r"#+\s*platform(s|\(s\))?:?", re.I)
# Not "Versions", under which bug report templates ask for the whole environment.
_FIELD_HEADING = re.compile(r"#+\s*(action|error|params|expires|reruns|owner):?", re.I)
_BULLET = re.compile(r"[-*+]\s+([^:]*)")
_TAGS = re.compile(r"(?:[-*+]\s+)?((?<=\s)[^:]*|[`\w.+-]+(?:,\s*[`\w.+-]+)*)")
# GitHub's issue forms write "_No response_" under a heading that was left blank.
_ANSWER = re.compile(r"(?!#|_No response_)(?:[-*+]\s+)?(.*)")
# unittest heads a traceback with `ERROR: test_x (module.Class)`, and people paste that.
_UNITTEST_HEADING = re.compile(r"ERROR: \S+ \([\w.<>]+\)")
_NARROWING = ("action", "error", "expires", "params", "versions")
_PLACEHOLDER = re.compile(r"<[^<>]*>")
_SPELLINGS = {"platform": "platforms", "platform(s)": "platforms"}


class Body(NamedTuple):
    tests: list[str]
    fields: dict[str, Any]
    # All that is not a field.
    prose: str


def add_issue(listing: Listing, place: str, title: str, text: str, url: object) -> None:
    """Add the rules of an issue, if its title starts with DISABLED."""
    if not (disabled := TITLE.match(title)):
        return
    try:
        body = parse(text)
    except InputError as error:
        entries.drop(listing, place, str(error))
        return
    for test in body.tests or [_unquoted(disabled[1])]:
        entries.add(listing, place, {"managed": True, **body.fields, "issue": url, "test": test})


def parse(text: str) -> Body:
    tests: list[str] = []
    fields: dict[str, Any] = {}
    prose: list[str] = []
    # After a `Platforms:` line left blank, or a heading, the values may follow below.
    below: re.Pattern[str] | None = None
    # A field that narrows the rule was left blank on the line before.
    blank: str | None = None
    for line in _headings_as_fields(markdown.outside_code(text)):
        if blank and line.strip() and field_of(line)[0] is None:
            # Its value seems to follow below. Marked blank, it is refused rather than lost.
            fields.setdefault(blank, "")
        blank = None
        if not line.strip() or line is markdown.CODE:
            continue
        if below and (values := below.fullmatch(line.strip())):
            fields["platforms"] = f"{fields.get('platforms', '')},{_unquoted(values[1])}"
            below = _BULLET
            continue
        if _PLATFORMS_HEADING.fullmatch(line.strip()):
            below = _ANSWER
            continue
        name, value = field_of(line)
        below = _TAGS if name == "platforms" and not value and name not in fields else None
        if name and _PLACEHOLDER.fullmatch(value):
            raise InputError(f'"{name.capitalize()}:" still holds the placeholder of a template')
        blank = name if name in _NARROWING and not value else None
        if name is None:
            prose.append(line.strip())
        elif name == "test" and value:
            tests.append(value)
        elif value and fields.setdefault(name, value) != value:
            raise InputError(f'"{name.capitalize()}:" is given twice; keep one line')
    return Body(tests, fields, " ".join(prose))


def _headings_as_fields(lines: Iterable[str]) -> Iterator[str]:
    """Read `### Action` and the answer below it, as GitHub's issue forms write them."""
    name = None
    for line in lines:
        if name and line.strip():
            if line is markdown.CODE:
                yield f"{name}:"
            elif answer := _ANSWER.fullmatch(line.strip()):
                line = f"{name}: {answer[1]}"
            name = None
        if heading := _FIELD_HEADING.fullmatch(line.strip()):
            name = heading[1]
        else:
            yield line


def field_of(line: str) -> tuple[str | None, str]:
    found = _FIELD.match(line)
    if not found:
        if _BARE_PLATFORMS.fullmatch(line.rstrip()):
            raise InputError(f'"{line.strip()}" is not understood; write "Platforms: a, b"')
        return None, ""
    written = found[1].lower()
    name = _SPELLINGS.get(written, written)
    if name not in FIELDS:
        if guess := "expires" if name.startswith("expir") else nearest(name, FIELDS, cutoff=0.8):
            raise InputError(f'unknown field "{found[1]}"; did you mean "{guess.capitalize()}"?')
        return None, ""
    if _UNITTEST_HEADING.fullmatch(line.strip()):
        return None, ""
    value = line[found.end() :]
    if line.lstrip().startswith("**") and "**" not in line[: found.end()].lstrip()[2:]:
        value = value.rstrip().removesuffix("**")
    return name, _unquoted(value)


def _unquoted(value: str) -> str:
    value = value.strip()
    if value.startswith("`") and value.endswith("`"):
        is_list = re.fullmatch(r"`[^`]*`(,\s*`[^`]*`)+", value)
        return value.replace("`", "") if is_list else value.strip("`").strip()
    return value
