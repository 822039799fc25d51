"""Describe what tells two failures apart although their exceptions read the same.

The child of the baseline check sends this text with each failure. It is compared between the base
and the change, and is never shown.
"""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import blake2b
from linecache import getline
from pathlib import Path
from subprocess import CalledProcessError
from sys import stdlib_module_names

import pytest

from pytest_quarantine.core.stable_repr import stable_repr
from pytest_quarantine.core.text import clip, encodable
from pytest_quarantine.plugin import exceptions

# A longer text loses its middle, and gets a digest of the whole in its place.
_MAX_LENGTH = 100_000


def describe(excinfo: pytest.ExceptionInfo[BaseException], test_file: Path) -> str:
    """Return where a test's exception was raised, and all that it and its causes hold."""
    texts = [*_places(excinfo, test_file), *_contents(excinfo.value)]
    return encodable("\n".join(map(_bounded, dict.fromkeys(texts))))


def whole_repr(value: object) -> str:
    """Return a value's text in a fixed order if it is small enough for that, and always whole."""
    text = stable_repr(value)
    try:
        return repr(value) if "..." in text else text
    except Exception:
        return text


def _places(excinfo: pytest.ExceptionInfo[BaseException], test_file: Path) -> Iterator[str]:
    """Yield the test file's lines in the traceback, and the name of the function that raised."""
    function = ""
    for entry in excinfo.traceback:
        if entry.path == test_file:
            yield getline(str(test_file), entry.lineno + 1).strip()
        if entry.name == "assertEqual":
            # unittest leaves most of two long values out of its message.
            yield from (whole_repr(entry.locals.get(name)) for name in ("first", "second"))
        if str(entry.frame.f_globals.get("__name__")).partition(".")[0] not in stdlib_module_names:
            function = entry.name
    yield f"in {function}"


def _contents(outermost: BaseException) -> Iterator[str]:
    """Yield the messages, notes and output of an exception, and of all that led to it."""
    waiting, seen = [outermost], set()
    while waiting:
        for error in exceptions.chain(waiting.pop(), with_context=True):
            if id(error) in seen:
                break
            seen.add(id(error))
            text = exceptions.text_of(error)
            yield str(error) if len(text) > _MAX_LENGTH else text
            yield from map(str, getattr(error, "__notes__", ()))
            if isinstance(error, CalledProcessError):
                for output in (error.output, error.stderr):
                    is_bytes = isinstance(output, bytes)
                    yield output.decode("utf-8", "backslashreplace") if is_bytes else str(output)
            if isinstance(members := getattr(error, "exceptions", None), tuple):
                waiting += [each for each in members if isinstance(each, BaseException)]


def _bounded(text: str) -> str:
    if len(text) <= _MAX_LENGTH:
        return text
    return f"{clip(text, _MAX_LENGTH)} {blake2b(encodable(text).encode()).hexdigest()}"
