"""Describe an exception as a `Failure`: what rules match against, and what people are shown."""

from __future__ import annotations

import builtins
import linecache
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Failure, Kind, Text
from pytest_quarantine.core.text import clip, encodable
from pytest_quarantine.plugin import compat

_LONGEST_MESSAGE = 100_000
_LONGEST_ERROR = 2_000
_NEVER_SHIELDED = (KeyboardInterrupt, pytest.exit.Exception, pytest.UsageError)


def describe(error: BaseException, phase: str, node: compat.Node) -> Failure:
    leaves = list(_leaves(_unwrapped(error)))
    first = leaves[0]
    text = _text(first).text
    if len(leaves) > 1:
        text += f"\n(and {len(leaves) - 1} more)"
    statement = _statement(first)
    return Failure(
        phase,
        clip(text, _LONGEST_ERROR),
        kind=_kind(error, leaves, node),
        statement=statement,
        leaves=tuple(tuple(_texts(leaf)) for leaf in leaves),
    )


def _kind(error: BaseException, leaves: list[BaseException], node: compat.Node) -> Kind:
    if any(isinstance(leaf, _NEVER_SHIELDED) for leaf in leaves):
        return Kind.FINAL
    # When a wider fixture's parameter changes, its teardown runs in the next test's setup.
    for each in (error, *leaves):
        frames = traceback.walk_tb(each.__traceback__)
        if any(compat.finishes_wider_fixture(frame, node) for frame, _ in frames):
            return Kind.FINAL
    if isinstance(error, pytest.fail.Exception) and str(error).startswith("Unexpected success"):
        return Kind.PASSED_UNEXPECTEDLY
    return Kind.ORDINARY


def _unwrapped(error: BaseException) -> BaseException:
    """Look through pytest's wrappers for import errors, whose text quotes paths and source."""
    is_wrapper = isinstance(error, pytest.Collector.CollectError) or compat.broken_conftest(error)
    return error.__cause__ if is_wrapper and error.__cause__ else error


def _leaves(error: BaseException) -> Iterator[BaseException]:
    group = getattr(sys.modules.get("exceptiongroup", builtins), "BaseExceptionGroup", ())
    doctest: Any = sys.modules.get("doctest")
    inner: Any = error
    if isinstance(error, group):
        children = inner.exceptions
    elif doctest and isinstance(error, doctest.UnexpectedException):
        children = [inner.exc_info[1]]
    elif type(error).__name__ == "MultipleDoctestFailures":
        children = inner.failures
    else:
        yield error
        return
    for child in children:
        yield from _leaves(child)


def _texts(leaf: BaseException) -> Iterator[Text]:
    seen = set()
    error: BaseException | None = leaf
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield _text(error)
        if statement := _statement(error):
            yield Text(statement)
        error = error.__cause__


def _text(error: BaseException) -> Text:
    kind = type(error)
    message = encodable(clip(_message(error), _LONGEST_MESSAGE))
    return Text(f"{kind.__name__}: {message}" if message else kind.__name__, str(kind.__module__))


def _message(error: Any) -> str:
    doctest: Any = sys.modules.get("doctest")
    if doctest and isinstance(error, doctest.DocTestFailure):
        example = error.example
        return f"{example.source.strip()} gave {error.got.strip()}, not {example.want.strip()}"
    if isinstance(error, pytest.FixtureLookupError):
        return error.msg or f"fixture '{error.argname}' not found"
    try:
        return str(error)
    except Exception:
        return "<the message cannot be printed>"


def _statement(error: BaseException) -> str:
    """Return the source of a failed assertion, as written outside any assertion helper."""
    if not isinstance(error, AssertionError):
        return ""
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if "__unittest" in frame.f_globals or frame.f_locals.get("__tracebackhide__"):
            continue
        # Counting brackets is enough here, and parsing the file would cost milliseconds.
        source = ""
        for line in linecache.getlines(frame.f_code.co_filename)[(number or 1) - 1 :][:20]:
            source = f"{source} {line.strip()}".strip()
            if sum(map(source.count, "([{")) <= sum(map(source.count, ")]}")):
                break
        return encodable(source)
    return ""
