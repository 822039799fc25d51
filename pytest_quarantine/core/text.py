"""Make other people's text safe to print and to store."""

from __future__ import annotations

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
# GitHub Actions and Azure Pipelines obey these anywhere in a line.
RUNNER_COMMAND = re.compile(r"(##(?:vso)?)(\[)", re.IGNORECASE)
_SECRET_NAME = re.compile(
    r"token|secret|passw(or)?d|passphrase|credential|api_?key|authorization"
    r"|(^|_)(key|auth|pass|pwd|pat|cookie|dsn)($|_)"
)
_URL = re.compile(r"(?P<scheme>\w://)(?P<user>[^/\s]*@)?(?P<rest>[^\s?]*)(?P<query>\?\S*)?")
MASK = "***"


def one_line(text: str, limit: int = 500) -> str:
    """Return text that neither a terminal nor a CI runner takes for a command."""
    line = _CONTROL.sub(" ", encodable(text[: limit + 1])).strip()
    line = RUNNER_COMMAND.sub(r"\1 \2", line)
    if line.startswith("::"):
        line = ": " + line[1:]
    return line if len(text) <= limit else line[: limit - 3] + "..."


def encodable(text: str) -> str:
    """Spell out lone surrogates, which no UTF-8 file or xdist channel can carry."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode("utf-8")


def clip(text: str, limit: int) -> str:
    """Cut the middle out of a long text: both ends of a traceback matter."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters cut ...]\n{text[-half:]}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def age(seconds: float) -> str:
    """Return a length of time in the largest unit that keeps it readable."""
    if seconds < 120:
        return f"{max(seconds, 0):.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    if seconds < 48 * 3600:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 86400:.1f} days"


def without_credentials(text: str) -> str:
    """Drop the user, password and query string of every URL in `text`."""
    return _URL.sub(r"\g<scheme>\g<rest>", text)


def masked(name: str, value: str) -> str:
    """Return the value of an option or variable, hidden if it looks like a secret."""
    if value and _SECRET_NAME.search(name.lower().replace("-", "_")):
        return MASK
    key, equals, rest = value.partition("=")
    if equals and re.fullmatch(r"[\w.-]+", key):
        return f"{key}={masked(key, rest)}"
    return _URL.sub(_mask_url, value)


def _mask_url(url: re.Match[str]) -> str:
    user = f"{MASK}@" if url["user"] else ""
    query = f"?{MASK}" if url["query"] else ""
    return f"{url['scheme']}{user}{url['rest']}{query}"
