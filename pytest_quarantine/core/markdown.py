"""Quote untrusted text in the Markdown that we write.

Test ids and tracebacks go into issues, comments and CI summaries. Outside code, such text could
mention a person, close an issue or run a GitLab command. Markdown is read by `formats.markdown`.
"""

from __future__ import annotations

import re

from pytest_quarantine.core.text import encodable, is_web_address

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
# This matches `@name` or `@organisation/team`, but no part of an email address or a URL. On GitLab,
# `@all` would notify every member of the project.
_HANDLE = (
    r"(?<![\w@/.+`-])@(?!(?i:all)(?![\w/-]|\.\w))"
    r"(?a:\w{1,100}(?:[./-]{1,2}\w{1,100}){0,20})(?![\w@/-]|\.\w)"
)


def code(text: str) -> str:
    """Return `text` as a code span on one line, where it mentions nobody and links to nothing."""
    line = _CONTROL_CHARACTER.sub(" ", encodable(text).replace("\n", " "))
    ticks = _delimiter(line, 1)
    # The spaces keep a backtick at either end of the text apart from the delimiters.
    gap = " " if len(ticks) > 1 else ""
    return f"{ticks}{gap}{line}{gap}{ticks}"


def fenced(text: str, language: str = "text") -> str:
    """Return `text` as a fenced code block that none of its lines can close.

    Every line is indented by one space, which is not rendered. GitLab's older parser can lose
    track of fences, and would then run a line that starts with a slash as a command.
    """
    # We shorten very long runs of backticks, because the fence must be longer than any of them.
    plain = re.sub(
        "`{20,}", "`" * 20, _CONTROL_CHARACTER.sub(" ", encodable(text).replace("\r\n", "\n"))
    )
    ticks = _delimiter(plain, 3)
    return "\n".join(f" {line}" for line in (ticks + language, *plain.split("\n"), ticks))


def folded_traceback(text: str) -> str:
    """Return a traceback in a section that is collapsed until the reader opens it."""
    return f"<details><summary>Traceback</summary>\n\n{fenced(text)}\n\n</details>"


def link(label: str, url: str) -> str:
    """Return a link, or only the label if `url` is not a plain web address.

    The label is not escaped, so it must be our own text.
    """
    return f"[{label}]({url})" if is_web_address(url) else label


def handles_in(text: str) -> list[str]:
    """Return the handles of users and teams in a text. Writing one outside code mentions them."""
    return re.findall(_HANDLE, text)


def _delimiter(text: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any run in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
