"""The history stays consistent under concurrent, killed and odd writes, on both databases."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.history import database
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.storing import HistoryWriter
from pytest_quarantine.policy.settings import DAY, Policy
from pytest_quarantine.records import reading

from support.git_history import dump, load, varied_runs
from support.history import ERROR, TEST, Runs, postgres_server, result


@pytest.fixture(scope="session")
def new_postgres():
    pytest.importorskip("pwd")
    with postgres_server() as new:
        yield new


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """The path or URL of a new history, once for SQLite and once for a real PostgreSQL."""
    if request.param == "sqlite":
        return str(tmp_path / "a folder" / "history.db")
    return request.getfixturevalue("new_postgres")()


def contents(location):
    """Return, for each test, how often it ran and how often it failed."""
    with database.connect(location) as connection:
        history = StoredHistory(connection, Policy(), time.time()).history
    return {
        t: (history.runs_with_result(t).bit_count(), len(history.failures[t]))
        for t in history.tests
    }


def start_ingest(location, *paths):
    command = [sys.executable, "-m", "pytest_quarantine", "ingest", "--history", location, *paths]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def runs_with_new_tests(count):
    """Return some runs, and the `contents` that they should give.

    Every run has tests of its own, so that concurrent writers compete for new test numbers.
    """
    runs = Runs(20)
    for number in range(count):
        own = {f"t.py::test_{number}_{n}": "P" for n in range(50)}
        runs.add({TEST: "FP", "t.py::test_steady": "P", **own})
    expected = {f"t.py::test_{number}_{n}": (1, 0) for number in range(count) for n in range(50)}
    return runs, {TEST: (count, count), "t.py::test_steady": (count, 0), **expected}


def test_status_reports_the_records_that_were_ingested(project, location):
    folder = Runs(3).add("P", 7).add("FP", 3).save(project.path / "records")
    assert (
        "loaded 10 runs with 10 results"
        in project.command("ingest", folder, "--history", location).stdout
    )
    again = project.command("ingest", folder, PYTEST_QUARANTINE_HISTORY=location)
    assert "loaded 0 runs" in again.stdout and "s3cret" not in again.stdout
    (flaky,) = project.command("status", "--history", location, "--json").json["flaky"]
    assert (flaky["flakes"], flaky["runs"], flaky["retry_seconds"]) == (3, 10, 4.5)
    assert flaky["errors"] == [{"error": ERROR, "count": 3}]


def test_eight_ingests_at_once_store_each_run_exactly_once(location, tmp_path):
    runs, expected = runs_with_new_tests(64)
    files = sorted(runs.save(tmp_path / "records").iterdir())
    # Each file goes to two of the processes, and all of them find a database without tables.
    processes = [start_ingest(location, *(files * 2)[n * 8 : n * 8 + 16]) for n in range(8)]
    assert [process.wait(120) for process in processes] == [0] * 8
    assert contents(location) == expected


def test_an_ingest_that_is_killed_leaves_whole_runs(location, tmp_path):
    runs, expected = runs_with_new_tests(400)
    folder = runs.save(tmp_path / "records")
    with database.connect(location, creates=True) as connection:
        process = start_ingest(location, folder)
        while not connection.execute("SELECT count(*) FROM quarantine_runs").fetchone()[0]:
            assert process.poll() is None
        process.kill()
        process.wait()
    partial = contents(location)
    count = partial[TEST][0]
    assert 0 < count < 400
    assert partial == runs_with_new_tests(count)[1]
    assert start_ingest(location, folder).wait(120) == 0
    assert contents(location) == expected


def test_a_failure_in_the_middle_of_a_record_stores_none_of_it(location, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(HistoryWriter, "_add_results", interrupt)
    with database.connect(location, creates=True) as connection, pytest.raises(KeyboardInterrupt):
        HistoryWriter(connection, 0).add(reading.parse(Runs().add("FP").texts[0].encode(), "run"))
    assert contents(location) == {}


def test_a_whole_record_replaces_its_cut_off_copy_and_not_the_reverse(project, location):
    (text,) = Runs(1).add({TEST: "FP", "t.py::test_later": "P"}).texts
    cut = project.write("cut.jsonl", text[: text.index("test_later")])
    done = project.command("ingest", cut, "--history", location)
    assert (done.returncode, contents(location)) == (0, {TEST: (1, 1)})
    assert "cut.jsonl: its run was cut off" in done.stderr
    project.command("ingest", project.write("whole.jsonl", text), cut, "--history", location)
    assert contents(location) == {TEST: (1, 1), "t.py::test_later": (1, 0)}


def test_any_id_and_error_can_be_stored(project, location):
    odd = ["t.py::test[\0]", "t.py::test[\ud800]", "t.py::test[%s ? ';--]", "t.py::é" + "x" * 9000]
    runs = Runs(1).add({test: result("FP", f"Error: {test}") for test in odd}, 2, job="\0")
    assert (
        project.command("ingest", runs.save(project.path / "r"), "--history", location).returncode
        == 0
    )
    assert list(contents(location).values()) == [(2, 2)] * 4


def test_details_are_kept_for_90_days_and_counts_for_longer(location):
    runs = Runs(10).add("FP")
    with database.connect(location, creates=True) as connection:
        HistoryWriter(connection, runs.now).add(reading.parse(runs.texts[0].encode(), "run"))
        details = []
        for days in (89, 91):
            HistoryWriter(connection, runs.now + days * DAY).drop_old_details()
            stored = StoredHistory(connection, Policy(), runs.now)
            details.append(stored.failure_detail(TEST, stored.history.failures[TEST][0]))
    assert details == [(ERROR, f"E   {ERROR}", "python -m pytest it"), (ERROR, "", "")]


def test_a_newer_schema_is_refused_and_left_as_it_is(project, location):
    runs = Runs(1).add("FP")
    project.command("ingest", runs.save(project.path / "old"), "--history", location)
    with database.connect(location) as connection:
        connection.execute("INSERT INTO quarantine_schema VALUES (99)")
        for arguments in (
            ["ingest", runs.add("FP").save(project.path / "new")],
            ["status"],
            ["sync"],
        ):
            done = project.command(*arguments, "--history", location)
            assert done.returncode == 1
            assert "its schema version is 99" in done.stderr and "upgrade" in done.stderr
        connection.execute("DELETE FROM quarantine_schema WHERE version = 99")
    assert contents(location) == {TEST: (1, 1)}


def test_a_migration_is_applied_once_and_a_failed_one_is_rolled_back(
    project, location, monkeypatch
):
    project.command("ingest", Runs(1).add("FP").save(project.path / "r"), "--history", location)
    released, added = database.MIGRATIONS, "ALTER TABLE quarantine_runs ADD COLUMN more INTEGER"
    monkeypatch.setattr(database, "MIGRATIONS", (*released, (added, "NONSENSE")))
    with pytest.raises(InputError, match="syntax error"):
        contents(location)
    monkeypatch.setattr(database, "MIGRATIONS", (*released, (added,)))
    assert contents(location) == contents(location) == {TEST: (1, 1)}


def test_no_statement_is_prepared_in_a_session_that_a_pooler_may_hand_on(new_postgres):
    with database.connect(new_postgres(), creates=True) as connection:
        writer = HistoryWriter(connection, 0)
        for text in Runs().add("FP", 8).texts:
            writer.add(reading.parse(text.encode(), "run"))
        assert connection.fetch_value("SELECT count(*) FROM pg_prepared_statements") == 0


def test_a_history_of_version_1_keeps_its_evidence_in_a_package(project, location, monkeypatch):
    # Release 3.0.0 wrote the sample. We copy its rows into tables of the same version.
    sample = shutil.copy(Path(__file__).parents[1] / "formats/v1/history.db", project.path)
    monkeypatch.setattr(database, "MIGRATIONS", database.MIGRATIONS[:1])
    with database.connect(str(sample)) as old, database.connect(location, creates=True) as new:
        for table in ("tests", "blobs", "runs", "results", "details", "reached"):
            new.insert(table, old.execute(f"SELECT * FROM quarantine_{table}"))
        started = old.fetch_value("SELECT started FROM quarantine_runs")
    monkeypatch.undo()

    runs, pay = Runs(), "test_shop.py::test_pay[visa]"
    runs.now = started
    with database.connect(location) as connection:
        assert connection.schema_version() == len(database.MIGRATIONS)
        (text,) = runs.add({pay: "FP"}, rootdir="backend").texts
        HistoryWriter(connection, 0).add(reading.parse(text.encode(), "run"))
        for rootdir in ("backend", ".", None):
            stored = StoredHistory(connection, Policy(), runs.now, rootdir=rootdir)
            history = stored.history
            assert (len(history.runs), len(history.tests), len(history.failures[pay])) == (2, 3, 2)
            assert "test_pay" in stored.failure_detail(pay, history.failures[pay][0]).traceback


def test_status_says_what_to_do_when_there_is_no_history(project, location):
    done = project.command("status", "--history", location)
    assert done.returncode == 1
    assert "holds no history yet; load run records with `ingest` first" in done.stderr


def test_a_file_that_is_not_a_database_is_left_unchanged(project):
    path = project.write("notes.txt", "these are my notes, " * 100)
    before = shutil.copy(path, project.path / "copy")
    done = project.command("ingest", ".", "--history", path)
    assert (done.returncode, "notes.txt: file is not a database" in done.stderr) == (1, True)
    assert path.read_bytes() == before.read_bytes()


@pytest.mark.parametrize("password", ["wrong-pw", "wrong%zzpw", "wrong/pw"])
def test_a_password_is_never_printed(project, new_postgres, password):
    done = project.command("status", "--history", new_postgres().replace("s3cret-pw", password))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "wrong" not in done.stderr


def test_another_program_s_database_is_left_unchanged(project):
    path = project.path / "shop.db"
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE orders (id INTEGER)")
    before = path.read_bytes()
    done = project.command("ingest", ".", "--history", path)
    assert "is another program's database" in done.stderr
    assert path.read_bytes() == before


def test_an_sqlite_history_is_copied_in_whole_beside_other_runs(location, tmp_path):
    own, moved, shared = (varied_runs(name).save(tmp_path / name) for name in "abc")
    old, reference = tmp_path / "old.db", tmp_path / "reference.db"
    load(tmp_path, moved, shared, where=old)
    load(tmp_path, shared, own, where=location)
    summary = load(tmp_path, old, where=location)
    assert (summary.added_runs, summary.added_results, summary.known_runs) == (3, 9, 3)
    load(tmp_path, own, moved, shared, where=reference)
    assert dump(tmp_path, location) == dump(tmp_path, reference)


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("DELETE FROM quarantine_blobs", "it is damaged"),
        ("UPDATE quarantine_details SET body = x'00'", "it is damaged"),
        ("DROP TABLE quarantine_schema", "not a history"),
        ("INSERT INTO quarantine_schema VALUES (99)", "upgrade pytest-quarantine"),
    ],
)
def test_an_unusable_sqlite_file_is_named_and_the_other_files_are_loaded(
    tmp_path, statement, problem
):
    old, new, reference = (tmp_path / name for name in ("old.db", "new.db", "reference.db"))
    load(tmp_path, varied_runs("a").save(tmp_path / "a"), where=old)
    with database.connect(str(old)) as connection:
        connection.execute(statement)
    others = varied_runs("b").save(tmp_path / "b")
    (error,) = load(tmp_path, old, others, where=new).errors
    assert error.startswith(str(old)) and problem in error
    load(tmp_path, others, where=reference)
    assert dump(tmp_path, new) == dump(tmp_path, reference)
