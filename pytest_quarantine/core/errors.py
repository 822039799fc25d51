"""The exceptions for bad input, and helpers that suggest a fix for a mistyped word.

Any package may raise these exceptions. The plugin and the command catch them and show the message
without a traceback, so each message should say what is wrong and how to correct it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

# A source of rules may not be larger than this, either before or after it is decompressed.
MAX_BYTES = 64 * 1024 * 1024
_MAX_WORD_LENGTH = 1000


class InputError(ValueError):
    """Something that a user wrote, such as a setting or a rule, is invalid."""


class SourceError(InputError):
    """A whole source of rules cannot be used, as opposed to one entry in the source.

    The message does not name the source, because the code that catches the error adds the name.
    """


class UsageError(Exception):
    """The arguments of the `pytest-quarantine` command are invalid."""


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    """Turn an InputError into a UsageError, in a block that parses command-line arguments.

    The command then prints its usage and exits with 2 instead of 1.
    """
    try:
        yield
    except InputError as error:
        raise UsageError(str(error)) from None


def check_size(size: int) -> None:
    """Raise SourceError if a source of this many bytes is too large to read."""
    if size > MAX_BYTES:
        raise SourceError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")


def closest_match(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    """Return the choice that is most similar to `word`, or None if no choice is similar enough.

    The choices should be in lower case. `cutoff` is the least similarity that counts, from 0 to 1.
    """
    # A long text is no mistyped word, and difflib needs some 40 bytes for each of its characters.
    if len(word) > _MAX_WORD_LENGTH:
        return None
    # Most runs have no mistyped word, and need not pay for this import.
    import difflib

    matches = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def unknown_word_error(kind: str, word: str, choices: Iterable[str]) -> InputError:
    """Return an error such as `unknown action "mutte"; did you mean "mute"?`.

    If no choice is similar to the word, the message lists all the choices.
    """
    choices = list(choices)
    guess = closest_match(word, choices)
    hint = f'did you mean "{guess}"?' if guess else f"use one of {', '.join(choices)}"
    return InputError(f'unknown {kind} "{word}"; {hint}')
