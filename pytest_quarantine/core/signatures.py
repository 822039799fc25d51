"""Write the `error` of a rule from failures that were seen."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pytest_quarantine.core.attempts import Failure, Kind

_LONGEST = 200
_CHANGING = re.compile(
    r"""(?<![\w/:.])(?:[A-Za-z]:[\\/]|/)[^\s'"()]*[\\/][^\s'"()]*"""  # An absolute path.
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b0x[0-9a-fA-F]+|\b(?=[a-f]*\d)[0-9a-f]{8,}\b"
    r"|\btmp(?=\w{8}\b)\w+"
    r"|(?<![\w.])\d+(?:[.:,]\d+)*(?:e[+-]?\d+)?"
    # What would end a code span or start a comment in an issue, or a line in a log.
    r"|`|<!--|[\x00-\x1f\x7f]"
)


def signature(failures: Sequence[Failure]) -> str | None:
    """Return the most telling text that all these failures match, or None if there is none."""
    for failure in failures[:1]:
        for candidate in _candidates(failure):
            if all(each.matches(candidate) for each in failures):
                return candidate
    return None


def _candidates(failure: Failure) -> Iterator[str]:
    line = failure.error.strip().partition("\n")[0]
    kind, _, message = line.partition(": ")
    if failure.kind is Kind.CRASH:
        yield line
        return
    general = re.sub(r"\*+", "*", _CHANGING.sub("*", line))[:_LONGEST].strip()
    if kind != "AssertionError":
        yield general
        yield kind
        return
    # The values in an assertion's message change, and without them it fits every assertion.
    if failure.statement and not failure.statement.startswith("raise"):
        yield re.sub(r"`|<!--", "*", failure.statement)[:_LONGEST].strip()
    if re.search(r"[A-Za-z]{3}", general.partition(": ")[2].removeprefix("assert")):
        yield general
    elif message:
        yield line[:_LONGEST].strip()
