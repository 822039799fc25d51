"""Write the note that says what the baseline check has found out about a test.

The note follows the test's id, and so it has no subject. It is stored in `Result.baseline`, from
where the terminal, the JUnit file, the record and the annotations all take it.
"""

from __future__ import annotations

from pytest_quarantine.core.baseline import Finding, Tally
from pytest_quarantine.core.text import one_line, plural


def describe(finding: Finding, base_name: str, change: Tally, base: Tally) -> str:
    """Return the note for a finding that the runs of a test have led to."""
    failures = f"{base.failed} of {plural(base.runs, 'run')} failed there"
    counts = f"{failures}, and {change.failed} of {change.runs} with the change"
    if finding is Finding.PREEXISTING:
        return f"fails on {base_name} too, with the same error ({counts})"
    if finding is Finding.PASSES_ON_BASE:
        return f"passes on {base_name}" + (f" more often ({counts})" if base.failed else "")
    if finding is Finding.OTHER_ERROR:
        return f"fails on {base_name} too, but with another error"
    if finding is Finding.QUARANTINED_ON_BASE:
        return f"is quarantined on {base_name}, and the change has removed that rule"
    if finding is Finding.BROKEN_BY_CHANGE:
        return f"is muted, but never passes with the change, and passes on {base_name} ({counts})"
    if change.passed:
        return "still passes at times"
    return f"fails on {base_name} too ({counts})"


def cannot_be_told(reason: str) -> str:
    return f"could not be compared with the base: {one_line(reason, 600)}"
