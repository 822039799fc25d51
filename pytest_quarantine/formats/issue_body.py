"""The `Field: value` lines of an issue's body, or of a file in a directory of rules."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError, closest_match
from pytest_quarantine.core.markdown import code
from pytest_quarantine.core.rules import FIELDS, Rule
from pytest_quarantine.formats import base, markdown
from pytest_quarantine.formats.base import ParsedList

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


class IssueBody(NamedTuple):
    tests: list[str]
    fields: dict[str, Any]
    # All that is not a field.
    prose: str


def add_issue(listing: ParsedList, place: str, title: str, text: str, url: object) -> None:
    """Add the rules of an issue, if its title starts with DISABLED."""
    if not (disabled := TITLE.match(title)):
        return
    try:
        body = parse(text)
    except InputError as error:
        base.drop_entry(listing, place, str(error))
        return
    for test in body.tests or [_unquoted(disabled[1])]:
        base.add_entry(listing, place, {"managed": True, **body.fields, "issue": url, "test": test})


def parse(text: str) -> IssueBody:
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
    return IssueBody(tests, fields, " ".join(prose))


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
        if (
            guess := "expires"
            if name.startswith("expir")
            else closest_match(name, FIELDS, cutoff=0.8)
        ):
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


# FORMER MODULE: Write a rule as the text that `issue_text` reads: an issue, or a file in a directory of rules.


# Gitea cuts a title at 255 bytes, without a word.
_LONGEST_TITLE = 220
_LONGEST_NAME = 100
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d|readme|thumbs|desktop|__pycache__)(\.|$)", re.I
)
# In a title these would mention someone or link to something.
_LIVE = re.compile(r"[@#!$%&~^`<>]|GH-\d|://", re.IGNORECASE)
_CLOSE_TO_ENABLE = (
    "While this issue is open, the test is quarantined. Close it to re-enable the test."
)
# In a code span these mention nobody, link nothing and keep their asterisks.
_LITERAL = ("test", "params", "versions", "error")


def field_line(name: str, value: Any) -> str:
    if isinstance(value, bool):
        value = "yes" if value else "no"
    text = ", ".join(value) if isinstance(value, list | tuple) else str(value)
    text = text if name in _LITERAL else " ".join(text.replace("<!--", "< !--").split())
    return f"{name.capitalize()}: " + (code(text) if name in _LITERAL else text)


def with_fields(text: str, changes: Mapping[str, Any]) -> str:
    """Return `text` with these fields set, or removed where None, and all else as it was."""
    lines = [[line] for line in markdown.lines_of(text)]
    written = {name: _field_lines(name, value) for name, value in changes.items()}
    last = -1
    for number, line in markdown.numbered_outside_code(text):
        if (name := field_of(line)[0]) and lines[number] == [line]:
            last = number
            if name in changes:
                lines[number] = written.pop(name, [])
    lines.insert(last + 1, [line for added in written.values() for line in added])
    newline = "\r\n" if "\r\n" in text else "\n"
    return newline.join(line for some in lines for line in some).strip(newline) + newline


def _field_lines(name: str, value: Any) -> list[str]:
    values = value if name == "test" and isinstance(value, list) else [value]
    return [field_line(name, each) for each in values if each is not None]


def as_issue(listed: Sequence[Rule], above: str = "") -> tuple[str, str]:
    """Return a title and a body, for rules that differ only in their test."""
    rule = listed[0]
    fields = {"managed": False, **rules.to_fields(rule), "test": [each.test for each in listed]}
    shown = _LIVE.sub("_", rule.test).encode()
    shown = shown if len(shown) <= _LONGEST_TITLE else shown[:_LONGEST_TITLE] + b"..."
    more = f" and {len(listed) - 1} more" * (len(listed) > 1)
    title = f"DISABLED {shown.decode(errors='ignore')}{more}"
    if title == f"DISABLED {rule.test}":
        del fields["test"]
    if above and rule.managed:
        del fields["managed"]
    lines = (each for name in rules.FIELDS for each in _field_lines(name, fields.get(name)))
    parts = (above, "\n".join(lines), "" if above else _CLOSE_TO_ENABLE)
    body = "\n\n".join(filter(None, parts)) + "\n"
    _check(title, body, listed)
    return title, body


def changed(title: str, body: str, old: Sequence[Rule], new: Sequence[Rule]) -> str:
    """Return an issue's body with just those field lines changed that have to be."""
    before, after = (
        {**rules.to_fields(listed[0]), "issue": None, "test": [each.test for each in listed]}
        for listed in (old, new)
    )
    after.setdefault("managed", False)
    before.setdefault("managed", False)
    names = [name for name in rules.FIELDS if before.get(name) != after.get(name)]
    body = with_fields(body, {name: after.get(name) for name in names})
    _check(title, body, new, old[0].action)
    return body


def _check(title: str, body: str, wanted: Sequence[Rule], default: str | None = None) -> None:
    """Refuse a text that would be read as other rules than were meant."""
    listing = ParsedList("", None)
    add_issue(listing, "", title, body, None)
    found = [(rules.scope(each), each.action or default, each.reruns) for each in listing.rules]
    if found != [(rules.scope(each), each.action, each.reruns) for each in wanted]:
        raise InputError(f"the rule for {wanted[0].test} cannot be written as field lines there")


def does_not_count(url: str) -> str:
    return (
        f"{url} was opened, but does not count: its author needs write access, or a place "
        "in trusted_authors, and the right to set its label"
    )


def file_name(test: str, taken: Collection[str]) -> str:
    """Return a name that is valid on Windows, and is none of `taken`, which are in lower case."""
    readable = test.partition("::")[2].replace("::", ".") or test
    name = re.sub(r"[^A-Za-z0-9_.=,+-]+", "_", readable).strip(".")[:_LONGEST_NAME]
    if _RESERVED.match(name):
        name = f"test-{name}"
    stem, salt = name, test
    while name != readable or name.lower() in taken:
        salt = hashlib.sha256(salt.encode(errors="replace")).hexdigest()
        name = readable = f"{stem}-{salt[:8]}"
    return name
