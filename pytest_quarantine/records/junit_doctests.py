"""Find the error in the text that pytest prints for a failed doctest.

That text is all that a JUnit file has of such a failure, and it starts with numbered source lines.
We build the error that a live run would give, so that a rule made from it matches in later runs.
"""

from __future__ import annotations

import re

# The text of each failed example ends with a line such as `/src/cart.py:3: DocTestFailure`.
_LAST_LINE = re.compile(r"^.*:(?:\d+|None): (DocTestFailure|UnexpectedException)$", re.MULTILINE)
# Each source line starts with its number, or with `???` if the example's place is not known.
_FIRST_LINE = re.compile(r"\d{3,}( |$)|EXAMPLE LOCATION UNKNOWN", re.MULTILINE)
_PROMPT_LINE = re.compile(r"^(?:\d{3,}|\?\?\?)[ \t]+>>>(.*)", re.MULTILINE)
_GOT = re.compile(r"^Got(?: nothing|:\n(.*))", re.MULTILINE | re.DOTALL)
# A traceback ends with its exception, which is the first line after the indented frames.
_EXCEPTION = re.compile(r"^  .*\n(?=\S)", re.MULTILINE)


def doctest_error(text: str) -> str | None:
    """Return the error of the first failed example, or None if the text is not a doctest's."""
    last_line = _LAST_LINE.search(text) if _FIRST_LINE.match(text) else None
    if last_line is None:
        return None
    example = text[: last_line.start()]
    if last_line[1] == "UnexpectedException":
        traceback = example.rpartition("Traceback (most recent call last):\n")[2]
        return _EXCEPTION.split(traceback, maxsplit=1)[-1].strip()
    # pytest prints the source up to the first line of the failed example.
    source = ["", *_PROMPT_LINE.findall(example)][-1].strip()
    got = _GOT.search(example)
    # A live run's error is `SOURCE gave OUTPUT`. If we lack a piece, we return the part before it.
    # The output is missing if `--doctest-report` has made pytest print a diff.
    if got is None or _is_continued(source):
        return f"DocTestFailure: {source}"
    lines = (line.removeprefix("    ") for line in (got[1] or "").split("\n"))
    output = "\n".join(lines).replace("<BLANKLINE>", "").strip()
    return f"DocTestFailure: {source} gave {output}"


def _is_continued(line: str) -> bool:
    """Say whether a line of Python seems to be only the first line of a statement."""
    has_open_bracket = sum(map(line.count, "([{")) > sum(map(line.count, ")]}"))
    return has_open_bracket or line.endswith((":", "\\"))
