import importlib.metadata
import random
import subprocess
import sys
import time

import pytest

from pytest_quarantine.formats import reading
from pytest_quarantine.formats.base import ParsedList

BY_HAND = """\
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


def rules_in(project, name="quarantine.toml"):
    listing = ParsedList(name, None)
    reading.read((project.path / name).read_bytes(), listing)
    assert listing.problems == []
    return listing.rules


FAILURES = {
    "raise OSError(f'{os.getpid()} at {object()} in {tmp_path}/x')": "raise OSError('refused')",
    "assert os.getpid() == 0": "assert os.getppid() == 0",
    "assert not os.getpid(), 'stale'": "assert not tmp_path",
    "unittest.TestCase().assertEqual(os.getpid(), 0)": "unittest.TestCase().assertEqual(1, 2)",
    "with pytest.raises(KeyError): pass": "raise KeyError",
    "raise KeyError": "raise OSError",
    "assert 5 == 10": "assert 5 == 100",
    "assert not tmp_path.name": "assert not tmp_path.name.upper()",
    "raise AssertionError": "assert False",
    "{}[0]": "{}['user']",
    "raise OSError('\\nslow')": "raise OSError('\\ncorrupt')",
    "raise OSError('`a` <!-- *b*\\nmore')": "raise OSError('c')",
}


def test_add_last_failed_turns_a_red_run_green_but_not_another_error(project):
    def write(bodies):
        project.tests(
            "".join(f"def test_{n}(tmp_path):\n    {body}\n" for n, body in enumerate(bodies))
        )

    write(FAILURES)
    project.write("test_broken.py", "from os import gone_upstream")
    assert project.run("--continue-on-collection-errors").exit == 1
    assert project.command("add", "--last-failed", "--action", "mute").returncode == 0
    before = (project.path / "quarantine.toml").read_bytes()
    assert "already in" in project.command("add", "--last-failed", "--action", "mute").stdout
    assert (project.path / "quarantine.toml").read_bytes() == before
    assert all(rule.platforms and rule.error != "AssertionError" for rule in rules_in(project))
    assert project.run().counts == {"muted": len(FAILURES) + 1}
    write(FAILURES.values())
    assert project.run("test_it.py").counts == {"failed": len(FAILURES)}


def test_add_last_failed_says_what_no_rule_can_cover(project):
    assert "run pytest first" in project.command("add", "--last-failed").stderr
    project.tests(
        """
    @pytest.fixture
    def leaky(): yield; raise OSError
    @pytest.fixture(scope="module")
    def pool(): yield; raise OSError
    def test_two(leaky): raise KeyError
    def test_one(): raise KeyError
    def test_wide(pool): pass
    """
    )
    record = next(project.run().folder.glob("*.jsonl"))
    done = project.command("add", "--record", record, "--action=mute")
    assert (done.returncode, [rule.test for rule in rules_in(project)]) == (
        1,
        ["test_it.py::test_one"],
    )
    assert "test_two: no one error" in done.stderr
    assert "test_wide: no rule covers" in done.stderr


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_edits_keep_comments_order_and_encoding(project, encoding, newline):
    path = project.path / "quarantine.toml"
    path.write_bytes(BY_HAND.replace("\n", newline).encode(encoding))
    project.command(
        "add", 't/test_d.py::test_d["\\]', "--platforms=mac,linux", "--expires=2999-01-02"
    )
    project.command("add", "test_a", "--owner", "@shop")
    project.command("remove", "test_b")
    expected = BY_HAND.replace('[[rule]]\ntest = "test_b"\n', "").replace(
        '"mute"\n', '"mute"\nowner = "@shop"\n'
    )
    expected += '\n[[rule]]\ntest = "t/test_d.py::test_d[\\"\\\\]"\n'
    expected += 'platforms = ["macos", "linux"]\nexpires = 2999-01-02\n'
    assert path.read_bytes() == expected.replace("\n", newline).encode(encoding)


def test_adding_an_expired_rule_again_puts_it_back_in_force(project):
    project.rules({"test": "test_a", "expires": "2020-01-01"})
    assert "changed" in project.command("add", "test_a").stdout
    assert rules_in(project)[0].expires is None


def test_ids_are_taken_as_pytest_prints_them_and_written_for_the_file(project):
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


def test_remove_says_when_the_test_is_still_covered_or_has_no_rule(project):
    project.rules({"test": "t/"}, {"test": "test_upload"})
    done = project.command("remove", "t/test_a.py::test_a", "test_uplaod")
    assert done.returncode == 1
    assert "still covered by a rule for t/" in done.stderr
    assert "did you mean test_upload?" in done.stderr


@pytest.mark.parametrize(
    "text", ["[[rule]\n", "[[rule]]\ntset = 'a'\n", "rule = [{test = 'test_b'}]\n"]
)
def test_a_file_that_cannot_be_edited_safely_is_left_alone(project, text):
    path = project.write("quarantine.toml", text)
    done = project.command("add", "test_a")
    assert (done.returncode, path.read_text()) == (1, text)
    assert done.stderr.startswith("error: quarantine.toml")


@pytest.mark.parametrize(
    "words",
    [
        "add",
        "add *",
        "add a --last-failed",
        "add a --action=mutte",
        "add a --reruns=3",
        "add a --to=x.txt",
        "add a --issue=1 --to=gitea:a/b?api=http://127.0.0.1:9",
        "check --require=onwer",
        "nosuch",
    ],
)
def test_bad_usage_is_exit_2(project, words):
    assert project.command(*words.split()).returncode == 2


def start_add(project, *words):
    command = [sys.executable, "-m", "pytest_quarantine", "add", *words]
    return subprocess.Popen(command, cwd=project.path, stdout=subprocess.DEVNULL)


def test_sixteen_at_once_lose_no_rule(project):
    adding = [start_add(project, f"test_{number}") for number in range(16)]
    assert [process.wait(300) for process in adding] == [0] * 16
    assert {rule.test for rule in rules_in(project)} == {f"test_{number}" for number in range(16)}


EDIT_FOR_EVER = """
import itertools, pathlib, sys
from pytest_quarantine import Rule
from pytest_quarantine.sources import toml_file
for number in itertools.count():
    with toml_file.editing(pathlib.Path("quarantine.toml"), "list") as file:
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


def test_a_folder_of_records_gives_every_shard_s_failures(project):
    project.tests("def test_a(): raise KeyError('a')\ndef test_b(): raise KeyError('b')")
    for name in "ab":
        project.run("-k", f"test_{name}", f"--quarantine-record=records/{name}", bare=True)
    assert project.command("add", "--record=records", "--action=mute").returncode == 0
    assert project.run().verdicts == {"test_a": "muted", "test_b": "muted"}
    (project.path / "empty").mkdir()
    assert "empty: it holds no run record" in project.command("add", "--record=empty").stderr


def test_version(project):
    expected = f"pytest-quarantine {importlib.metadata.version('pytest-quarantine')}\n"
    assert project.command("--version").stdout == expected
