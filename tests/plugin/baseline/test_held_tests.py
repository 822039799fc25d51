"""How a run with the baseline check starts, stops and reports."""

import json
import re
import signal
import time

import pytest

from support import ROOT, WINDOWS
from support.clones import git

BASELINE = "--quarantine-baseline=main"
SUITE = """
    from side import CHANGED
    def test_old(): assert 1 + 1 == 3
    def test_new(): assert not CHANGED
    def test_passes(): pass
"""


def last_failed(project):
    return list(json.loads((project.path / ".pytest_cache/v/cache/lastfailed").read_text()))


def test_every_output_agrees_and_the_children_write_none(project, branch, tmp_path):
    project.tests(SUITE)
    project.write(
        "conftest.py",
        """
        from tally import note
        def pytest_quarantine_result(result): note(f"{result.test} {result.verdict}")
        """,
    )
    branch()
    base = f"main at {git(project.path, 'rev-parse', 'main')[:7]}"
    summary, coverage = tmp_path / "summary.md", tmp_path / "coverage" / "data"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary, "COVERAGE_FILE": coverage}
    run = project.run(BASELINE, "--cov=.", env=env, plugins=["cov"])

    assert (run.exit, run.counts) == (1, {"failed": 1, "passed": 1, "preexisting": 1})
    verdicts = {"test_passes": "passed", "test_new": "failed", "test_old": "preexisting"}
    assert (run.verdicts, run.record[-1]["exit"]) == (verdicts, 1)
    assert project.events == [f"test_it.py::{name} {word}" for name, word in verdicts.items()]
    assert len(run.results["test_old"]["attempts"]) == 1
    assert "--no-quarantine" in run.results["test_old"]["repro"]
    assert last_failed(project) == ["test_it.py::test_new"]
    assert (run.tags_of("test_old"), run.tags_of("test_new")) == (["skipped"], ["failure"])
    skipped = run.case("test_old").find("skipped")
    assert skipped.get("message").startswith(f"preexisting: it fails on {base} too")
    assert "def test_old(): assert 1 + 1 == 3" in skipped.text
    run.shows(
        "test_it.py [?][?].*",
        f"baseline: 2 tests on {base}, run 1*",
        f"*= baseline: {base} =*",
        "FAILED test_it.py::test_new",
        f"       passes on {base}",
        "PREEXISTING test_it.py::test_old",
        f"       fails on {base} too, with the same error (6 of 6 runs failed there, *",
    )
    run.shows(f"::error *test_new::passes on {base}%0A*", "::warning *test_old::fails on main*")
    assert summary.read_text("utf-8").count("### pytest-quarantine: 1 failed, 1 preexisting") == 1
    assert [path.name for path in coverage.parent.iterdir()] == ["data"]
    assert git(project.path, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    "options",
    [[], ["-n2"], ["--quarantine-survive-crashes"]],
    ids=["serial", "xdist", "survive"],
)
def test_excused_failures_neither_stop_nor_fail_the_run(project, branch, options):
    project.tests("def test_old(): assert False\ndef test_later(): pass")
    project.write("test_import.py", "import missing_package")
    branch()
    run = project.run(BASELINE, "-x", *options)
    assert (run.exit, run.counts) == (0, {"passed": 1, "preexisting": 2})
    assert (run.junit[0].get("failures"), run.junit[0].get("errors")) == ("0", "0")


@pytest.mark.parametrize(
    "check",
    [
        "def pytest_sessionfinish(session): session.exitstatus |= bool(leaks)",
        "def pytest_sessionfinish(): assert not leaks",
        "def pytest_sessionfinish(): leaks and pytest.exit('a leak', 1)",
        "def pytest_unconfigure(): assert not leaks",
        "def pytest_runtest_logfinish(): sessions[0].testsfailed += len(leaks)",
    ],
)
def test_an_excused_failure_does_not_hide_that_a_conftest_fails_the_child(project, branch, check):
    start = "def pytest_sessionstart(session): sessions.append(session)"
    project.write("conftest.py", f"import pytest\nleaks, sessions = [], []\n{start}\n{check}")
    project.tests("""
        import conftest, side
        def test_old(): assert False
        def test_leaky(): conftest.leaks += [1] * side.CHANGED
    """)
    branch()
    run = project.run(BASELINE, "--quarantine-survive-crashes")
    assert (run.exit, run.verdicts["pytest-session"]) == (1, "failed")


def test_exitfirst_stops_at_the_change_s_failure_and_frees_shared_fixtures(project, branch):
    project.tests("""
        from side import CHANGED
        import tally
        @pytest.fixture(scope="session", autouse=True)
        def port():
            os.mkdir(tally.__file__ + ".lock")
            yield
            os.rmdir(tally.__file__ + ".lock")
        def test_new(): assert not CHANGED
        def test_never(): pass
    """)
    branch()
    run = project.run(BASELINE, "-x")
    assert (run.exit, run.verdicts) == (1, {"test_new": "failed"})
    assert run.results["test_new"]["baseline"].startswith("passes on main")


def test_a_new_collection_error_ends_the_run_as_it_always_does(project, branch):
    project.tests("def test_never(): pass")
    project.write("test_import.py", "import side\nraise ImportError(side.CHANGED)")
    project.write("test_muted.py", "import side\nassert not side.CHANGED")
    project.write("old/conftest.py", "import missing_package")
    project.rules({"test": "test_muted.py", "action": "mute"})
    branch()
    run = project.run(BASELINE)
    verdicts = {"test_import.py": "failed", "test_muted.py": "failed", "old": "preexisting"}
    assert (run.exit, run.verdicts) == (2, verdicts)


def test_a_run_of_one_excused_file_is_not_called_empty(project, branch):
    project.write("sub/test_import.py", "import missing_package")
    branch()
    assert project.run(BASELINE, "test_import.py", cwd="sub").exit == 0


def test_arguments_may_name_what_the_base_lacks(project, branch):
    project.tests(SUITE + "    if CHANGED:\n        def test_added(): pass")
    branch(test_more="def test_more(): pass")
    run = project.run(BASELINE, "test_it.py::test_added", "test_more.py", "test_it.py::test_old")
    assert (run.exit, run.counts) == (0, {"passed": 2, "preexisting": 1})


def test_a_green_run_starts_no_check_and_an_unknown_ref_stops_at_once(project, branch):
    project.tests("def test_it(): count()")
    branch()
    assert "baseline:" not in project.run(BASELINE).output
    run = project.run("--quarantine-baseline=mian")
    assert (run.exit, project.count(), "Traceback" in run.output) == (4, 1, False)


@pytest.mark.parametrize("options", [["--quarantine-baseline=auto"], [BASELINE, "--no-quarantine"]])
def test_the_check_is_off(project, branch, options):
    project.tests("def test_old(): assert count() < 0")
    branch()
    assert (project.run(*options).exit, project.count()) == (1, 1)


HANGS_ON_THE_BASE = """
    import time
    from side import CHANGED
    def test_it():
        if not CHANGED:
            note(os.getcwd())
            time.sleep(200)
        assert False
"""


def test_the_budget_bounds_the_check(project, branch):
    project.tests(HANGS_ON_THE_BASE)
    branch()
    run = project.run(BASELINE, "--quarantine-baseline-budget=2")
    assert run.exit == 1
    run.shows("warning: *test_it could not be compared with the base: the budget of 2 s ran out*")


@pytest.mark.skipif(WINDOWS, reason="Ctrl-C cannot be sent to one process")
def test_ctrl_c_during_the_check_reports_the_failure_and_leaves_nothing(project, branch):
    project.tests(HANGS_ON_THE_BASE)
    branch()
    run = project.start(BASELINE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not project.events and run.process.poll() is None:
        time.sleep(0.05)
    run.process.send_signal(signal.SIGINT)
    assert (run.wait().exit, run.verdicts) == (2, {"test_it": "failed"})
    assert not (project.path / project.events[0]).exists()


@pytest.mark.parametrize(
    ("conftest", "message"),
    [
        (
            "import side\nassert side.CHANGED, 'bad'",
            "*did not get to it on main*AssertionError: bad*",
        ),
        (
            "from pytest_quarantine.core import baseline\nbaseline.next_step = None",
            "warning: the baseline check did not finish*TypeError*",
        ),
    ],
    ids=["base", "ours"],
)
def test_after_a_fault_the_outcomes_are_as_without_the_check(project, branch, conftest, message):
    project.tests("def test_old(): assert False\ndef test_muted(): assert False")
    project.rules({"test": "test_muted", "action": "mute"})
    project.write("conftest.py", conftest)
    branch()
    run = project.run(BASELINE)
    assert (run.exit, run.verdicts) == (1, {"test_old": "failed", "test_muted": "muted"})
    run.shows(message)


def test_the_docs_show_the_example_s_real_output(project):
    page = (ROOT / "docs/baseline.md").read_text("utf-8")
    (sample,) = re.findall(r"```\n=+ baseline: .*?\n(.*?)```", page, re.DOTALL)
    done = project.shell(f'python "{ROOT / "examples/baseline/run.py"}" --with-bug')
    assert done.returncode == 1
    assert sample in re.sub(r"main at \w{7}", "main at 4f1c9a0", done.stdout)
    readme = (ROOT / "README.md").read_text("utf-8")
    assert re.search(r"```\n(FAILED .*?)```", readme, re.DOTALL)[1] in sample
