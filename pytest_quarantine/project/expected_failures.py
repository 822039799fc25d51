"""Which platforms an expected failure should name, given how its test did on each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_quarantine.core import conditions, rules
from pytest_quarantine.core.attempts import Failure, FailureKind, Outcome
from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.core.matching import RuleIndex, Target, spells_out
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action, StrEnum
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.formats import directory, issue_body
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.formats.reading import decode
from pytest_quarantine.records import reading
from pytest_quarantine.system.files import replace_file

Tags = frozenset[str]


class State(StrEnum):
    """How a test did in all the runs that had one set of tags."""

    FAILS = "fails"
    PASSES = "passes"
    FLAKY = "flaky"
    UNRUN = "unrun"


def merged(states: Iterable[State]) -> State:
    seen = set(states) - {State.UNRUN}
    return State.UNRUN if not seen else seen.pop() if len(seen) == 1 else State.FLAKY


def describe(tags: Tags, states: Mapping[Tags, State], given: Tags) -> str | None:
    """Return a platform that holds for `tags`, and not where the test did otherwise.

    It is the system and the project's own tags, less those that are `given`; processor and
    Python come in only to tell runs apart. None if it would also hold where the test passes.
    """
    chosen = {
        tag for tag in tags if tag in conditions.SYSTEMS or not conditions.is_built_in_tag(tag)
    }
    for other, state in sorted(states.items(), key=lambda pair: sorted(pair[0])):
        if state is not states[tags] and chosen <= other:
            if telling := sorted(tags - other):
                chosen.add(telling[-1])
            elif state is State.PASSES or (state is State.FLAKY and states[tags] is State.FAILS):
                return None
    ordered = sorted(chosen - given or chosen, key=lambda tag: (tag not in conditions.SYSTEMS, tag))
    return "+".join(ordered) or None


def narrowed(
    listed: tuple[str, ...], states: Mapping[Tags, State], given: Tags
) -> tuple[str, ...] | None:
    """Return what is left of a rule's platforms without those where its test passes.

    None if nothing is. Platforms that no run had are kept, but a rule for everywhere
    goes when it passed in every run.
    """
    passing = [tags for tags, state in states.items() if state is State.PASSES]
    if not any(conditions.platforms_hold(listed, tags) for tags in passing):
        return listed
    if not listed and len(passing) == len(states):
        return None
    left: list[str] = []
    for each in listed or sorted(conditions.SYSTEMS):
        if not any(conditions.platforms_hold((each,), tags) for tags in passing):
            left.append(each)
            continue
        for tags, state in states.items():
            if state is not State.PASSES and conditions.platforms_hold((each,), tags):
                if (narrow := describe(tags, states, given)) is None and state is not State.UNRUN:
                    return listed
                left += [narrow] if narrow else []
    return tuple(dict.fromkeys(left)) or None


# FORMER MODULE: How each test did, over many runs, under each set of tags.


class Evidence:
    def __init__(self, limit: Tags) -> None:
        self._limit = limit
        self.tag_sets: set[Tags] = set()
        self._states: dict[str, dict[Tags, State]] = defaultdict(dict)
        # Failures that no rule has covered.
        self.failures: dict[tuple[str, Tags], list[Failure]] = defaultdict(list)
        # A run knows of aliases, which we do not: the file name of each rule that it applied.
        self.rule_files: dict[str, set[str]] = defaultdict(set)

    def add(self, entries: list[reading.RecordedTest]) -> None:
        for entry in entries:
            tags = entry.tags - {"ci"}
            if self._limit <= entry.tags and "::" in entry.test:
                self.tag_sets.add(tags)
                known = self._states[entry.test]
                known[tags] = merged([known.get(tags, State.UNRUN), *_states(entry)])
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
            tags: merged(self._states[test].get(tags, State.UNRUN) for test in tests)
            for tags in sorted(self.tag_sets, key=sorted)
        }


def _states(entry: reading.RecordedTest) -> Iterator[State]:
    for attempt in entry.attempts:
        if attempt.has(FailureKind.FINAL) or attempt.has(FailureKind.PASSED_UNEXPECTEDLY):
            yield State.UNRUN
        elif attempt.outcome in (Outcome.FAILED, Outcome.PASSED):
            yield State.FAILS if attempt.failures else State.PASSES


# FORMER MODULE: Work out how an expected-failures directory must change to agree with runs, and change it.


class Update:
    def __init__(self, folder: Path, evidence: Evidence, limit: Tags) -> None:
        self._folder = folder
        self._evidence = evidence
        self._limit = limit
        self.changes: list[dict[str, Any]] = []
        self._texts: dict[str, str | None] = {}
        listing = ParsedList(folder.as_posix(), Action.XFAIL)
        self._taken = {path.name.lower() for path in folder.iterdir()} if folder.exists() else set()
        if folder.exists():
            directory.read(folder, listing)
        self.notes = list(listing.problems)
        self._covering = self._match(listing.rules)
        by_file: dict[str, list[Rule]] = defaultdict(list)
        for rule in listing.rules:
            by_file[_file_of(rule)].append(rule)
        tests_of: dict[str, list[str]] = defaultdict(list)
        for test, covering in self._covering.items():
            for name in {_file_of(rule) for rule in covering}:
                tests_of[name].append(test)
        for name, tests in sorted(tests_of.items()):
            self._revise(name, by_file[name], tests)
        for test in evidence.tests:
            self._add(test)

    def _match(self, listed: list[Rule]) -> dict[str, list[Rule]]:
        index = RuleIndex(listed)
        by_source = {f"{self._folder.resolve().name}/{_file_of(rule)}": rule for rule in listed}
        covering = {}
        for test in self._evidence.tests:
            found = index.select(Target.from_id(test))
            applied = (by_source.get(source) for source in self._evidence.rule_files[test])
            covering[test] = found + [rule for rule in applied if rule and rule not in found]
        return covering

    def _revise(self, name: str, listed: list[Rule], tests: list[str]) -> None:
        """Take from a file the platforms on which its tests pass."""
        rule, states = listed[0], self._evidence.of(tests)
        if any(each.action != Action.XFAIL for each in listed):
            return
        source = f"{self._folder.resolve().name}/{name}"
        if rule.versions and not any(source in self._evidence.rule_files[test] for test in tests):
            return  # It is for other releases, about which these runs say nothing.
        passing = [t for t in tests if _passes_under(rule, self._evidence.of([t]))]
        left = narrowed(tuple(rule.platforms), states, self._limit)
        # A rule for a class or a file may be there for tests that these runs did not reach.
        is_wide = len(listed) > 1 or not all(spells_out(rule, test) for test in tests)
        if passing and (is_wide or left == tuple(rule.platforms)):
            self.notes.append(
                f"{self._shown(name)}: {passing[0]} passes, but the file covers other tests "
                "or runs too; edit it by hand"
            )
        elif left is None:
            self._note("removed", name, rule.test, (), None)
        elif left != tuple(rule.platforms):
            self._set_platforms("narrowed", name, rule.test, left)

    def _add(self, test: str) -> None:
        states, covering = self._evidence.of([test]), self._covering[test]
        wanted: list[str] = []
        failures: list[Failure] = []
        for tags, state in states.items():
            if state is not State.FAILS or not (seen := self._evidence.failures.get((test, tags))):
                continue
            if here := [
                rule for rule in covering if conditions.platforms_hold(tuple(rule.platforms), tags)
            ]:
                if not any(_covers(rule, seen) or rule.versions or rule.expires for rule in here):
                    self.notes.append(
                        f"{test} fails in another way than {rules.origin(here[0])} says"
                    )
            elif platform := describe(tags, states, self._limit):
                wanted.append(platform)
                failures += seen
            else:
                self.notes.append(
                    f"{test} is left out: no tag tells its failing runs from the others"
                )
        if wanted:
            self._expect(test, tuple(dict.fromkeys(wanted)), failures)

    def _expect(self, test: str, wanted: tuple[str, ...], failures: list[Failure]) -> None:
        for rule in self._covering[test]:
            name = _file_of(rule)
            is_its_own = (
                rule.test == test and not rules.origin(rule).place and rule.action == "xfail"
            )
            if is_its_own and name not in self._texts and _covers(rule, failures):
                self._set_platforms("widened", name, test, (*rule.platforms, *wanted))
                return
        fields = {"test": test, "platforms": wanted, "error": error_pattern(failures)}
        text = issue_body.with_fields("", fields)
        if issue_body.parse(text).tests != [test]:
            self.notes.append(f"{test} is left out: its id cannot be written on a Test: line")
            return
        if fields["error"] is None:
            self.notes.append(f"{test} has no one error, so its file covers any failure")
        name = issue_body.file_name(test, self._taken)
        self._taken.add(name.lower())
        self._note("added", name, test, wanted, text)

    def _set_platforms(self, word: str, name: str, test: str, listed: tuple[str, ...]) -> None:
        before = decode((self._folder / name).read_bytes())
        text = issue_body.with_fields(before, {"platforms": listed})
        self._note(word, name, test, listed, text)

    def _note(
        self, word: str, name: str, test: str, listed: tuple[str, ...], text: str | None
    ) -> None:
        self._texts[name] = text
        self.changes.append(
            {"change": word, "file": self._shown(name), "test": test, "platforms": listed}
        )

    def _shown(self, name: str) -> str:
        return (self._folder / name).as_posix()

    def write(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for name, text in self._texts.items():
            if text is None:
                (self._folder / name).unlink()
            else:
                replace_file(self._folder / name, text.encode("utf-8", "backslashreplace"))


def _file_of(rule: Rule) -> str:
    return rules.origin(rule).source.rpartition("/")[2]


def _covers(rule: Rule, failures: list[Failure]) -> bool:
    return rule.error is None or all(failure.matches(rule.error) for failure in failures)


def _passes_under(rule: Rule, states: dict[Tags, State]) -> bool:
    listed = tuple(rule.platforms)
    return any(
        s is State.PASSES and conditions.platforms_hold(listed, tags) for tags, s in states.items()
    )
