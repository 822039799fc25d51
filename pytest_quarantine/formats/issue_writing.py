"""Write the title and the body of an issue for a group of rules, and edit them later.

The bot and `trackers.issue_editor` call this module. Each text is read back with `issue_body`
before it is returned, so that we never send an issue that would mean something else.
"""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import FIELDS, Rule
from pytest_quarantine.formats import issue_body
from pytest_quarantine.formats.base import ParsedList

# GitHub allows 65,536 characters in a body, which is the least of the three forges. We stop adding
# tests at this many bytes, so that there is room for a longer error or a person's note.
_FULL_BODY_BYTES = 60_000
# Gitea silently cuts a title off at 255 bytes.
_MAX_TITLE_BYTES = 220
# In a title, these characters would mention someone or link to something.
_SPECIAL_IN_TITLE = re.compile(r"[@#!$%&~^`<>]|GH-\d|://", re.IGNORECASE)
_HOW_TO_ENABLE_ONE = (
    "While this issue is open, the test is quarantined. Close it to re-enable the test."
)
_HOW_TO_ENABLE_SEVERAL = (
    "While this issue is open, the tests above are quarantined. Delete a test's line to re-enable "
    "that test, or close the issue to re-enable them all."
)


def as_issue(group: Sequence[Rule], introduction: str = "") -> tuple[str, str]:
    """Return the title and body of an issue for rules that differ only in their test.

    The bot passes its evidence as `introduction`, which goes above the field lines.
    """
    rule = group[0]
    fields = _fields_of(group)
    title = _title_for(group)
    if title == f"DISABLED {rule.test}":
        del fields["test"]
    if introduction and rule.managed:
        # An issue is managed by default, and the bot's introduction says how to change that.
        del fields["managed"]
    lines = issue_body.with_fields("", {name: fields.get(name) for name in FIELDS}).strip()
    paragraphs = (introduction, lines) if introduction else (lines, _how_to_enable(group))
    body = "\n\n".join(filter(None, paragraphs)) + "\n"
    _check_reads_back(title, body, group)
    return title, body


def changed(title: str, body: str, old: Sequence[Rule], new: Sequence[Rule]) -> tuple[str, str]:
    """Return an issue's title and body, with only those lines edited in which `new` differs.

    A title that we wrote follows the tests. A title that a person has chosen stays.
    """
    before, after = _fields_of(old), _fields_of(new)
    changes = {name: after.get(name) for name in FIELDS if before.get(name) != after.get(name)}
    if "test" in changes:
        # A mistyped test gives no rule. Its line stays, so that its author can still correct it.
        mistyped = Counter(issue_body.parse(body).tests) - Counter(before["test"])
        changes["test"] = [*after["test"], *mistyped.elements()]
        if title == _title_for(old):
            title = _title_for(new)
    body = issue_body.with_fields(body, changes)
    body = body.replace(_how_to_enable(old), _how_to_enable(new))
    _check_reads_back(title, body, new, old[0].action)
    return title, body


def room_for(body: str, more: Sequence[Rule]) -> int:
    """Return how many of these rules, counted from the first, can add their test to a body."""
    size = _size(body)
    for count, rule in enumerate(more):
        size += _size(f"- {issue_body.field_line('test', rule.test)}\r\n")
        if size > _FULL_BODY_BYTES:
            return count
    return len(more)


def split_to_fit(group: Sequence[Rule]) -> Iterator[Sequence[Rule]]:
    """Split a group into parts that each fit into the body of a new issue."""
    _, body_of_one = as_issue(group[:1])
    while group:
        count = max(room_for(body_of_one, group), 1)
        yield group[:count]
        group = group[count:]


def _how_to_enable(group: Sequence[Rule]) -> str:
    return _HOW_TO_ENABLE_SEVERAL if len(group) > 1 else _HOW_TO_ENABLE_ONE


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def text_for_title(text: str) -> str:
    """Return text in a form that fits into a title, and mentions nobody there."""
    plain = _SPECIAL_IN_TITLE.sub("_", text).encode(errors="replace")
    if len(plain) > _MAX_TITLE_BYTES:
        plain = plain[:_MAX_TITLE_BYTES] + b"..."
    return plain.decode(errors="ignore")


def _title_for(group: Sequence[Rule]) -> str:
    title = f"DISABLED {text_for_title(group[0].test)}"
    return f"{title} and {len(group) - 1} more" if len(group) > 1 else title


def _fields_of(group: Sequence[Rule]) -> dict[str, Any]:
    """Return the fields that an issue's body holds for these rules."""
    tests = [rule.test for rule in group]
    return {"managed": False, **rules.to_fields(group[0]), "issue": None, "test": tests}


def _check_reads_back(
    title: str, body: str, wanted: Sequence[Rule], default_action: str | None = None
) -> None:
    """Raise InputError unless reading this issue would give the wanted rules."""
    parsed = ParsedList("", None)
    issue_body.add_issue(parsed, "", title, body, None)
    found = Counter(_effect(rules.with_default(rule, default_action)) for rule in parsed.rules)
    if found != Counter(map(_effect, wanted)):
        missing = next((rule for rule in wanted if _effect(rule) not in found), None)
        subject = f"the rule for {missing.test}" if missing else "the list of tests"
        raise InputError(f"{subject} cannot be written as field lines there")


def _effect(rule: Rule) -> Rule:
    """Return a rule without the fields that only describe it, whose white space may change."""
    return dataclasses.replace(rule, reason=None, issue=None, owner=None)
