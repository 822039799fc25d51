"""Write the rows that were added to a history as a file, and add the rows of such a file again.

This is the stored format of a history in git, which docs/formats.md describes. A file is JSON
Lines. The first line names the format and its version. Each other line is an array, whose first
item says what the line holds.

The file is not compressed. git compresses it, and can store a traceback that recurs from commit to
commit as a reference to an earlier one.
"""

from __future__ import annotations

import base64
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.history import encoding
from pytest_quarantine.history.database import Database
from pytest_quarantine.history.storing import delete_record

FORMAT = "pytest-quarantine-history"
VERSION = 1
# Hosts limit the size of a file, so a large change is split into files of about this size.
_MAX_FILE_BYTES = 8 << 20

_OPTIONAL_TEXT = (str, type(None))
_OPTIONAL_INT = (int, type(None))
# These are the columns of each table in the order of the file, with their types. A row of `runs`
# leaves out the `record`, and a row of `results` the `run`, because each is nested in its owner.
# They are the columns of schema version 3. A new column needs a new `VERSION`.
COLUMNS: dict[str, dict[str, Any]] = {
    "tests": {"id": int, "name": str},
    "families": {"family": int, "cause": int},
    "reached": {"digest": int, "selector": str, "test": int, "rootdir": _OPTIONAL_TEXT},
    "runs": {
        **dict.fromkeys(("id", "weight", "started"), int),
        **dict.fromkeys(("repository", "commit_id", "branch", "event", "ci_url", "job"), str),
        **dict.fromkeys(("pipeline", "list_digest", "tags"), str),
        **dict.fromkeys(("had_retries", "tests", "failed", "packages", "ran", "ruled"), int),
        "rootdir": _OPTIONAL_TEXT,
        "exit_code": _OPTIONAL_INT,
        "stopped": str,
        **dict.fromkeys(("skipped", "xfailed"), _OPTIONAL_INT),
    },
    "results": {
        **dict.fromkeys(("test", "repeated", "failed", "passed", "cause", "red", "muted"), int),
        "fresh": int,
        "seconds": (int, float),
        **dict.fromkeys(("is_own", "managed", "preexisting", "had_delay"), int),
    },
}
# Rows of these tables are never changed or deleted. A row may refer only to the tables before it.
_GROWING_TABLES = ("tests", "blobs", "families", "reached")
# Reading a line that does not have the expected form raises one of these.
_BAD_LINE_ERRORS = (
    *(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError),
    *(zlib.error, sqlite3.IntegrityError),
)


class ChangeTracker:
    """Notes what is written to an SQLite history from now on, and returns that as files."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_rows = {
            table: database.fetch_value(f"SELECT coalesce(max(rowid), -1) FROM quarantine_{table}")
            for table in _GROWING_TABLES
        }
        # A stored record can be replaced by a more complete copy, or be given another rootdir.
        database.execute("CREATE TEMP TABLE changed (record BIGINT PRIMARY KEY)")
        note = "BEGIN INSERT INTO changed VALUES (new.record) ON CONFLICT DO NOTHING; END"
        database.execute(f"CREATE TEMP TRIGGER added AFTER INSERT ON quarantine_runs {note}")
        database.execute(
            "CREATE TEMP TRIGGER moved AFTER UPDATE ON quarantine_runs "
            f"WHEN new.rootdir IS NOT old.rootdir {note}"
        )

    def changed_records(self) -> list[int]:
        """Return the keys of the records that were added or changed, in the order of their runs."""
        query = (
            "SELECT record FROM quarantine_runs WHERE record IN (SELECT record FROM changed) "
            "GROUP BY record ORDER BY min(id)"
        )
        return [record for (record,) in self._database.execute(query)]

    def files(self) -> Iterator[bytes]:
        """Yield the content of the files that hold the changes. They must be read in this order."""
        header = _line({"format": FORMAT, "version": VERSION})
        content = bytearray(header)
        for line in map(_line, self._items()):
            if len(content) > _MAX_FILE_BYTES:
                yield bytes(content)
                content = bytearray(header)
            content += line
        yield bytes(content)

    def _items(self) -> Iterator[list[Any]]:
        for table, last_row in self._last_rows.items():
            columns = ", ".join(COLUMNS.get(table, ["body"]))
            query = f"SELECT {columns} FROM quarantine_{table} WHERE rowid > ? ORDER BY rowid"
            for row in self._database.execute(query, last_row):
                values = [base64.b64encode(row[0]).decode()] if table == "blobs" else row
                yield [table, *values]
        records = self.changed_records()
        # A record that is replaced frees the ids of its runs, and another record may have taken
        # one. The stored copies must therefore all go before the first new run comes.
        yield ["replaced", *records]
        for record in records:
            for run in self._select("runs", "record", record):
                query = "SELECT body FROM quarantine_details WHERE run = ?"
                body = self._database.fetch_value(query, run[0])
                details = encoding.unpack_json(body) if body else {}
                yield ["runs", record, run, self._select("results", "run", run[0]), details]

    def _select(self, table: str, owner: str, key: int) -> list[Any]:
        columns = ", ".join(COLUMNS[table])
        query = f"SELECT {columns} FROM quarantine_{table} WHERE {owner} = ? ORDER BY 1"
        return list(self._database.execute(query, key))


class ChangeReader:
    """Adds the rows of files to an SQLite history, inside a transaction of the caller.

    The files come from a remote, so each value is checked before it is stored. The tracebacks of
    runs that started before `keep_details_since` are left out.
    """

    def __init__(self, database: Database, keep_details_since: float) -> None:
        self._database = database
        self._keep_details_since = keep_details_since
        self._test_count = database.fetch_value("SELECT count(*) FROM quarantine_tests")
        self._blobs = {blob for (blob,) in database.execute("SELECT digest FROM quarantine_blobs")}

    def read(self, content: bytes, name: str) -> None:
        """Add the rows of one file, or raise InputError. Messages call the file `name`."""
        header, *lines = content.removesuffix(b"\n").split(b"\n")
        _check_header(header, name)
        for number, line in enumerate(lines, 2):
            try:
                kind, *values = json.loads(line)
                self._add(kind, values)
            except _BAD_LINE_ERRORS:
                raise InputError(f"{name} is damaged in line {number}") from None

    def _add(self, kind: str, values: list[Any]) -> None:
        if kind == "runs":
            self._add_run(*values)
        elif kind == "replaced":
            for record in values:
                _require(isinstance(record, int))
                delete_record(self._database, record)
        elif kind == "blobs":
            self._add_blob(*values)
        elif kind == "tests":
            _require(_checked_row(kind, values)["id"] == self._test_count)
            self._insert(kind, [values])
            self._test_count += 1
        else:
            _require(kind in ("families", "reached"))
            self._check_references(_checked_row(kind, values))
            self._insert(kind, [values])

    def _add_blob(self, text: str) -> None:
        body = base64.b64decode(text, validate=True)
        encoding.check_blob(body)
        digest = encoding.digest(body)
        self._database.insert("blobs", [(digest, body)])
        self._blobs.add(digest)

    def _add_run(self, record: int, values: list[Any], results: list[Any], details: Any) -> None:
        run = _checked_row("runs", values)
        _require(isinstance(record, int))
        _require(self._blobs.issuperset((run["packages"], run["ran"], run["ruled"])))
        _require(self._blobs.issuperset(filter(None, (run["skipped"], run["xfailed"]))))
        self._insert("runs", [[*values, record]], "record")
        for result in results:
            self._check_references(_checked_row("results", result))
        self._insert("results", ([*result, run["id"]] for result in results), "run")
        if details and run["started"] >= self._keep_details_since:
            _require(all(list(map(type, texts)) == [str] * 3 for texts in details.values()))
            self._database.insert("details", [(run["id"], encoding.pack_json(details))])

    def _check_references(self, row: dict[str, Any]) -> None:
        """Raise ValueError if a row names a test or a cause that the history does not have."""
        _require("test" not in row or 0 <= row["test"] < self._test_count)
        _require("cause" not in row or row["cause"] in self._blobs)

    def _insert(self, table: str, rows: Iterable[list[Any]], *more_columns: str) -> None:
        """Add rows. Unlike `Database.insert`, this raises an error if a row's key is taken."""
        columns = [*COLUMNS[table], *more_columns]
        marks = ", ".join("?" * len(columns))
        statement = f"INSERT INTO quarantine_{table} ({', '.join(columns)}) VALUES ({marks})"
        self._database.connection.executemany(statement, rows)


def _line(item: object) -> bytes:
    return json.dumps(item, separators=(",", ":")).encode() + b"\n"


def _check_header(line: bytes, name: str) -> None:
    try:
        header = json.loads(line)
        _require(header["format"] == FORMAT and header["version"] >= 1)
    except _BAD_LINE_ERRORS:
        raise InputError(f"{name} is not part of a history of pytest-quarantine") from None
    if header["version"] > VERSION:
        raise InputError(
            f"{name} has format version {header['version']}, and this release reads only up to "
            f"{VERSION}; upgrade pytest-quarantine"
        )


def _checked_row(table: str, values: list[Any]) -> dict[str, Any]:
    """Return a row's values by their columns, or raise ValueError if they do not fit the table."""
    columns = COLUMNS[table]
    _require(all(map(isinstance, values, columns.values())))
    return dict(zip(columns, values, strict=True))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
