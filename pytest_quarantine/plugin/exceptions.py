"""Describe an exception as a `Failure`: what rules match against, and what people are shown."""

from __future__ import annotations

import builtins
import functools
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from types import TracebackType
from typing import Any

import pytest

from pytest_quarantine.core.attempts import ErrorText, Failure, FailureKind, mark_statement_end
from pytest_quarantine.core.text import clip, encodable
from pytest_quarantine.plugin.compat import pytest_internals

_LONGEST_MESSAGE = 100_000
_LONGEST_ERROR = 2_000
_NOT_RAISED = re.compile(r"Failed: DID NOT RAISE|AssertionError: \S+ not raised")
_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|#.*""")
_RUNNER = ("_pytest.", "pluggy.", "pytest_quarantine.", "unittest.")
# Python shortens a recursion.
_DEEP = 50
_NEVER_SHIELDED = (KeyboardInterrupt, pytest.exit.Exception, pytest.UsageError)


def describe(error: BaseException, phase: str) -> Failure:
    leaves = list(_leaves(_unwrapped(error)))
    leaves += [hidden for leaf in leaves for hidden in _displaced(leaf)]
    first = leaves[0]
    text = _text(first).text
    if len(leaves) > 1:
        text += f"\n(and {len(leaves) - 1} more)"
    return Failure(
        phase,
        clip(text, _LONGEST_ERROR),
        kind=_kind(error, leaves),
        statement=_statement(first),
        leaves=tuple(tuple(_texts(leaf)) for leaf in leaves),
    )


def _entries(error: BaseException) -> list[TracebackType]:
    """Unlike `traceback.walk_tb`, this works out no line numbers, which is slow."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def own_traceback(error: BaseException) -> TracebackType | None:
    """Return its traceback, less the frames that lead to the test."""
    start = error.__traceback__
    while (
        start
        and start.tb_next
        and str(start.tb_frame.f_globals.get("__name__")).startswith(_RUNNER)
    ):
        start = start.tb_next
    return start


def plain_traceback(error: BaseException, start: TracebackType | None) -> str:
    """Return it as Python would print it."""
    frames = list(traceback.walk_tb(start))
    if error.__cause__ or error.__context__ or hasattr(error, "exceptions") or len(frames) > _DEEP:
        return "".join(traceback.format_exception(type(error), error, start))
    # Since 3.11, Python parses each line to underline part of it.
    lines = ["Traceback (most recent call last):\n"]
    for frame, number in frames:
        code = frame.f_code
        source = linecache.getline(code.co_filename, number or 0, frame.f_globals).strip()
        lines.append(
            f'  File "{code.co_filename}", line {number}, in {code.co_name}\n    {source}\n'
        )
    return "".join([*lines, *traceback.format_exception_only(error)])


def text_of(error: BaseException) -> str:
    """Return `Type: message`."""
    return _text(error).text


def _kind(error: BaseException, leaves: list[BaseException]) -> FailureKind:
    if any(isinstance(leaf, _NEVER_SHIELDED) for leaf in leaves):
        return FailureKind.FINAL
    # When a wider fixture's parameter changes, its teardown runs in the next test's setup.
    for each in leaves if error is leaves[0] else (error, *leaves):
        if pytest_internals.finishes_wider_fixture(_entries(each)):
            return FailureKind.FINAL
    if isinstance(error, pytest.fail.Exception) and str(error).startswith("Unexpected success"):
        return FailureKind.PASSED_UNEXPECTEDLY
    return FailureKind.ORDINARY


def _unwrapped(error: BaseException) -> BaseException:
    """Look through pytest's wrappers for import errors, whose text quotes paths and source."""
    is_wrapper = isinstance(
        error, pytest.Collector.CollectError
    ) or pytest_internals.broken_conftest(error)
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


def chain(error: BaseException | None, with_context: bool = False) -> Iterator[BaseException]:
    """Yield an exception and its explicit causes; `with_context`, also what it interrupted."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        is_implicit = with_context and not error.__suppress_context__
        error = error.__context__ if is_implicit else error.__cause__


def _displaced(leaf: BaseException) -> Iterator[BaseException]:
    """Yield the failed assertions that `leaf` has hidden, as an error in a `finally` does."""
    explicit = {id(each) for each in chain(leaf)}
    for each in chain(leaf, with_context=True):
        if id(each) not in explicit and isinstance(each, AssertionError | pytest.fail.Exception):
            yield each


def _texts(leaf: BaseException) -> Iterator[ErrorText]:
    for error in chain(leaf):
        text = _text(error)
        not_raised = _NOT_RAISED.match(text.text) is not None
        yield text._replace(not_raised=not_raised)
        if not_raised:
            yield ErrorText(type(error).__name__)
        if statement := _statement(error):
            yield ErrorText(mark_statement_end(statement), not_raised=not_raised)


def _text(error: BaseException) -> ErrorText:
    kind = type(error)
    message = encodable(clip(_message(error), _LONGEST_MESSAGE))
    return ErrorText(
        f"{kind.__name__}: {message}" if message else kind.__name__, str(kind.__module__)
    )


def _message(error: Any) -> str:
    doctest: Any = sys.modules.get("doctest")
    if doctest and isinstance(error, doctest.DocTestFailure):
        example = error.example
        return f"{example.source.strip()} gave {error.got.strip()}"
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
    for entry in reversed(_entries(error)):
        frame = entry.tb_frame
        if "__unittest" in frame.f_globals or frame.f_locals.get("__tracebackhide__"):
            continue
        start = (entry.tb_lineno or 1) - 1
        return _first_statement(*linecache.getlines(frame.f_code.co_filename)[start : start + 20])
    return ""


@functools.lru_cache(16)
def _first_statement(*lines: str) -> str:
    # Counting brackets is enough here, and parsing the file would cost milliseconds.
    source = ""
    for line in lines:
        code = _STRING_OR_COMMENT.sub(lambda found: found[1] or "", line)
        source = f"{source} {code.strip()}".strip()
        bare = _STRING_OR_COMMENT.sub("", source)
        if sum(map(bare.count, "([{")) <= sum(map(bare.count, ")]}")):
            break
    return encodable(source)
