"""Add rules to a list and remove them from it, for the `add` and `remove` commands.

The list that is edited is called the target. It is a TOML file or an issue tracker, and both are
edited through the `RuleEditor` interface. The bot opens its own target with `open_toml_file` and
`connect_to_tracker`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import difflib
import enum
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pytest_quarantine.core import conditions, rules
from pytest_quarantine.core.attempts import FailureKind
from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.core.errors import InputError, SourceError, UsageError
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.values import Action, parse_action
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.formats import issue_body, toml_editing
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

    target_name: str
    # Each rule is given as it now stands in the target.
    edits: list[tuple[EditKind, Rule]]
    # There is one error for each failed test that could not be given a rule.
    errors: list[str]
    # This is true if the user named no action, and the project's default action is `skip`.
    defaults_to_skip: bool


class RemoveResult(NamedTuple):
    """What `remove_rules` did."""

    target_name: str
    removed: list[Rule]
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
    action = parse_action(fields.get("action", project.settings.action))
    if "reruns" in fields and action is not Action.RERUN:
        raise UsageError("--reruns needs --action rerun")
    if "issue" in fields and Location(target or "").is_tracker:
        raise UsageError(
            "--issue cannot be used with a tracker, because each rule is an issue there; "
            "mention the other issue in --reason"
        )
    errors: list[str] = []
    new_rules = [{**fields, "test": _checked_selector(project, test)} for test in tests]
    if not tests:
        for failed_test in _failed_tests(project, record):
            if error := _why_no_rule_fits(failed_test, action, has_error_field="error" in fields):
                errors.append(error)
            else:
                new_rules += _rules_for_failure(failed_test, action, fields)
    edits = []
    with _open_target(target, project, announce) as (editor, path_prefix):
        for rule_fields in new_rules:
            test = prefix_selector(path_prefix, rule_fields["test"])
            rule = rules.from_fields({**rule_fields, "test": test}, Origin())
            edits.append(_add_or_update(editor, rule, fields.keys(), project.today))
    defaults_to_skip = "action" not in fields and action is Action.SKIP
    return AddResult(editor.name, edits, errors, defaults_to_skip)


def remove_rules(
    project: Project, target: str | None, tests: Sequence[str], announce: Callable[[str], None]
) -> RemoveResult:
    """Remove every rule whose selector is one of `tests`, whatever the rule's other fields are.

    `announce` is called with a message as soon as an issue has been closed.
    """
    removed, errors = [], []
    with _open_target(target, project, announce) as (editor, path_prefix):
        for typed in dict.fromkeys(tests):
            test = prefix_selector(path_prefix, _checked_selector(project, typed))
            # The user may have copied the selector from pytest's output or from the list itself,
            # so we look for both the converted and the typed spelling.
            spellings = [spelling for spelling in (test, typed) if not spelling.startswith("/")]
            deleted = _delete_rules(editor, spellings)
            removed += deleted
            if covering := RuleIndex(editor.rules).select(Target.from_id(test)):
                wider = ", ".join(rule.test for rule in covering)
                errors.append(f"{typed} is still covered by a rule for {wider}; remove that one")
            elif not deleted:
                listed = [rule.test for rule in editor.rules]
                similar = difflib.get_close_matches(test, listed, n=1, cutoff=0.8)
                hint = f"; did you mean {similar[0]}?" if similar else ""
                errors.append(f"{editor.name} has no rule for {typed}{hint}")
    return RemoveResult(editor.name, removed, errors)


@contextlib.contextmanager
def open_toml_file(
    target: str | None, project: Project
) -> Iterator[tuple[toml_editing.TomlFile, str]]:
    """Lock a TOML file for editing, and save any changes when the block ends without an error.

    `target` defaults to the project's quarantine.toml. This yields the file, and the prefix to
    pass to `prefix_selector` for the rules that are written to it.
    """
    if target is None:
        path = files.find_default_list(project.rootdir) or project.rootdir / files.DEFAULT_FILE
    else:
        path = Path(files.absolute(target, Path.cwd()))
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


def _checked_selector(project: Project, typed: str) -> str:
    """Return a typed selector as seen from the rootdir, and raise UsageError if it is invalid."""
    test = project.relative_to_rootdir(typed)
    parse_typed_selector(test)
    return test


def _add_or_update(
    editor: RuleEditor, rule: Rule, requested_fields: Collection[str], today: datetime.date
) -> tuple[EditKind, Rule]:
    """Append a rule, unless the list has a rule for the same tests under the same conditions.

    Such an existing rule gets the values of `requested_fields` and keeps its other fields. If it
    has expired and no new date is given, it loses its date, so that it applies again.
    """
    for index, existing in enumerate(editor.rules):
        if rules.scope(existing) != rules.scope(rule):
            continue
        changes = {name: getattr(rule, name) for name in requested_fields}
        if rule.expires is None and rules.has_expired(existing, today):
            changes["expires"] = None
        updated = dataclasses.replace(existing, **changes)
        if updated == existing:
            return EditKind.UNCHANGED, existing
        editor.change(index, updated)
        return EditKind.CHANGED, updated
    editor.append(rule)
    return EditKind.ADDED, rule


def _delete_rules(editor: RuleEditor, spellings: list[str]) -> list[Rule]:
    """Delete the rules whose selector equals one of `spellings`, and return them, last first."""
    selectors = {_comparable_selector(Rule(spelling)) for spelling in spellings}
    deleted = []
    # We start at the end, so that a deletion does not move the rules that are still to be checked.
    for index, rule in reversed(list(enumerate(editor.rules))):
        if _comparable_selector(rule) in selectors:
            editor.delete(index)
            deleted.append(rule)
    return deleted


def _comparable_selector(rule: Rule) -> object:
    """Return a value that is equal for rules that name the same tests, under any conditions."""
    selector, *_conditions = rules.scope(rule)
    return selector


def _failed_tests(project: Project, record: str | None) -> list[reading.RecordedTest]:
    """Return the tests that failed the run in `record`, or the last bad run if that is None."""
    return [
        entry
        for run in project.read_records(record)
        for entry in run.entries
        if entry.verdict.fails_run
    ]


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
    test = failed_test.test
    failed_attempts = [attempt for attempt in failed_test.attempts if attempt.failures]
    if any(attempt.failures[0].phase == "collect" for attempt in failed_attempts):
        test = file_of(test)
    if "/" not in test and "." not in test:
        # This is a folder that failed to collect. Without a slash, it would be read as a test name.
        test += "/"
    platforms = sorted(failed_test.tags & conditions.SYSTEMS)
    patterns = _error_patterns(failed_test)
    if action is Action.SKIP:
        # A skip rule applies whatever its error is, so one rule is enough.
        patterns = patterns[:1]
    return [
        {"test": test, "platforms": platforms, "error": pattern, **fields} for pattern in patterns
    ]
