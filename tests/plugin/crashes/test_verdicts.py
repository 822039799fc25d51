"""A crash is described and judged in the same way under the supervisor and under xdist."""

import pytest

from support import crash_error

SURVIVE = "--quarantine-survive-crashes"
SCHEDULERS = ["load", "worksteal", "loadscope", "loadfile", "loadgroup"]
with_and_without_xdist = pytest.mark.parametrize("xdist", [(), ("-n2",)], ids=["serial", "xdist"])


@with_and_without_xdist
def test_without_rerun_crashes_only_a_rule_or_a_marker_retries_a_crash(project, xdist):
    project.tests("""
        def test_crash(): assert count("crash") > 1 or die()
        def test_failure(): assert count("failure") > 1
        def test_both(): assert (count("both") - 2 or die()) > 0
        def test_listed(): assert count("listed") > 1 or die()
        @pytest.mark.flaky(reruns=2)
        def test_marked(): assert count("marked") > 1 or die()
    """)
    project.rules({"test": "test_listed", "action": "rerun", "error": "Crash"})
    project.ini("quarantine_rerun_crashes = false")
    run = project.run(SURVIVE, "--quarantine-reruns=2", *xdist)
    flaky = dict.fromkeys(["test_failure", "test_listed", "test_marked"], "flaky")
    assert run.verdicts == {"test_crash": "failed", "test_both": "failed", **flaky}


@with_and_without_xdist
def test_each_kind_of_death_fails_one_test_and_is_described(project, xdist):
    project.tests(
        """
    import sys, time, warnings
    @pytest.fixture
    def talker(): print("said in setup")
    def test_abort(talker):
        print("last words"); print("on stderr", file=sys.stderr)
        die()
    def test_segfault(): die("SIGSEGV")
    def test_killed(): die("SIGKILL")
    def test_exit(): os._exit(0)
    @pytest.mark.timeout(2, method="thread")
    def test_hang(): time.sleep(30)
    def test_skip(): pytest.skip("not today")
    def test_fine(record_property):
        record_property("odd", 1)
        warnings.warn("heard once")
    """
    )
    run = project.run(SURVIVE, *xdist)
    assert (run.exit, run.counts) == (1, {"failed": 5, "passed": 1, "skipped": 1})
    errors = {name: line["attempts"][0].get("error") for name, line in run.results.items()}
    assert errors == {
        "test_abort": crash_error("SIGABRT"),
        "test_segfault": crash_error("SIGSEGV"),
        "test_killed": crash_error("SIGKILL"),
        "test_exit": "Crash: exit 0",
        "test_hang": "Crash: exit 1",
        "test_skip": None,
        "test_fine": None,
    }
    text = run.case("test_abort").find("failure").text
    for part in ("Fatal Python error", "in test_abort", "said in setup", "last words", "on stderr"):
        assert part in text
    assert "in test_hang" in run.case("test_hang").find("failure").text
    assert len(list(run.junit.iter("testcase"))) == 7
    assert (run.output.count("UserWarning: heard once"), run.output.count("session starts")) == (
        1,
        1,
    )


@with_and_without_xdist
def test_the_repro_command_of_a_crash_crashes_again(project, xdist):
    project.tests("def test_it(): die()")
    command = project.run(SURVIVE, *xdist).results["test_it"]["repro"]
    assert "Fatal Python error: Aborted" in project.shell(command).stderr


@with_and_without_xdist
def test_a_hang_ended_by_faulthandler_keeps_its_dump(project, xdist):
    if pytest.version_tuple[0] == 8:
        pytest.skip("pytest 9 brought faulthandler_exit_on_timeout")
    project.ini("faulthandler_timeout = 1", "faulthandler_exit_on_timeout = true")
    project.tests("import time\ndef test_hang(): time.sleep(30 * (count() == 1))")
    run = project.run(SURVIVE, "--quarantine-reruns=1", *xdist)
    assert run.counts == {"flaky": 1}
    assert "in test_hang" in run.case("test_hang").find("flakyFailure/stackTrace").text


@pytest.mark.parametrize("scheduler", ["serial", *SCHEDULERS])
def test_rules_and_retries_apply_to_crashes(project, scheduler):
    project.tests(
        """
    pytestmark = pytest.mark.xdist_group("db")
    def test_muted(): count("muted"); die()
    def test_other_signal(): die("SIGSEGV")
    def test_known(): os._exit(4)
    def test_flaky():
        if count("flaky") == 1: assert False
        if count("crash") == 1: die()
    def test_hopeless(): count("hopeless"); die()
    def test_last(): pass
    """
    )
    project.rules(
        {"test": "test_muted", "action": "mute", "error": crash_error("SIGABRT")},
        {"test": "test_other_signal", "action": "mute", "error": crash_error("SIGABRT")},
        {"test": "test_known", "action": "xfail", "error": "Crash: exit 4"},
        {"test": "test_flaky", "action": "rerun"},
        {"test": "test_hopeless", "action": "rerun", "reruns": 1},
    )
    run = project.run(*([SURVIVE] if scheduler == "serial" else ["-n2", f"--dist={scheduler}"]))
    assert run.counts == {"failed": 2, "passed": 1, "xfailed": 1, "muted": 1, "flaky": 1}
    assert [project.count(name) for name in ("muted", "flaky", "hopeless")] == [1, 3, 2]
    assert run.tags_of("test_flaky") == ["flakyFailure", "flakyFailure"]
    assert run.tags_of("test_hopeless") == ["failure", "rerunFailure"]
    assert len(run.results) == len(list(run.junit.iter("testcase"))) == 6


@with_and_without_xdist
def test_a_failure_before_the_crash_must_also_match_the_rule(project, xdist):
    project.tests(
        """
    @pytest.fixture
    def fatal():
        yield
        die()
    def test_it(fatal): raise KeyError("real")
    """
    )
    project.rules({"test": "test_it", "action": "mute", "error": "Crash"})
    run = project.run(SURVIVE, *xdist)
    assert (run.counts, "KeyError: 'real'" in run.output) == ({"failed": 1}, True)


@with_and_without_xdist
def test_a_crash_in_a_wider_teardown_is_neither_muted_nor_retried(project, xdist):
    project.tests(
        """
    @pytest.fixture(scope="module")
    def pool():
        yield
        if count() == 1: die()
    def test_it(pool): pass
    """
    )
    project.rules({"test": "test_it", "action": "mute"})
    run = project.run(SURVIVE, "--quarantine-reruns=2", *xdist)
    assert (run.exit, project.count()) == (1, 1)


@pytest.mark.parametrize("xdist", [(), ("-n1",), ("-n2",)], ids=str)
@pytest.mark.parametrize(
    ("rule", "code", "counts"),
    [({}, 1, {"error": 1}), ({"action": "mute", "error": crash_error("SIGSEGV")}, 0, {"muted": 1})],
)
def test_a_crash_at_import_fails_only_its_file(project, xdist, rule, code, counts):
    project.tests("print('loading'); die('SIGSEGV')", "test_bad.py")
    project.tests("def test_it(): pass")
    if rule:
        project.rules({"test": "test_bad.py", **rule})
    run = project.run(SURVIVE, *xdist)
    assert (run.exit, run.counts) == (code, {"passed": 1, **counts})
    assert "loading" in run.results["test_bad.py"]["attempts"][0]["failures"][0]["traceback"]


@pytest.mark.parametrize("xdist", [(), ("-n1",)], ids=["serial", "xdist"])
def test_a_crash_at_import_is_retried(project, xdist):
    project.tests("if count() == 1: die()\ndef test_it(): pass")
    run = project.run(SURVIVE, "--quarantine-reruns=1", *xdist)
    assert (run.exit, run.verdicts) == (0, {"test_it": "passed", "test_it.py": "flaky"})


@with_and_without_xdist
@pytest.mark.parametrize(
    "death",
    [
        "def pytest_sessionfinish(session):\n    if session.items: os._exit(0)",
        "def pytest_collection_modifyitems(): os._exit(0)",
    ],
    ids=["at the end", "before any test"],
)
def test_a_death_outside_any_test_fails_the_run(project, death, xdist):
    project.write("conftest.py", f"import os\n{death}")
    project.tests("def test_it(): pass")
    run = project.run(SURVIVE, "--quarantine-reruns=2", *xdist)
    assert run.exit == 1
    assert "Crash: exit 0" in run.output


@with_and_without_xdist
def test_coverage_from_before_a_crash_is_kept(project, xdist):
    project.write("shop.py", "def a():\n    return 1\ndef b():\n    return 2")
    project.tests(
        "import shop\ndef test_a(): shop.a()\ndef test_dies(): die()\ndef test_b(): shop.b()"
    )
    project.rules({"test": "test_dies", "action": "mute"})
    cov = ["--cov=shop", "--cov-fail-under=100", *xdist, "--dist=loadfile" if xdist else "-q"]
    run = project.run(SURVIVE, *cov, plugins=["cov"])
    assert (run.exit, run.output.count("TOTAL"), "CoverageWarning" in run.output) == (0, 1, False)
    assert project.run(SURVIVE, *cov, "-k", "not test_b", plugins=["cov"]).exit == 1


@with_and_without_xdist
def test_two_thousand_tests_survive_twenty_crashes(project, xdist):
    project.tests(
        "@pytest.mark.parametrize('n', range(2000))\ndef test_it(n):\n    if n % 100 == 50: die()"
    )
    run = project.run(SURVIVE, "-q", "--tb=no", *xdist)
    assert (run.exit, run.counts) == (1, {"passed": 1980, "failed": 20})
    assert len(run.results) == len(list(run.junit.iter("testcase"))) == 2000
