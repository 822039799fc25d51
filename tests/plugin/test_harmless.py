"""Whatever a test does to its own process, the plugin must not break the run."""

import pytest


def last_run(project):
    return (project.path / ".pytest_cache/d/quarantine/last-run.jsonl").read_text()


MEDDLING = {
    "no path": "monkeypatch.setattr(sys, 'path', [])",
    "no finders": "monkeypatch.setattr(sys, 'meta_path', [])",
    "no module": "monkeypatch.setitem(sys.modules, 'json', None)",
    "no import": "real = builtins.__import__; monkeypatch.setattr(builtins, '__import__', "
    "lambda name, *rest, **more: 1 / 0 if name == 'json' else real(name, *rest, **more))",
    "no regexes": "monkeypatch.setattr('re.compile', None); monkeypatch.setattr('re.sub', None)",
    "no quoting": "monkeypatch.setattr('shlex.quote', None)",
    "no dataclasses": "monkeypatch.setattr('dataclasses.dataclass', None)",
    "another system": "monkeypatch.setattr(platform, 'system', lambda: None)",
    "our variables": "monkeypatch.setenv('PYTEST_QUARANTINE_ACTION', 'mutte')",
    "another folder": "monkeypatch.chdir(request.getfixturevalue('tmp_path'))",
    "fake files": "request.getfixturevalue('fs')",
    "inner run": "inner = request.getfixturevalue('pytester'); inner.makepyfile("
    "'def test_it(): assert False'); assert inner.runpytest_inprocess().ret == 1",
}


@pytest.mark.parametrize("meddling", MEDDLING)
def test_what_the_first_failing_test_has_done_to_its_process_does_not_matter(project, meddling):
    project.tests(f"""
        import builtins, platform, sys
        attempts = []
        def test_flakes(monkeypatch, request):
            {MEDDLING[meddling]}
            attempts.append(1)
            assert len(attempts) > 1
        @pytest.fixture(scope="module")
        def wider():
            yield
            assert count() > 1
        def test_is_not_retried(wider): pass
    """)
    plugins = ["pyfakefs"] * (meddling == "fake files")
    run = project.run("--quarantine-reruns=1", "-p", "pytester", plugins=plugins)
    assert (run.exit, run.verdicts) == (
        1,
        {"test_flakes": "flaky", "test_is_not_retried": "failed"},
    )
    assert "test_flakes" in last_run(project)
    assert run.results["test_flakes"]["repro"].endswith(" test_it.py::test_flakes")


@pytest.mark.parametrize("patch", ["'os.name', 'nt'", "'pathlib.Path', None"])
@pytest.mark.parametrize("ending", ["pass", "pytest.skip()"])
def test_a_first_test_may_pretend_to_be_on_another_system(project, patch, ending):
    project.tests(f"""
        @pytest.fixture
        def elsewhere(monkeypatch): monkeypatch.setattr({patch})
        def test_it(elsewhere): {ending}
        def test_fails(): assert False
    """)
    run = project.run("--quarantine-reruns=1")
    assert (run.exit, run.counts["failed"], run.record[1]["files"]) == (1, 1, ["test_it.py"])


def test_a_run_inside_a_test_does_not_leave_the_outer_one_with_two_copies_of_the_plugin(project):
    project.tests("""
        def test_inner(pytester):
            pytester.makepyfile("def test_it(): assert False")
            assert pytester.runpytest_inprocess().ret == 1
        @pytest.fixture(scope="module")
        def wider():
            yield
            assert count() > 1
        def test_is_not_retried(wider): pass
    """)
    run = project.run("--quarantine-reruns=1", "-p", "pytester")
    assert (run.exit, run.verdicts["test_is_not_retried"], project.count()) == (1, "failed", 1)


@pytest.mark.parametrize(
    "hook",
    [
        "@pytest.hookimpl(trylast=True)\ndef pytest_collection_modifyitems(session):",
        "def pytest_collection_finish(session):",
    ],
)
@pytest.mark.parametrize(
    ("marker", "test", "verdict"),
    [
        ("flaky(max_runs=2, min_passes=2)", "assert count() == 1", "failed"),
        ("flaky(reruns=1)", "assert count() > 1", "flaky"),
        ("quarantine('xfail')", "pass", "unexpected-success"),
    ],
)
def test_a_marker_that_is_added_late_counts(project, hook, marker, test, verdict):
    project.tests(f"def test_it(): {test}")
    adding = f"session.items[0].add_marker(pytest.mark.{marker})"
    project.write("conftest.py", f"import pytest\n{hook}\n    {adding}")
    assert project.run().verdicts == {"test_it": verdict}


def test_a_passing_test_that_stops_the_run_reports_the_last_teardown(project):
    project.tests("""
        @pytest.fixture(scope="session")
        def wider():
            yield
            assert False
        def test_it(request, wider): request.session.shouldstop = "enough"
        def test_never(): pass
    """)
    run = project.run("--quarantine-reruns=1")
    assert (run.exit, run.verdicts) == (2, {"test_it": "failed"})


def test_a_conftest_may_turn_retries_on(project):
    project.tests("def test_it(): assert count() > 1")
    project.write(
        "conftest.py", "def pytest_configure(config): config.option.quarantine_reruns = 1"
    )
    assert project.run().verdicts == {"test_it": "flaky"}


@pytest.mark.parametrize("plugin", ["debugging", "setuponly", "cacheprovider", "capture"])
def test_retries_work_without_one_of_pytest_s_own_plugins(project, plugin):
    project.tests("def test_it(): assert count() > 1")
    without = [f"-pno:{plugin}", *["-pno:setupplan"] * (plugin == "setuponly")]
    assert project.run("--quarantine-reruns=1", *without).verdicts == {"test_it": "flaky"}
