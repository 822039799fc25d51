"""Parse the simple values that users write: actions, switches, counts and seconds.

Rules and settings share these parsers, so a value is spelled alike in a list, a flag and an ini
file. A parser raises InputError for a bad value. Its `name` argument is the field or setting that
the error message should mention.
"""

from __future__ import annotations

import enum
import math

from pytest_quarantine.core.errors import InputError, unknown_word_error

_FALSE_WORDS = frozenset({"", "0", "false", "no", "off", "n", "f"})
_MAX_COUNT_DIGITS = 9


class StrEnum(str, enum.Enum):
    """An enum whose members print as their string values and compare equal to them.

    The standard library has such a class only from Python 3.11 on.
    """

    def __str__(self) -> str:
        return str(self.value)


class Action(StrEnum):
    """What a rule does to the tests that it covers."""

    # The test does not run.
    SKIP = "skip"
    # The test runs, but its failure does not fail the run.
    MUTE = "mute"
    # The test is retried if it fails.
    RERUN = "rerun"
    # The test is expected to fail, and fails the run if it passes.
    XFAIL = "xfail"


def parse_action(value: object) -> Action:
    """Return the action that a value names, ignoring case and surrounding spaces."""
    if isinstance(value, Action):
        return value
    word = str(value).strip()
    try:
        return Action(word.lower())
    except ValueError:
        raise unknown_word_error("action", word, [action.value for action in Action]) from None


def is_true(value: str | None) -> bool:
    """Return whether an environment variable with this value is switched on.

    Unlike `parse_bool`, this accepts any text, because the variable belongs to another tool.
    """
    return value is not None and value.strip().lower() not in _FALSE_WORDS


def parse_bool(name: str, value: object) -> bool:
    """Parse a switch, which may be written as true/false, yes/no, on/off or 1/0."""
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f'{name} must be true or false, not "{value}"')
    return is_true(word)


def parse_count(name: str, value: object) -> int:
    """Parse a whole number that is 0 or more and has at most nine digits."""
    digits = str(value).strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) <= _MAX_COUNT_DIGITS):
        raise InputError(f'{name} must be a whole number, 0 or more, not "{value}"')
    return int(digits)


def parse_seconds(name: str, value: object) -> float:
    """Parse a length of time that is 0 or more."""
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f'{name} must be a number of seconds, 0 or more, not "{value}"')
    return seconds


def is_variable_name(name: str) -> bool:
    """Return whether a shell would accept this as the name of an environment variable."""
    return name.isascii() and name.isidentifier()
