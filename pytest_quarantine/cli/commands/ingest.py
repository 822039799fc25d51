"""Load run records and JUnit XML into the history."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_quarantine.cli import console, past
from pytest_quarantine.core import conditions
from pytest_quarantine.core.errors import InputError, UsageError
from pytest_quarantine.core.text import plural
from pytest_quarantine.history import database, storing
from pytest_quarantine.history.storing import Store, size_of
from pytest_quarantine.records import inputs, junit
from pytest_quarantine.records.junit_ids import Ids
from pytest_quarantine.records.reading import Record

EXAMPLE = "records/ artifacts.zip --history .quarantine/history.db"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder or a zip")
    past.offer_history(parser)
    parser.add_argument("--commit", metavar="SHA", help="what JUnit files were run on")
    parser.add_argument("--branch", metavar="NAME", help="what JUnit files were run on")
    parser.add_argument(
        "--platform", action="append", metavar="TAGS", help="where, such as linux+py3.12"
    )
    console.offer_json(parser)


@dataclass
class IngestSummary:
    added: int = 0
    results: int = 0
    known: int = 0
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def run(given: argparse.Namespace) -> int:
    words = ",".join(given.platform or ()).replace("+", ",").split(",") if given.platform else ()
    try:
        tags = frozenset(map(conditions.parse_tag, words))
    except InputError as error:
        raise UsageError(str(error)) from None
    branch = (given.branch or "").strip().removeprefix("refs/heads/").removeprefix("origin/")
    told = junit.JUnitOrigin((given.commit or "").strip() or None, branch or None, tags)
    where = past.location(given)
    with database.connect(where, creates=True) as connection:
        outcome = load(connection, given.paths, told, time.time())
    if given.json:
        console.say_json(vars(outcome))
        return int(bool(outcome.errors))
    for line in outcome.warnings:
        console.complain(line, "warning")
    for line in outcome.errors:
        console.complain(line)
    known = f"; {outcome.known:,} had been loaded before" * bool(outcome.known)
    console.say(
        f"loaded {plural(outcome.added, 'run')} with {plural(outcome.results, 'result')} "
        f"into {database.shown(where)}{known}"
    )
    return int(bool(outcome.errors))


def load(
    connection: database.Database, paths: list[str], told: junit.JUnitOrigin, now: float
) -> IngestSummary:
    outcome, store = IngestSummary(), Store(connection, now)
    earliest, unplaced = float("inf"), 0
    for name, record in _records(paths, told, Ids(Path.cwd(), store.tests), outcome):
        if not store.add(record):
            outcome.known += 1
            continue
        outcome.added += 1
        outcome.results += size_of(record)
        earliest = min(earliest, record.started)
        unplaced += record.is_junit and not (told.branch and told.commit)
        if not record.is_whole:
            outcome.warnings.append(f"{name}: its run was cut off; what it holds is loaded")
    store.drop_old_details()
    if outcome.added:
        outcome.warnings += storing.disagreements(connection, earliest)
    if unplaced:
        outcome.warnings.append(
            "JUnit files do not say what was tested; for them to count in full, "
            "load them again with both --branch and --commit"
        )
    if not (outcome.added or outcome.known or outcome.errors):
        outcome.warnings.append("no run record or JUnit file was found")
    return outcome


def _records(
    paths: list[str], told: junit.JUnitOrigin, ids: Ids, outcome: IngestSummary
) -> Iterator[tuple[str, Record]]:
    for path, was_named in console.progress(inputs.files(paths), "file"):
        for each in inputs.within(path, was_named):
            try:
                yield each.name, each.record(told, ids)
            except InputError as error:
                # Such as coverage.xml, among a job's artifacts.
                is_stray = isinstance(error, junit.ForeignError) and not each.was_named
                (outcome.warnings if is_stray else outcome.errors).append(str(error))
