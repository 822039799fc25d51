"""Connect to the history's database, and create or upgrade its tables.

The history is an SQLite file or a PostgreSQL database, and both have the same tables. Callers open
it with `connect`. The `Database` that they get hides the differences between the two, so `storing`
and `loading` write each statement once. docs/history.md says what each table holds.
"""

from __future__ import annotations

import abc
import contextlib
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import MASK, without_credentials

# This location gives an empty SQLite database that is gone when it is closed.
IN_MEMORY = ":memory:"
_POSTGRES_SCHEME = re.compile(r"postgres(ql)?://", re.IGNORECASE)
# A writer waits this long for another writer to finish.
_LOCK_TIMEOUT_SECONDS = 600
_CONNECT_TIMEOUT_SECONDS = 15
# Databases limit the number of parameters in a statement.
_BLOBS_PER_QUERY = 500

# The statements at index n upgrade a database from schema version n to n + 1. Never edit a
# migration that has been released; add a new one. BYTEA is PostgreSQL's type for bytes. SQLite
# accepts it too, because it stores bytes unchanged in a column of any type.
#
# Some columns of `quarantine_runs` need explaining:
# - `record` is the digest of the record's id. A record has one row for each set of tags.
# - `weight` says how complete the stored copy of the record is. See `storing._completeness`.
# - `packages`, `ran` and `ruled` are digests of blobs: the package versions, the set of tests that
#   ran, and the set of tests that had a rule.
# In `quarantine_results`, the columns from `failed` on are the fields of `Observation`, in order.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE quarantine_tests (id INTEGER PRIMARY KEY, name TEXT NOT NULL)",
        "CREATE TABLE quarantine_blobs (digest BIGINT PRIMARY KEY, body BYTEA NOT NULL)",
        """CREATE TABLE quarantine_runs (
            id INTEGER PRIMARY KEY,
            record BIGINT NOT NULL,
            weight BIGINT NOT NULL,
            started BIGINT NOT NULL,
            repository TEXT NOT NULL,
            commit_id TEXT NOT NULL,
            branch TEXT NOT NULL,
            event TEXT NOT NULL,
            ci_url TEXT NOT NULL,
            job TEXT NOT NULL,
            pipeline TEXT NOT NULL,
            list_digest TEXT NOT NULL,
            tags TEXT NOT NULL,
            had_retries INTEGER NOT NULL,
            tests INTEGER NOT NULL,
            failed INTEGER NOT NULL,
            packages BIGINT NOT NULL,
            ran BIGINT NOT NULL,
            ruled BIGINT NOT NULL
        )""",
        "CREATE INDEX quarantine_runs_record ON quarantine_runs (record)",
        "CREATE INDEX quarantine_runs_started ON quarantine_runs (started)",
        """CREATE TABLE quarantine_results (
            run INTEGER NOT NULL,
            test INTEGER NOT NULL,
            repeated INTEGER NOT NULL,
            failed INTEGER NOT NULL,
            passed INTEGER NOT NULL,
            cause BIGINT NOT NULL,
            red INTEGER NOT NULL,
            muted INTEGER NOT NULL,
            fresh INTEGER NOT NULL,
            seconds DOUBLE PRECISION NOT NULL,
            is_own INTEGER NOT NULL,
            managed INTEGER NOT NULL,
            PRIMARY KEY (run, test)
        )""",
        "CREATE TABLE quarantine_details (run INTEGER PRIMARY KEY, body BYTEA NOT NULL)",
        """CREATE TABLE quarantine_reached (
            digest BIGINT PRIMARY KEY, selector TEXT NOT NULL, test INTEGER NOT NULL
        )""",
    ),
    # `rootdir` is the path of pytest's rootdir in the repository. It is NULL if that is not known,
    # as in all rows that are there already. `history.packages` finds the package of such a run.
    (
        "ALTER TABLE quarantine_runs ADD COLUMN rootdir TEXT",
        "ALTER TABLE quarantine_reached ADD COLUMN rootdir TEXT",
        "ALTER TABLE quarantine_results ADD COLUMN preexisting INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE quarantine_results ADD COLUMN had_delay INTEGER NOT NULL DEFAULT 0",
        # `history.causes` explains the families.
        """CREATE TABLE quarantine_families (
            family BIGINT NOT NULL, cause BIGINT NOT NULL, PRIMARY KEY (family, cause)
        )""",
    ),
    # `exit_code` and `stopped` are those of `policy.runs.Run`. `skipped` and `xfailed` are digests
    # of sets of tests, like `ran`. The code and the digests are NULL in the rows already there.
    (
        "ALTER TABLE quarantine_runs ADD COLUMN exit_code BIGINT",
        "ALTER TABLE quarantine_runs ADD COLUMN stopped TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE quarantine_runs ADD COLUMN skipped BIGINT",
        "ALTER TABLE quarantine_runs ADD COLUMN xfailed BIGINT",
    ),
)


class NoHistoryError(InputError):
    """The database does not exist, or has no history tables yet."""


class Database(abc.ABC):
    """An open connection to the history. Statements use `?` for their parameters.

    Only one write transaction runs at a time, also on PostgreSQL. A writer can therefore pick the
    next free id itself, and the tables need no sequences.
    """

    _BEGIN_READING: tuple[str, ...]
    _BEGIN_WRITING: tuple[str, ...]
    # This query returns 1 if the table `quarantine_schema` exists, and otherwise 0.
    _COUNT_SCHEMA_TABLES: str
    connection: Any
    # All errors of the database driver derive from this class.
    driver_error: type[Exception]

    @abc.abstractmethod
    def open(self, location: str, creates: bool) -> None:
        """Set `self.connection`. With `creates`, a missing SQLite file is created."""

    @abc.abstractmethod
    def _with_placeholders(self, statement: str) -> str:
        """Return a statement with each `?` replaced by the driver's own placeholder."""

    def execute(self, statement: str, *values: object) -> Any:
        """Execute one statement, and return a cursor over its rows."""
        return self.connection.execute(self._with_placeholders(statement), values)

    def fetch_value(self, query: str, *values: object) -> Any:
        """Return the value of a query that selects one column, or None if it finds no row."""
        row = self.execute(query, *values).fetchone()
        return row[0] if row else None

    def read_blobs(self, digests: Iterable[int]) -> dict[int, bytes]:
        """Return the body of each of these blobs that the database has, by its digest."""
        wanted = sorted(set(digests))
        blobs: dict[int, bytes] = {}
        for start in range(0, len(wanted), _BLOBS_PER_QUERY):
            batch = wanted[start : start + _BLOBS_PER_QUERY]
            marks = ", ".join("?" * len(batch))
            query = f"SELECT digest, body FROM quarantine_blobs WHERE digest IN ({marks})"
            blobs.update(dict(self.execute(query, *batch)))
        return blobs

    def insert(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        """Add rows to the table `quarantine_<table>`, skipping each row whose key is there."""
        rows = list(rows)
        if rows:
            marks = ", ".join("?" * len(rows[0]))
            statement = f"INSERT INTO quarantine_{table} VALUES ({marks}) ON CONFLICT DO NOTHING"
            self.connection.cursor().executemany(self._with_placeholders(statement), rows)

    @contextlib.contextmanager
    def transaction(self, writes: bool) -> Iterator[None]:
        """Run the block in a transaction, which is rolled back if the block raises.

        A transaction that writes first waits for other writers. One that only reads sees the same
        data from start to end.
        """
        for statement in self._BEGIN_WRITING if writes else self._BEGIN_READING:
            self.execute(statement)
        try:
            yield
        except BaseException:
            with contextlib.suppress(self.driver_error):
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    def schema_version(self) -> int:
        """Return the number of migrations that have been applied, which is 0 in a new database."""
        if not self.fetch_value(self._COUNT_SCHEMA_TABLES):
            return 0
        return int(self.fetch_value("SELECT max(version) FROM quarantine_schema") or 0)

    def migrate(self, name: str, creates: bool) -> None:
        """Apply the migrations that the database lacks, all in one transaction.

        A database with no tables is an error unless `creates` is true. A database that a newer
        release has upgraded is always an error. Messages call the database `name`.
        """
        newest = len(MIGRATIONS)
        version = self.schema_version()
        if version == 0 and not creates:
            raise NoHistoryError(f"{name}: it holds no history yet")
        if version < newest:
            with self.transaction(writes=True):
                self.execute(
                    "CREATE TABLE IF NOT EXISTS quarantine_schema (version INTEGER NOT NULL)"
                )
                # Another process may have migrated the database while we waited for the lock.
                version = self.schema_version()
                for number, statements in enumerate(MIGRATIONS[version:], version + 1):
                    for statement in statements:
                        self.execute(statement)
                    self.execute("INSERT INTO quarantine_schema VALUES (?)", number)
        if version > newest:
            raise InputError(
                f"{name}: its schema version is {version}, and this release reads only up to "
                f"{newest}; upgrade pytest-quarantine"
            )


@contextlib.contextmanager
def connect(location: str, creates: bool = False, name: str = "") -> Iterator[Database]:
    """Open the history at a path or a `postgresql://` URL, and upgrade it to the newest schema.

    A history that does not exist yet is an error unless `creates` is true. Errors of the database,
    including those inside the `with` block, become InputErrors that do not show the password.
    They start with `name`, or else with the location.
    """
    name, is_url = name or shown_location(location), "://" in location
    if is_url and not _POSTGRES_SCHEME.match(location):
        raise InputError(f"{name}: the history is a path, a postgresql:// URL or git:REMOTE")
    database = _PostgreSQL() if is_url else _SQLite()
    try:
        database.open(location, creates)
        with contextlib.closing(database.connection):
            database.migrate(name, creates)
            yield database
    except database.driver_error as error:
        raise InputError(f"{name}: {_safe_message(str(error), location)}") from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{name}: it cannot be opened: {error.strerror}") from None


@contextlib.contextmanager
def temporary_copy(source: Database) -> Iterator[Database]:
    """Yield a copy of an SQLite database, which is deleted even if this process is killed."""
    copy = _SQLite()
    # For an empty name, SQLite makes a temporary file of its own.
    copy.connection = sqlite3.connect("", isolation_level=None)
    with contextlib.closing(copy.connection):
        source.connection.backup(copy.connection)
        yield copy


@contextlib.contextmanager
def temporary_copy_of_file(path: Path) -> Iterator[Database]:
    """Yield a copy of an SQLite history with the newest schema. The file keeps its own schema."""
    with contextlib.ExitStack() as stack:
        source = _SQLite()
        try:
            source.open(str(path), creates=False)
            with contextlib.closing(source.connection):
                if not source.schema_version():
                    raise InputError(f"{path}: it is an SQLite file, but not a history")
                copy = stack.enter_context(temporary_copy(source))
            copy.migrate(str(path), creates=False)
        except sqlite3.Error as error:
            raise InputError(f"{path}: {error}") from None
        yield copy


def shown_location(location: str) -> str:
    """Return the history's path or URL in a form that is safe to print, without credentials."""
    return without_credentials(location.replace(" ", "%20")) if "://" in location else location


class _SQLite(Database):
    _BEGIN_READING = ("BEGIN",)
    _BEGIN_WRITING = ("BEGIN IMMEDIATE",)
    _COUNT_SCHEMA_TABLES = "SELECT count(*) FROM sqlite_master WHERE name = 'quarantine_schema'"
    driver_error = sqlite3.Error

    def open(self, location: str, creates: bool) -> None:
        if location != IN_MEMORY:
            if not (creates or Path(location).exists()):
                raise NoHistoryError(f"{location}: it holds no history yet")
            Path(location).parent.mkdir(parents=True, exist_ok=True)
        # We do not turn on SQLite's write-ahead log. It keeps recent changes in a second file,
        # which a CI cache that saves only the database file would lose.
        self.connection = sqlite3.connect(
            location, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None
        )
        if creates:
            self._refuse_foreign_database(location)

    def _refuse_foreign_database(self, location: str) -> None:
        """Raise InputError if the file is another program's database, such as `.coverage`."""
        names = {name for (name,) in self.execute("SELECT name FROM sqlite_master")}
        if names and "quarantine_schema" not in names:
            self.connection.close()
            raise InputError(
                f"{location} is another program's database, so it was left as it is; "
                "choose another file for the history"
            )

    def _with_placeholders(self, statement: str) -> str:
        return statement


class _PostgreSQL(Database):
    _BEGIN_READING = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)
    _BEGIN_WRITING = (
        "BEGIN ISOLATION LEVEL READ COMMITTED",
        f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT_SECONDS}s'",
        # If a CI machine disappears while it holds the lock, this timeout releases the lock.
        "SET LOCAL idle_in_transaction_session_timeout = '300s'",
        "SELECT pg_advisory_xact_lock(hashtext('pytest-quarantine'))",
    )
    _COUNT_SCHEMA_TABLES = (
        "SELECT count(*) FROM pg_tables "
        "WHERE tablename = 'quarantine_schema' AND schemaname = ANY (current_schemas(false))"
    )

    def __init__(self) -> None:
        # psycopg is an optional dependency, so it is imported only for a PostgreSQL URL.
        try:
            import psycopg
        except ImportError:
            raise InputError('PostgreSQL needs psycopg: pip install "psycopg[binary]"') from None
        self.driver_error = psycopg.Error

    def open(self, location: str, creates: bool) -> None:
        import psycopg

        options: dict[str, Any] = {}
        if "connect_timeout" not in location:
            options["connect_timeout"] = _CONNECT_TIMEOUT_SECONDS
        url = _POSTGRES_SCHEME.sub("postgresql://", location, count=1)
        # A pooler such as PgBouncer may give each transaction another session on the server. A
        # prepared statement belongs to one session, so we let psycopg prepare none.
        self.connection = psycopg.connect(
            url, autocommit=True, client_encoding="utf8", prepare_threshold=None, **options
        )

    def _with_placeholders(self, statement: str) -> str:
        return statement.replace("?", "%s")


def _safe_message(message: str, location: str) -> str:
    """Return the first line of a driver's error message, with the URL's password masked.

    When libpq cannot parse a URL, its message quotes pieces of the URL. We therefore mask the whole
    password, its percent-decoded form, and each piece that lies between URL delimiters.
    """
    for after_user, in_query in re.findall(r"://[^:/]*:(.+)@|password=([^&]+)", location):
        password = after_user or in_query
        for piece in (password, unquote(password), *re.findall(r"[^@/:?]{3,}", password)):
            message = message.replace(piece, MASK)
    first_line, _, _ = message.partition("\n")
    return " ".join(first_line.split())
