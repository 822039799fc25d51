"""Files that earlier releases stored can still be read.

Each version of the formats has a folder of samples. A new version adds a folder, and the existing
folders are never edited.
"""

import shutil
from pathlib import Path

import pytest

from pytest_quarantine.history import database
from pytest_quarantine.history.copying import copy_file
from pytest_quarantine.history.git.local_copy import open_copy
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.records import reading

V1 = Path(__file__).with_name("v1")
UPLOAD, PAY = "test_shop.py::test_upload", "test_shop.py::test_pay[visa]"


@pytest.mark.parametrize("name", ["list.toml", "list.json"])
def test_a_list_of_version_1_is_read(project, name):
    listed = project.command("list", V1 / name, "--json").json["rules"]
    about_this_run = ("source", "applies", "why_not")
    assert [{k: v for k, v in rule.items() if k not in about_this_run} for rule in listed] == [
        {
            "test": UPLOAD,
            "action": "mute",
            "platforms": ["linux", "macos+arm64"],
            "versions": ["python>=3.10"],
            "error": "ConnectionResetError: port *",
            "reason": "the storage server hangs up",
            "issue": "#412",
            "owner": "@storage",
            "managed": True,
            "expires": "2099-02-01",
        },
        {"test": "test_shop.py::test_pay", "action": "rerun", "params": "visa*", "reruns": 3},
    ]


def test_a_record_of_version_1_is_read():
    record = reading.read(V1 / "record.jsonl", "record")
    assert record.provenance[1:3] == ("0123456789abcdef", "main")
    assert (record.files, record.is_complete) == (("test_shop.py",), True)
    assert [(entry.test, entry.verdict, len(entry.attempts)) for entry in record.entries] == [
        ("test_shop.py::test_cart", "passed", 1),
        (UPLOAD, "muted", 1),
        (PAY, "flaky", 2),
    ]


def assert_is_the_sample_run(connection):
    loaded = StoredHistory(connection, Policy(), 2**32)
    history = loaded.history
    assert [history.runs_with_result(test) for test in history.tests] == [1, 1, 1]
    (muted,), (flake,) = history.failures[UPLOAD], history.failures[PAY]
    assert (muted.muted, muted.managed, flake.failed, flake.passed) == (1, 1, 1, 1)
    assert history.causes.is_covered(muted.cause, "ConnectionResetError: port * hung up")
    pattern = history.causes.error_pattern(muted.cause)
    assert pattern == "exactly: ConnectionResetError: port <port> hung up"
    assert "in test_upload" in loaded.failure_detail(UPLOAD, muted).traceback


def test_a_history_of_version_1_is_read(project):
    path = shutil.copy(V1 / "history.db", project.path)
    with database.connect(str(path)) as connection:
        assert_is_the_sample_run(connection)
    again = project.command("ingest", V1 / "record.jsonl", "--history", path, "--json")
    assert (again.json["added"], again.json["known"]) == (0, 1)


def test_a_history_of_version_1_is_moved_in_and_left_as_it_is(tmp_path):
    path = Path(shutil.copy(V1 / "history.db", tmp_path))
    with database.connect(database.IN_MEMORY, creates=True) as connection:
        assert copy_file(path, connection, now=0) == (1, 3, 0)
        assert_is_the_sample_run(connection)
    assert path.read_bytes() == (V1 / "history.db").read_bytes()


def test_a_history_in_git_of_version_1_is_read(tmp_path):
    """The sample is a git bundle, which git fetches from as it does from a remote.

    Its first commit has a run that was cut off. The second replaces that with the whole run.
    """
    with open_copy(HistoryLocation(f"git:{V1 / 'history.bundle'}", tmp_path), now=0) as copy:
        copy.prepare_to_read(stale_ok=False)
        loaded = StoredHistory(copy.database, Policy(), 2**32, rootdir="api")
        history = loaded.history
        (run,), (muted,), (flake,) = history.runs, history.failures[UPLOAD], history.failures[PAY]
        assert (run.commit, run.url, run.job) == ("c0", "https://forge.example/7", "test")
        assert (run.tags, run.packages) == ({"linux", "py3.12"}, {"numpy": "2.1"})
        assert (run.test_count, run.failed_count, run.exit_code, run.stopped) == (2, 1, 2, "Ctrl-C")
        assert (muted.muted, muted.managed, flake.failed, flake.passed) == (1, 1, 2, 1)
        assert history.causes.error_pattern(muted.cause) == "exactly: KeyError: 'path'"
        assert "E   KeyError: 'path'" in loaded.failure_detail(UPLOAD, muted).traceback
        assert loaded.runs_that_skipped("test_shop.py::test_skipped") == 1
        assert loaded.runs_that_xfailed("test_shop.py::test_xfailed") == 1
        assert loaded.recorded_ids(PAY) == [("api", PAY)]
