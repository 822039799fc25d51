"""Read a plain-text list, which has one selector on each line.

A comment after an entry is that entry's reason. Otherwise the comment lines above its group of
entries are the reason. An issue's URL in the reason becomes the rule's `issue`.
"""

from __future__ import annotations

import re

from pytest_quarantine.formats import base
from pytest_quarantine.formats.base import MAX_RULES, ParsedList, check_count

_COMMENT_START = re.compile(r"\s#")
_COMMENTED_OUT_TEST = re.compile(r"\S+\.py::")
_ISSUE_URL = re.compile(r"https?://[^\s()<>]+/issues/\d+")


def read(text: str, parsed: ParsedList) -> None:
    """Add a rule to `parsed` for each line that is neither blank nor a comment."""
    parsed.is_plain_text = True
    lines = [line.strip() for line in text.split("\n")]
    if len(lines) > MAX_RULES:
        check_count(sum(1 for line in lines if line and line[0] != "#"))
    comments: list[str] = []
    # This is None until the group's first entry. It then holds the group's reason and issue.
    group: tuple[str, str] | None = None
    for number, line in enumerate(lines, 1):
        if not line:
            comments, group = [], None
        elif line[0] == "#":
            comment = line.lstrip("#").strip()
            if not _COMMENTED_OUT_TEST.match(comment):
                if group is not None:
                    # A comment below an entry starts a new group.
                    comments, group = [], None
                comments.append(comment)
        else:
            if group is None:
                group = _reason_and_issue(" ".join(filter(None, comments)))
            test, own_comment = _split_comment(line) if "#" in line else (line, "")
            reason, issue = _reason_and_issue(own_comment) if own_comment else group
            base.add_or_defer_entry(parsed, f"line {number}", test, (), reason, issue)


def _split_comment(line: str) -> tuple[str, str]:
    """Split a line into its selector and its comment. A `#` inside brackets is part of the id."""
    for mark in _COMMENT_START.finditer(line):
        test = line[: mark.start()].rstrip()
        if test.count("[") <= test.count("]") or test.endswith(("]", "]@regexp")):
            return test, line[mark.end() :].strip()
    return line, ""


def _reason_and_issue(comment: str) -> tuple[str, str]:
    """Return the reason and the issue's URL in a comment. A URL alone is not also a reason."""
    url = _ISSUE_URL.search(comment)
    if url is None:
        return comment, ""
    return ("" if url[0] == comment else comment), url[0]
