"""The commands edit a TOML file without losing its comments, its rules or another edit."""

import random
import subprocess
import sys
import time

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.formats import toml_editing

from support.commands import rules_in

HAND_WRITTEN_LIST = """\
# The list of the shop.
version = 1

# About a.
[[rule]]
Test = 'test_a'  # in single quotes
action = "mute"

# About b.
[[rule]]
test = "test_b"

# About c.
[[rule]]
test = "test_c"
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_edits_keep_comments_order_and_encoding(project, encoding, newline):
    path = project.path / "quarantine.toml"
    path.write_bytes(HAND_WRITTEN_LIST.replace("\n", newline).encode(encoding))
    project.command(
        "add", 't/test_d.py::test_d["\\]', "--platforms=mac,linux", "--expires=2999-01-02"
    )
    project.command("add", "test_a", "--owner", "@shop")
    project.command("remove", "test_b")
    expected = HAND_WRITTEN_LIST.replace('[[rule]]\ntest = "test_b"\n', "").replace(
        '"mute"\n', '"mute"\nowner = "@shop"\n'
    )
    expected += "\n[[rule]]\ntest = 't/test_d.py::test_d[\"\\]'\n"
    expected += 'platforms = ["macos", "linux"]\nexpires = 2999-01-02\n'
    assert path.read_bytes() == expected.replace("\n", newline).encode(encoding)


def test_an_id_from_the_current_folder_is_written_relative_to_the_list(project):
    project.write(".git/HEAD")
    project.write("quarantine.toml")
    project.write("lib/pytest.ini", "[pytest]")
    project.tests("def test_a(): assert False", "lib/t/test_it.py")
    project.command("add", "test_it.py::test_a", cwd="lib/t")
    assert [rule.test for rule in rules_in(project)] == ["lib/t/test_it.py::test_a"]
    assert project.run(cwd="lib").exit == 0
    assert project.command("export", "-o", "pinned.toml", cwd="lib").returncode == 0
    assert [rule.test for rule in rules_in(project, "lib/pinned.toml")] == ["t/test_it.py::test_a"]
    assert project.command("remove", "t/test_it.py::test_a", cwd="lib").returncode == 0
    assert rules_in(project) == []


@pytest.mark.parametrize(
    "text", ["[[rule]\n", "[[rule]]\ntset = 'a'\n", "rule = [{test = 'test_b'}]\n"]
)
def test_a_file_that_cannot_be_edited_safely_is_left_alone(project, text):
    path = project.write("quarantine.toml", text)
    done = project.command("add", "test_a")
    assert (done.returncode, path.read_text()) == (1, text)
    assert done.stderr.startswith("error: quarantine.toml")


def start_add(project, test, temporary_folder):
    temporary_folder.mkdir()
    command = [sys.executable, "-m", "pytest_quarantine", "add", test]
    environ = project.environment(TMPDIR=str(temporary_folder))
    return subprocess.Popen(command, cwd=project.path, env=environ, stdout=subprocess.DEVNULL)


def test_adds_at_once_with_different_tmpdirs_lose_no_rule_and_leave_no_file(project, tmp_path):
    # A long list makes each edit slow enough to overlap with the others.
    old, new = [f"test_old{n}" for n in range(2000)], [f"test_{n}" for n in range(8)]
    project.rules(*({"test": test} for test in old))
    files_before = set(project.path.iterdir())
    adding = [start_add(project, test, tmp_path / test) for test in new]
    assert [process.wait(300) for process in adding] == [0] * len(new)
    assert {rule.test for rule in rules_in(project)} == {*old, *new}
    assert {path.name for path in set(project.path.iterdir()) - files_before} <= {".pytest_cache"}


def test_a_change_by_a_program_that_takes_no_lock_is_not_overwritten(tmp_path):
    path = tmp_path / "quarantine.toml"

    def edit():
        with toml_editing.editing(path, "list") as file:
            file.append(Rule("test_a"))
            path.write_text(HAND_WRITTEN_LIST)

    with pytest.raises(InputError, match="another program changed it"):
        edit()
    assert path.read_text() == HAND_WRITTEN_LIST


EDIT_FOR_EVER = """
import itertools, pathlib, sys
from pytest_quarantine import Rule
from pytest_quarantine.formats import toml_editing
for number in itertools.count():
    with toml_editing.editing(pathlib.Path("quarantine.toml"), "list") as file:
        file.append(Rule(f"test_{len(file.rules)}", reason="x" * 5000))
    if not number:
        print(flush=True)
"""


def test_a_kill_at_any_moment_leaves_a_whole_file(project):
    rng = random.Random(6)
    for _ in range(10):
        with subprocess.Popen(
            [sys.executable, "-c", EDIT_FOR_EVER], stdout=subprocess.PIPE
        ) as editor:
            editor.stdout.readline()
            time.sleep(rng.random() / 30)
            editor.kill()
        found = rules_in(project)
        assert [(rule.test, len(rule.reason)) for rule in found] == [
            (f"test_{n}", 5000) for n in range(len(found))
        ]
    assert len(found) >= 10
