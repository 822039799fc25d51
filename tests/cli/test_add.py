"""`add` writes rules for named tests, or derives them from the failures of a run."""

import cProfile
import json
import re

from pytest_quarantine.cli import main

from support.commands import rules_in

# Each key is the body of a failing test. Its value fails in a similar way, but with another error,
# which the rule that is derived from the key must not cover.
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


def test_add_last_failed_reports_the_failures_that_no_rule_can_cover(project):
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
    assert "test_two: no single error" in done.stderr
    assert "test_wide: no rule can cover" in done.stderr


def test_a_folder_of_records_gives_the_failures_of_every_shard(project):
    project.tests("def test_a(): raise KeyError('a')\ndef test_b(): raise KeyError('b')")
    for name in "ab":
        project.run("-k", f"test_{name}", f"--quarantine-record=records/{name}", bare=True)
    assert project.command("add", "--record=records", "--action=mute").returncode == 0
    assert project.run().verdicts == {"test_a": "muted", "test_b": "muted"}
    (project.path / "empty").mkdir()
    assert "empty: it holds no run record" in project.command("add", "--record=empty").stderr


def test_adding_an_expired_rule_again_puts_it_back_in_force(project):
    project.rules({"test": "test_a", "expires": "2020-01-01"})
    assert "changed" in project.command("add", "test_a").stdout
    assert rules_in(project)[0].expires is None


def test_an_id_that_no_rule_can_name_is_reported_and_the_others_are_added(project):
    project.tests("def test_a(): raise KeyError('k')")
    first, *_, failed, last = project.run().record
    ids = [f"test_it.py::test_a[{params}]" for params in ("x" * 100_001, "two\nlines", "plain")]
    lines = [first, *({**failed, "test": test} for test in ids), last]
    project.write("run.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    done = project.command("add", "--record=run.jsonl")
    assert (done.returncode, done.stderr.count("was not added")) == (1, 1)
    written = [rule.test for rule in rules_in(project)]
    assert written == [r"test_it.py::test_a[two\x0alines]@literal", ids[-1]]


def test_the_work_of_add_and_remove_grows_no_faster_than_the_rules(project):
    def function_calls(count):
        tests = [f"test_{number}" for number in range(count)]
        with cProfile.Profile() as profile:
            for command in ("add", "add", "remove"):
                assert main([command, *tests, f"--to={count}.toml"]) == 0
        # How often we poll the child pytest depends on the clock, so its module is left out.
        return sum(
            entry.callcount
            for entry in profile.getstats()
            if re.search(r"pytest_quarantine.(core|formats|project)", str(entry.code))
        )

    assert function_calls(500) < 11 * function_calls(50)
