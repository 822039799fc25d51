"""The exceptions that say why a run on another commit would prove nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import one_line


class CannotTell(Exception):
    """The commit cannot be run apart from the change. The message is the reason, on one line."""

    def __init__(self, reason: str) -> None:
        # The reason may quote a file's name or a program's output.
        super().__init__(one_line(reason))


class NoChange(CannotTell):
    """The working tree is the base itself, as on trunk, so there is nothing to compare."""


@contextlib.contextmanager
def file_errors_as_cannot_tell() -> Iterator[None]:
    """Turn a problem such as a full disk or an unreadable file into CannotTell."""
    try:
        yield
    except (OSError, InputError) as error:
        raise CannotTell(f"the base could not be checked out: {error}") from None
