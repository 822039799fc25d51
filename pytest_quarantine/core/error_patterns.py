"""Derive the `error` field of a new rule from failures that have been observed.

The commands and the bot call `error_pattern` when they write a rule for a failing test, and the
history stores a pattern with each cause of failure. The pattern should match the same failure next
time, although numbers and paths in the message will differ. It should not match a different
failure, because the rule would then hide a new bug.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pytest_quarantine.core.attempts import Failure, FailureKind, mark_statement_end

_MAX_PATTERN_LENGTH = 200
# A pattern is written into issues and logs. There a backtick would end a code span, `<!--` would
# start a comment, and a control character could end the line.
_UNSAFE_TEXT = re.compile(r"`|<!--|[\x00-\x1f\x7f]")
# These parts of a message are likely to differ from one run to the next.
_VARYING_TEXT = re.compile(
    r"""(?<![\w/:.])(?:[A-Za-z]:[\\/]|/)[^\s'"()]*[\\/][^\s'"()]*"""  # Absolute paths.
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"  # UUIDs.
    r"|\b0x[0-9a-fA-F]+|\b(?=[a-f]*\d)[0-9a-f]{8,}\b"  # Memory addresses and hashes.
    r"|\btmp(?=\w{8}\b)\w+"  # Names of temporary files.
    r"|(?<![\w.])\d+(?:[.:,]\d+)*(?:e[+-]?\d+)?"  # Numbers, times and IP addresses.
    rf"|{_UNSAFE_TEXT.pattern}"
)


def error_pattern(failures: Sequence[Failure]) -> str | None:
    """Return the most specific pattern that all the failures match, or None if we find none.

    For example, "TimeoutError: no reply in 2 s" gives "TimeoutError: no reply in * s".
    """
    if not failures:
        return None
    for candidate in _candidate_patterns(failures[0]):
        if all(failure.matches(candidate) for failure in failures):
            return candidate
    return None


def _candidate_patterns(failure: Failure) -> Iterator[str]:
    """Yield patterns for one failure, from the most specific to the most general."""
    exception_type, _, message = failure.error.partition(": ")
    exception_type = exception_type.partition("\n")[0]
    is_assertion = exception_type == "AssertionError"
    is_crash = failure.kind is FailureKind.CRASH

    # An assertion's source identifies it better than its message. The values in the message vary,
    # and `assert * == *` would match nearly every assertion. An explicit `raise` is different,
    # because its author wrote the message.
    if failure.statement:
        statement = _shorten(_UNSAFE_TEXT.sub("*", mark_statement_end(failure.statement)))
        if not (message and statement.startswith("raise")):
            yield statement

    if first_line := message.strip().partition("\n")[0]:
        # A wildcard covers any white space that `strip` took from the start of the message.
        gap = "" if message.startswith(first_line) else "*"
        text = (
            _UNSAFE_TEXT.sub("*", first_line) if is_crash else _generalize(first_line, is_assertion)
        )
        yield _shorten(f"{exception_type}: {gap}{text}")

    # The type alone is too broad for assertions and crashes, since all of them share one type.
    if not is_assertion and not is_crash:
        yield exception_type


def _generalize(line: str, is_assertion: bool) -> str:
    """Replace the varying parts of a message with `*`, unless the result would be too broad.

    If no word would remain, the pattern would be as broad as `KeyError: *`. We then keep the values
    of an assertion. We also keep a lone number of up to three digits, which is unlikely to vary.
    """
    general = re.sub(r"\*+", "*", _VARYING_TEXT.sub("*", line))
    has_word = re.search(r"[A-Za-z]{2}", general.removeprefix("assert"))
    if not has_word and (is_assertion or re.fullmatch(r"\W*\d{1,3}\W*", line)):
        return _UNSAFE_TEXT.sub("*", line)
    return general


def _shorten(pattern: str) -> str:
    return pattern[:_MAX_PATTERN_LENGTH].strip()
