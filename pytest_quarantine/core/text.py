"""Make other people's text safe to print and to store."""

from __future__ import annotations

import datetime
import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
# GitHub Actions and Azure Pipelines obey these anywhere in a line.
RUNNER_COMMAND = re.compile(r"(##(?:vso)?)(\[)", re.IGNORECASE)
_SECRET_NAME = re.compile(
    r"token(?!s|iz)|secret|passw(or)?d|passphrase|credential|api_?key|authorization"
    r"|(^|_)(auth|pass|pwd?|pat|cookie|dsn)($|_)"
)
# A short `--sort-key` is no secret, and hiding it would spoil the command.
_KEY_NAME = re.compile(r"(^|_)key($|_)")
_SHORTEST_KEY = 12
# Within a value: `host=h password=x`, `Authorization: Bearer x`.
_SETTING = re.compile(
    r"(?<![\w.-])([\w.-]+)(=|: ?)((?:[Bb]earer |[Bb]asic )?[^\s;&,=]+=*(?![^\s;&,]))"
)
_URL = re.compile(
    r"(?P<scheme>\w://)(?P<user>[^/\s]*@|[^/\s]*:(?!\d+/)\S*@)?(?P<rest>[^\s?]*)(?P<query>\?\S*)?"
)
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


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 10 else age(seconds)


def is_web_address(text: str) -> bool:
    """Say whether a text is safe to make a link of."""
    return re.fullmatch(r"https?://[\w.:/%?=&#~+,;-]{1,500}", text, re.ASCII) is not None


def moment(text: str) -> float:
    """Read an ISO time. One without a zone is taken as UTC."""
    # Python 3.10 knows no "Z", and only some lengths of fractions.
    plain = re.sub(r"[Zz]$", "+00:00", re.sub(r"[.,]\d+", "", text.strip()))
    when = datetime.datetime.fromisoformat(re.sub(r"(:\d\d[+-]\d\d)(\d\d)$", r"\1:\2", plain))
    return when.replace(tzinfo=when.tzinfo or datetime.timezone.utc).timestamp()


def without_credentials(text: str) -> str:
    """Drop the user, password and query string of every URL in `text`."""
    return _URL.sub(r"\g<scheme>\g<rest>", text)


def masked(name: str, value: str) -> str:
    """Return the value of an option or variable, hidden if it looks like a secret."""
    words = name.lower().replace("-", "_")
    is_key = len(value) >= _SHORTEST_KEY and _KEY_NAME.search(words)
    if value and (is_key or _SECRET_NAME.search(words)):
        return MASK
    key, equals, rest = value.partition("=")
    if equals and re.fullmatch(r"[\w.-]+", key) and " " not in rest:
        return f"{key}={masked(key, rest)}"
    return _SETTING.sub(_mask_setting, _URL.sub(_mask_url, value))


def _mask_setting(setting: re.Match[str]) -> str:
    is_secret = _SECRET_NAME.search(setting[1].lower().replace("-", "_"))
    return f"{setting[1]}{setting[2]}{MASK}" if is_secret else setting[0]


def _mask_url(url: re.Match[str]) -> str:
    user = f"{MASK}@" if url["user"] else ""
    query = f"?{MASK}" if url["query"] else ""
    return f"{url['scheme']}{user}{url['rest']}{query}"
