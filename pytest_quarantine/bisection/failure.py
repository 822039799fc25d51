"""Decide whether a run has had the failure in question, and not some other failure.

Only the bad end of the search may say what that failure is. If any step could widen the pattern,
an older bug that fails the same assertion with another value would take the blame.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from pytest_quarantine.core import error_patterns
from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.core.signatures import ANY

# We take a value for steady once it has been the same in this many failures at the bad end.
_FAILURES_TO_COMPARE = 5


class FailureInQuestion:
    """The error that counts as bad, in the form of a rule's `error`."""

    def __init__(self, pattern: str | None = None, is_fixed: bool = False) -> None:
        """Without a `pattern`, the first failure at the bad end gives one."""
        self.pattern = pattern
        self._is_fixed = is_fixed
        # These are the failures at the bad end. They come from this machine, unlike the history's.
        self.examples: list[Failure] = []
        # This pattern covers all the failures of those runs, as a rule must. It may be unknown.
        self.pattern_for_rule: str | None = None

    def learn(self, failures: Sequence[Failure], packages: Collection[str] = ()) -> None:
        """Take in the failures of a run at the bad end. Values that vary become wildcards.

        `packages` are the names of those whose versions are being searched.
        """
        if not (self._is_fixed or (self.examples and self.find(failures))):
            self._choose_or_widen(failures, packages)
        if example := self.find(failures):
            self.examples.append(example)
            if seen := error_patterns.error_pattern(failures):
                known = self.pattern_for_rule or seen
                self.pattern_for_rule = error_patterns.widen(known, seen) or known

    def _choose_or_widen(self, failures: Sequence[Failure], packages: Collection[str]) -> None:
        """Make the pattern cover the first failure that is of its kind.

        The other failures of the run, such as one in a teardown, may have other culprits.
        """
        for failure in failures:
            if seen := error_patterns.error_pattern([failure]):
                seen = _with_any_version(seen, packages)
                if widened := error_patterns.widen(self.pattern or seen, seen):
                    # The history says which error is meant, but its values may be steady here.
                    self.pattern = widened if self.examples else seen
                    return
            elif not self.pattern:
                self.pattern = failure.error
                return

    def find(self, failures: Sequence[Failure]) -> Failure | None:
        """Return the failure in question, if it is among these."""
        return next(
            (each for each in failures if self.pattern and each.matches(self.pattern)), None
        )

    def may_come_to_cover(self, failures: Sequence[Failure]) -> bool:
        """Say whether more runs at the bad end could show that these differ only by chance."""
        if self._is_fixed or not self.pattern or len(self.examples) >= _FAILURES_TO_COMPARE:
            return False
        return not self.find(failures) and any(
            error_patterns.differs_only_in_values(self.pattern, [each]) for each in failures
        )


def _with_any_version(pattern: str, packages: Iterable[str]) -> str:
    """Put wildcards for the versions that an error names, since they change from step to step.

    An example is "will be removed in Werkzeug 2.4", which later became 3.0. A number counts as a
    version if it follows a package's name or the word "version", or if it is in a warning.
    """
    is_warning = re.match(r"\w*Warning: ", error_patterns.shown(pattern))
    names = "|".join(["version", *map(re.escape, packages)])
    before = "" if is_warning else rf"\b(?:{names})[ =]+"
    return re.sub(rf"(?i)({before})(?<![\w.])v?\d+\.\d\w*(?:[.+]\w+)*", rf"\1{ANY}", pattern)
