"""Write a rule as the text that `issue_text` reads: an issue, or a file in a directory of rules."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pytest_quarantine.core import markdown, rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.sources import issue_text
from pytest_quarantine.sources.listing import Listing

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
    return f"{name.capitalize()}: " + (markdown.code(text) if name in _LITERAL else text)


def with_fields(text: str, changes: Mapping[str, Any]) -> str:
    """Return `text` with these fields set, or removed where None, and all else as it was."""
    lines = [[line] for line in markdown.lines_of(text)]
    written = {name: _field_lines(name, value) for name, value in changes.items()}
    last = -1
    for number, line in markdown.numbered_outside_code(text):
        if (name := issue_text.field_of(line)[0]) and lines[number] == [line]:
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
    listing = Listing("", None)
    issue_text.add_issue(listing, "", title, body, None)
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
