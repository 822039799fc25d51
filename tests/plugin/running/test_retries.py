import xml.etree.ElementTree as ET

import pytest

from support import data, posix_only

both = pytest.mark.parametrize("xdist", [(), ("-n2",)], ids=["serial", "xdist"])
FRESH = "--quarantine-fresh-reruns=2"


@pytest.mark.parametrize(
    "how", [(), ("-n1",), ("--quarantine-survive-crashes",)], ids=["serial", "xdist", "supervised"]
)
def test_a_polluted_test_passes_only_alone(project, how):
    project.tests(
        """
    state = []
    @pytest.fixture(scope="session", autouse=True)
    def port():
        note("bind"); yield; note("release")
    def test_polluter(): state.append(1)
    def test_victim(): count(); assert not state
    def test_after(): pass
    """
    )
    run = project.run("--quarantine-reruns=1", FRESH, *how)
    assert (run.exit, run.counts, project.count()) == (0, {"passed": 2, "flaky": 1}, 3)
    assert project.events == ["bind", "release"] * 3
    run.shows("FLAKY  *test_victim  passed on attempt 3 of 4, but only alone in a new process")
    attempts = run.results["test_victim"]["attempts"]
    assert [attempt.get("fresh") for attempt in attempts] == [None, None, True]


@posix_only
@pytest.mark.parametrize(
    "alone",
    [
        "assert False",
        "pytest.skip()",
        "os._exit(0)",
        "import atexit; atexit.register(die)",
        "request.session.addfinalizer(lambda: 1 / 0)",
        "os.remove(__file__); assert False",
    ],
)
def test_a_fresh_attempt_must_really_pass(project, alone):
    project.tests(f"def test_it(request):\n    assert count() > 1\n    {alone}")
    run = project.run(FRESH)
    assert (run.exit, run.verdicts) == (1, {"test_it": "failed"})


def test_a_fresh_retry_does_not_erase_a_wider_teardown_error(project):
    project.tests(
        """
    @pytest.fixture(scope="module")
    def pool():
        yield
        assert count("pool") > 1
    def test_it(pool): assert count() > 1
    """
    )
    assert (project.run(FRESH).exit, project.count()) == (1, 1)


def test_a_fresh_retry_from_a_worker_has_that_worker_s_id(project):
    project.tests("def test_it(worker_id): note(worker_id); assert count() > 1")
    assert (project.run(FRESH, "-n1").exit, project.events) == (0, ["gw0", "gw0"])


def test_a_fresh_retry_leaves_the_run_s_files_alone(project):
    project.write("shop.py", "def a():\n    return 1")
    project.tests(
        """
    import shop
    kept = []
    def test_first(tmp_path): kept.append(tmp_path)
    def test_fails(): assert False
    def test_it(tmp_path): assert count() > 1 and shop.a()
    def test_last(): assert kept[0].exists()
    """
    )
    cov = ["--cov=shop", "--cov-report=term"]
    run = project.run(FRESH, "--basetemp=temp", *cov, plugins=["cov"])
    assert run.counts == {"passed": 2, "failed": 1, "flaky": 1}
    run.shows("TOTAL * 100%")
    assert list(project.run("--lf").verdicts) == ["test_fails"]


def test_the_delay_comes_before_each_retry_and_outside_its_timeout(project):
    project.tests("import time\ndef test_it(): note(time.time()); assert count() > 1")
    run = project.run("--quarantine-reruns=1", "--quarantine-rerun-delay=1.5", "--timeout=1")
    first, second = map(float, project.events)
    assert (run.counts, second - first >= 1.4) == ({"flaky": 1}, True)


@pytest.mark.parametrize("how", [(), ("-n2",), ("--quarantine-survive-crashes",)], ids=str)
def test_the_run_s_retries_are_limited_and_running_out_is_announced(project, how):
    project.tests("@pytest.mark.parametrize('n', range(8))\ndef test_it(n): assert count() < 0")
    run = project.run("--quarantine-reruns=2", "--quarantine-max-reruns=5", *how)
    assert (run.counts, project.count()) == ({"failed": 8}, 13)
    run.shows("warning: the run's 5 reruns ran out*")


@both
def test_fail_on_flaky_makes_a_flaky_test_fail_the_run(project, xdist):
    project.tests("def test_it(): assert count() > 1")
    flags = ["--quarantine-reruns=1", "--quarantine-fail-on-flaky", *xdist]
    run = project.run(*flags)
    assert (run.exit, run.counts, run.record[-1]["exit"]) == (1, {"flaky": 1}, 1)
    run.shows("error: 1 flaky test failed the run*")
    assert project.run(*flags).exit == 0


def test_the_hook_vetoes_a_retry_but_grants_none(project):
    project.write(
        "conftest.py",
        """
        from tally import note
        def pytest_quarantine_should_rerun(item, report):
            note(f"{item.name} {report.when}")
            return "OSError: fatal" not in report.longreprtext
        """,
    )
    project.tests("def test_a(): raise OSError('fatal')\ndef test_b(): count(); raise OSError('x')")
    project.run("--quarantine-reruns=2", FRESH.replace("2", "1"))
    assert project.events == ["test_a call"] + ["test_b call"] * 3
    assert project.count() == 4


def test_hypothesis_methods_are_retried_without_a_health_check(project):
    project.tests(
        """
    from hypothesis import given, strategies
    @pytest.fixture(autouse=True)
    def number(request): request.cls.number = count(request.cls.__name__)
    class TestPlain:
        @given(strategies.booleans())
        def test_it(self, flag): assert self.number > 1
    class Case(unittest.TestCase):
        @given(strategies.booleans())
        def test_it(self, flag): assert self.number > 1
    """
    )
    # If libcst is installed, Hypothesis looks at the function like this after a failed test.
    project.write("conftest.py", "def pytest_runtest_makereport(item): item.obj")
    assert project.run("--quarantine-reruns=1", plugins=["hypothesis"]).counts == {"flaky": 2}


def test_a_retry_starts_with_a_new_instance_and_the_declared_markers(project):
    project.tests(
        """
    seen = []
    class TestIt:
        def test_instance(self):
            seen.append(self)
            assert len({id(each) for each in seen}) == 2
    def test_marker(request):
        if count() == 1:
            request.applymarker(pytest.mark.xfail(raises=KeyError))
            raise OSError
        raise KeyError
    class Case(unittest.IsolatedAsyncioTestCase):
        async def test_async(self): assert count("async") > 1
    """
    )
    assert project.run("--quarantine-reruns=1").counts == {"flaky": 2, "failed": 1}


def test_a_package_whose_setup_failed_is_set_up_again(project):
    project.write(
        "pkg/__init__.py", "from tally import count\ndef setup_module(): assert count() > 1"
    )
    project.tests("def test_a(): pass\ndef test_b(): pass", "pkg/test_it.py")
    assert project.run("--quarantine-reruns=1").counts == {"flaky": 1, "passed": 1}


def test_teardown_hooks_see_the_test_that_really_comes_next(project):
    project.write(
        "conftest.py",
        "from tally import note\n"
        "def pytest_runtest_teardown(item, nextitem): note(nextitem and nextitem.name)",
    )
    project.tests("def test_a(): pass\ndef test_b(): assert count() > 1")
    project.run("--quarantine-reruns=1")
    assert project.events == ["test_b", "test_b", "None"]


def test_the_debugger_stops_once_at_the_first_failure(project):
    project.tests("def test_it(): assert count() > 1")
    with project.write("keys", "p 'in' + ' pdb'\nc\n").open() as keys:
        run = project.run(
            "--pdb", "--quarantine-reruns=2", "--quarantine-survive-crashes", stdin=keys
        )
    assert (run.exit, project.count(), run.output.count("'in pdb'")) == (1, 1, 1)


@pytest.mark.parametrize("flag", ["--setup-only", "--setup-plan", "--collect-only"])
def test_options_that_only_inspect_print_the_same_as_without_the_plugin(project, flag):
    project.tests(
        """
    @pytest.fixture(scope="module")
    def pool(): yield
    def test_it(pool): pass
    """
    )
    ours = project.run(
        flag, "-q", "--quarantine-reruns=2", "--quarantine-survive-crashes", bare=True
    )
    plain = project.run(flag, "-q", "-pno:quarantine", bare=True)
    assert ours.output.splitlines()[:-1] == plain.output.splitlines()[:-1]


def test_setup_show_shows_each_attempt(project):
    project.tests("def test_it(tmp_path): assert count() > 1")
    output = project.run("--setup-show", "--quarantine-reruns=1").output
    assert (output.count("SETUP    F tmp_path"), output.count("test_it (fixtures used")) == (2, 2)


def test_rerun_elements_follow_surefire_s_schema(project):
    import xmlschema

    schema = xmlschema.XMLSchema(data("junit/surefire-test-report.xsd"))
    project.tests(
        """
    @pytest.fixture
    def device(request): assert count(request.node.name) > 1
    def test_flaky(device): assert count() > 1, "\\x1b <&>"
    def test_hopeless(device): assert False
    """
    )
    run = project.run("--quarantine-reruns=2", "--quarantine-no-repro")
    assert run.tags_of("test_flaky") == ["flakyFailure", "flakyError"]
    assert run.tags_of("test_hopeless") == ["failure", "rerunFailure", "rerunError"]
    # Neither pytest's own <testsuite> nor a test's <properties> are in the schema.
    suite = ET.Element("testsuite", name="s", tests="2", errors="0", skipped="0", failures="1")
    suite.extend(run.junit.iter("testcase"))
    schema.validate(suite)
    suite[0].append(ET.Element("failure"))
    assert not schema.is_valid(suite)


def test_a_rule_s_fresh_retries_and_wait_apply_only_to_its_error(project):
    project.tests("""
        import time
        SEEN = []
        def test_pollutes(): SEEN.append(1)
        def test_covered():
            note(time.time())
            if SEEN: raise TimeoutError
        def test_other_error():
            count()
            if SEEN: raise KeyError
    """)
    fields = {"reruns": 1, "fresh_reruns": 1, "rerun_delay": 0.3, "error": "TimeoutError"}
    project.rules({"test": "test_it.py", "action": "rerun", **fields})
    run = project.run()
    assert (run.verdicts["test_covered"], run.verdicts["test_other_error"]) == ("flaky", "failed")
    first, second, _fresh = map(float, project.events)
    assert (second - first > 0.25, project.count()) == (True, 1)
    run.shows("*passed on attempt 3 of 3, but only alone in a new process, *")
