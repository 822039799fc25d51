"""A pass in another process clears a failure only if it is a pass of the same test."""

import pytest

from support import posix_only

FRESH = "--quarantine-fresh-reruns=1"
after_a_crash = pytest.mark.parametrize("how", ["--quarantine-survive-crashes", "-n1"])
# The cases of these tests come in the opposite order in every process but the first.
REORDERED = """
IS_FIRST = count("import") == 1
def cases(*values):
    return list(values if IS_FIRST else values[::-1])
"""


def test_a_fresh_retry_runs_the_case_that_failed_or_none(project):
    project.tests(
        REORDERED
        + """
import threading
class Hidden:
    def __init__(self, good): self.good = good
    def __repr__(self): return "Hidden()"
@pytest.fixture(params=cases(Hidden(False), Hidden(True)))
def device(request): return request.param
def test_fixture(device): assert device.good

@pytest.mark.parametrize("queue", cases(["bad"], ["good"]))
def test_emptied(queue): assert queue.pop() == "good"

@pytest.mark.parametrize("now", [{"is_first": IS_FIRST}])
def test_new_value(now): assert not now["is_first"]

SENTINELS = [object(), object()]
@pytest.mark.parametrize("value", cases(*SENTINELS))
def test_alike(value): assert value is SENTINELS[1]

def make(good):
    def check(): assert good
    return check
test_made_0, test_made_1 = map(make, cases(False, True))

@pytest.mark.parametrize("job", cases([Hidden(False), threading.Lock()], [Hidden(True)]))
def test_flaky(job): assert job.pop(0).good or count() > 1
"""
    )
    run = project.run(FRESH)
    assert {name: verdict for name, verdict in run.verdicts.items() if verdict != "passed"} == {
        "test_fixture[device0]": "failed",
        "test_emptied[queue0]": "failed",
        "test_new_value[now0]": "failed",
        "test_alike[value0]": "failed",
        "test_made_0": "failed",
        "test_flaky[job0]": "flaky",
    }
    run.shows("*_ test_new_value*", "*has other parameters there*", "*do not tell it apart*")


def test_tests_that_share_an_id_do_not_stand_in_for_each_other(project):
    project.write(
        "conftest.py",
        """
        import pytest
        class Case(pytest.Item):
            def runtest(self): assert self.line == "good"
        class Cases(pytest.File):
            def collect(self):
                for line in self.path.read_text().split():
                    case = Case.from_parent(self, name=line.partition(":")[0])
                    case.line = line.partition(":")[2]
                    yield case
        def pytest_collect_file(file_path, parent):
            if file_path.suffix == ".cases":
                return Cases.from_parent(parent, path=file_path)
        """,
    )
    project.write("api.cases", "login:bad login:good")
    assert project.run(FRESH).counts == {"failed": 1, "passed": 1}


@posix_only
@after_a_crash
def test_a_crash_is_not_cleared_by_another_case(project, how):
    project.tests(
        REORDERED
        + """
@pytest.mark.parametrize("case", cases({"dies": True}, {"dies": False}))
def test_reordered(case):
    if case["dies"] and IS_FIRST: die()

class Job:
    def __init__(self, name): self.name = name
@pytest.mark.parametrize("job", [Job("a"), Job("b")])
def test_flaky(job):
    job.name += "!"
    if count() == 1: die()
"""
    )
    run = project.run(how, "--quarantine-reruns=1")
    assert (run.verdicts["test_reordered[case0]"], run.verdicts["test_flaky[job0]"]) == (
        "failed",
        "flaky",
    )
    assert "has other parameters there" in run.output


@posix_only
@after_a_crash
def test_a_muted_crash_does_not_make_the_run_miss_a_failing_case(project, how):
    project.tests(
        REORDERED
        + """
@pytest.mark.parametrize("case", cases(["passes"], ["dies"], ["fails"]))
def test_it(case):
    if case == ["dies"]: die()
    assert case == ["passes"]
"""
    )
    project.rules({"test": "test_it", "action": "mute", "error": "Crash"})
    run = project.run(how)
    assert run.exit == 1
    run.shows("*some cases may never have run*", "test_it.py::test_it[[]case2[]]")


@posix_only
@after_a_crash
def test_a_crash_is_not_cleared_by_a_namesake_outside_the_rootdir(project, how):
    project.write("root/pytest.ini", "[pytest]\n")
    project.tests("def test_it(): pass", "test_a.py")
    project.tests("def test_it(): die()", "test_b.py")
    options = ("-c", "root/pytest.ini", "--quarantine-reruns=1", "test_a.py", "test_b.py")
    assert project.run(how, *options).exit == 1
