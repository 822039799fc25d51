"""Our section of the terminal's summary."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import pytest

from pytest_quarantine.core.text import one_line

T = TypeVar("T")
# A label, which may be empty, and a text.
Line = tuple[str, str]

INDENT = " " * 7
# How many entries of each kind are shown without -v.
_MOST = 10


def write(terminal: Any, lines: Sequence[Line]) -> None:
    if lines:
        terminal.write_sep("=", "quarantine")
    for label, text in lines:
        if label:
            is_red = label in ("FAILED", "XPASS", "error:")
            terminal.write(f"{label:<6} ", red=is_red, yellow=not is_red)
        terminal.write(f"{printable(text)}\n")


def cut(config: pytest.Config, entries: Sequence[T]) -> tuple[Sequence[T], list[Line]]:
    """Return the entries to show, and a line for the rest."""
    if len(entries) <= _MOST or config.option.verbose > 0:
        return entries, []
    more = f"{INDENT}and {len(entries) - _MOST:,} more (-v lists them all)"
    return entries[:_MOST], [("", more)]


def labelled(config: pytest.Config, label: str, texts: Sequence[str]) -> Iterator[Line]:
    # A source that is down matters more than the entries that another one lost.
    shown, rest = cut(config, sorted(texts, key=lambda text: text.endswith("ignored)")))
    yield from ((label, one_line(text, 1000)) for text in shown)
    yield from rest


def printable(text: str) -> str:
    """Spell out what the console cannot show. pytest would escape the line breaks too."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)
