"""Add rules to a list and remove them from it, for the `add` and `remove` commands.

The list that is edited is called the target. It is a TOML file or an issue tracker, and both are
edited through the `RuleEditor` interface. The bot opens its own target with `open_toml_file` and
`connect_to_tracker`.

In a monorepo, the tests may belong to other packages than the one in which the command runs. Each
package's tests are then handled as if the command had been run in that package.
"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import difflib
import enum
import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pytest_quarantine.core import conditions, rules
from pytest_quarantine.core.attempts import FailureKind
from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.core.errors import InputError, SourceError, UsageError
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.selectors import file_of, selector_for
from pytest_quarantine.core.text import one_line
from pytest_quarantine.core.values import Action, parse_action
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.formats import issue_body, toml_editing
from pytest_quarantine.project import packages
from pytest_quarantine.project.loading import Project, parse_typed_selector
from pytest_quarantine.records import reading
from pytest_quarantine.sources.loading import Loader, base_of
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system import files
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.base import Tracker
from pytest_quarantine.trackers.issue_editor import IssueEditor
from pytest_quarantine.trackers.issues import IssueFeed

# All the requests that one command sends to a tracker must finish within this time.
_TRACKER_TIMEOUT_SECONDS = 3600
# Looking for a similar selector reads the whole list, so only the first few errors get a hint.
_MAX_HINTS = 3

# This holds the fields of a rule by name, with values that have not been parsed yet.
_RuleFields = dict[str, Any]


class RuleEditor(Protocol):
    """A list of rules that can be edited. `TomlFile` and `IssueEditor` both fit this interface."""

    name: str
    rules: list[Rule]

    def append(self, rule: Rule) -> None: ...

    def change(self, index: int, rule: Rule) -> None: ...

    def delete(self, index: int) -> None: ...


class EditKind(enum.Enum):
    """What adding one rule did to the target."""

    ADDED = enum.auto()
    CHANGED = enum.auto()
    UNCHANGED = enum.auto()


class AddResult(NamedTuple):
    """What `add_rules` did."""

    # Each edit has its kind, the name of its target, and the rule as it now stands there.
    edits: list[tuple[EditKind, str, Rule]]
    # There is one error for each failed test that could not be given a rule.
    errors: list[str]
    # This is true if the user named no action, and the project's default action is `skip`.
    defaults_to_skip: bool


class RemoveResult(NamedTuple):
    """What `remove_rules` did."""

    # Each removed rule comes with the name of its target.
    removed: list[tuple[str, Rule]]
    # There is one error for each test that had no rule, or that another rule still covers.
    errors: list[str]


def add_rules(
    project: Project,
    target: str | None,
    fields: _RuleFields,
    *,
    tests: Sequence[str],
    record: str | None,
    announce: Callable[[str], None],
) -> AddResult:
    """Add a rule with these `fields` for each of `tests`, or update the rule that already exists.

    If `tests` is empty, the rules are for the tests that failed in `record`, which defaults to the
    last bad run. `announce` is called with a message as soon as an issue has been opened.
    """
    if "issue" in fields and Location(target or "").is_tracker:
        raise UsageError(
            "--issue cannot be used with a tracker, because each rule is an issue there; "
            "mention the other issue in --reason"
        )
    errors: list[str] = []
    new_rules: dict[Project, list[_RuleFields]] = defaultdict(list)
    if tests:
        if target is None:
            _refuse_ids_of_packages_below(project, tests)
        for package, typed_tests in _typed_tests_by_package(project, target, tests).items():
            new_rules[package] = [{**fields, "test": test} for test in typed_tests.values()]
    else:
        for package, failed_test in _failed_tests(project, target, record):
            action = _action_in(package, fields)
            if error := _why_no_rule_fits(failed_test, action, has_error_field="error" in fields):
                errors.append(error)
            else:
                new_rules[package] += _rules_for_failure(failed_test, action, fields)
    # A wrong action or target is reported even if there is nothing to add.
    new_rules = new_rules or {project: []}
    actions = {_action_in(package, fields) for package in new_rules}
    if target is not None:
        all_packages = packages.Packages(project.rootdir)
        for package, package_rules in new_rules.items():
            new_tests = (rule_fields["test"] for rule_fields in package_rules)
            all_packages.refuse_shared_ids(package.rootdir, target, new_tests)
    result = AddResult([], errors, "action" not in fields and Action.SKIP in actions)
    for package, package_rules in new_rules.items():
        with _open_target(target, package, announce) as (editor, path_prefix):
            adder = _RuleAdder(editor, fields.keys(), package.today)
            for rule_fields in package_rules:
                try:
                    test = prefix_selector(path_prefix, rule_fields["test"])
                    kind, rule = adder.add(
                        rules.from_fields({**rule_fields, "test": test}, Origin())
                    )
                except SourceError:
                    # The whole target has failed, and not just this rule.
                    raise
                except InputError as error:
                    errors.append(f"{one_line(rule_fields['test'], 300)} was not added: {error}")
                else:
                    result.edits.append((kind, editor.name, rule))
    return result


def remove_rules(
    project: Project, target: str | None, tests: Sequence[str], announce: Callable[[str], None]
) -> RemoveResult:
    """Remove every rule whose selector is one of `tests`, whatever the rule's other fields are.

    `announce` is called with a message as soon as an issue has been closed.
    """
    result = RemoveResult([], [])
    for package, typed_tests in _typed_tests_by_package(project, target, tests).items():
        with _open_target(target, package, announce) as (editor, path_prefix):
            in_list = {
                typed: prefix_selector(path_prefix, test) for typed, test in typed_tests.items()
            }
            _remove_from(editor, in_list, result)
    return result


@contextlib.contextmanager
def open_toml_file(
    target: str | None, project: Project
) -> Iterator[tuple[toml_editing.TomlFile, str]]:
    """Lock a TOML file for editing, and save any changes when the block ends without an error.

    `target` defaults to the project's quarantine.toml. This yields the file, and the prefix to
    pass to `prefix_selector` for the rules that are written to it.
    """
    path = _default_target(project) if target is None else Path(files.absolute(target, Path.cwd()))
    if Location(target or "").is_remote or path.suffix.lower() != ".toml":
        raise UsageError("the target must be a .toml file, or a tracker such as github:OWNER/REPO")
    with toml_editing.editing(path, files.relative(path, Path.cwd())) as file:
        yield file, base_of(path, project.rootdir)


@contextlib.contextmanager
def connect_to_tracker(location: Location, project: Project) -> Iterator[tuple[Tracker, IssueFeed]]:
    """Yield a client for a tracker, and the feed that knows whose issues count.

    A SourceError inside the block becomes an InputError that names the tracker.
    """
    try:
        address = connection.Address.parse(location.where)
        with connection.connect(address, time.monotonic() + _TRACKER_TIMEOUT_SECONDS) as tracker:
            yield tracker, IssueFeed(address, project.settings.trusted_authors)
    except SourceError as error:
        raise InputError(f"{location.shown(Path.cwd())}: {error}") from None


def prefix_selector(path_prefix: str, test: str) -> str:
    """Convert a selector that is relative to the rootdir into one for a list above the rootdir.

    The paths in a quarantine.toml start at that file's folder. If the rootdir is its subfolder
    `lib`, the prefix is `lib/`. A selector that is only a name has no path, and stays as it is.
    """
    selector = rules.selector(Rule(test))
    if selector.path and not selector.name:
        return path_prefix + test
    return test


@contextlib.contextmanager
def _open_target(
    target: str | None, project: Project, announce: Callable[[str], None]
) -> Iterator[tuple[RuleEditor, str]]:
    """Yield an editor for a file or a tracker, and the prefix to pass to `prefix_selector`."""
    location = Location(target or "")
    if location.is_tracker:
        with connect_to_tracker(location, project) as (tracker, feed):
            editor = IssueEditor(location.shown(Path.cwd()), tracker, feed, announce)
            yield editor, ""
        _reload_tracker(location, project, editor.opened_urls)
    else:
        with open_toml_file(target, project) as (file, path_prefix):
            yield file, path_prefix


def _reload_tracker(location: Location, project: Project, opened_urls: list[str]) -> None:
    """Fetch the tracker's rules as a run would, and raise if a new issue is not among them.

    The fetch also refreshes the cached copy, so that the next run on this machine sees the edits.
    A new issue gives no rule if, for example, its author has no write access.
    """
    settings = project.settings.changed(
        sources=(location.where,), expected_failures=(), cache_ttl=0
    )
    loaded = Loader(settings, project.rootdir, Path.cwd(), lambda: project.cache_folder).load(
        None, None
    )
    counted_urls = {rule.issue for rule in RuleIndex(loaded.rules)}
    for url in opened_urls:
        if url not in counted_urls and not loaded.failures:
            raise InputError(issue_body.does_not_count(url))


def _default_target(project: Project) -> Path:
    """Return the quarantine.toml that the project's runs read, or would read if it existed."""
    return files.find_default_list(project.rootdir) or project.rootdir / files.DEFAULT_FILE


def _action_in(package: Project, fields: _RuleFields) -> Action:
    """Return the action that a rule with these fields has in a package."""
    action = parse_action(fields.get("action", package.settings.action))
    if "reruns" in fields and action is not Action.RERUN:
        raise UsageError("--reruns needs --action rerun")
    return action


def _refuse_ids_of_packages_below(project: Project, tests: Sequence[str]) -> None:
    """Raise InputError for an id that a package's run printed, and that names no file from here."""
    all_packages = packages.Packages(project.rootdir)
    for typed in map(str.strip, tests):
        path = file_of(typed)
        places = (Path.cwd(), project.rootdir, _default_target(project).parent)
        if not path.endswith(".py") or any(os.path.exists(place / path) for place in places):  # noqa: PTH110
            continue
        if folders := all_packages.below_start_with(path):
            choices = " or ".join(f"{packages.shown(folder)}/{typed}" for folder in folders)
            raise InputError(
                f"{path} does not exist here, so the rule would not match; write {choices}"
            )


def _typed_tests_by_package(
    project: Project, target: str | None, tests: Sequence[str]
) -> dict[Project, dict[str, str]]:
    """Group typed selectors by package, and map each to its spelling from that package's rootdir.

    This raises UsageError if a selector is invalid.
    """
    all_packages = packages.Packages(project.rootdir)
    by_package: dict[Project, dict[str, str]] = defaultdict(dict)
    for typed in tests:
        path = Path(files.absolute(file_of(typed.strip()), Path.cwd()))
        package = all_packages.around(path)
        if package is None or not _edits_for(package, project, target):
            package = project
        test = package.relative_to_rootdir(typed)
        parse_typed_selector(test)
        by_package[package][typed] = test
    return by_package


def _edits_for(package: Project, project: Project, target: str | None) -> bool:
    """Say whether a typed test inside `package` needs a rule that is written for that package.

    Otherwise the rule is written for `project`, whose rootdir is above the package. A rule in a
    quarantine.toml that both read serves both.
    """
    if target is not None:
        is_in_project_s_sources = packages.names_as_source(project, target)
        return packages.may_read(package, target) and not is_in_project_s_sources
    if packages.may_read(package, str(_default_target(project))):
        return False
    # Where the top has settings of its own and the package has no list, tests are run from the top.
    return _default_target(package).exists() or not packages.is_configured(project.rootdir)


class _RuleAdder:
    """Adds rules to a list, and updates a rule instead if the list has one with the same scope."""

    def __init__(
        self, editor: RuleEditor, requested_fields: Collection[str], today: datetime.date
    ) -> None:
        self._editor = editor
        self._requested_fields = requested_fields
        self._today = today
        self._index_by_scope: dict[object, int] = {}
        self._index_rules_from(0)

    def add(self, rule: Rule) -> tuple[EditKind, Rule]:
        """Append a rule, unless the list has a rule for the same tests under the same conditions.

        Such an existing rule gets the values of the requested fields and keeps its other fields. If
        it has expired and no new date is given, it loses its date, so that it applies again.
        """
        editor = self._editor
        index = self._index_by_scope.get(rules.scope(rule))
        if index is None:
            first_new_index = len(editor.rules)
            editor.append(rule)
            self._index_rules_from(first_new_index)
            return EditKind.ADDED, rule
        existing = editor.rules[index]
        changes = {name: getattr(rule, name) for name in self._requested_fields}
        if rule.expires is None and rules.has_expired(existing, self._today):
            changes["expires"] = None
        updated = dataclasses.replace(existing, **changes)
        if updated == existing:
            return EditKind.UNCHANGED, existing
        editor.change(index, updated)
        return EditKind.CHANGED, updated

    def _index_rules_from(self, start: int) -> None:
        for index, rule in enumerate(self._editor.rules[start:], start):
            self._index_by_scope.setdefault(rules.scope(rule), index)


def _remove_from(editor: RuleEditor, tests: dict[str, str], result: RemoveResult) -> None:
    """Delete the rules for `tests`, which maps each typed selector to its spelling in this list."""
    # The user may have copied the selector from pytest's output or from the list itself, so we look
    # for both the converted and the typed spelling.
    selectors_by_typed = {
        typed: {
            _comparable_selector(Rule(spelling))
            for spelling in (test, typed)
            if not os.path.isabs(spelling)  # noqa: PTH117 (a selector is not a path)
        }
        for typed, test in tests.items()
    }
    deleted = _delete_rules(editor, set().union(*selectors_by_typed.values()))
    result.removed.extend((editor.name, rule) for rule in deleted)
    deleted_selectors = set(map(_comparable_selector, deleted))
    remaining = RuleIndex(editor.rules)
    for typed, test in tests.items():
        if covering := remaining.select(Target.from_id(test)):
            wider = ", ".join(rule.test for rule in covering)
            result.errors.append(f"{typed} is still covered by a rule for {wider}; remove that one")
        elif deleted_selectors.isdisjoint(selectors_by_typed[typed]):
            hint = _spelling_hint(test, editor.rules) if len(result.errors) < _MAX_HINTS else ""
            result.errors.append(f"{editor.name} has no rule for {typed}{hint}")


def _spelling_hint(test: str, listed: list[Rule]) -> str:
    similar = difflib.get_close_matches(test, [rule.test for rule in listed], n=1, cutoff=0.8)
    return f"; did you mean {similar[0]}?" if similar else ""


def _delete_rules(editor: RuleEditor, selectors: set[object]) -> list[Rule]:
    """Delete the rules that have one of these selectors, and return them in the list's order."""
    deleted = []
    # We start at the end, so that a deletion does not move the rules that are still to be checked.
    for index, rule in reversed(list(enumerate(editor.rules))):
        if _comparable_selector(rule) in selectors:
            editor.delete(index)
            deleted.append(rule)
    return deleted[::-1]


def _comparable_selector(rule: Rule) -> object:
    """Return a value that is equal for rules that name the same tests, under any conditions."""
    selector, *_conditions = rules.scope(rule)
    return selector


def _failed_tests(
    project: Project, target: str | None, record: str | None
) -> Iterator[tuple[Project, reading.RecordedTest]]:
    """Yield each test that failed the run in `record`, with the package that the test belongs to.

    Without `record`, the run is the project's last bad run. This raises InputError if the runs of
    a test's package do not read `target`.
    """
    all_packages = packages.Packages(project.rootdir)
    for run in project.read_records(record):
        failed_tests = [entry for entry in run.entries if entry.verdict.fails_run]
        rootdir = all_packages.rootdir_of(run) if record and failed_tests else None
        package = project
        if rootdir is not None and rootdir != project.rootdir:
            package = all_packages.at(rootdir)
            if target is not None and not packages.may_read(package, target):
                name = Location(target).anchored(Path.cwd()).shown(Path.cwd())
                raise InputError(
                    f"run {run.id} has the rootdir {packages.shown(rootdir)}, whose runs do not "
                    f"read {name}; leave out --to, or run this command in that folder"
                )
        yield from ((package, failed_test) for failed_test in failed_tests)


def _error_patterns(failed_test: reading.RecordedTest) -> list[str | None]:
    """Return the distinct values of `error` that cover the failed attempts of a test.

    The list contains None if an attempt had several failures that no single pattern matches.
    """
    failed_attempts = [attempt for attempt in failed_test.attempts if attempt.failures]
    return list(dict.fromkeys(error_pattern(attempt.failures) for attempt in failed_attempts))


def _why_no_rule_fits(
    failed_test: reading.RecordedTest, action: Action, has_error_field: bool
) -> str | None:
    """Return the reason that we cannot derive a rule from this failure, or None if we can."""
    test = failed_test.test
    if failed_test.verdict is Verdict.UNEXPECTED_SUCCESS:
        sources = " and ".join(rule.source for rule in failed_test.rules)
        return f"{test} passed unexpectedly; remove {sources}"
    if any(attempt.has(FailureKind.FINAL) for attempt in failed_test.attempts):
        return (
            f"{test}: no rule can cover that failure, because it does not come from the test itself"
        )
    # A rule without an error would cover every future failure, so the user has to ask for that.
    needs_pattern = action is not Action.SKIP and not has_error_field
    if needs_pattern and None in _error_patterns(failed_test):
        return (
            f"{test}: no single error matches all of its failures; give --error, "
            "or add the test by name to cover any failure"
        )
    return None


def _rules_for_failure(
    failed_test: reading.RecordedTest, action: Action, fields: _RuleFields
) -> list[_RuleFields]:
    """Return a rule for each distinct error of a failed test, limited to its operating system.

    The user's own `fields` override the values that are taken from the failure.
    """
    test = failed_test.rule_id or failed_test.test
    failed_attempts = [attempt for attempt in failed_test.attempts if attempt.failures]
    if any(attempt.failures[0].phase == "collect" for attempt in failed_attempts):
        test = file_of(test)
    test = selector_for(test)
    platforms = sorted(failed_test.tags & conditions.SYSTEMS)
    patterns = _error_patterns(failed_test)
    if action is Action.SKIP:
        # A skip rule applies whatever its error is, so one rule is enough.
        patterns = patterns[:1]
    return [
        {"test": test, "platforms": platforms, "error": pattern, **fields} for pattern in patterns
    ]
