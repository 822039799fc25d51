"""Write the `error` of a rule from failures that were seen."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pytest_quarantine.core.attempts import Failure, FailureKind, mark_statement_end

_LONGEST = 200
# What would end a code span or start a comment in an issue, or a line in a log.
_UNWRITABLE = re.compile(r"`|<!--|[\x00-\x1f\x7f]")
_CHANGING = re.compile(
    r"""(?<![\w/:.])(?:[A-Za-z]:[\\/]|/)[^\s'"()]*[\\/][^\s'"()]*"""  # An absolute path.
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b0x[0-9a-fA-F]+|\b(?=[a-f]*\d)[0-9a-f]{8,}\b"
    r"|\btmp(?=\w{8}\b)\w+"
    r"|(?<![\w.])\d+(?:[.:,]\d+)*(?:e[+-]?\d+)?"
    rf"|{_UNWRITABLE.pattern}"
)


def error_pattern(failures: Sequence[Failure]) -> str | None:
    """Return the most telling text that all these failures match, or None if there is none."""
    for failure in failures[:1]:
        for candidate in _candidates(failure):
            if all(each.matches(candidate) for each in failures):
                return candidate
    return None


def _candidates(failure: Failure) -> Iterator[str]:
    kind, _, message = failure.error.partition(": ")
    kind = kind.partition("\n")[0]
    first = message.strip().partition("\n")[0]
    start = f"{kind}: " + "*" * (not message.startswith(first))
    general = re.sub(r"\*+", "*", _CHANGING.sub("*", first))
    is_assertion = kind == "AssertionError"
    statement = _UNWRITABLE.sub("*", mark_statement_end(failure.statement))[:_LONGEST].strip()
    # The values in an assertion's message change, and without them it fits every assertion.
    if failure.statement and not (message and statement.startswith("raise")):
        yield statement
    if first:
        says_something = re.search(r"[A-Za-z]{2}", general.removeprefix("assert"))
        # `KeyError: *` would be any key. A small number alone is more likely to stay than not.
        keeps_numbers = not says_something and (
            is_assertion or re.fullmatch(r"\W*\d{1,3}\W*", first)
        )
        is_literal = failure.kind is FailureKind.CRASH or keeps_numbers
        yield (start + (_UNWRITABLE.sub("*", first) if is_literal else general))[:_LONGEST].strip()
    if not is_assertion and failure.kind is not FailureKind.CRASH:
        yield kind
