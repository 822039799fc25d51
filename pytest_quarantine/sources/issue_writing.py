"""Write a rule as the text that `issue_text` reads: an issue, or a file in a directory of rules."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping
from typing import Any

from pytest_quarantine.core import markdown, rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.sources import issue_text
from pytest_quarantine.sources.listing import Listing

# Gitea cuts a title at 255 bytes, without a word.
_LONGEST_TITLE = 240
_LONGEST_NAME = 100
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d|readme|thumbs|desktop|__pycache__)(\.|$)", re.I
)
# In a code span these mention nobody, link nothing and keep their asterisks.
_LITERAL = ("test", "params", "versions", "error")


def field_line(name: str, value: Any) -> str:
    if isinstance(value, bool):
        value = "yes" if value else "no"
    text = ", ".join(value) if isinstance(value, list | tuple) else str(value)
    text = text if name in _LITERAL else " ".join(text.replace("<!--", "< !--").split())
    return f"{name.capitalize()}: " + (f"`{text}`" if name in _LITERAL else text)


def with_fields(text: str, changes: Mapping[str, Any]) -> str:
    """Return `text` with these fields set, or removed where None, and all else as it was."""
    visible = set(markdown.outside_code(text))
    kept = [
        line
        for line in text.splitlines()
        if line not in visible or issue_text.field_of(line)[0] not in changes
    ]
    added = [field_line(name, value) for name, value in changes.items() if value is not None]
    return "\n".join([*added, *kept]).strip("\n") + "\n"


def as_issue(rule: Rule) -> tuple[str, str]:
    """Return a title and a body."""
    fields = {"managed": False, **rules.to_fields(rule)}
    title = f"DISABLED {rule.test}"
    if len(title.encode()) <= _LONGEST_TITLE:
        del fields["test"]
    else:
        title = title.encode()[:_LONGEST_TITLE].decode(errors="ignore") + "..."
    body = "\n".join(field_line(name, fields[name]) for name in rules.FIELDS if name in fields)
    body += (
        "\n\nWhile this issue is open, the test is quarantined. Close it to re-enable the test.\n"
    )
    check_issue(title, body, rule)
    return title, body


def check_issue(title: str, body: str, rule: Rule) -> None:
    """Refuse a text that would be read as another rule than was meant."""
    listing = Listing("", None)
    issue_text.add_issue(listing, "", title, body, None)
    if not any(
        rules.scope(each) == rules.scope(rule) and each.action == rule.action
        for each in listing.rules
    ):
        raise InputError(f"the rule for {rule.test} cannot be written as an issue's field lines")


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
