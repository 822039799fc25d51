"""Plain text: one selector a line, with comments as reasons."""

from __future__ import annotations

import re

from pytest_quarantine.formats import base
from pytest_quarantine.formats.base import MAX_RULES, ParsedList, check_count

_COMMENT = re.compile(r"\s#")
_COMMENTED_OUT = re.compile(r"\S+\.py::")
_ISSUE = re.compile(r"https?://[^\s()<>]+/issues/\d+")


def read(text: str, listing: ParsedList) -> None:
    listing.plain = True
    lines = [line.strip() for line in text.split("\n")]
    if len(lines) > MAX_RULES:
        check_count(sum(1 for line in lines if line and line[0] != "#"))
    comments: list[str] = []
    # The comments above the current group of entries, once the group has begun.
    heading: str | None = None
    for number, line in enumerate(lines, 1):
        if not line:
            comments, heading = [], None
        elif line[0] == "#":
            comment = line.lstrip("#").strip()
            if not _COMMENTED_OUT.match(comment):
                if heading is not None:
                    comments, heading = [], None
                comments.append(comment)
        else:
            if heading is None:
                heading = " ".join(filter(None, comments))
            test, own = _split(line)
            reason = own or heading
            issue = _ISSUE.search(reason)
            fields = {"test": test, "reason": reason, "issue": issue and issue[0]}
            if issue and issue[0] == reason:
                del fields["reason"]
            base.add_entry(listing, f"line {number}", fields)


def _split(line: str) -> tuple[str, str]:
    """Split an entry from its comment. A `#` between a test's brackets is part of its id."""
    for mark in _COMMENT.finditer(line):
        test = line[: mark.start()].rstrip()
        if test.count("[") <= test.count("]") or test.endswith(("]", "]@regexp")):
            return test, line[mark.end() :].strip()
    return line, ""
