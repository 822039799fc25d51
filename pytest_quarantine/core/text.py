"""Make other people's text safe to print and to store."""

from __future__ import annotations

import datetime
import re

# Patterns here are compiled at their first use, which few runs come to.
_CONTROL = r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+"


def defuse_ci_commands(text: str, bracket: str = " [") -> str:
    """Respell the `[` of what GitHub Actions and Azure Pipelines obey anywhere in a line."""
    if "##" not in text:
        return text
    return re.sub(r"(?i)(##(?:vso)?)\[", lambda found: found[1] + bracket, text)


def one_line(text: str, limit: int = 500) -> str:
    """Return text that neither a terminal nor a CI runner takes for a command."""
    line = text[: limit + 1]
    if not line.isprintable():
        line = re.sub(_CONTROL, " ", encodable(line))
    line = defuse_ci_commands(line.strip())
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


def format_age(seconds: float) -> str:
    """Return a length of time in the largest unit that keeps it readable."""
    if seconds < 120:
        return f"{max(seconds, 0):.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    if seconds < 48 * 3600:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 86400:.1f} days"


def format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 10 else format_age(seconds)


def is_web_address(text: str) -> bool:
    """Say whether a text is safe to make a link of."""
    return re.fullmatch(r"https?://[\w.:/%?=&#~+,;-]{1,500}", text, re.ASCII) is not None


def parse_time(text: str) -> float:
    """Read an ISO time. One without a zone is taken as UTC."""
    # Python 3.10 knows no "Z", and only some lengths of fractions.
    plain = re.sub(r"[Zz]$", "+00:00", re.sub(r"[.,]\d+", "", text.strip()))
    when = datetime.datetime.fromisoformat(re.sub(r"(:\d\d[+-]\d\d)(\d\d)$", r"\1:\2", plain))
    return when.replace(tzinfo=when.tzinfo or datetime.timezone.utc).timestamp()


# FORMER MODULE: Keep passwords and tokens out of what is printed and recorded.


MASK = "***"

_SECRET_PARTS = ("secret", "password", "passwd", "passphrase", "credential", "authorization")
_SECRET_WORDS = frozenset({"auth", "pass", "pw", "pwd", "pat", "cookie", "dsn"})
# A short `--sort-key` is no secret, and hiding it would spoil the command.
_SHORTEST_KEY = 12
# Within a value: `host=h password=x`, `Authorization: Bearer x`.
_SETTING = r"(?<![\w.-])([\w.-]+)(=|: ?)((?:[Bb]earer |[Bb]asic )?[^\s;&,=]+=*(?![^\s;&,]))"
_URL = (
    r"(?P<scheme>\w://)(?P<user>[^/\s]*@|[^/\s]*:(?!\d+/)\S*@)?(?P<rest>[^\s?]*)(?P<query>\?\S*)?"
)


def without_credentials(text: str) -> str:
    """Drop the user, password and query string of every URL in `text`."""
    return re.sub(_URL, r"\g<scheme>\g<rest>", text) if "@" in text or "?" in text else text


def mask_secrets(name: str, value: str) -> str:
    """Return the value of an option or variable, hidden if it looks like a secret."""
    if value and _is_secret(name, may_be_key=len(value) >= _SHORTEST_KEY):
        return MASK
    key, equals, rest = value.partition("=")
    if not equals and ":" not in value:
        return value
    if equals and re.fullmatch(r"[\w.-]+", key) and " " not in rest:
        return f"{key}={mask_secrets(key, rest)}"
    return re.sub(_SETTING, _mask_setting, re.sub(_URL, _mask_url, value))


def _is_secret(name: str, may_be_key: bool = False) -> bool:
    name = name.lower().replace("-", "_")
    words = name.split("_")
    return (
        any(part in name for part in (*_SECRET_PARTS, "apikey", "api_key"))
        or any(not after.startswith(("s", "iz")) for after in name.split("token")[1:])
        or not _SECRET_WORDS.isdisjoint(words)
        or (may_be_key and "key" in words)
    )


def _mask_setting(setting: re.Match[str]) -> str:
    return f"{setting[1]}{setting[2]}{MASK}" if _is_secret(setting[1]) else setting[0]


def _mask_url(url: re.Match[str]) -> str:
    user = f"{MASK}@" if url["user"] else ""
    query = f"?{MASK}" if url["query"] else ""
    return f"{url['scheme']}{user}{url['rest']}{query}"
