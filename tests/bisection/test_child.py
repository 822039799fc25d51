import pytest

from pytest_quarantine.bisection.child import run_once
from pytest_quarantine.process.launcher import ChildCommand

from support import crash_error

pytestmark = pytest.mark.depends_on_pytest

TEST = "test_it.py::test_it"


def run(project, seconds=300):
    command = ChildCommand(project.path, project.environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"))
    return run_once(command, project.path, TEST, [], seconds)


@pytest.mark.parametrize(
    ("file", "code", "error", "failed_id"),
    [
        ("test_it.py", "def test_it(): die()", crash_error("SIGABRT"), TEST),
        ("test_it.py", "import lost", "ModuleNotFoundError: No module named 'lost'", "test_it.py"),
        ("conftest.py", "import lost", "ModuleNotFoundError: No module named 'lost'", TEST),
    ],
)
def test_an_abort_and_an_import_error_are_failures(project, file, code, error, failed_id):
    project.tests("def test_it(): pass")
    project.tests(code, file)
    ending = run(project)
    assert (ending.failures[0].signed(), ending.failed_id) == ((error,), failed_id)


def test_no_rule_retry_or_option_hides_the_failure(project):
    project.ini("addopts = -p quarantine --reruns 2 -k other")
    project.rules({"test": TEST, "action": "skip"})
    project.tests("""
        def test_other(): note("other")
        @pytest.mark.flaky(reruns=2)
        @pytest.mark.parametrize("n", [1])
        def test_it(n): assert count() > 1
    """)
    ending = run(project)
    assert (ending.problem, ending.failed_id) == ("", f"{TEST}[1]")
    assert (project.count(), project.events) == (1, [])


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="subtests came with pytest 9")
def test_each_failed_subtest_is_reported_once_and_no_later_test_runs(project):
    project.ini("addopts = -x")
    project.tests("""
        @pytest.mark.parametrize("case", [1, 2])
        def test_it(subtests, case):
            count()
            for n in (1, 2):
                with subtests.test(n=n):
                    raise KeyError("id")
    """)
    assert [failure.subtest for failure in run(project).failures] == ["n=1", "n=2"]
    assert project.count() == 1


@pytest.mark.parametrize(
    ("code", "seconds", "problem"),
    [
        ("def test_it(): pytest.skip()", 300, "is skipped"),
        ("def test_other(): pass", 300, "does not collect"),
        ("import time\ndef test_it(): time.sleep(600)", 1, "still running"),
    ],
)
def test_a_test_without_a_result_has_not_passed(project, code, seconds, problem):
    project.tests(code)
    assert problem in run(project, seconds=seconds).problem
