"""Markdown: the parts of a text that a reader takes as said, and how to quote one safely."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pytest_quarantine.core.text import encodable, is_web_address

# Stands for a fenced block.
CODE = "```"

_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


def lines_of(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text)


def outside_code(text: str) -> Iterator[str]:
    """Yield the lines outside HTML comments, with `CODE` in place of each fenced block."""
    return (line for _, line in numbered_outside_code(text))


def numbered_outside_code(text: str) -> Iterator[tuple[int, str]]:
    fence = ""
    in_comment = False
    for number, line in enumerate(lines_of(text)):
        if fence:
            closing = line.strip()
            if closing.startswith(fence) and not closing.strip(fence[0]):
                fence = ""
        elif not in_comment and (opening := _FENCE.match(line)):
            fence = opening[1]
            yield number, CODE
        else:
            visible, in_comment = _without_comments(line, in_comment)
            yield number, visible


def _without_comments(line: str, in_comment: bool) -> tuple[str, bool]:
    visible = ""
    while True:
        before, mark, line = line.partition("-->" if in_comment else "<!--")
        if not in_comment:
            visible += before
        if not mark:
            return visible, in_comment
        in_comment = not in_comment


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
