"""Read a plain-text list, which has one selector on each line.

A comment after an entry is that entry's reason. Otherwise the comment lines above its group of
entries are the reason. An issue's URL in the reason becomes the rule's `issue`. A line may
also be pasted from pytest's output or arguments, which `core.decoration` recognises.
"""

from __future__ import annotations

import re

from pytest_quarantine.core import decoration, selectors
from pytest_quarantine.formats import base
from pytest_quarantine.formats.base import MAX_RULES, ParsedList, check_count

_COMMENT_START = re.compile(r"\s#")
_COMMENTED_OUT_TEST = re.compile(r"\S+\.py::")
_ISSUE_URL = re.compile(r"https?://[^\s()<>]{1,500}/issues/\d+")
# We look for an issue's URL only in this many characters at the start of a comment.
_MAX_SEARCHED_LENGTH = 100_000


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
                group = _reason_and_issue(" ".join(filter(None, comments)), parsed)
            test, own_comment = _split_comment(line) if "#" in line else (line, "")
            reason, issue = _reason_and_issue(own_comment, parsed) if own_comment else group
            if reason and parsed.is_download:
                parsed.count_repeated_text(len(reason))
            if test[0] in "-\x1b" or (" " in test and ("FAILED" in test or "ERROR" in test)):
                test = decoration.selector_in_pytest_line(test) or test
            base.add_or_defer_entry(parsed, f"line {number}", test, (), reason, issue)


def _split_comment(line: str) -> tuple[str, str]:
    """Split a line into its selector and its comment. A `#` inside brackets is part of the id."""
    open_brackets = position = 0
    # If no comment starts within the limit, the selector is too long and will be refused anyway.
    for mark in _COMMENT_START.finditer(line, 0, selectors.MAX_LENGTH + 2):
        piece = line[position : mark.start()].rstrip()
        position = mark.start()
        open_brackets += piece.count("[") - piece.count("]")
        if open_brackets <= 0 or piece.endswith(("]", "]@regexp", selectors.LITERAL_SUFFIX)):
            return line[:position].rstrip(), line[mark.end() :].strip()
    return line, ""


def _reason_and_issue(comment: str, parsed: ParsedList) -> tuple[str, str]:
    """Return the reason and the issue's URL in a comment. A URL alone is not also a reason."""
    parsed.check_time()
    url = _ISSUE_URL.search(comment, 0, _MAX_SEARCHED_LENGTH)
    if url is None:
        return comment, ""
    return ("" if url[0] == comment else comment), url[0]
