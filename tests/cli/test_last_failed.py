"""`add --last-failed` never writes rules for failures that are over, and says which run it uses."""

import pytest

from support.commands import assert_shows

SUITE = """
    @pytest.mark.parametrize("name", "abc")
    def test_it(name):
        if os.environ.get("KILL"): os._exit(9)
        if "FIXED" not in os.environ: raise KeyError
"""
FIXED = {"FIXED": "1"}


def plan(project, *options):
    return project.command("add", "--last-failed", "--action=mute", "--dry-run", *options)


@pytest.mark.parametrize("options", [(), ("-n1",)])
def test_what_has_passed_in_any_later_run_is_left_out(project, options):
    project.tests(SUITE)
    project.write("test_broken.py", "from os import gone_upstream")
    project.run("--continue-on-collection-errors", *options)
    project.tests("def test_mended(): pass", "test_broken.py")
    project.run("test_it.py::test_it[a]", "test_broken.py", *options, env=FIXED)
    project.run("test_it.py::test_it[b]", env=FIXED)
    done = plan(project)
    assert_shows(done, "Using the run of *4 of 4 tests failed.", "*mute test_it.py::test_it?c? *")
    assert done.stdout.count("would add") == 1
    assert "left out 3 tests" in done.stderr
    everything = plan(project, "--record", done.stderr.partition("--record ")[2].split()[0])
    assert_shows(everything, "*mute 3 tests*", "*mute test_broken.py*")


def test_a_deleted_test_is_left_out_but_one_that_a_rule_skips_is_not(project):
    project.tests("def test_deleted(): assert False\ndef test_skipped(): assert False")
    project.run(bare=True)
    project.tests("def test_skipped(): assert False")
    project.rules({"test": "test_skipped"})
    assert project.run(bare=True).exit == 0
    output = plan(project).stdout
    assert ("test_deleted" in output, "test_skipped" in output) == (False, True)


def test_an_earlier_run_is_never_used_silently(project):
    project.tests(SUITE)
    project.run()
    assert plan(project).stderr.count("latest run") == 0

    conftest = project.write("conftest.py", "import gone_upstream")
    assert project.run().exit == 4
    assert "exit code 4 before any test had failed, so an earlier run" in plan(project).stderr

    conftest.unlink()
    project.run(env={"KILL": "1"})
    for done in (plan(project), project.command("remove", "--passing")):
        assert (done.returncode, done.stdout, "has not finished" in done.stderr) == (1, "", True)


def test_a_run_that_an_earlier_release_saved_is_used_until_another_run_follows(project):
    project.tests(SUITE)
    project.run()
    (project.path / ".pytest_cache/d/quarantine/recent-runs.json").unlink()
    assert_shows(plan(project), "*mute 3 tests*")
    project.run(env=FIXED)
    assert plan(project).returncode == 1


def test_a_green_run_of_a_project_without_rules_or_failures_writes_nothing(project):
    project.tests(SUITE)
    assert project.run(bare=True, env=FIXED).exit == 0
    assert not (project.path / ".pytest_cache/d/quarantine").exists()


def test_a_partial_run_that_replaces_a_whole_one_is_pointed_out(project):
    project.tests(SUITE)
    project.run()
    project.run("test_it.py::test_it[a]")
    done = plan(project)
    assert_shows(done, "Using the run of *1 of 1 test failed.")
    assert "failed tests that were not in this one" in done.stderr
    project.run()
    assert "not in this one" not in plan(project).stderr
