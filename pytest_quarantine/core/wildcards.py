"""Patterns in which `*` stands for any run of characters, and nothing else is special."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

_GRAM = 4
_WORD = re.compile(r"[^*.:/]+")


def matches(pattern: str, text: str) -> bool:
    """Say whether all of `text` fits. Unlike a regex, this never backtracks."""
    first, *others = pattern.split("*")
    if not others:
        return text == first
    if not text.startswith(first):
        return False
    position = len(first)
    last = others.pop()
    for piece in others:
        found = text.find(piece, position)
        if found < 0:
            return False
        position = found + len(piece)
    return len(text) - len(last) >= position and text.endswith(last)


class Sieve(Generic[T]):
    """Narrows many patterns down to the few that a text could fit.

    Each pattern is filed under a short piece of its literal text: the piece with the
    fewest patterns so far. A text can only fit patterns filed under a piece that it holds.
    """

    def __init__(self) -> None:
        self._by_piece: dict[str, list[T]] = {}
        self._lengths: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._by_piece)

    def add(self, pattern: str, value: T) -> None:
        pieces = [
            word[start : start + _GRAM]
            for word in _WORD.findall(pattern)
            for start in range(max(len(word) - _GRAM, 0) + 1)
        ]
        # The end of a pattern tells tests apart better than its start, so it wins ties.
        piece = min(
            reversed(pieces), key=lambda p: (len(self._by_piece.get(p, ())), -len(p)), default=""
        )
        self._by_piece.setdefault(piece, []).append(value)
        self._lengths.add(len(piece))

    def candidates(self, text: str) -> Iterator[T]:
        if len(self._by_piece) < len(text):
            found = {piece for piece in self._by_piece if piece in text}
        else:
            found = self._by_piece.keys() & {
                text[start : start + length]
                for length in self._lengths
                for start in range(len(text))
            }
        for piece in found:
            yield from self._by_piece[piece]
