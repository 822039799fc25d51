"""Add rules to a list, for the `add` command.

The rules are for tests that the user names, or for failures. `core.additions` decides which rules
are new and which existing ones change. This module finds the failures, and writes the result. Tests
that failed with the same error are stored as one group.
"""

from __future__ import annotations

import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_quarantine.core import conditions, rules
from pytest_quarantine.core.additions import Edit, SeenFailure, WantedRule, plan_edits
from pytest_quarantine.core.attempts import FailureKind
from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.core.errors import InputError, SourceError, UsageError
from pytest_quarantine.core.rule_lists import shared_fields
from pytest_quarantine.core.rules import Origin
from pytest_quarantine.core.selectors import file_of, selector_for
from pytest_quarantine.core.text import one_line, plural
from pytest_quarantine.core.values import Action, parse_action
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.formats.editing import RuleEditor
from pytest_quarantine.project import editing, packages
from pytest_quarantine.project.chosen_runs import has_failed
from pytest_quarantine.project.loading import Project
from pytest_quarantine.records.reading import Record, RecordedTest
from pytest_quarantine.sources.locations import Location


class EditedGroup(NamedTuple):
    """Some tests whose rules were edited in the same way, or one such test."""

    target_name: str
    edits: list[Edit]
    # The rules have this action, which may be the project's default.
    action: str


class Adder:
    """Adds the rules of one `add` command, and keeps what it did for the command to print."""

    def __init__(
        self,
        project: Project,
        target: str | None,
        fields: Mapping[str, Any],
        *,
        announce: Callable[[str], None],
        dry_run: bool = False,
    ) -> None:
        """`fields` are those that the user gave, with values that have not been parsed yet.

        `announce` is called with a message as soon as an issue has been opened.
        """
        if "issue" in fields and Location(target or "").is_tracker:
            raise UsageError(
                "--issue cannot be used with a tracker, because each rule is an issue there; "
                "mention the other issue in --reason"
            )
        self._project = project
        self._target = target
        self._fields = fields
        self._announce = announce
        self._dry_run = dry_run
        self._failed_entries: dict[Project, list[RecordedTest]] = defaultdict(list)
        self.groups: list[EditedGroup] = []
        # Some of the failed tests already have rules in these other sources.
        self.other_sources: list[str] = []
        # There is one error for each test or group that could not be given a rule.
        self.errors: list[str] = []

    def add_named(self, tests: Sequence[str]) -> None:
        """Add a rule for each selector that the user typed, or update the rule that it has."""
        if self._target is None:
            _refuse_ids_of_packages_below(self._project, tests)
        by_package = editing.typed_tests_by_package(self._project, self._target, tests)
        self._add({package: list(typed.values()) for package, typed in by_package.items()})

    def add_recorded(self, records: Sequence[Record], may_be_of_packages: bool) -> None:
        """Add rules for the tests that failed in these runs.

        Without `may_be_of_packages`, the runs are known to be the project's own.
        """
        failed_runs = [run for run in records if any(map(has_failed, run.entries))]
        by_package = {self._project: failed_runs}
        if may_be_of_packages:
            by_package = editing.records_by_package(self._project, self._target, failed_runs)
        self.add_failures(
            {
                package: [failure for run in runs for failure in self._failures_in(run, package)]
                for package, runs in by_package.items()
            }
        )

    def add_failures(self, failures: Mapping[Project, Sequence[SeenFailure]]) -> None:
        """Add one rule for each error among the failures of each package, or widen existing rules.

        A rule is limited to the error and the operating system, unless the user gave those fields.
        """
        self._add(failures)

    def _add(self, by_package: Mapping[Project, Sequence[str | SeenFailure]]) -> None:
        # A wrong action or target is reported even if there is nothing to add.
        by_package = by_package or {self._project: []}
        all_packages = packages.Packages(self._project.rootdir)
        for package, tests in by_package.items():
            self._action_in(package)
            if self._target is not None:
                selectors = (test if isinstance(test, str) else test.test for test in tests)
                all_packages.refuse_shared_ids(package.rootdir, self._target, selectors)
        for package, tests in by_package.items():
            opened = editing.open_target(self._target, package, self._announce, self._dry_run)
            with opened as (editor, path_prefix):
                self.other_sources += editing.other_sources(self._failed_entries[package], editor)
                wanted = list(self._wanted_rules(tests, path_prefix))
                self._write(editor, package, wanted)

    def _action_in(self, package: Project) -> Action:
        """Return the action that a new rule has in a package."""
        action = parse_action(self._fields.get("action", package.settings.action))
        for name in ("reruns", "fresh_reruns", "rerun_delay"):
            if name in self._fields and action is not Action.RERUN:
                raise UsageError(f"--{name.replace('_', '-')} needs --action rerun")
        return action

    def _wanted_rules(
        self, tests: Iterable[str | SeenFailure], path_prefix: str
    ) -> Iterator[WantedRule]:
        for test in tests:
            selector, failure = (test, None) if isinstance(test, str) else (test.test, test)
            fields = dict(self._fields)
            if failure:
                systems = sorted(failure.tags & conditions.SYSTEMS)
                fields = {"platforms": systems, "error": failure.error, **fields}
            try:
                fields["test"] = editing.prefix_selector(path_prefix, selector)
                yield WantedRule(rules.from_fields(fields, Origin()), failure)
            except InputError as error:
                self.errors.append(f"{one_line(selector, 300)} was not added: {error}")

    def _write(self, editor: RuleEditor, package: Project, wanted: list[WantedRule]) -> None:
        """Plan the edits that give a list the wanted rules, and make them group by group."""
        default_action = parse_action(package.settings.action)
        edits = plan_edits(editor.rules, wanted, self._fields, default_action, package.today)
        groups = [[edit] for edit in edits]
        joinable: dict[object, int] = {}
        if any(each.failure for each in wanted):
            groups = _alike_edits(edits)
            joinable = self._joinable_groups(editor, edits)
        for group in groups:
            rule = group[0].rule
            try:
                _store(editor, group, joinable.get(shared_fields(rule)))
            except SourceError:
                # The whole target has failed, and not just this group.
                raise
            except InputError as error:
                others = f", with {plural(len(group) - 1, 'other test')}," if group[1:] else ""
                self.errors.append(f"{one_line(rule.test, 300)}{others} was not added: {error}")
            else:
                self.groups.append(EditedGroup(editor.name, group, rule.action or default_action))

    def _joinable_groups(self, editor: RuleEditor, edits: list[Edit]) -> dict[object, int]:
        """Map the shared fields of the rules that stay as they are to the index of one of them."""
        changing = {edit.old_index for edit in edits if edit.rule != edit.old}
        # In a tracker, every rule has the link to its own issue, which a new rule lacks.
        ignored: dict[str, Any] = {"issue": None} if Location(self._target or "").is_tracker else {}
        return {
            shared_fields(dataclasses.replace(rule, **ignored) if ignored else rule): index
            for index, rule in enumerate(editor.rules)
            if rule.error and index not in changing
        }

    def _failures_in(self, run: Record, package: Project) -> Iterator[SeenFailure]:
        """Yield the failures of a run that a rule can cover, and note an error for the others."""
        action = self._action_in(package)
        # A rule for a file or a folder covers the tests inside it too.
        others = [entry.test for entry in run.entries if not has_failed(entry)]
        for entry in filter(has_failed, run.entries):
            failures = [failure for attempt in entry.attempts for failure in attempt.failures]
            test = entry.rule_id or entry.test
            is_collector = any(failure.phase == "collect" for failure in failures)
            error = error_pattern(failures)
            problem = _why_no_rule_fits(entry)
            if action is Action.SKIP:
                if is_collector and not problem:
                    problem = _why_no_skip_fits(entry.test, others)
            elif error is None and "error" not in self._fields:
                # A rule without an error covers every later failure, so the user has to ask for it.
                problem = problem or (
                    f"{entry.test}: its error is not known; give --error, "
                    "or add the test by name to cover any failure"
                )
            if problem:
                self.errors.append(problem)
                continue
            self._failed_entries[package].append(entry)
            selector = selector_for(file_of(test) if is_collector else test)
            yield SeenFailure(selector, error, entry.tags, run.worker(entry.worker).packages)


def _why_no_rule_fits(entry: RecordedTest) -> str | None:
    """Return the reason that no rule can make this test stop failing the run, if there is one."""
    if entry.verdict is Verdict.UNEXPECTED_SUCCESS:
        sources = " and ".join(rule.source for rule in entry.rules)
        return (
            f"{entry.test} passed unexpectedly; take it out of {sources}, "
            "for example with `remove --passing`"
        )
    if any(attempt.has(FailureKind.FINAL) for attempt in entry.attempts):
        return (
            f"{entry.test}: no rule can cover that failure, because it does not come from the "
            "test itself"
        )
    return None


def _why_no_skip_fits(collector: str, other_tests: list[str]) -> str | None:
    """Refuse to skip a whole file for a class in it that could not be collected."""
    path = file_of(collector)
    if inside := next((test for test in other_tests if file_of(test) == path), None):
        return (
            f"{collector} could not be collected, and skipping its file would also stop {inside}, "
            "which did not fail; use --action mute"
        )
    return None


def _alike_edits(edits: list[Edit]) -> list[list[Edit]]:
    """Group the edits that differ only in their test, with the largest group first."""
    groups: dict[object, list[Edit]] = defaultdict(list)
    for edit in edits:
        groups[shared_fields(edit.rule), edit.old and shared_fields(edit.old)].append(edit)
    return sorted(groups.values(), key=len, reverse=True)


def _store(editor: RuleEditor, group: list[Edit], index_to_join: int | None) -> None:
    """Write alike edits. New rules join the stored group at `index_to_join`, if there is one."""
    first = group[0]
    if first.old is None and index_to_join is not None:
        editor.add_to_group(index_to_join, [edit.rule.test for edit in group])
    elif first.old is None:
        editor.append_group([edit.rule for edit in group])
    elif first.old != first.rule:
        editor.change_all({e.old_index: e.rule for e in group if e.old_index is not None})


def _refuse_ids_of_packages_below(project: Project, tests: Sequence[str]) -> None:
    """Raise InputError for an id that a package's run printed, and that names no file from here."""
    all_packages = packages.Packages(project.rootdir)
    for typed in map(str.strip, tests):
        path = file_of(typed)
        places = (Path.cwd(), project.rootdir, editing.default_target(project).parent)
        if not path.endswith(".py") or any(os.path.exists(place / path) for place in places):  # noqa: PTH110
            continue
        if folders := all_packages.below_start_with(path):
            choices = " or ".join(f"{packages.shown(folder)}/{typed}" for folder in folders)
            raise InputError(
                f"{path} does not exist here, so the rule would not match; write {choices}"
            )
