import pytest

SUITE = """
    def test_passes(): pass
    def test_fails(): raise ConnectionResetError("peer left")
    def test_flakes(): assert count() > 1
"""
both = pytest.mark.parametrize("xdist", [(), ("-n2",)], ids=["serial", "xdist"])


@both
def test_all_four_actions_in_one_green_run(project, xdist):
    project.tests(
        SUITE
        + """
    @pytest.fixture
    def heavy(): note("fixture")
    def test_skipped(heavy): note("ran")
    def test_known(): assert False
    """
    )
    project.rules(
        {"test": "test_skipped", "reason": "hangs"},
        {"test": "test_fails", "action": "mute", "issue": "#412", "owner": "@storage"},
        {"test": "test_flakes", "action": "rerun"},
        {"test": "test_known", "action": "xfail"},
    )
    run = project.run("-rs", *xdist)
    assert run.exit == 0
    assert run.counts == {"passed": 1, "skipped": 1, "xfailed": 1, "muted": 1, "flaky": 1}
    assert run.verdicts == {
        "test_passes": "passed",
        "test_fails": "muted",
        "test_flakes": "flaky",
        "test_skipped": "skipped",
        "test_known": "xfailed",
    }
    assert project.events == []
    run.shows(
        "quarantine: quarantine.toml (4 rules)",
        "quarantine tags: *",
        "FLAKY  test_it.py::test_flakes  passed on attempt 2 of 3*",
        "       AssertionError: assert 1 > 1",
        "       python -m pytest * test_it.py::test_flakes",
        "MUTED  test_it.py::test_fails  #412, @storage",
        "       ConnectionResetError: peer left",
        "       python -m pytest * --no-quarantine test_it.py::test_fails",
        "Rules skipped 1 test*",
        "SKIPPED * quarantined: hangs",
    )
    assert "peer left" in run.case("test_fails").find("skipped").text
    assert run.tags_of("test_flakes") == ["flakyFailure"]


@both
def test_mute_does_not_hide_a_different_error(project, xdist):
    project.tests(SUITE)
    project.rules({"test": "test_fails", "action": "mute", "error": "TimeoutError"})
    run = project.run("-k", "test_fails", *xdist)
    assert (run.exit, run.verdicts) == (1, {"test_fails": "failed"})
    run.shows('quarantine.toml, rule 1 covers only "TimeoutError"; this is a different failure')


ERRORS = {
    "type and message": ("raise KeyError('k 12')", "KeyError: 'k *'", True),
    "case": ("raise KeyError('k')", "keyerror", False),
    "explicit cause": ("raise ValueError() from KeyError('k')", "KeyError", True),
    "implicit context": (
        "try: {}['k']\n    except KeyError: raise ValueError()",
        "KeyError",
        False,
    ),
    "displaced assertion": ("try: assert 0\n    finally: raise KeyError", "KeyError", False),
    "handled error": ("try: 1 / 0\n    except Exception: raise KeyError", "KeyError", True),
    "not raised": ("with pytest.raises(KeyError): pass", "KeyError", False),
    "not raised, as listed": ("with pytest.raises(KeyError): pass", "NOT RAISE*KeyError", True),
    "not raised in unittest": (
        "unittest.TestCase().assertRaises(KeyError, int)",
        "KeyError",
        False,
    ),
    "comment": ("assert '#' == '('  # was KeyError", "KeyError", False),
    "statement": ("assert len('ab') == (\n        3)", "len('ab') == ( 3)", True),
    "another statement": ("size = 1\n    assert size == 2", "size = 1", False),
    "statement of another error": ("raise ValueError(str(1))", "str(1)", False),
    "unittest statement": ("unittest.TestCase().assertEqual(1 + 1, 3)", "Equal(1 + 1", True),
    "every leaf": ("raise Group('g', [KeyError(1), Group('h', [KeyError(2)])])", "KeyError", True),
    "one leaf differs": ("raise Group('g', [KeyError(1), OSError(2)])", "KeyError", False),
    "a group's own text": ("raise Group('KeyError', [OSError(2)])", "KeyError", False),
    "qualified type": ("json.loads('')", "json.decoder.JSONDecodeError: Expecting", True),
    "module name alone": ("json.loads('')", "decoder", False),
    "test name": ("raise OSError()", "test_case", False),
    "pytest.fail": ("pytest.fail('no gpu')", "Failed: no gpu", True),
    "system exit": ("raise SystemExit(3)", "SystemExit: 3", True),
    "usage error": ("raise pytest.UsageError('x')", "UsageError", False),
}


def test_what_error_is_matched_against(project):
    names = {name: f"test_case_{number}" for number, name in enumerate(ERRORS)}
    project.tests(
        "import json, sys\n"
        "if sys.version_info < (3, 11): from exceptiongroup import ExceptionGroup\n"
        "Group = ExceptionGroup\n"
        + "".join(f"def {names[name]}():\n    {body}\n" for name, (body, _, _) in ERRORS.items())
    )
    project.rules(
        *({"test": names[n], "action": "mute", "error": e} for n, (_, e, _) in ERRORS.items())
    )
    verdicts = project.run().verdicts
    muted = {name: verdicts[test] == "muted" for name, test in names.items()}
    assert muted == {name: expected for name, (_, _, expected) in ERRORS.items()}


def test_every_failure_of_an_attempt_must_match(project):
    project.tests(
        """
    @pytest.fixture
    def leaky(request):
        yield
        raise request.param("teardown")

    @pytest.mark.parametrize("leaky", [KeyError, OSError], indirect=True)
    def test_two(leaky): raise KeyError("call")

    class Case(unittest.TestCase):
        def tearDown(self): raise KeyError("second")
        def test_three(self):
            self.addCleanup(os.remove, "third")
            raise KeyError("first")
    """
    )
    project.rules({"test": "test_it.py", "action": "mute", "error": "KeyError"})
    run = project.run()
    assert run.verdicts == {
        "test_two[KeyError]": "muted",
        "test_two[OSError]": "failed",
        "Case::test_three": "failed",
    }
    assert run.tags_of("test_two[KeyError]") == ["skipped"]
    assert run.tags_of("test_two[OSError]") == ["failure", "error"]
    assert run.junit[0].get("tests") == "3"
    assert "FileNotFoundError" in run.output


@pytest.mark.parametrize("action", ["mute", "xfail", "rerun", "skip"])
@pytest.mark.parametrize("scope", ["class", "module", "session"])
def test_a_rule_never_hides_a_wider_fixture_s_teardown(project, scope, action):
    project.tests(
        f"""
    @pytest.fixture(scope="{scope}", autouse=True)
    def pool():
        yield
        if count("pool") == 1: raise OSError("leaked")

    class TestIt:
        def test_first(self): pass
        def test_last(self): assert count() > 1
    """
    )
    project.rules({"test": "test_last", "action": action})
    run = project.run()
    assert (run.exit, run.verdicts["TestIt::test_last"]) == (1, "failed")
    assert project.count("pool") == 1


@pytest.mark.parametrize("action", ["mute", "rerun"])
def test_a_rule_does_not_hide_a_wider_teardown_that_runs_in_the_next_test_s_setup(project, action):
    project.tests(
        """
    @pytest.fixture(scope="module", params=[1, 2])
    def pool(request):
        yield
        if request.param == 1: raise OSError("leaked")
    def test_it(pool): pass
    """
    )
    project.rules({"test": "test_it[2]", "action": action})
    assert project.run().exit == 1


def test_a_rule_does_not_hide_a_wider_teardown_behind_a_test_case_s_own_error(project):
    project.tests(
        """
    class Case(unittest.TestCase):
        @classmethod
        def tearDownClass(cls): raise OSError("leaked")
        def tearDown(self): raise KeyError("second")
        def test_it(self): raise KeyError("first")
    """
    )
    project.rules({"test": "test_it", "action": "mute"})
    run = project.run()
    assert run.exit == 1
    assert "leaked" in run.output


@pytest.mark.parametrize(
    ("stop", "code"),
    [("raise KeyboardInterrupt", 2), ("pytest.exit('no', 7)", 7), ("pytest.exit('no', 0)", 1)],
)
def test_stopping_the_run_is_neither_muted_nor_retried(project, stop, code):
    project.tests(f"def test_it():\n    assert count() > 1\n    {stop}")
    project.rules({"test": "test_it", "action": "mute", "error": "no"})
    run = project.run("--quarantine-reruns=5")
    assert (run.exit, project.count(), run.verdicts) == (code, 2, {"test_it": "failed"})


@both
def test_muted_failures_do_not_trip_exitfirst_or_last_failed(project, xdist):
    project.tests(SUITE)
    project.rules({"test": "test_f*", "action": "mute"})
    assert project.run("-x", *xdist).counts == {"passed": 1, "muted": 2}
    assert not (project.path / ".pytest_cache/v/cache/lastfailed").exists()


def test_exitfirst_still_reports_a_wider_teardown_error(project):
    project.tests(
        """
    @pytest.fixture(scope="session")
    def server():
        yield
        raise OSError("will not stop")
    def test_fails(server): assert False
    def test_later(server): pass
    """
    )
    assert project.run("-x", "--quarantine-reruns=1").counts == {"failed": 1, "error": 1}


def test_an_expired_rule_lets_the_test_gate_and_says_why(project):
    project.tests(SUITE)
    project.rules(
        {"test": "test_fails", "expires": "2020-01-01"},
        {"test": "test_flakes", "expires": "2999-01-01"},
    )
    run = project.run()
    assert (run.exit, run.counts) == (1, {"failed": 1, "passed": 1, "skipped": 1})
    run.shows("expired: quarantine.toml, rule 1 expired on 2020-01-01, so test_fails counts again")


def test_versions_are_held_against_what_is_installed(project):
    project.tests(SUITE)
    project.rules(
        {"test": "test_fails", "versions": ["python>=3.10", f"PyTest=={pytest.__version__}"]},
        {"test": "test_flakes", "versions": [f"pytest<{pytest.__version__}"]},
        {"test": "test_passes", "versions": ["not-installed-anywhere"]},
    )
    assert project.run().verdicts == {
        "test_passes": "passed",
        "test_fails": "skipped",
        "test_flakes": "failed",
    }


@both
@pytest.mark.parametrize(
    ("source", "target"),
    [("known", "known/test_passes"), ("known.txt", "line 2 from known.txt")],
)
def test_an_unexpected_success_fails_and_names_what_to_remove(project, source, target, xdist):
    project.tests(SUITE)
    project.write("known/test_passes")
    project.write("known/test_fails")
    project.write("known.txt", "test_fails\ntest_passes\n")
    flag = f"--quarantine-expected-failures=dynamo={source}"
    run = project.run(flag, "--quarantine-platform=Dynamo", "-k", "not flakes", *xdist)
    assert run.exit == 1
    assert run.verdicts == {"test_passes": "unexpected-success", "test_fails": "xfailed"}
    run.shows(
        "unexpected success: test_it.py::test_passes passed, but is expected to fail on dynamo.",
        f"If you fixed it, remove {target}",
    )
    again = project.shell(run.results["test_passes"]["repro"])
    assert (again.returncode, "unexpected success" in again.stdout) == (1, True)
    assert project.run(flag, "-k", "passes").exit == 0


def test_a_flaky_expected_failure_does_not_ask_for_its_removal(project):
    project.tests("def test_it(): assert count() == 1")
    project.rules({"test": "test_it", "action": "xfail"})
    run = project.run("--quarantine-reruns=1")
    assert (run.exit, run.counts) == (0, {"flaky": 1})
    assert "remove" not in run.output


def test_an_expected_failure_does_not_hide_pytest_s_own_unexpected_successes(project):
    project.tests(
        """
    @pytest.mark.xfail(strict=True)
    def test_strict(): pass
    @pytest.mark.xfail
    def test_loose(): pass
    class Case(unittest.TestCase):
        @unittest.expectedFailure
        def test_case(self): pass
    """
    )
    project.rules({"test": "test_it.py", "action": "xfail"})
    assert project.run().counts == {"failed": 3}


@both
def test_subtests_count_toward_the_verdict(project, xdist):
    project.tests(
        """
    def fail(subtests, *errors):
        for number, error in enumerate(errors):
            with subtests.test(number=number):
                if error: raise error("sub")
    def test_muted(subtests): fail(subtests, KeyError, None, KeyError)
    def test_mixed(subtests): fail(subtests, KeyError, OSError)
    def test_known(subtests): fail(subtests, None, KeyError)
    def test_gives_up(subtests):
        with subtests.test(changing=count("label")):
            assert count() > 1
            pytest.skip()
    """
    )
    project.rules(
        {"test": "test_m*", "action": "mute", "error": "KeyError"},
        {"test": "test_known", "action": "xfail"},
        {"test": "test_gives_up", "action": "rerun"},
    )
    run = project.run(*xdist)
    assert run.verdicts == {
        "test_muted": "muted",
        "test_mixed": "failed",
        "test_known": "xfailed",
        "test_gives_up": "failed",
    }
    assert project.run("-k", "muted or known", *xdist).exit == 0


def test_runxfail_sets_expected_failures_aside(project):
    project.tests(SUITE)
    project.rules({"test": "test_it.py", "action": "xfail"})
    assert project.run("--runxfail").counts == {"passed": 1, "failed": 2}


def test_the_switch_turns_off_rules_and_retries(project):
    project.tests(SUITE + "    @pytest.mark.quarantine('mute')\n    def test_marked(): assert 0")
    project.rules({"test": "test_fails"})
    run = project.run("--no-quarantine", "--quarantine-reruns=2", "--quarantine=missing.txt")
    assert run.counts == {"passed": 1, "failed": 3}
    assert run.results["test_fails"]["repro"]


def test_a_class_that_overrides_setup_is_still_skipped(project):
    project.tests(
        """
    class Case(unittest.TestCase):
        @classmethod
        def setUpClass(cls): note("class")
        def setUp(self): note("setUp")
        def test_it(self): assert False
    """
    )
    project.rules({"test": "test_it (test_it.Case)"})
    assert (project.run().counts, project.events) == ({"skipped": 1}, [])


def test_items_of_other_collectors_obey_rules(project):
    project.write(
        "conftest.py",
        """
        import pytest
        class Step(pytest.Item):
            def runtest(self): raise OSError(self.name)
        class Steps(pytest.File):
            def collect(self):
                for name in self.path.read_text().splitlines():
                    yield Step.from_parent(self, name=name)
        def pytest_collect_file(parent, file_path):
            if file_path.suffix == ".steps":
                return Steps.from_parent(parent, path=file_path)
        """,
    )
    project.write("a.steps", "log in\nlog out\n")
    project.write("doc.py", 'def f():\n    """\n    >>> 1 + 1\n    3\n    """')
    project.rules(
        {"test": "a.steps::log in"},
        {"test": "a.steps::log out", "action": "mute"},
        {"test": "doc.py::doc.f", "action": "mute", "error": "1 + 1 gave 2"},
    )
    assert project.run("--doctest-modules").counts == {"skipped": 1, "muted": 2}
