import os
import signal
import time

import pytest

from support import posix_only

pytestmark = posix_only
SURVIVE = "--quarantine-survive-crashes"
both = pytest.mark.parametrize("xdist", [(), ("-n2",)], ids=["serial", "xdist"])
SCHEDULERS = ["load", "worksteal", "loadscope", "loadfile", "loadgroup"]


@both
def test_each_kind_of_death_costs_one_test_and_is_described(project, xdist):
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
    @pytest.mark.timeout(0.5, method="thread")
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
        "test_abort": "Crash: SIGABRT",
        "test_segfault": "Crash: SIGSEGV",
        "test_killed": "Crash: SIGKILL",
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
    assert "Fatal Python error: Aborted" in project.shell(run.results["test_abort"]["repro"]).stderr


@both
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
    def test_known(): os._exit(3)
    def test_flaky():
        if count("flaky") == 1: assert False
        if count("crash") == 1: die()
    def test_hopeless(): count("hopeless"); die()
    def test_last(): pass
    """
    )
    project.rules(
        {"test": "test_muted", "action": "mute", "error": "Crash: SIGABRT"},
        {"test": "test_other_signal", "action": "mute", "error": "Crash: SIGABRT"},
        {"test": "test_known", "action": "xfail", "error": "Crash: exit 3"},
        {"test": "test_flaky", "action": "rerun"},
        {"test": "test_hopeless", "action": "rerun", "reruns": 1},
    )
    run = project.run(*([SURVIVE] if scheduler == "serial" else ["-n2", f"--dist={scheduler}"]))
    assert run.counts == {"failed": 2, "passed": 1, "xfailed": 1, "muted": 1, "flaky": 1}
    assert [project.count(name) for name in ("muted", "flaky", "hopeless")] == [1, 3, 2]
    assert run.tags_of("test_flaky") == ["flakyFailure", "flakyFailure"]
    assert run.tags_of("test_hopeless") == ["failure", "rerunFailure"]
    assert len(run.results) == len(list(run.junit.iter("testcase"))) == 6


def test_with_dist_each_every_worker_has_its_own_attempts(project):
    project.tests(
        "def test_a():\n    if count() == 1: die()\ndef test_b(): pass\ndef test_c(): die()"
    )
    run = project.run("-n2", "--dist=each", "--quarantine-reruns=1")
    assert run.counts == {"passed": 3, "flaky": 1, "failed": 2}


@pytest.mark.parametrize("workers", [1, 2])
def test_with_dist_each_a_replacement_may_die_too(project, workers):
    project.tests("def test_a(): count(); die()\ndef test_b(): pass\ndef test_c(): pass")
    run = project.run(f"-n{workers}", "--dist=each", "--quarantine-reruns=2")
    assert run.counts == {"failed": workers, "passed": 2 * workers}
    assert project.count() == 3 * workers


@pytest.mark.parametrize("scheduler", [*SCHEDULERS, "each"])
def test_a_replacement_that_collects_other_tests_fails_the_run(project, scheduler):
    project.write("data/b")
    project.tests(
        """
    def test_a():
        if count() == 1: open("data/a", "w"); die()
    @pytest.mark.parametrize("name", sorted(os.listdir("data")))
    def test_file(name): pass
    def test_last(): pass
    """
    )
    run = project.run("-n1", f"--dist={scheduler}", "--quarantine-reruns=2")
    assert run.exit == 1
    run.shows("*the new worker collected other tests*", "test_it.py::test_file[[]a[]]")


@both
def test_a_failure_before_the_crash_must_match_too(project, xdist):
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


@both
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
    [({}, 1, {"error": 1}), ({"action": "mute", "error": "SIGSEGV"}, 0, {"muted": 1})],
)
def test_a_crash_at_import_costs_its_file(project, xdist, rule, code, counts):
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


def test_max_reruns_bounds_the_retries_of_an_import(project):
    project.tests("if count() <= 2: die()\ndef test_it(): pass")
    run = project.run(SURVIVE, "--quarantine-reruns=5", "--quarantine-max-reruns=1")
    assert (run.exit, run.verdicts) == (1, {"test_it.py": "failed"})


def test_a_crash_at_import_is_not_cleared_by_a_skip(project):
    project.tests(
        "if count() == 1: die()\npytest.skip('gone', allow_module_level=True)", "test_a.py"
    )
    project.tests("def test_it(): pass")
    assert project.run(SURVIVE, "--quarantine-reruns=1").exit == 1


@both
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


def test_a_crash_that_no_worker_takes_up_again_fails_the_run(project):
    project.tests("def test_it():\n    if count() == 1: die()")
    run = project.run("-n1", "--max-worker-restart=0", "--quarantine-reruns=1")
    assert (run.exit, run.verdicts) == (1, {"test_it": "failed"})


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


def test_an_internal_error_in_the_child_is_one(project):
    project.write("conftest.py", "def pytest_runtest_makereport(): raise OSError('hook broke')")
    project.tests("def test_it(): pass")
    run = project.run(SURVIVE, "--quarantine-reruns=1")
    assert (run.exit, "hook broke" in run.output) == (3, True)


def test_maxfail_and_last_failed_span_the_children(project):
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


@both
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


def is_alive(pid):
    try:
        os.kill(pid, 0)
        with open(f"/proc/{pid}/stat") as stat:  # noqa: PTH123
            return stat.read().split()[2] != "Z"
    except ProcessLookupError:
        return False
    except FileNotFoundError:
        return not os.path.isdir("/proc")  # noqa: PTH112


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize("mode", [SURVIVE, "--quarantine-fresh-reruns=1"])
@pytest.mark.parametrize("how", ["SIGINT", "SIGINT to the group", "SIGTERM", "SIGKILL"])
def test_stopping_the_parent_leaves_no_child(project, how, mode):
    if how == "SIGKILL" and os.uname().sysname != "Linux":
        pytest.skip("only Linux tells a hanging child that its parent is gone")
    project.tests(
        f"""
    import time
    @pytest.fixture(scope="session")
    def server():
        yield
        time.sleep(0.2)
        count("stopped")
    def test_it(server):
        assert count() > {int(mode != SURVIVE)}
        note(os.getpid())
        time.sleep(100)
    """
    )
    run = project.start(
        mode,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert eventually(lambda: project.events)
    child = int(project.events[0])
    assert child != run.process.pid
    (os.killpg if "group" in how else os.kill)(run.process.pid, getattr(signal, how.split()[0]))
    run.wait()
    assert eventually(lambda: not is_alive(child))
    if how.startswith("SIGINT"):
        assert (run.exit, project.count("stopped")) == (2, project.count())
    else:
        assert run.exit == -getattr(signal, how)


@both
def test_two_thousand_tests_outlive_twenty_crashes(project, xdist):
    project.tests(
        "@pytest.mark.parametrize('n', range(2000))\ndef test_it(n):\n    if n % 100 == 50: die()"
    )
    run = project.run(SURVIVE, "-q", "--tb=no", *xdist)
    assert (run.exit, run.counts) == (1, {"passed": 1980, "failed": 20})
    assert len(run.results) == len(list(run.junit.iter("testcase"))) == 2000


def test_two_workers_may_die_at_the_same_moment(project):
    # It holds open the instant in which a worker's pipe is closed, but xdist has not noticed.
    project.write(
        "conftest.py",
        """
        import time
        nodes = []
        def pytest_configure_node(node): nodes.append(node)
        def pytest_testnodedown():
            time.sleep(1)
            for node in nodes[:2]:
                node._down = False
        """,
    )
    project.tests("""
        import time
        @pytest.mark.parametrize('n', range(60))
        def test_it(n):
            if count("started") <= 2:
                while count("waiting") < 20:
                    time.sleep(0.02)
                die()
    """)
    run = project.run("--quarantine-reruns=1", "-n2", "--maxschedchunk=1")
    assert (run.exit, run.counts) == (0, {"passed": 58, "flaky": 2})
