"""The files of a history in git hold every column, and a damaged one gives a clear error."""

import json
import random
import time

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.history import database
from pytest_quarantine.history.git.changes import COLUMNS, ChangeReader, ChangeTracker
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.storing import HistoryWriter
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.records import reading

from support.git_history import varied_runs

ODD_VALUES = (None, "", "x'); DROP TABLE quarantine_runs; --", "\ud800", -1, 2**70, 1.5, [], {})


def new_database():
    return database.connect(database.IN_MEMORY, creates=True)


@pytest.fixture(scope="module")
def content():
    with new_database() as connection:
        changes = ChangeTracker(connection)
        for text in varied_runs("a", 2).texts:
            HistoryWriter(connection, 0).add(reading.parse(text.encode(), "run"))
        (file,) = changes.files()
    return file


def test_the_format_has_every_table_and_column_of_the_schema():
    stored = {table: set(columns) for table, columns in COLUMNS.items()}
    stored["runs"].add("record")
    stored["results"].add("run")
    stored |= {"blobs": {"digest", "body"}, "details": {"run", "body"}, "schema": {"version"}}
    with new_database() as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        assert stored == {
            name.removeprefix("quarantine_"): {
                column[1] for column in connection.execute(f"PRAGMA table_info({name})")
            }
            for (name,) in tables.fetchall()
        }


def test_old_tracebacks_are_left_out(content):
    for since, expected in ((0, 2), (time.time(), 0)):
        with new_database() as connection:
            ChangeReader(connection, since).read(content, "file")
            assert connection.fetch_value("SELECT count(*) FROM quarantine_details") == expected


@pytest.mark.parametrize("text", [b"", b"import os\n", b"[]\n", b'{"format":"x","version":1}\n'])
def test_another_program_s_file_is_refused(text):
    with new_database() as connection, pytest.raises(InputError, match="not part of a history"):
        ChangeReader(connection, 0).read(text, "file")


def damage(item, rng):
    """Replace or remove one value at any depth of a line."""
    key = rng.choice(list(item) if isinstance(item, dict) else range(len(item)))
    if item[key] and isinstance(item[key], list | dict) and rng.random() < 0.9:
        damage(item[key], rng)
    elif rng.random() < 0.1:
        del item[key]
    else:
        item[key] = rng.choice(ODD_VALUES)


def test_a_damaged_file_is_refused_or_gives_a_history_that_can_be_read(content):
    rng, refused = random.Random(1), 0
    for _ in range(400):
        lines = [json.loads(line) for line in content.splitlines()]
        damage(rng.choice(lines), rng)
        with new_database() as connection:
            try:
                ChangeReader(connection, 0).read("\n".join(map(json.dumps, lines)).encode(), "file")
            except InputError:
                refused += 1
            else:
                StoredHistory(connection, Policy(), time.time())
    assert 200 < refused < 400
