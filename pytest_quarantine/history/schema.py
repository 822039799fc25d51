"""The history's tables, the same on SQLite and PostgreSQL. docs/history.md describes them."""

from __future__ import annotations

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
