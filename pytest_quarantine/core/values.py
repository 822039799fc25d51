"""The smallest things that users write: actions, switches, counts and names of variables."""

from __future__ import annotations

import enum

from pytest_quarantine.core.errors import InputError, unknown_word_error

_FALSE = frozenset({"", "0", "false", "no", "off", "n", "f"})
_MOST_DIGITS = 9


class StrEnum(str, enum.Enum):
    """An enum whose members print as, and compare equal to, the word that users write."""

    def __str__(self) -> str:
        return str(self.value)


class Action(StrEnum):
    SKIP = "skip"
    MUTE = "mute"
    RERUN = "rerun"
    XFAIL = "xfail"


def parse_action(value: object) -> Action:
    if isinstance(value, Action):
        return value
    word = str(value).strip()
    try:
        return Action(word.lower())
    except ValueError:
        raise unknown_word_error("action", word, [action.value for action in Action]) from None


def is_true(value: str | None) -> bool:
    """Say whether an environment variable with this value is switched on."""
    return value is not None and value.strip().lower() not in _FALSE


def parse_bool(name: str, value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f'{name} must be true or false, not "{value}"')
    return is_true(word)


def parse_count(name: str, value: object) -> int:
    digits = str(value).strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) <= _MOST_DIGITS):
        raise InputError(f'{name} must be a whole number, 0 or more, not "{value}"')
    return int(digits)


def is_variable_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()
