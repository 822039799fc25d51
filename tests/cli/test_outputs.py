"""A command keeps files that are not its own, and reports an output that cannot be written."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_quarantine.cli import console, main

from support import posix_only

FOREIGN_FILES = {
    "test_a.py": "def test_a(): pass\n",
    "__init__.py": "",
    "requirements.txt": "pytest\n",
    "notes.txt": "# only a comment\n",
    "package.json": '{"name": "shop", "version": "1"}',
    "lint.json": '{"rules": [{"id": 3}]}',
    "Cargo.toml": "[package]\nname = 'shop'\n",
    "index.html": "<!DOCTYPE html>\n<title>Shop</title>",
}


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_a_file_of_another_kind_is_not_replaced(project, name, capsys):
    path = project.write(name, FOREIGN_FILES[name])
    assert main(["export", "-o", name]) == 1
    assert f"{name} exists and is not an exported list" in capsys.readouterr().err
    assert project.command("report", "-o", name).returncode != 0
    assert path.read_text() == FOREIGN_FILES[name]


def test_an_empty_file_and_an_earlier_output_are_replaced(project):
    project.rules({"test": "A.test_a"})
    project.write("list")
    for file_format in ("toml", "pytorch", "json", "toml"):
        assert main(["export", "-o", "list", "--format", file_format]) == 0
    project.write("page")
    assert [main(["report", "-o", "page"]) for _ in range(2)] == [0, 0]


@posix_only
def test_dev_stdout_gets_only_the_output_and_keeps_what_a_log_holds(project):
    project.rules({"test": "test_a"})
    assert project.command("export", "-o", "/dev/stdout").json["rules"][0]["test"] == "test_a"
    log = project.write("log", "earlier\n")
    project.shell("pytest-quarantine export -o /dev/stdout >> log")
    assert json.loads(log.read_text().removeprefix("earlier\n"))["version"] == 1


def test_expect_leaves_a_folder_of_tests_and_a_script_alone(project):
    project.tests("def test_a(): pass\ndef test_b(): 1 / 0", "tests/test_it.py")
    records = project.run().folder
    for folder in ("tests", ".", records):
        assert "is not a directory of expected" in project.command("expect", folder, records).stderr
    assert not list(project.path.rglob("test_b"))
    script = project.write("known/test_a", "#!/bin/sh\npytest -k test_a\n")
    assert "is a program" in project.command("expect", "known", records).stderr
    assert script.exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pytest-quarantine list > /dev/full", "No space left on device"),
        ("pytest-quarantine --help > /dev/full", "No space left on device"),
        ("PYTHONUNBUFFERED=1 pytest-quarantine export -o - > /dev/full", "No space left on device"),
        ("pytest-quarantine list >&-", "Bad file descriptor"),
        ("pytest-quarantine remove test_a 2> /dev/full", ""),
        ("pytest-quarantine explain test_a 2>&-", ""),
        ("ulimit -f 0; pytest-quarantine list", "temporary folder"),
        ("ulimit -f 1; pytest-quarantine list", "temporary folder"),
    ],
)
def test_a_full_disk_or_a_closed_stream_gives_one_line_and_exit_1(project, command, message):
    done = project.shell(command, PYTHONUNBUFFERED="", PYTHONDONTWRITEBYTECODE="1")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1 if message else 0)
    assert message in done.stderr


def test_a_reader_that_has_gone_gives_no_message(project):
    command = [sys.executable, "-m", "pytest_quarantine", "list"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_the_error_that_windows_gives_for_a_closed_pipe_counts_as_one():
    assert console.OutputError(OSError(errno.EINVAL, "Invalid argument")).is_closed_pipe
