"""The history's tables, the same on SQLite and PostgreSQL. docs/history.md describes them."""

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

# Each takes a database from the version that is its place here to the next. Once released, one
# is never edited. BYTEA is PostgreSQL's word; SQLite keeps bytes as they are under any type.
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
)


# FORMER MODULE: A connection to the history: SQLite by path, or PostgreSQL by URL.


IN_MEMORY = ":memory:"
_POSTGRES = re.compile(r"postgres(ql)?://", re.IGNORECASE)
_WAIT_SECONDS = 600


class MissingError(InputError):
    """Nothing has been stored there yet."""


class Database(abc.ABC):
    """Statements have `?` for values. Writers take turns, so ids need no sequence."""

    _BEGIN_READING: tuple[str, ...]
    _BEGIN_WRITING: tuple[str, ...]
    _HAS_VERSION: str
    connection: Any
    error: type[Exception]

    @abc.abstractmethod
    def _spelt(self, statement: str) -> str: ...

    def run(self, statement: str, *values: object) -> Any:
        return self.connection.execute(self._spelt(statement), values)

    def insert(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        """Add the rows whose key is not there yet."""
        if listed := list(rows):
            marks = ", ".join("?" * len(listed[0]))
            statement = f"INSERT INTO quarantine_{table} VALUES ({marks}) ON CONFLICT DO NOTHING"
            self.connection.cursor().executemany(self._spelt(statement), listed)

    @contextlib.contextmanager
    def transaction(self, writes: bool) -> Iterator[None]:
        for statement in self._BEGIN_WRITING if writes else self._BEGIN_READING:
            self.run(statement)
        try:
            yield
        except BaseException:
            with contextlib.suppress(self.error):
                self.run("ROLLBACK")
            raise
        self.run("COMMIT")

    def version(self) -> int:
        if not self.run(self._HAS_VERSION).fetchone()[0]:
            return 0
        return int(self.run("SELECT max(version) FROM quarantine_schema").fetchone()[0] or 0)

    def migrate(self, name: str, creates: bool) -> None:
        newest = len(MIGRATIONS)
        version = self.version()
        if not (version or creates):
            raise MissingError(f"{name}: it holds no history yet")
        if version < newest:
            with self.transaction(writes=True):
                self.run("CREATE TABLE IF NOT EXISTS quarantine_schema (version INTEGER NOT NULL)")
                # Another process may have been quicker.
                version = self.version()
                for number, statements in enumerate(MIGRATIONS[version:], version + 1):
                    for statement in statements:
                        self.run(statement)
                    self.run("INSERT INTO quarantine_schema VALUES (?)", number)
        if version > newest:
            raise InputError(
                f"{name}: its schema version is {version}, and this release reads only up to "
                f"{newest}; upgrade pytest-quarantine"
            )


class _SQLite(Database):
    _BEGIN_READING = ("BEGIN",)
    _BEGIN_WRITING = ("BEGIN IMMEDIATE",)
    _HAS_VERSION = "SELECT count(*) FROM sqlite_master WHERE name = 'quarantine_schema'"
    error = sqlite3.Error

    def connect(self, where: str, creates: bool) -> None:
        if where != IN_MEMORY:
            if not (creates or Path(where).exists()):
                raise MissingError(f"{where}: it holds no history yet")
            Path(where).parent.mkdir(parents=True, exist_ok=True)
        # Not WAL: the one file must be the whole history when a CI cache takes it.
        self.connection = sqlite3.connect(where, _WAIT_SECONDS, isolation_level=None)

    def _spelt(self, statement: str) -> str:
        return statement


class _PostgreSQL(Database):
    _BEGIN_READING = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)
    _BEGIN_WRITING = (
        "BEGIN ISOLATION LEVEL READ COMMITTED",
        f"SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'",
        # A machine that vanishes while it has the lock must not keep it.
        "SET LOCAL idle_in_transaction_session_timeout = '300s'",
        "SELECT pg_advisory_xact_lock(hashtext('pytest-quarantine'))",
    )
    _HAS_VERSION = (
        "SELECT count(*) FROM pg_tables "
        "WHERE tablename = 'quarantine_schema' AND schemaname = ANY (current_schemas(false))"
    )

    def __init__(self) -> None:
        try:
            import psycopg
        except ImportError:
            raise InputError('PostgreSQL needs psycopg: pip install "psycopg[binary]"') from None
        self.error = psycopg.Error

    def connect(self, where: str, creates: bool) -> None:
        import psycopg

        patience: dict[str, Any] = {} if "connect_timeout" in where else {"connect_timeout": 15}
        url = _POSTGRES.sub("postgresql://", where, 1)
        self.connection = psycopg.connect(url, autocommit=True, client_encoding="utf8", **patience)

    def _spelt(self, statement: str) -> str:
        return statement.replace("?", "%s")


def shown(where: str) -> str:
    return without_credentials(where.replace(" ", "%20")) if "://" in where else where


@contextlib.contextmanager
def connect(where: str, creates: bool = False) -> Iterator[Database]:
    """Yield a database of the newest schema, whose faults are InputErrors."""
    name = shown(where)
    if "://" in where and not _POSTGRES.match(where):
        raise InputError(f"{name}: the history is a path or a postgresql:// URL")
    database = _PostgreSQL() if "://" in where else _SQLite()
    try:
        database.connect(where, creates)
        with contextlib.closing(database.connection):
            database.migrate(name, creates)
            yield database
    except database.error as error:
        raise InputError(f"{name}: {_without_secrets(str(error), where)}") from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{name}: it cannot be opened: {error.strerror}") from None


def _without_secrets(message: str, where: str) -> str:
    """libpq quotes the parts of a URL that it cannot make sense of."""
    found = re.findall(r"://[^:/]*:(.+)@|password=([^&]+)", where)
    for secret in filter(None, (each for pair in found for each in pair)):
        for part in (secret, unquote(secret), *re.findall(r"[^@/:?]{3,}", secret)):
            message = message.replace(part, MASK)
    return " ".join(message.partition("\n")[0].split())
