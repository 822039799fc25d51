"""Work out how an expected-failures directory must change to agree with runs, and change it."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

from pytest_quarantine.core import expectations, platforms, rules
from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.core.expectations import State, Tags
from pytest_quarantine.core.matching import Index, Target, spells_out
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.signatures import signature
from pytest_quarantine.core.words import Action
from pytest_quarantine.history.evidence import Evidence
from pytest_quarantine.sources import directory, formats, issue_text, issue_writing
from pytest_quarantine.sources.files import replace_file
from pytest_quarantine.sources.listing import Listing


class Update:
    def __init__(self, folder: Path, evidence: Evidence, limit: Tags) -> None:
        self._folder = folder
        self._evidence = evidence
        self._limit = limit
        self.changes: list[dict[str, Any]] = []
        self._texts: dict[str, str | None] = {}
        listing = Listing(folder.as_posix(), Action.XFAIL)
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
        index = Index(listed)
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
        left = expectations.narrowed(tuple(rule.platforms), states, self._limit)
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
            if here := [rule for rule in covering if platforms.hold(tuple(rule.platforms), tags)]:
                if not any(_covers(rule, seen) or rule.versions or rule.expires for rule in here):
                    self.notes.append(
                        f"{test} fails in another way than {rules.origin(here[0])} says"
                    )
            elif platform := expectations.describe(tags, states, self._limit):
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
        fields = {"test": test, "platforms": wanted, "error": signature(failures)}
        text = issue_writing.with_fields("", fields)
        if issue_text.parse(text).tests != [test]:
            self.notes.append(f"{test} is left out: its id cannot be written on a Test: line")
            return
        if fields["error"] is None:
            self.notes.append(f"{test} has no one error, so its file covers any failure")
        name = issue_writing.file_name(test, self._taken)
        self._taken.add(name.lower())
        self._note("added", name, test, wanted, text)

    def _set_platforms(self, word: str, name: str, test: str, listed: tuple[str, ...]) -> None:
        before = formats.decode((self._folder / name).read_bytes())
        text = issue_writing.with_fields(before, {"platforms": listed})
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
    return any(s is State.PASSES and platforms.hold(listed, tags) for tags, s in states.items())
