"""Without xdist, a run whose tests are in child processes behaves like a plain run."""

import pytest

SURVIVE = "--quarantine-survive-crashes"


def test_max_reruns_bounds_the_retries_of_an_import(project):
    project.tests("if count() <= 2: die()\ndef test_it(): pass")
    run = project.run(SURVIVE, "--quarantine-reruns=5", "--quarantine-max-reruns=1")
    assert (run.exit, run.verdicts) == (1, {"test_it.py": "failed"})


def test_a_hook_that_cannot_finish_twice_names_the_setting(project):
    project.tests("def test_it(): os.mkdir('scratch')")
    project.write("conftest.py", "import os\ndef pytest_sessionfinish(): os.rmdir('scratch')")
    run = project.run(SURVIVE)
    assert (run.exit, "set quarantine_survive_crashes to false" in run.output) == (1, True)


def test_a_crash_at_import_is_not_cleared_by_a_skip(project):
    project.tests(
        "if count() == 1: die()\npytest.skip('gone', allow_module_level=True)", "test_a.py"
    )
    project.tests("def test_it(): pass")
    assert project.run(SURVIVE, "--quarantine-reruns=1").exit == 1


@pytest.mark.parametrize(
    "conftest",
    [
        "claim(OSError)",
        "def pytest_configure(): claim(pytest.UsageError)",
        "def pytest_sessionstart(): claim(OSError)",
        "def pytest_sessionstart(): claim(lambda text: pytest.exit(text, 0))",
    ],
)
def test_the_tests_run_here_if_a_conftest_cannot_be_loaded_twice(project, conftest):
    claim = """
import os, pytest
def claim(error):
    if os.path.exists("claimed"): raise error("it is in use")
    os.mkdir("claimed")
"""
    project.write("conftest.py", claim + conftest)
    project.tests("def test_a(): pass\ndef test_b(): assert False")
    run = project.run(SURVIVE)
    assert (run.exit, run.counts) == (1, {"passed": 1, "failed": 1})
    run.shows("warning: *no child could start: it ended with exit *it is in use)")


def test_a_death_at_interpreter_exit_fails_the_run(project):
    project.tests("import atexit\ndef test_it(): atexit.register(die)")
    assert project.run(SURVIVE).counts == {"passed": 1, "error": 1}


@pytest.mark.parametrize(
    "first",
    ["pytest.exit('early', 0)", "os.remove('test_z.py'); die()"],
    ids=["stopped", "not collected again"],
)
def test_tests_that_are_never_reported_fail_the_run(project, first):
    project.tests(f"def test_it(): {first}")
    project.tests("def test_later(): pass", "test_z.py")
    project.rules({"test": "test_it", "action": "mute"})
    run = project.run(SURVIVE)
    assert run.exit == 1
    run.shows("* of the collected tests never ran", "test_z.py::test_later")


@pytest.mark.parametrize(
    ("source", "args"),
    [
        ("def test_a(): pass", ["-k", "typo"]),
        ("def test_a(): pass", ["test_it.py::typo"]),
        ("def test_a(): pass\ndef test_b(): pass", ["-k", "test_a"]),
        ("import gone_upstream", []),
        ("def test_a(): pytest.exit('no', 7)\ndef test_b(): pass", []),
        ("def test_a(): raise KeyboardInterrupt", []),
        ("def test_a(): assert 0\ndef test_b(): pass", ["-x"]),
        ("def test_a(): assert 0\ndef test_b(): pass", ["--sw"]),
        ("def test_a(subtests):\n    with subtests.test(): assert 0", []),
        ("@pytest.mark.xfail(strict=True)\ndef test_a(): pass", []),
        ("def test_a(): pass", ["--collect-only"]),
        ("def test_a(): die()", ["--setup-only"]),
    ],
)
def test_a_supervised_run_ends_as_a_plain_one_does(project, source, args):
    project.tests(source)
    plain, supervised = (project.run("--cache-clear", *args, *more) for more in ([], [SURVIVE]))
    assert (supervised.exit, supervised.counts) == (plain.exit, plain.counts)


@pytest.mark.parametrize("code", [1, 3, 6])
def test_a_plugin_that_fails_the_child_fails_the_run(project, code):
    project.write(
        "conftest.py",
        f"def pytest_sessionfinish(session):\n    if session.items: session.exitstatus = {code}",
    )
    project.tests("def test_it(): pass")
    assert project.run(SURVIVE).exit == code


def test_an_internal_error_in_the_child_ends_the_run_with_exit_3(project):
    project.write("conftest.py", "def pytest_runtest_makereport(): raise OSError('hook broke')")
    project.tests("def test_it(): pass")
    run = project.run(SURVIVE, "--quarantine-reruns=1")
    assert (run.exit, "hook broke" in run.output) == (3, True)


def test_maxfail_and_last_failed_count_failures_in_all_children(project):
    project.tests(
        "def test_a(): assert 0\ndef test_b(): pass\ndef test_c(): die()\ndef test_d(): note('d')"
    )
    assert project.run(SURVIVE, "--maxfail=2").counts == {"failed": 2, "passed": 1}
    assert project.events == []
    assert list(project.run(SURVIVE, "--lf").verdicts) == ["test_a", "test_c"]


def test_output_passes_through_without_capture(project):
    project.tests("import sys\ndef test_it(): print('to out'); print('to err', file=sys.stderr)")
    output = project.run(SURVIVE, "-s").output
    assert (output.count("to out"), output.count("to err")) == (1, 1)


def test_a_shuffled_order_holds_across_children(project):
    project.write(
        "conftest.py",
        "import random\ndef pytest_collection_modifyitems(items): random.shuffle(items)",
    )
    project.tests(
        """
    @pytest.mark.parametrize("n", {str(n) for n in range(12)})
    def test_it(n):
        note(n)
        if count() % 5 == 0: die()
    """
    )
    assert project.run(SURVIVE).counts == {"passed": 10, "failed": 2}
    assert sorted(map(int, project.events)) == list(range(12))
