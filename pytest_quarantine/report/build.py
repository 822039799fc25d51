"""Choose the runs for the HTML page, render the page, and write it to a file.

The `report` command calls `write_report`. The runs come from the history, from records that the
user names, or from the last bad run. Records are first loaded into a database in memory, so that
`report.page` can read all three in the same way.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import has_expired
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.history import database, ingest, opening
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.policy import settings, steps
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.project.loading import Project
from pytest_quarantine.project.package_lists import link_lists
from pytest_quarantine.project.status import suggested_commands
from pytest_quarantine.records import junit
from pytest_quarantine.records.rootdirs import path_in_repository
from pytest_quarantine.report import page
from pytest_quarantine.system.files import write_output_file


class WrittenReport(NamedTuple):
    """What the command tells the user once the page is written."""

    # This says which runs the page covers, as in `3 runs, 2027-02-01`.
    runs_description: str
    # There is one error for each file that could not be read. The page lists these errors too.
    errors: Sequence[str]


class _ReportedRuns(NamedTuple):
    """The runs that the page covers, and the messages about them that the page shows."""

    stored: StoredHistory
    description: str
    history_warnings: Sequence[str] = ()
    unreadable_files: Sequence[str] = ()
    cut_off_runs: Sequence[str] = ()
    # This is the history's path or URL, or None if the runs were read from records.
    location: HistoryLocation | None = None


def write_report(
    project: Project,
    output: Path,
    now: float,
    *,
    records: Sequence[str],
    last_run: bool,
    history_option: str | None,
    track_progress: ingest.ProgressTracker = iter,
) -> WrittenReport:
    """Write the page to `output`.

    The page covers `records` if there are any. Otherwise it covers the history, unless `last_run`
    is set or there is no history. In those two cases it covers the last bad run.
    """
    policy = project.load_policy()
    if not (records or last_run) and (location := project.find_history(history_option)).is_in_use:
        opened_runs = _open_history(project, location, policy, now)
    else:
        opened_runs = _open_records(project, records, policy, now, track_progress)
    # An xfail rule describes a known failure, so the page shows such a rule only once it expires.
    shown_rules = [
        rule
        for rule in project.rules
        if rule.action != Action.XFAIL or has_expired(rule, project.today)
    ]
    with opened_runs as runs:
        lists = link_lists(project, runs.stored)
        html = page.render(
            runs.stored,
            shown_rules,
            name=settings.repository_name(policy.repository) or project.rootdir.name,
            runs_description=runs.description,
            notes=[*project.source_failures, *runs.history_warnings],
            record_problems=[*runs.unreadable_files, *runs.cut_off_runs],
            owner_of=lists.owners().of,
            commands_for=functools.partial(
                suggested_commands, runs.stored.history, location=runs.location
            ),
            now=now,
        )
    write_output_file(output, html)
    return WrittenReport(runs.description, runs.unreadable_files)


@contextlib.contextmanager
def _open_history(
    project: Project, location: HistoryLocation, policy: Policy, now: float
) -> Iterator[_ReportedRuns]:
    with opening.open_history(location, project.rootdir, policy, now) as stored:
        warnings = opening.history_warnings(stored, now)
        yield _ReportedRuns(
            stored, opening.describe_runs(stored), history_warnings=warnings, location=location
        )


@contextlib.contextmanager
def _open_records(
    project: Project,
    records: Sequence[str],
    policy: Policy,
    now: float,
    track_progress: ingest.ProgressTracker,
) -> Iterator[_ReportedRuns]:
    """Load `records` into a database in memory. If there are none, load the last bad run."""
    paths = list(records)
    if not paths:
        # If there has been no bad run, the page is still written and shows only the rules.
        with contextlib.suppress(InputError):
            paths = [str(project.record_path(None))]
    with database.connect(database.IN_MEMORY, creates=True) as connection:
        unknown_origin = junit.JUnitOrigin(None, None, frozenset())
        # With `now=0`, no run is old enough to lose its tracebacks.
        summary = ingest.load_files(
            connection, paths, unknown_origin, now=0, track_progress=track_progress
        )
        if summary.errors and not summary.added_runs:
            raise InputError("\n".join(summary.errors))
        # The user asked about exactly these runs. Each one therefore counts, even if it is not a
        # run of trunk, or if so many of its tests failed that it looks like an outage.
        stored = StoredHistory(
            connection,
            policy._replace(outage_share=1),
            now,
            include_all=True,
            rootdir=path_in_repository(project.rootdir),
        )
        runs = stored.history.runs
        is_last_bad_run = runs and not records
        description = "The last run with a failure" if is_last_bad_run else plural(len(runs), "run")
        if runs:
            description += f", {steps.format_days(runs[0].started, runs[-1].started)}"
        yield _ReportedRuns(
            stored,
            description,
            history_warnings=opening.left_out_warnings(stored),
            unreadable_files=summary.errors,
            cut_off_runs=summary.cut_off_warnings,
        )
