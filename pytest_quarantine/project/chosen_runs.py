"""Choose the runs that `add --last-failed` and `remove --passing` work on, and describe them.

Both commands take the records that the user names, or else a run from pytest's cache. A run from
the cache may be out of date, so we check it against `records.recent_runs` first.
"""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import format_age, plural
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.project.loading import Project
from pytest_quarantine.records import reading, recent_runs, writing
from pytest_quarantine.records.reading import Record, RecordedTest
from pytest_quarantine.records.recent_runs import RecentRuns
from pytest_quarantine.system import files


class ChosenRuns(NamedTuple):
    """Some runs, and what to tell the user about them."""

    records: list[Record]
    # This sentence says which runs are used.
    description: str
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def has_failed(entry: RecordedTest) -> bool:
    """Say whether a test failed and no rule covered that. It counts if its base fails alike."""
    return entry.verdict.fails_run or entry.verdict is Verdict.PREEXISTING


def runs_with_failures(project: Project, record: str | None) -> ChosenRuns:
    """Return the runs at `record`, or else the last bad run without the failures that are over.

    This raises InputError if we cannot tell whether those failures are over.
    """
    records = project.read_records(record)
    ran = {entry.test for run in records for entry in run.entries}
    failed = {entry.test for run in records for entry in run.entries if has_failed(entry)}
    tally = f"in which {len(failed):,} of {plural(len(ran), 'test')} failed"
    description = f"Using {_name_of(records)}, {tally}."
    if record:
        return ChosenRuns(records, description)

    (run,), path = records, project.record_path(None)
    recent = recent_runs.read(path.parent)
    if recent.bad_run != run.id and recent.latest_started < run.started:
        # An earlier release, which does not keep track of later runs, has saved this one.
        return ChosenRuns(records, description)
    as_it_is = f"give --record {files.relative(path, Path.cwd())}"
    if recent.latest_exit is None or recent.bad_run != run.id:
        problem = "has not finished" if recent.latest_exit is None else "was not saved"
        raise InputError(
            f"the latest run, of {_when(recent.latest_started)}, {problem}, so its results are "
            f"not known; run pytest again, or {as_it_is} to use the run of {_when(run.started)}"
        )
    over = failed.difference(recent.still_failing)
    notes = []
    if over:
        notes.append(
            f"left out {plural(len(over), 'test')} that did not fail again in a later run; "
            f"to take every failure, {as_it_is}"
        )
    if recent.is_bad_run_partial:
        notes.append(
            "an earlier run had failed tests that were not in this one; "
            "to add them too, run the whole suite and repeat this command"
        )
    current = dataclasses.replace(run, entries=[e for e in run.entries if e.test not in over])
    return ChosenRuns([current], description, tuple(notes), _warnings_about(recent))


def runs_with_passes(project: Project, record: str | None) -> ChosenRuns:
    """Return the runs at `record`, or else the latest run, whether it was red or green.

    The record of a green run may lack the tests that had no rule.
    """
    if record:
        records = project.read_records(record)
        return ChosenRuns(records, f"Using {_name_of(records)}.")
    folder = project.cache_folder
    recent = recent_runs.read(folder) if folder else RecentRuns()
    if folder is None or not recent.latest_started:
        raise InputError(
            f"no run with a rule is on record for {project.rootdir}; run pytest first, or give "
            "--record with the records of a run"
        )
    when = _when(recent.latest_started)
    if recent.latest_exit is None:
        raise InputError(f"the latest run, of {when}, has not finished; run pytest again")
    is_bad = recent.latest_run == recent.bad_run
    path = folder / (writing.LAST_RUN if is_bad else recent_runs.LATEST_RUN)
    saved = [reading.read(path, str(path))] if path.exists() else []
    # The file is that of an earlier run if no test with a rule ran in the latest one.
    records = [run for run in saved if run.id == recent.latest_run]
    return ChosenRuns(records, f"Using the run of {when}.")


def _warnings_about(recent: RecentRuns) -> tuple[str, ...]:
    """Warn if the latest run went wrong in a way that rules for its failed tests may not mend."""
    code = recent.latest_exit
    if recent.latest_run != recent.bad_run and code != 0:
        return (
            f"the latest run, of {_when(recent.latest_started)}, ended with exit code {code} "
            "before any test had failed, so an earlier run is used",
        )
    if code not in (0, 1):
        return (f"that run stopped early, with exit code {code}, so more tests may fail",)
    return ()


def _name_of(records: list[Record]) -> str:
    latest = _when(max(run.started for run in records))
    return f"the run of {latest}" if len(records) == 1 else f"{len(records):,} runs up to {latest}"


def _when(started: float) -> str:
    """Return a time such as `2027-01-04 17:40 UTC (5 min ago)`."""
    moment = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(max(started, 0)))
    return f"{moment} ({format_age(time.time() - started)} ago)"
