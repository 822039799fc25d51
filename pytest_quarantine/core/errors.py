"""The error for bad input, and hints for mistyped words."""

from __future__ import annotations

from collections.abc import Iterable

MAX_BYTES = 64 * 1024 * 1024


class InputError(ValueError):
    """Something that a user wrote is wrong. The message is fit to show without a traceback."""


class SourceError(InputError):
    """A source as a whole cannot be used. The message does not name the source."""


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise SourceError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")


class UsageError(Exception):
    """The command's own arguments are wrong."""


def closest_match(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    """Return the choice that `word` most likely is a misspelling of."""
    import difflib

    matches = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def unknown_word_error(kind: str, word: str, choices: Iterable[str]) -> InputError:
    """Return the error for a word that is none of `choices`."""
    choices = list(choices)
    guess = closest_match(word, choices)
    hint = f'did you mean "{guess}"?' if guess else f"use one of {', '.join(choices)}"
    return InputError(f'unknown {kind} "{word}"; {hint}')
