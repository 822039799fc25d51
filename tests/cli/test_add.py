"""`add` writes rules for named tests, or derives them from the failures of a run."""

import cProfile
import json
import re

from pytest_quarantine.cli import main

from support.commands import assert_shows, rules_in

# Each key is the body of a failing test. Its value fails in a similar way, but with another error,
# which the rule that is derived from the key must not cover.
FAILURES = {
    "raise OSError(f'lost {object()} in {tmp_path}/x')": "raise OSError('refused')",
    "n = 0; assert n == 6": "n = 5; assert n == 6",
    "assert not os.sep, 'stale'": "assert not tmp_path",
    "unittest.TestCase().assertEqual(1, 0)": "unittest.TestCase().assertEqual(1, 2)",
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
        ["test_it.py::test_two", "test_it.py::test_one"],
    )
    assert "test_wide: no rule can cover" in done.stderr
    assert project.run("-k", "not wide").verdicts == {"test_two": "muted", "test_one": "muted"}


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


def write_record(project, run, name, **replacements):
    """Save a copy of a run's record, with each word in quotes replaced by another."""
    text = next(run.folder.glob("*.jsonl")).read_text("utf-8")
    for old, new in replacements.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    return project.write(name, text)


def test_tests_with_one_error_share_a_rule_that_covers_no_other_test(project):
    suite = """
    @pytest.mark.parametrize("n", ["a*", "ab", "b", "c", "d"])
    def test_it(n):
        if n in os.environ["BROKEN"].split(): raise KeyError("k")
    def test_other(): raise OSError("o")
    """
    project.tests(suite)
    project.run(env={"BROKEN": "a* b c"})
    planned = project.command("add", "--last-failed", "--action=mute", "--dry-run")
    assert not (project.path / "quarantine.toml").exists()
    done = project.command("add", "--last-failed", "--action=mute")
    for verb, output in (("would add", planned), ("added", done)):
        assert_shows(
            output,
            "Using the run of * UTC (* ago), in which 4 of 6 tests failed.",
            f"{verb} to quarantine.toml: mute 3 tests, such as *KeyError: 'k'*",
            f"{verb} to quarantine.toml: mute test_it.py::test_other *OSError: o*",
        )
    assert project.run(env={"BROKEN": "a* ab b c"}).counts == {"failed": 1, "muted": 4, "passed": 1}
    project.command("add", "--last-failed", "--action=mute")
    assert (project.path / "quarantine.toml").read_text().count("[[rule]]") == 2
    assert len(rules_in(project)) == 5


def test_another_value_widens_the_rule_of_that_test_alone(project):
    suite = """
    @pytest.mark.parametrize("name", "AB")
    def test_it(name):
        total = int(os.environ[name])
        assert total == 6
    """
    project.tests(suite)
    project.run(env={"A": "0", "B": "0"})
    project.command("add", "--last-failed", "--action=mute", "--owner=@shop")
    assert project.run(env={"A": "5", "B": "0"}).counts == {"failed": 1, "muted": 1}
    done = project.command("add", "--last-failed")
    assert_shows(done, "widened in *A*", "*old error: *0 == 6*", "*new error: *<number> == 6*")
    assert done.stderr == ""
    assert [(rule.action, rule.owner) for rule in rules_in(project)] == [("mute", "@shop")] * 2
    verdicts = project.run(env={"A": "7", "B": "7"}).verdicts
    assert verdicts == {"test_it[A]": "muted", "test_it[B]": "failed"}


def test_the_platform_is_the_record_s_and_a_later_one_extends_the_rule(project):
    project.tests("def test_a(): raise KeyError\ndef test_b(): raise KeyError")
    run = project.run()
    record = write_record(project, run, "mac.jsonl", linux="macos", windows="macos")
    done = project.command("add", "--record", record, "--action=mute")
    assert re.search("only on macos.*--platforms linux,macos,windows", done.stderr)
    done = project.command("add", "--last-failed", "--action=mute", "--platforms=linux,windows")
    assert_shows(done, "widened in *2 tests*", "*new platforms: macos, linux, windows")
    assert (project.path / "quarantine.toml").read_text().count("[[rule]]") == 1


def test_a_preexisting_failure_gets_a_rule_and_a_skip_is_explained(project):
    project.tests("def test_a(): raise KeyError")
    text = next(project.run().folder.glob("*.jsonl")).read_text("utf-8")
    project.write("run.jsonl", text.replace('"verdict": "failed"', '"verdict": "preexisting"'))
    done = project.command("add", "--record=run.jsonl")
    assert "the test will stop running; --action mute keeps it running" in done.stderr
    assert [rule.test for rule in rules_in(project)] == ["test_it.py::test_a"]


def test_a_file_is_not_skipped_for_a_class_if_its_other_tests_pass(project):
    suite = """
    class TestBroken:
        @pytest.mark.parametrize("missing", [1])
        def test_a(self): pass
    def test_fine(): pass
    """
    project.tests(suite)
    project.run("--continue-on-collection-errors")
    done = project.command("add", "--last-failed")
    assert (done.returncode, "also stop test_it.py::test_fine" in done.stderr) == (1, True)
    assert project.command("add", "--last-failed", "--action=mute").returncode == 0
    assert project.run().counts == {"muted": 1, "passed": 1}


def test_an_incident_in_a_tracker_is_one_issue_for_each_error(project, github):
    def command(*args):
        done = project.command(*args, "--to", github.source(), **github.environment())
        assert done.returncode == 0
        return done

    def run(broken):
        environ = {**github.environment(), "BROKEN": broken}
        return project.run(f"--quarantine={github.source()}", env=environ)

    suite = """
    @pytest.mark.parametrize("name", "abcd")
    def test_it(name):
        if name in os.environ["BROKEN"]: raise OSError if name == "d" else KeyError
    """
    project.tests(suite)
    run("abd")
    assert "opened" not in command("add", "--last-failed", "--action=mute", "--dry-run").stdout
    assert command("add", "--last-failed", "--action=mute").stdout.count("opened") == 2
    assert run("abcd").counts == {"failed": 1, "muted": 3}
    assert "opened" not in command("add", "--last-failed", "--action=mute").stdout
    assert run("cd").counts == {"muted": 2, "passed": 2}
    assert_shows(command("remove", "--passing"), "removed from *2 tests*")
    command("remove", "--issue=#2")
    assert [github.read(number)["open"] for number in (1, 2)] == [True, False]
    assert run("abcd").counts == {"failed": 3, "muted": 1}
