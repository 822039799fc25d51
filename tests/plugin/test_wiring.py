"""Each feature is switched on in time, and a run loads no feature that is off."""

import sys

import pytest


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


IMPORTS = """
import sys
from tally import note

def ours():
    return {name for name in sys.modules if name.startswith("pytest_quarantine")}

def pytest_runtest_logstart():
    global before
    before = globals().get("before") or ours()

def pytest_runtest_logfinish():
    for name in ours() - before:
        note(name)
"""


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--quarantine-reruns=1", "--quarantine-fresh-reruns=1", "--quarantine-repro-file=r.sh"],
        ["--quarantine-reruns=1", "--quarantine-survive-crashes"],
        ["--quarantine-reruns=1", "-n1"],
        ["--quarantine-stress=2"],
    ],
    ids=["rules", "fresh", "survive", "xdist", "stress"],
)
def test_nothing_of_ours_is_imported_once_the_tests_have_begun(project, options):
    project.write("conftest.py", IMPORTS)
    project.tests("""
        def test_passes(): pass
        def test_muted(): assert False
        def test_expected(): pass
        def test_fails(): assert False
    """)
    project.rules(
        {"test": "test_muted", "action": "mute", "error": "assert"},
        {"test": "test_expected", "action": "xfail", "versions": ["pytest>1"]},
    )
    run = project.run(*options, env={"GITHUB_ACTIONS": "true"})
    assert (run.exit, len(run.verdicts), project.events) == (1, 4, [])


def test_an_idle_run_loads_no_other_package_and_no_feature(project):
    project.write(
        "conftest.py",
        """
        import sys
        from tally import note
        def pytest_unconfigure():
            for name in sys.modules:
                note(name)
        """,
    )
    project.tests("def test_it(): pass")
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    project.run(env=alone, bare=True)
    without_us = set(project.events)
    project.forget()
    project.run("-p", "pytest_quarantine.plugin", env=alone, bare=True)
    added = set(project.events) - without_us
    assert {name.partition(".")[0] for name in added} - sys.stdlib_module_names == {
        "pytest_quarantine"
    }
    features = ("sources", "formats", "trackers", "plugin.crashes", "plugin.running.driver")
    features += ("checkouts", "plugin.baseline", "core.baseline")
    assert [name for name in features if f"pytest_quarantine.{name}" in added] == []
