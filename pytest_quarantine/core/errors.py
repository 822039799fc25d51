"""The error for bad input, and hints for mistyped words."""

from __future__ import annotations

from collections.abc import Iterable


class InputError(ValueError):
    """Something that a user wrote is wrong. The message is fit to show without a traceback."""


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    """Return the choice that `word` most likely is a misspelling of."""
    import difflib

    matches = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def unknown(kind: str, word: str, choices: Iterable[str]) -> InputError:
    """Return the error for a word that is none of `choices`."""
    choices = list(choices)
    guess = nearest(word, choices)
    hint = f'did you mean "{guess}"?' if guess else f"use one of {', '.join(choices)}"
    return InputError(f'unknown {kind} "{word}"; {hint}')
