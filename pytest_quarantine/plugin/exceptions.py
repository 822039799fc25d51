"""Describe an exception as a `Failure`, which is what rules match and what people are shown.

A rule's `error` must cover everything that went wrong. So an exception group is split into its
leaves, and each leaf gets every text that a rule may name it by: its own type and message, those of
its causes, and for a failed assertion the source of the statement. Each leaf also gets its
signature, which is what an exact pattern matches.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from functools import lru_cache
from linecache import getline, getlines
from os import environ
from re import match, sub
from sys import base_prefix, executable, modules, prefix
from traceback import format_exception, format_exception_only
from types import TracebackType
from typing import Any

import pytest

from pytest_quarantine.core import signatures
from pytest_quarantine.core.attempts import ErrorText, Failure, FailureKind, mark_statement_end
from pytest_quarantine.core.noise import Places
from pytest_quarantine.core.text import clip, encodable
from pytest_quarantine.plugin import assertions, error_packages
from pytest_quarantine.plugin.compat.failures import broken_conftest, is_in_wider_teardown

_MAX_MESSAGE_LENGTH = 100_000
_MAX_ERROR_LENGTH = 2_000
_MAX_STATEMENT_LINES = 20
# Above this depth we let Python format a traceback, because it shortens a recursion.
_MAX_PLAIN_FRAMES = 50
_NOT_RAISED = r"Failed: DID NOT RAISE|AssertionError: \S+ not raised"
_STRING_OR_COMMENT = r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|#.*"""
# The frames of these modules lead to the test, and are left out of a plain traceback.
_RUNNER_MODULES = ("_pytest.", "pluggy.", "pytest_quarantine.", "unittest.")
# No rule or retry may hide a request to end the run.
_NEVER_HIDDEN = (KeyboardInterrupt, pytest.exit.Exception, pytest.UsageError)
# These folders differ between machines. They are read now, because a test may change the variables.
_FOLDERS = {
    environ.get("HOME") or environ.get("USERPROFILE", ""): "<home>",
    environ.get("TMPDIR") or environ.get("TEMP", ""): "<tmp>",
    base_prefix: "<python>",
    prefix: "<python>",
    # This is the same folder, but spelt as it was typed, which may be with `..` in it.
    executable.rpartition("/bin/")[0]: "<python>",
}


def describe(error: BaseException, phase: str, config: pytest.Config) -> Failure:
    """Return the failure that `error` stands for, without its traceback or repro command."""
    leaves = list(_leaves(_unwrapped(error)))
    leaves += [assertion for leaf in leaves for assertion in _interrupted_assertions(leaf)]
    text = text_of(leaves[0])
    if len(leaves) > 1:
        text += f"\n(and {len(leaves) - 1} more)"
    places, entries = _places(config), _entries(leaves[0].__traceback__)
    failed_at = _failing_entry(leaves[0])
    return Failure(
        phase,
        clip(text, _MAX_ERROR_LENGTH),
        kind=_kind(error, leaves),
        statement=assertions.statement_at(failed_at) if failed_at else "",
        leaves=tuple(tuple(_texts_to_match(leaf)) for leaf in leaves),
        signatures=tuple(_signature(leaf, places) for leaf in leaves),
        packages=error_packages.packages_of(leaves[0], entries),
        raised_by=error_packages.raised_by(leaves[0], entries),
    )


def text_of(error: BaseException) -> str:
    """Return `Type: message`."""
    name, message = type(error).__name__, encodable(clip(_message(error), _MAX_MESSAGE_LENGTH))
    return f"{name}: {message}" if message else name


def chain(error: BaseException | None, with_context: bool = False) -> Iterator[BaseException]:
    """Yield an exception and then its causes, as given by `raise ... from`.

    With `with_context`, an exception that was being handled at the time counts as a cause too.
    """
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        follows_context = with_context and not error.__suppress_context__
        error = error.__context__ if follows_context else error.__cause__


def own_traceback(error: BaseException) -> TracebackType | None:
    """Return the traceback of `error`, without the frames of pytest that lead to the test."""
    start = error.__traceback__
    while (
        start
        and start.tb_next
        and str(start.tb_frame.f_globals.get("__name__")).startswith(_RUNNER_MODULES)
    ):
        start = start.tb_next
    return start


def plain_traceback(error: BaseException, start: TracebackType | None) -> str:
    """Format the traceback from `start` on in Python's style, which costs less than pytest's."""
    entries = _entries(start)
    is_nested = error.__cause__ or error.__context__ or hasattr(error, "exceptions")
    if is_nested or len(entries) > _MAX_PLAIN_FRAMES:
        return "".join(format_exception(type(error), error, start))
    # The common case is formatted here, because since 3.11 Python parses each line of a traceback
    # in order to underline part of it.
    lines = ["Traceback (most recent call last):\n"]
    for entry in entries:
        frame, number = entry.tb_frame, entry.tb_lineno
        code = frame.f_code
        source = getline(code.co_filename, number or 0, frame.f_globals).strip()
        lines.append(
            f'  File "{code.co_filename}", line {number}, in {code.co_name}\n    {source}\n'
        )
    return "".join([*lines, *format_exception_only(error)])


def _entries(entry: TracebackType | None) -> list[TracebackType]:
    """List a traceback's entries. `traceback.walk_tb` would also work out line numbers, slowly."""
    entries = []
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _kind(error: BaseException, leaves: list[BaseException]) -> FailureKind:
    if any(isinstance(leaf, _NEVER_HIDDEN) for leaf in leaves):
        return FailureKind.FINAL
    # When the parameter of a shared fixture changes, its teardown runs in the next test's setup.
    # An error there is not that test's own, so the test's rules must not hide it.
    for raised in leaves if error is leaves[0] else (error, *leaves):
        if is_in_wider_teardown(_entries(raised.__traceback__)):
            return FailureKind.FINAL
    if isinstance(error, pytest.fail.Exception) and str(error).startswith("Unexpected success"):
        return FailureKind.PASSED_UNEXPECTEDLY
    return FailureKind.ORDINARY


def _unwrapped(error: BaseException) -> BaseException:
    """Return the import error inside one of pytest's wrappers, or else `error` itself.

    The wrapper's own message quotes paths and source code, which a rule could match by accident.
    """
    is_wrapper = isinstance(error, pytest.Collector.CollectError) or broken_conftest(error)
    return error.__cause__ if is_wrapper and error.__cause__ else error


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """Yield the exceptions inside an exception group or a failed doctest, or `error` itself."""
    group = getattr(modules.get("exceptiongroup", builtins), "BaseExceptionGroup", ())
    doctest: Any = modules.get("doctest")
    wrapper: Any = error
    if isinstance(error, group):
        children = wrapper.exceptions
    elif doctest and isinstance(error, doctest.UnexpectedException):
        children = [wrapper.exc_info[1]]
    elif type(error).__name__ == "MultipleDoctestFailures":
        children = wrapper.failures
    else:
        yield error
        return
    for child in children:
        yield from _leaves(child)


def _interrupted_assertions(leaf: BaseException) -> Iterator[BaseException]:
    """Yield the failed assertions that `leaf` has replaced, as an error in a `finally` block does.

    A rule for that later error must not hide the assertion.
    """
    causes = {id(cause) for cause in chain(leaf)}
    for error in chain(leaf, with_context=True):
        if id(error) not in causes and isinstance(error, AssertionError | pytest.fail.Exception):
            yield error


def _texts_to_match(leaf: BaseException) -> Iterator[ErrorText]:
    """Yield each text by which a rule's `error` may name this exception."""
    for error in chain(leaf):
        text = text_of(error)
        not_raised = match(_NOT_RAISED, text) is not None
        yield ErrorText(text, str(type(error).__module__), not_raised)
        if not_raised:
            yield ErrorText(type(error).__name__)
        if statement := _statement(error):
            yield ErrorText(mark_statement_end(statement), not_raised=not_raised)


def _places(config: pytest.Config) -> Places:
    """Return the folders that a signature names by a placeholder, the longest first."""
    folders = {**_FOLDERS, str(config.rootpath): "<root>"}
    if config.option.basetemp:
        folders[str(config.invocation_params.dir / config.option.basetemp)] = "<tmp>"
    places = [(folder.rstrip("/\\"), name) for folder, name in folders.items() if len(folder) > 3]
    return sorted(places, key=lambda place: -len(place[0]))


def _signature(leaf: BaseException, places: Places) -> str:
    return signatures.FROM.join(_own_signature(error, places) for error in chain(leaf))


def _own_signature(error: Any, places: Places) -> str:
    """Return the signature of one exception, without its causes."""
    doctest: Any = modules.get("doctest")
    if doctest and isinstance(error, doctest.DocTestFailure):
        got, _ = signatures.describe_pair(error.got.strip(), error.example.want.strip(), places)
        source = " ".join(error.example.source.split())
        place = sum(
            example.source == error.example.source and example.lineno <= error.example.lineno
            for example in error.test.examples
        )
        return f"DocTestFailure: gave {got}{signatures.at(source, [place])}"
    message, entries = _message(error), _entries(error.__traceback__)
    if entries and type(error) is AssertionError:
        return assertions.signature_of(error, message, entries, places)
    if type(error).__name__ == "CalledProcessError":
        message += _last_lines_of_output(error)
    signature = signatures.of_message(type(error).__name__, message, places)
    # A test may expect the same exception in several places.
    if isinstance(error, AssertionError) or match("DID NOT (RAISE|WARN)", message):
        return signature + assertions.where(entries)
    return signature


def _last_lines_of_output(error: Any) -> str:
    """Return the ends of a failed command's captured output. Its exit status alone says little."""
    text = ""
    for output in (getattr(error, "output", None), getattr(error, "stderr", None)):
        decoded = output.decode("utf-8", "replace") if isinstance(output, bytes) else output
        if isinstance(decoded, str) and decoded.strip():
            text += "\n" + decoded.strip().rpartition("\n")[2]
    return text


def _message(error: Any) -> str:
    doctest: Any = modules.get("doctest")
    if doctest and isinstance(error, doctest.DocTestFailure):
        return f"{error.example.source.strip()} gave {error.got.strip()}"
    if isinstance(error, pytest.FixtureLookupError):
        return error.msg or f"fixture '{error.argname}' not found"
    try:
        return str(error)
    except Exception:
        return "<the message cannot be printed>"


def _failing_entry(error: BaseException) -> TracebackType | None:
    """Return the place of a failed assertion, or None for any other error.

    If the assertion is inside a helper such as `assertEqual`, this is the call to the helper.
    """
    entries = _entries(error.__traceback__) if isinstance(error, AssertionError) else []
    return next((entry for entry in entries[::-1] if not assertions.is_hidden(entry)), None)


def _statement(error: BaseException) -> str:
    """Return the source of a failed assertion as it is searched, or "" for any other error.

    A backslash or a string that goes on in the next line ends this text. Stored rules rely on that.
    """
    entry = _failing_entry(error)
    if entry is None:
        return ""
    start = (entry.tb_lineno or 1) - 1
    lines = getlines(entry.tb_frame.f_code.co_filename)
    return _first_statement(*lines[start : start + _MAX_STATEMENT_LINES])


@lru_cache(16)
def _first_statement(*lines: str) -> str:
    """Join lines until their brackets are balanced. Parsing the file would cost milliseconds."""
    source = ""
    for line in lines:
        code = sub(_STRING_OR_COMMENT, lambda found: found[1] or "", line)
        source = f"{source} {code.strip()}".strip()
        bare = sub(_STRING_OR_COMMENT, "", source)
        if sum(map(bare.count, "([{")) <= sum(map(bare.count, ")]}")):
            break
    return encodable(source)
