"""Load run records and JUnit files into a history database.

The `ingest` command loads them into the real history. The `report` command loads them into a
database in memory. `records.inputs` finds and parses the files, and `history.storing` writes each
run. This module connects the two, and collects the totals and messages.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.history import copying, database, opening, storing
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.history.storing import HistoryWriter, count_results
from pytest_quarantine.records import inputs, junit
from pytest_quarantine.records.reading import Record

# A function of this type takes the list of files and yields each file again. The command passes a
# function that shows a progress bar while it does so.
ProgressTracker = Callable[[Sequence[Any]], Iterable[Any]]


@dataclass
class IngestSummary:
    """What one `ingest` command loaded, and what went wrong."""

    added_runs: int = 0
    added_results: int = 0
    # These runs were passed over, because the history already had them.
    known_runs: int = 0
    warnings: list[str] = field(default_factory=list)
    # There is one error for each file that could not be read.
    errors: list[str] = field(default_factory=list)


def ingest_files(
    location: HistoryLocation,
    paths: Sequence[str],
    junit_origin: junit.JUnitOrigin,
    now: float,
    track_progress: ProgressTracker = iter,
) -> IngestSummary:
    """Load files into a history, which is created if it does not exist."""
    with opening.open_for_writing(location, now) as (connection, warnings):
        summary = load_files(connection, paths, junit_origin, now, track_progress)
    summary.warnings += warnings
    return summary


def load_files(
    connection: database.Database,
    paths: Sequence[str],
    junit_origin: junit.JUnitOrigin,
    now: float,
    track_progress: ProgressTracker = iter,
) -> IngestSummary:
    """Load the runs in these files, folders, zip files and SQLite histories into an open database.

    `junit_origin` gives the commit, branch and tags of JUnit files, which do not record them.
    `now` decides which runs are so old that their tracebacks are dropped. A file that cannot be
    read is listed in the summary, and does not stop the other files from being loaded.
    """
    summary = IngestSummary()
    # Other histories come first, because their test ids help to recover the ids in JUnit files.
    histories = [name for name in paths if copying.is_sqlite_file(Path(name))]
    for name in histories:
        _copy_history(Path(name), connection, now, summary)
    writer = HistoryWriter(connection, now)
    checkout = junit.Checkout(Path.cwd(), writer.known_tests)
    files = track_progress(inputs.find_files(name for name in paths if name not in histories))
    earliest_start = math.inf
    added_junit = False
    for name, record in _read_records(files, junit_origin, checkout, summary):
        if not writer.add(record):
            summary.known_runs += 1
            continue
        summary.added_runs += 1
        summary.added_results += count_results(record)
        earliest_start = min(earliest_start, record.started)
        if record.is_junit:
            added_junit = True
        if not record.is_complete:
            warning = f"{name}: its run was cut off; the results up to that point are loaded"
            summary.warnings.append(warning)
    writer.drop_old_details()
    if earliest_start < math.inf:
        summary.warnings += storing.shard_warnings(connection, earliest_start)
    if added_junit and not (junit_origin.branch and junit_origin.commit):
        summary.warnings.append(
            "JUnit files do not say what was tested; for them to count in full, "
            "load them again with both --branch and --commit"
        )
    if not (summary.added_runs or summary.known_runs or summary.errors):
        summary.warnings.append("no run record or JUnit file was found")
    return summary


def _copy_history(
    path: Path, connection: database.Database, now: float, summary: IngestSummary
) -> None:
    try:
        copied = copying.copy_file(path, connection, now)
    except InputError as error:
        summary.errors.append(str(error))
    else:
        summary.added_runs += copied.added_runs
        summary.added_results += copied.added_results
        summary.known_runs += copied.known_runs


def _read_records(
    files: Iterable[tuple[Path, bool]],
    junit_origin: junit.JUnitOrigin,
    checkout: junit.Checkout,
    summary: IngestSummary,
) -> Iterator[tuple[str, Record]]:
    """Yield the name and record of each readable input, and note the others in `summary`."""
    for path, was_named in files:
        for input_file in inputs.inputs_in_file(path, was_named):
            try:
                yield input_file.name, input_file.parse(junit_origin, checkout)
            except InputError as error:
                # A folder of CI artifacts often holds other XML, such as coverage.xml. Such a file
                # is an error only if the user named the file itself.
                if isinstance(error, junit.NotJUnitError) and not input_file.was_named:
                    summary.warnings.append(str(error))
                else:
                    summary.errors.append(str(error))
