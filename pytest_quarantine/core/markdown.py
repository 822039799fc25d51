"""Markdown: the parts of a text that a reader takes as said, and how to quote one safely."""

from __future__ import annotations

import re

from pytest_quarantine.core.text import encodable, is_web_address

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    """Return a code span, in which a line mentions nobody and links nothing."""
    line = _CONTROL.sub(" ", encodable(text).replace("\n", " "))
    ticks = _ticks(line, 1)
    gap = " " * (len(ticks) > 1)
    return f"{ticks}{gap}{line}{gap}{ticks}"


def fenced(text: str, language: str = "text") -> str:
    """Return a block that no line of `text` can end.

    All of it is indented, which readers do not see: GitLab's older parser can lose track of
    fences, and takes any line that starts with a slash for a command.
    """
    # A very long run of backticks would make the fence as long.
    plain = re.sub("`{20,}", "`" * 20, _CONTROL.sub(" ", encodable(text).replace("\r\n", "\n")))
    ticks = _ticks(plain, 3)
    return "\n".join(f" {line}" for line in (ticks + language, *plain.split("\n"), ticks))


def folded_traceback(text: str) -> str:
    return f"<details><summary>Traceback</summary>\n\n{fenced(text)}\n\n</details>"


def link(label: str, url: str) -> str:
    """`label` is ours. It stands alone unless `url` is a plain web address."""
    return f"[{label}]({url})" if is_web_address(url) else label
