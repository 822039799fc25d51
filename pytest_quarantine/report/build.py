"""Choose the runs for the HTML page, render the page, and write it to a file.

The `report` command calls `write_report`. The runs come from the history, from records that the
user names, or from the last bad run. Records are first loaded into a database in memory, so that
`ProjectStatus` can read all three in the same way.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import plural
from pytest_quarantine.history import database, ingest, opening
from pytest_quarantine.history.loading import DAYS_READ, StoredHistory
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.policy import settings, steps
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.project.loading import Project
from pytest_quarantine.project.package_lists import link_lists
from pytest_quarantine.project.status import ProjectStatus, RunSource
from pytest_quarantine.records import junit, reading
from pytest_quarantine.records.rootdirs import path_in_repository
from pytest_quarantine.report import gaps, page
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
    source: RunSource
    description: str
    notes: Sequence[str] = ()
    unreadable_files: Sequence[str] = ()
    # These messages are about runs that the user named, and that were read but cannot be shown.
    left_out: Sequence[str] = ()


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
    with opened_runs as runs:
        lists = link_lists(project, runs.stored)
        status = ProjectStatus(project, runs.stored, runs.source, now)
        is_last_bad_run = not (records or runs.source.history)
        notes = [*project.source_failures, *runs.notes]
        if is_last_bad_run:
            notes += gaps.notes_on_last_bad_run(project, status)
        html = page.render(
            status,
            name=settings.repository_name(policy.repository) or project.rootdir.name,
            about=runs.description,
            notes=notes,
            found_gaps=[
                *gaps.in_checkout(project, status, is_last_bad_run),
                *map(gaps.unread_runs, [*runs.unreadable_files, *runs.left_out]),
            ],
            owner_of=lists.owners().of,
        )
    write_output_file(output, html)
    return WrittenReport(runs.description, runs.unreadable_files)


@contextlib.contextmanager
def _open_history(
    project: Project, location: HistoryLocation, policy: Policy, now: float
) -> Iterator[_ReportedRuns]:
    with opening.open_history(location, project.rootdir, policy, now) as stored:
        warnings = opening.history_warnings(stored, now)
        yield _ReportedRuns(stored, RunSource(location), opening.describe_runs(stored), warnings)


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
        # If there has been no bad run, the page is still written and says so.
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
        # The user asked about exactly these runs. Each one therefore counts, even if it is old, is
        # not a run of trunk, or has so many failed tests that it looks like an outage.
        stored = StoredHistory(
            connection,
            policy._replace(outage_share=1, window_runs=sys.maxsize),
            now,
            include_all=True,
            rootdir=path_in_repository(project.rootdir),
        )
        runs = stored.history.runs
        left_out = opening.left_out_warnings(stored)
        all_runs = connection.fetch_value("SELECT count(*) FROM quarantine_runs")
        if too_old := all_runs - len(runs) - stored.left_out_runs.total():
            age = f"more than {DAYS_READ} days older than the newest"
            left_out.append(f"not shown: {plural(too_old, 'run')} {age}")
        description = plural(len(runs), "run")
        if runs and not records:
            description = f"The last run with a failure, {steps.format_time(runs[0].started)}"
        elif runs:
            description += f", {steps.format_days(runs[0].started, runs[-1].started)}"
        source = _source_of(records, summary.added_runs)
        yield _ReportedRuns(stored, source, description, (), summary.errors, left_out)


def _source_of(records: Sequence[str], run_count: int) -> RunSource:
    """Return the options by which other commands can read the same runs."""
    if not records:
        return RunSource(failures_option="--last-failed")
    # `--record` takes one path, and reads neither JUnit files nor zip files.
    found = reading.find_records(Path(records[0]))
    if len(records) > 1 or not found or found[0].suffix != ".jsonl":
        return RunSource()
    failures_option = f"--record={records[0]}" if run_count == 1 else None
    return RunSource(record=records[0], failures_option=failures_option)
