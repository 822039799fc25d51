"""Copy stored runs from one history into another.

`ingest` does this when it is given an SQLite history. A writer to a history in git does it when
another writer came first. Each history has its own numbers for tests and runs, so the rows and the
sets of tests are numbered anew.
"""

from __future__ import annotations

import functools
import sqlite3
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.history import database, encoding, storing
from pytest_quarantine.history.database import Database
from pytest_quarantine.history.packages import members

_SQLITE_SIGNATURE = b"SQLite format 3\0"
# Copying raises one of these if a row of the source has a wrong value or refers to a missing row.
_DAMAGE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, zlib.error)


class CopiedRuns(NamedTuple):
    """What was copied. As in all of `ingest`'s messages, a record counts as one run."""

    added_runs: int
    # This counts the tests that passed or failed in those runs.
    added_results: int
    # The target had these runs already.
    known_runs: int


def is_sqlite_file(path: Path) -> bool:
    """Say whether a path is an SQLite file. A pipe is not, and nothing is read from it."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_SQLITE_SIGNATURE)) == _SQLITE_SIGNATURE
    except OSError:
        return False


def copy_file(path: Path, target: Database, now: float) -> CopiedRuns:
    """Copy all runs of an SQLite history, or raise InputError. The file is left as it is."""
    with database.temporary_copy_of_file(path) as source:
        try:
            query = "SELECT record FROM quarantine_runs GROUP BY record ORDER BY min(id)"
            return copy_runs(source, target, now, [record for (record,) in source.execute(query)])
        except (*_DAMAGE_ERRORS, sqlite3.DatabaseError) as error:
            # An OperationalError, such as a full disk, says nothing about the file.
            reason = error if isinstance(error, sqlite3.OperationalError) else "it is damaged"
            raise InputError(f"{path}: none of its runs were loaded: {reason}") from None


def copy_runs(source: Database, target: Database, now: float, records: Iterable[int]) -> CopiedRuns:
    """Copy the runs of the records with these keys, in one transaction.

    If both histories have a record, the more complete copy stays.
    """
    with target.transaction(writes=True):
        return _RunCopier(source, target, now).copy(records)


class _RunCopier(storing.HistoryWriter):
    """A writer that takes its runs from another history, instead of from records."""

    def __init__(self, source: Database, target: Database, now: float) -> None:
        super().__init__(target, now)
        self._source = source
        self._read_new_test_numbers()
        names = dict(source.execute("SELECT id, name FROM quarantine_tests ORDER BY id"))
        self._new_numbers = dict(zip(names, self._number_tests([*names.values()]), strict=True))
        self._keeps_numbers = all(old == new for old, new in self._new_numbers.items())
        # Many runs share a blob, which needs to be copied only once.
        self._copy_blob = functools.cache(self._copy_unchanged)
        self._copy_set = functools.cache(self._copy_with_new_numbers)

    def copy(self, records: Iterable[int]) -> CopiedRuns:
        added = results = known = 0
        for record in records:
            runs = self._read_rows("runs", "record", record)
            if not self._make_room(record, runs[0]["weight"], runs[0]["rootdir"]):
                known += 1
                continue
            added += 1
            for run_id, run in enumerate(runs, self._next_run_id()):
                self._copy_run(run, run_id)
                results += run["tests"]
        for family, cause in self._source.execute("SELECT * FROM quarantine_families"):
            self._database.insert("families", [(family, self._copy_blob(cause))])
        matches = self._source.execute("SELECT selector, test, rootdir FROM quarantine_reached")
        self._insert_selector_matches(
            (selector, self._new_numbers[test], rootdir) for selector, test, rootdir in matches
        )
        return CopiedRuns(added, results, known)

    def _read_rows(self, table: str, column: str, value: int) -> list[dict[str, Any]]:
        """Return the source's rows that have this value, each with its columns in their order."""
        query = f"SELECT * FROM quarantine_{table} WHERE {column} = ? ORDER BY 1"
        cursor = self._source.execute(query, value)
        names = [name for name, *_ in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def _copy_run(self, run: dict[str, Any], new_id: int) -> None:
        old_id = run["id"]
        run.update(id=new_id, packages=self._copy_blob(run["packages"]))
        for column in ("ran", "ruled", "skipped", "xfailed"):
            if run[column] is not None:
                run[column] = self._copy_set(run[column])
        self._database.insert("runs", [[*run.values()]])
        results = self._read_rows("results", "run", old_id)
        for result in results:
            test, cause = self._new_numbers[result["test"]], self._copy_blob(result["cause"])
            result.update(run=new_id, test=test, cause=cause)
        self._database.insert("results", ([*result.values()] for result in results))
        query = "SELECT body FROM quarantine_details WHERE run = ?"
        if body := self._source.fetch_value(query, old_id):
            by_old_number = encoding.unpack_json(body).items()
            details = {self._new_numbers[int(test)]: texts for test, texts in by_old_number}
            self._database.insert("details", [(new_id, encoding.pack_json(details))])

    def _copy_unchanged(self, digest: int) -> int:
        body = self._source.read_blobs([digest])[digest]
        encoding.check_blob(body)
        self._database.insert("blobs", [(digest, body)])
        return digest

    def _copy_with_new_numbers(self, digest: int) -> int:
        """Copy a set of tests, and return the digest that it has in the target."""
        if self._keeps_numbers:
            return self._copy_blob(digest)
        old_numbers = members(encoding.unpack_set_as_int(self._source.read_blobs([digest])[digest]))
        body = encoding.pack_set([self._new_numbers[number] for number in old_numbers])
        self._database.insert("blobs", [(encoding.digest(body), body)])
        return encoding.digest(body)
