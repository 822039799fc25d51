"""Make text from lists, tests and servers safe to print and to store.

Such text may contain terminal escape codes, commands that a CI runner would obey, or passwords. The
plugin and the command pass it through `one_line` or `mask_secrets` before they show it. This module
also has small helpers that format counts and durations, and that parse timestamps.
"""

from __future__ import annotations

import datetime

# This module, `shell` and `messages` run while a test's mocks are active, and the test may have
# replaced a function such as `re.sub`. Importing the functions by name keeps the real ones.
from re import Match, fullmatch, search, sub

# This text is shown in place of a secret.
MASK = "***"

# A name suggests a secret if it contains one of these strings.
_SECRET_SUBSTRINGS = (
    *("secret", "password", "passwd", "passphrase", "credential", "authorization"),
    *("apikey", "api_key"),
)
# These short words count only as whole words, so that `DB_PASS` is a secret and `BYPASS` is not.
_SECRET_WORDS = frozenset({"auth", "pass", "pw", "pwd", "pat", "cookie", "dsn"})
# A name with the word "key" counts only if its value is at least this long. The value of an option
# such as `--sort-key=name` is no secret, and hiding the value would break the repro command.
_MIN_SECRET_KEY_LENGTH = 12

# Few runs need the patterns below, so they are left for `re` to compile on first use.
_CONTROL_CHARACTERS = r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+"
# This matches a pair inside a longer value, such as `password=x` or `Authorization: Bearer x`.
_NAME_AND_VALUE = (
    r"(?<![\w.-])(?P<name>[\w.-]+)(?P<separator>=|: ?)"
    r"(?:[Bb]earer |[Bb]asic )?[^\s;&,=]+=*(?![^\s;&,])"
)
_URL = (
    r"(?P<scheme>\w://)(?P<user>[^/\s]*@|[^/\s]*:(?!\d+/)\S*@)?(?P<rest>[^\s?]*)(?P<query>\?\S*)?"
)


def one_line(text: str, limit: int = 500) -> str:
    """Return the text as one line that neither a terminal nor a CI runner treats as a command.

    Line breaks and other control characters become spaces. A text that is longer than `limit` is
    cut, and ends in "...".
    """
    line = text[: limit + 1]
    if not line.isprintable():
        line = sub(_CONTROL_CHARACTERS, " ", encodable(line))
    line = defuse_ci_commands(line.strip())
    # GitHub Actions treats a line that starts with `::` as a command.
    if line.startswith("::"):
        line = ": " + line[1:]
    return line if len(text) <= limit else line[: limit - 3] + "..."


def defuse_ci_commands(text: str, bracket: str = " [") -> str:
    """Replace the `[` of each `##[` and `##vso[` in the text with `bracket`.

    GitHub Actions and Azure Pipelines treat these sequences as commands anywhere in a log line.
    """
    if "##" not in text:
        return text
    return sub(r"(?i)(?P<prefix>##(?:vso)?)\[", lambda match: match["prefix"] + bracket, text)


def encodable(text: str) -> str:
    """Return the text with any lone surrogates written as backslash escapes.

    A lone surrogate cannot be encoded as UTF-8, so writing it to a file or sending it to the xdist
    controller would raise an error.
    """
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode("utf-8")


def clip(text: str, limit: int) -> str:
    """Shorten a text to about `limit` characters by removing its middle.

    This suits a traceback, whose start shows the test and whose end shows the error.
    """
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters cut ...]\n{text[-half:]}"


def is_web_address(text: str) -> bool:
    """Return whether the text is an HTTP or HTTPS URL that is safe to turn into a link."""
    return fullmatch(r"(?a)https?://[\w.:/%?=&#~+,;-]{1,500}", text) is not None


def without_credentials(text: str) -> str:
    """Remove the user, password and query string from every URL in the text."""
    return sub(_URL, r"\g<scheme>\g<rest>", text) if "@" in text or "?" in text else text


def mask_secrets(name: str, value: str) -> str:
    """Return the value of an option or variable, with whatever looks secret replaced by `***`.

    The whole value is hidden if `name` suggests a secret. Otherwise we hide only the secret parts,
    such as the `x` in `host=h password=x`, or the user, password and query string of a URL.
    """
    if value and _is_secret_name(name, may_be_key=len(value) >= _MIN_SECRET_KEY_LENGTH):
        return MASK
    inner_name, equals, inner_value = value.partition("=")
    if not equals and ":" not in value:
        return value
    # The value may itself be one assignment, as in `-o secret_key=abc`.
    if equals and fullmatch(r"[\w.-]+", inner_name) and " " not in inner_value:
        return f"{inner_name}={mask_secrets(inner_name, inner_value)}"
    return sub(_NAME_AND_VALUE, _mask_pair, sub(_URL, _mask_url, value))


def plural(number: int, noun: str) -> str:
    """Return a count with its noun, such as "1 test" or "1,200 tests"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_age(seconds: float) -> str:
    """Return a length of time in a unit that suits its size, such as "45 s" or "3 h"."""
    if seconds < 120:
        return f"{max(seconds, 0):.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    if seconds < 48 * 3600:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 86400:.1f} days"


def format_duration(seconds: float) -> str:
    """Return a length of time as `format_age` does, but with one decimal below ten seconds."""
    return f"{seconds:.1f} s" if seconds < 10 else format_age(seconds)


def parse_time(text: str) -> float:
    """Convert an ISO 8601 time to whole seconds since the epoch. The default time zone is UTC."""
    # Python 3.10 rejects most fractions of a second, the suffix "Z", and an offset without a colon.
    text = sub(r"[.,]\d+", "", text.strip())
    text = sub(r"[Zz]$", "+00:00", text)
    text = sub(r"(:\d\d[+-]\d\d)(\d\d)$", r"\1:\2", text)
    moment = datetime.datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc).timestamp()


def parse_exact_time(text: str) -> float:
    """Do what `parse_time` does, but keep the fraction of a second."""
    fraction = search(r"[.,](\d+)", text)
    return parse_time(text) + (float(f"0.{fraction[1]}") if fraction else 0.0)


def _is_secret_name(name: str, may_be_key: bool = False) -> bool:
    """Return whether a name suggests a secret. The word "key" counts only if `may_be_key`."""
    name = name.lower().replace("-", "_")
    words = name.split("_")
    return (
        any(substring in name for substring in _SECRET_SUBSTRINGS)
        # "token" suggests a secret, but "tokens" and "tokenizer" do not.
        or any(not suffix.startswith(("s", "iz")) for suffix in name.split("token")[1:])
        or not _SECRET_WORDS.isdisjoint(words)
        or (may_be_key and "key" in words)
    )


def _mask_pair(pair: Match[str]) -> str:
    if _is_secret_name(pair["name"]):
        return f"{pair['name']}{pair['separator']}{MASK}"
    return pair.group()


def _mask_url(url: Match[str]) -> str:
    user = f"{MASK}@" if url["user"] else ""
    query = f"?{MASK}" if url["query"] else ""
    return f"{url['scheme']}{user}{url['rest']}{query}"
