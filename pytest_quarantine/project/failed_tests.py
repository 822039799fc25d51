"""Pick the run record and the failed tests that `diagnose` and `replay` work on.

The user may name a test, a record, both or neither. This module fills in the rest from the last
bad run, and hands on an `ExperimentContext` for each test.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError, UsageError
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.experiments.context import ExperimentContext
from pytest_quarantine.project import loading
from pytest_quarantine.project.loading import Project
from pytest_quarantine.records.reading import Record, RecordedTest

_OPTIONS_THAT_RUN_NO_TEST = (
    "--co",
    "--collect-only",
    "--collectonly",
    "--setup-only",
    "--setup-plan",
)
# These options can change where pytest finds its rootdir and its cache.
_LOCATION_OPTIONS = ("-c", "--config-file", "--rootdir", "-o", "--override-ini")
_MAX_MATCHES_SHOWN = 3


class FailureQuery(NamedTuple):
    """What the user has said about the failure to work on."""

    # This is a test id or any other selector. Without it, the record's failed tests are meant.
    test: str | None
    # This is a run record or a folder of records. Without it, the last bad run is meant.
    record_path: str | None
    pytest_args: Sequence[str]
    # This is called with a few words when a slow step begins, such as collecting the suite.
    on_progress: Callable[[str], None]


def find_failed_tests(query: FailureQuery) -> list[ExperimentContext]:
    """Return a context for each test that the query means. A named test needs no record."""
    project = locate_project(query)
    record = None
    if query.record_path or not query.test:
        record = choose_record(query, project)
    else:
        with contextlib.suppress(InputError):
            record = choose_record(query, project)
    return build_contexts(query, project, record)


def locate_project(query: FailureQuery) -> Project:
    """Ask pytest for the rootdir and the cache folder, without importing the project's code.

    No conftest or plugin is loaded, so pytest would reject the options that they add. We therefore
    pass on only the paths, and the options that can change those two folders.
    """
    for argument in query.pytest_args:
        if argument in _OPTIONS_THAT_RUN_NO_TEST:
            raise UsageError(f"with {argument}, pytest would not run the test")
    kept = []
    for previous, argument in itertools.pairwise(["", *query.pytest_args]):
        path, flag = argument.partition("::")[0], argument.partition("=")[0]
        is_path = not argument.startswith("-") and os.path.exists(path)  # noqa: PTH110 (never raises)
        if is_path or previous in _LOCATION_OPTIONS or flag in _LOCATION_OPTIONS:
            kept.append(argument)
    # If the user gave none of those, the test's own file leads to the rootdir.
    if not kept and (file := loading.file_to_collect(query.test or "")):
        kept.append(file)
    return loading.load_project(kept, [], imports=False, enabled=False)


def choose_record(query: FailureQuery, project: Project) -> Record:
    """Return the record that the query means, or raise `InputError` if there is none.

    From a folder, we take the latest record in which the test failed the run, or else the latest in
    which it was flaky or muted, or else the latest of all. If no test is named, any test counts.
    """
    records = project.read_records(query.record_path)
    if len(records) == 1:
        return records[0]
    matcher = _matcher_for(project.relative_to_rootdir(query.test)) if query.test else None

    def rank(record: Record) -> tuple[bool, bool, float]:
        verdicts = {
            entry.verdict
            for entry in _failed_entries(record)
            if not matcher or matcher.select(Target.from_id(entry.test))
        }
        return Verdict.FAILED in verdicts, bool(verdicts), record.started

    return max(records, key=rank)


def build_contexts(
    query: FailureQuery, project: Project, record: Record | None
) -> list[ExperimentContext]:
    """Return a context for the named test, or else one for each failed test in the record.

    The list is never empty. `record` may be None only if the query names a test.
    """

    def context_for(test: str, entry: RecordedTest | None) -> ExperimentContext:
        context = ExperimentContext(test, project.rootdir, Path.cwd(), query.pytest_args)
        if record and entry:
            context.use_record(record, entry)
        return context

    if query.test:
        test = _resolve_test(project.relative_to_rootdir(query.test), query, project, record)
        # A record can have a test more than once, and then we prefer an entry that failed.
        entries = [*_failed_entries(record), *record.entries] if record else []
        entry = next((entry for entry in entries if entry.test == test), None)
        if query.record_path and entry is None:
            raise InputError(f"{query.record_path}: that run has no result for {test}")
        return [context_for(test, entry)]
    assert record is not None
    if failed := _failed_entries(record):
        return [context_for(entry.test, entry) for entry in failed]
    # Something else may have failed the run, such as a file that could not be collected.
    other = next((e for e in record.entries if e.verdict.fails_run and e.repro), None)
    hint = "; name the test that you mean"
    if other:
        hint = f", but {other.test} did; reproduce that with: {other.repro}"
    raise InputError(f"no individual test failed in that run{hint}")


def _failed_entries(record: Record) -> list[RecordedTest]:
    """Return one entry for each failed, flaky or muted test. The failed tests come first."""
    by_test = {
        entry.test: entry
        for entry in record.entries
        if "::" in entry.test and entry.verdict in (Verdict.FAILED, Verdict.FLAKY, Verdict.MUTED)
    }
    return sorted(by_test.values(), key=lambda entry: entry.verdict is not Verdict.FAILED)


def _matcher_for(selector: str) -> RuleIndex:
    """Return an index that matches tests as a rule with this selector would."""
    # This call raises a usage error for a malformed selector.
    loading.parse_typed_selector(selector)
    return RuleIndex([Rule(selector)])


def _resolve_test(
    selector: str, query: FailureQuery, project: Project, record: Record | None
) -> str:
    """Return the id of the one test that a selector names.

    Collecting the suite is slow, so we do that only if the selector neither matches a failed test
    in the record nor looks like a full id.
    """
    file = project.rootdir / Target.from_id(selector).path
    looks_like_id = "::" in selector and os.path.isfile(file)  # noqa: PTH113 (never raises)
    if looks_like_id and (record is None or any(e.test == selector for e in record.entries)):
        return selector
    matcher = _matcher_for(selector)
    failed = [entry.test for entry in _failed_entries(record)] if record else []
    matches = [test for test in failed if matcher.select(Target.from_id(test))]
    if not matches and looks_like_id:
        return selector
    if not matches:
        query.on_progress("collecting tests")
        tests = loading.load_project(query.pytest_args, [], collect=True, enabled=False).tests
        matches = [test.target.id for test in tests if matcher.select(test.target, test.aliases)]
    if not matches:
        raise InputError(f"no collected test is named {selector}")
    if len(matches) > 1:
        shown = ", ".join(matches[:_MAX_MATCHES_SHOWN])
        if len(matches) > _MAX_MATCHES_SHOWN:
            shown += ", ..."
        raise UsageError(f"{selector} names {len(matches):,} tests; give one of {shown}")
    return matches[0]
