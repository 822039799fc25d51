"""TODO"""

from __future__ import annotations

import re
from collections.abc import Iterator

# Stands for a fenced block.
CODE = "```"

_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")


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
