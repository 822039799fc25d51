"""How each test did, over many runs, under each set of tags."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from pytest_quarantine.core import expectations
from pytest_quarantine.core.attempts import Failure, Kind, Outcome
from pytest_quarantine.core.expectations import State, Tags
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.history import reading


class Evidence:
    def __init__(self, limit: Tags) -> None:
        self._limit = limit
        self.tag_sets: set[Tags] = set()
        self._states: dict[str, dict[Tags, State]] = defaultdict(dict)
        # Failures that no rule has covered.
        self.failures: dict[tuple[str, Tags], list[Failure]] = defaultdict(list)
        # A run knows of aliases, which we do not: the file name of each rule that it applied.
        self.rule_files: dict[str, set[str]] = defaultdict(set)

    def add(self, entries: list[reading.Entry]) -> None:
        for entry in entries:
            tags = entry.tags - {"ci"}
            if self._limit <= entry.tags and "::" in entry.test:
                self.tag_sets.add(tags)
                known = self._states[entry.test]
                known[tags] = expectations.merged([known.get(tags, State.UNRUN), *_states(entry)])
                if entry.verdict is Verdict.FAILED:
                    self.failures[entry.test, tags] += (
                        f for a in entry.attempts for f in a.failures
                    )
                for rule in entry.rules:
                    self.rule_files[entry.test].add("/".join(rule.source.split("/")[-2:]))

    @property
    def tests(self) -> list[str]:
        return sorted(self._states)

    def of(self, tests: list[str]) -> dict[Tags, State]:
        return {
            tags: expectations.merged(self._states[test].get(tags, State.UNRUN) for test in tests)
            for tags in sorted(self.tag_sets, key=sorted)
        }


def _states(entry: reading.Entry) -> Iterator[State]:
    for attempt in entry.attempts:
        if attempt.has(Kind.FINAL) or attempt.has(Kind.PASSED_UNEXPECTEDLY):
            yield State.UNRUN
        elif attempt.outcome in (Outcome.FAILED, Outcome.PASSED):
            yield State.FAILS if attempt.failures else State.PASSES
