"""Remove rules from a list, for the `remove` command.

The rules are those of tests that the user names, those of an issue, or those whose tests passed in
a run. A test that is stored in a group is taken out of it, and the rest of the group stays.
"""

from __future__ import annotations

import dataclasses
import difflib
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from pytest_quarantine.core import conditions, rules
from pytest_quarantine.core.attempts import Outcome
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.issue_references import ClaimedFixes, parse_reference
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.selectors import split_id
from pytest_quarantine.core.values import Action, StrEnum
from pytest_quarantine.formats.editing import RuleEditor
from pytest_quarantine.project import editing
from pytest_quarantine.project.loading import CollectedTest, Project, load_project
from pytest_quarantine.records.reading import Record, RecordedTest

# Looking for a similar selector reads the whole list, so only the first few errors get a hint.
_MAX_HINTS = 3


class Removal(NamedTuple):
    """A rule that was removed, or that lost some of its platforms."""

    target_name: str
    rule: Rule
    # The rule stays for these platforms.
    remaining_platforms: tuple[str, ...] = ()


class WhyKept(StrEnum):
    """The reason that `remove --passing` keeps a test's rule."""

    MANAGED = "passed, but the bot manages the rule and releases it with `sync`"
    RERUN = "passed, but the action is rerun, and one pass proves nothing about a flaky test"
    PARTLY_RUN = "passed, but the rule also covers tests that did not run"
    FAILED = "did not pass"
    NOT_RUN = "did not run where the rule applies"


class Remover:
    """Removes the rules of one `remove` command, and keeps what it did for the command to print."""

    def __init__(
        self,
        project: Project,
        target: str | None,
        *,
        announce: Callable[[str], None],
        dry_run: bool = False,
    ) -> None:
        """`announce` is called with a message as soon as an issue has been closed."""
        self._project = project
        self._target = target
        self._announce = announce
        self._dry_run = dry_run
        self.removals: list[Removal] = []
        self.kept: dict[WhyKept, list[Rule]] = defaultdict(list)
        # Some of the passing tests have rules in these other sources.
        self.other_sources: list[str] = []
        self.errors: list[str] = []

    def remove_named(self, tests: Sequence[str]) -> None:
        """Remove every rule whose selector is one of `tests`, whatever its other fields are."""
        by_package = editing.typed_tests_by_package(self._project, self._target, tests)
        for package, typed_tests in by_package.items():
            with self._open(package) as (editor, prefix):
                in_list = {
                    typed: editing.prefix_selector(prefix, test)
                    for typed, test in typed_tests.items()
                }
                self._remove_selectors(editor, in_list)

    def remove_issue(self, issue: str) -> None:
        """Remove every rule whose `issue` is this one, in whichever way it is written."""
        named = ClaimedFixes((parse_reference(issue),))
        with self._open(self._project) as (editor, _):
            indexes = [index for index, rule in enumerate(editor.rules) if named.cover(rule.issue)]
            references = {parse_reference(editor.rules[index].issue or "") for index in indexes}
            if len(found := sorted(str(each) for each in references if each.repository)) > 1:
                raise InputError(f"{issue} may mean {' or '.join(found)}; give one of those")
            if not indexes:
                self.errors.append(f"{editor.name} has no rule for the issue {issue}")
            self._delete(editor, indexes)

    def remove_passing(
        self, records: Sequence[Record], may_be_of_packages: bool, pytest_args: Sequence[str]
    ) -> None:
        """Remove the rules whose tests passed every attempt in these runs.

        Without `may_be_of_packages`, the runs are known to be the project's own.
        """
        by_package = {self._project: list(records)}
        if may_be_of_packages:
            by_package = editing.records_by_package(self._project, self._target, records)
        for package, runs in by_package.items():
            rootdir = str(package.rootdir)
            args = pytest_args if package is self._project else [f"--rootdir={rootdir}", rootdir]
            with self._open(package) as (editor, prefix):
                results = _ResultsByRule(editor.rules, prefix, runs, args)
                passed = [entry for run in runs for entry in run.entries if _has_passed(entry)]
                self.other_sources += editing.other_sources(passed, editor)
                self._remove_passed(editor, results, package.settings.action)

    def _open(self, package: Project) -> AbstractContextManager[tuple[RuleEditor, str]]:
        return editing.open_target(self._target, package, self._announce, self._dry_run)

    def _delete(self, editor: RuleEditor, indexes: Sequence[int]) -> None:
        removals = [Removal(editor.name, editor.rules[index]) for index in indexes]
        editor.delete_all(indexes)
        self.removals += removals

    def _remove_selectors(self, editor: RuleEditor, tests: dict[str, str]) -> None:
        """Delete the rules for `tests`, which maps typed selectors to the list's spelling."""
        # The user may have copied the selector from pytest's output or from the list itself, so we
        # look for both the converted and the typed spelling.
        selectors_by_typed = {
            typed: {
                _comparable_selector(Rule(spelling))
                for spelling in (test, typed)
                if not os.path.isabs(spelling)  # noqa: PTH117 (a selector is not a path)
            }
            for typed, test in tests.items()
        }
        named = set().union(*selectors_by_typed.values())
        listed = list(map(_comparable_selector, editor.rules))
        self._delete(editor, [index for index, each in enumerate(listed) if each in named])
        deleted = named.intersection(listed)
        remaining = RuleIndex(editor.rules)
        for typed, test in tests.items():
            if covering := remaining.select(Target.from_id(test)):
                wider = ", ".join(rule.test for rule in covering)
                self.errors.append(
                    f"{typed} is still covered by a rule for {wider}; remove that one"
                )
            elif deleted.isdisjoint(selectors_by_typed[typed]):
                hint = _spelling_hint(test, editor.rules) if len(self.errors) < _MAX_HINTS else ""
                self.errors.append(f"{editor.name} has no rule for {typed}{hint}")

    def _remove_passed(
        self, editor: RuleEditor, results: _ResultsByRule, default_action: str
    ) -> None:
        """Take from each rule the platforms on which all its tests passed."""
        deleted: list[int] = []
        narrowed: dict[int, Rule] = {}
        for index, rule in enumerate(editor.rules):
            entries = results.of(index)
            # A rule without platforms is for every run, which is what the empty platform means.
            platforms = tuple(rule.platforms) or ("",)
            mended = [platform for platform in platforms if _all_pass_on(platform, entries)]
            if not mended:
                self.kept[WhyKept.FAILED if entries else WhyKept.NOT_RUN].append(rule)
            elif rule.managed:
                self.kept[WhyKept.MANAGED].append(rule)
            elif (rule.action or default_action) == Action.RERUN:
                self.kept[WhyKept.RERUN].append(rule)
            elif not results.are_complete(index):
                self.kept[WhyKept.PARTLY_RUN].append(rule)
            elif remaining := tuple(each for each in platforms if each not in mended):
                narrowed[index] = dataclasses.replace(rule, platforms=remaining)
                self.removals.append(Removal(editor.name, rule, remaining))
            else:
                deleted.append(index)
        # Only a deletion moves the rules to other indexes, so the deletions come last.
        editor.change_all(narrowed)
        self._delete(editor, deleted)


class _ResultsByRule:
    """The recorded results of the tests of each rule in a list, from runs that the rule is for."""

    def __init__(
        self, listed: list[Rule], prefix: str, runs: list[Record], pytest_args: Sequence[str]
    ) -> None:
        # Each copy has its index as its place. Its base lets it match the ids in the records.
        self._rules = [
            dataclasses.replace(rule, _origin=Origin("", str(index), prefix))
            for index, rule in enumerate(listed)
        ]
        self._index = RuleIndex(self._rules)
        self._pytest_args = pytest_args
        self._entries: dict[int, list[RecordedTest]] = defaultdict(list)
        self._indexes_by_selector: dict[str, list[int]] = defaultdict(list)
        for index, rule in enumerate(listed):
            self._indexes_by_selector[rule.test].append(index)
        for run in runs:
            for entry in run.entries:
                if any(each.outcome is not Outcome.SKIPPED for each in entry.attempts):
                    self._add(entry, run)

    def of(self, index: int) -> list[RecordedTest]:
        return self._entries[index]

    def are_complete(self, index: int) -> bool:
        """Say whether every test that a rule covers has a result.

        A record cannot show that for a rule that names a file, a class or a test with parameters,
        because the run may have been partial. For such a rule, we collect the project's tests.
        """
        rule, ran = self._rules[index], {entry.test for entry in self._entries[index]}
        if all(_is_only_for(rule, test) for test in ran):
            return True
        covered = self._collected_tests[index]
        return bool(covered) and covered <= ran

    @functools.cached_property
    def _collected_tests(self) -> dict[int, set[str]]:
        """The ids of the tests that each rule covers. There are none if collection fails."""
        by_rule: dict[int, set[str]] = defaultdict(set)
        try:
            project = load_project(self._pytest_args, [], collect=True, enabled=False)
        except InputError:
            return by_rule
        # A file that cannot be collected stands for its unknown tests, none of which has passed.
        unknown = [
            CollectedTest(Target.from_id(path), [], []) for path in project.uncollected_paths
        ]
        for test in [*project.tests, *unknown]:
            for index in self._indexes_for(test.target, test.aliases):
                by_rule[index].add(test.target.id)
        return by_rule

    def _add(self, entry: RecordedTest, run: Record) -> None:
        # A run can match a rule through an alias of the test, which its id does not reveal.
        applied = {
            index
            for rule in entry.rules
            for index in self._indexes_by_selector.get(rule.test, ())
            if self._rules[index].params is None
        }
        installed = conditions.version_lookup(run.worker(entry.worker).packages)
        for index in applied.union(self._indexes_for(Target.from_id(entry.test))):
            rule = self._rules[index]
            fits_versions = conditions.versions_hold(tuple(rule.versions), installed)
            if fits_versions and conditions.platforms_hold(tuple(rule.platforms), entry.tags):
                self._entries[index].append(entry)

    def _indexes_for(self, target: Target, aliases: Sequence[Target] = ()) -> list[int]:
        return [int(rules.origin(rule).place) for rule in self._index.select(target, aliases)]


def _has_passed(entry: RecordedTest) -> bool:
    """Say whether a test passed every attempt, as it also does in an unexpected success."""
    return {attempt.outcome for attempt in entry.attempts} == {Outcome.PASSED}


def _all_pass_on(platform: str, entries: Collection[RecordedTest]) -> bool:
    """Say whether there are results from this platform, and all of them are passes."""
    tags = set(platform.split("+")) - {""}
    return {_has_passed(entry) for entry in entries if tags <= entry.tags} == {True}


def _is_only_for(rule: Rule, test: str) -> bool:
    """Say whether a rule that selects a test has its full id, and so can select no other."""
    selector = rules.selector(rule)
    _, names, params = split_id(test)
    if selector.name or selector.has_wildcard or not names:
        return False
    is_same_name = split_id(selector.path)[1] == names
    return is_same_name and (params is None) == (selector.params is None)


def _spelling_hint(test: str, listed: list[Rule]) -> str:
    similar = difflib.get_close_matches(test, [rule.test for rule in listed], n=1, cutoff=0.8)
    return f"; did you mean {similar[0]}?" if similar else ""


def _comparable_selector(rule: Rule) -> object:
    """Return a value that is equal for rules that name the same tests, under any conditions."""
    selector, *_conditions = rules.scope(rule)
    return selector
