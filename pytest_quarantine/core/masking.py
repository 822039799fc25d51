"""Keep passwords and tokens out of what is printed and recorded."""

from __future__ import annotations

import re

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


def masked(name: str, value: str) -> str:
    """Return the value of an option or variable, hidden if it looks like a secret."""
    if value and _is_secret(name, may_be_key=len(value) >= _SHORTEST_KEY):
        return MASK
    key, equals, rest = value.partition("=")
    if not equals and ":" not in value:
        return value
    if equals and re.fullmatch(r"[\w.-]+", key) and " " not in rest:
        return f"{key}={masked(key, rest)}"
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
