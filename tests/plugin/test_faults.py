"""A fault in the plugin's own code gives one warning, and never hides a failure.

Each test has a conftest that makes one of the plugin's functions raise.
"""

import pytest

SUITE = """
    def test_passes(): pass
    def test_flakes(): assert count("flakes") > 1
    def test_muted(): raise KeyError
    def test_also_muted(): raise KeyError
"""
MUTES = [{"test": name, "action": "mute"} for name in ("test_muted", "test_also_muted")]
IN_EVERY_KIND_OF_PROCESS = pytest.mark.parametrize(
    "where", [[], ["-n1"], ["--quarantine-survive-crashes"]], ids=["serial", "xdist", "child"]
)


def break_function(project, name):
    """Make `pytest_quarantine.NAME` raise in every process of the project's runs."""
    project.write(
        "conftest.py",
        f"""
        import pytest
        def broken(*arguments, **keywords):
            raise RuntimeError("broken on purpose")
        pytest.MonkeyPatch().setattr("pytest_quarantine.{name}", broken)
        """,
    )


def warnings_of(run):
    return [line for line in run.output.splitlines() if line.startswith("warning:")]


SIDE_JOBS = {
    "core.shell.command_line": "a repro command is missing",
    "records.writing.test_line": "the run's record is missing or incomplete",
    "plugin.reporting.record_files.replace_file": "this run was not saved for --last-failed",
    "plugin.reporting.record_files.one_line": "the repro file is incomplete",
    "plugin.reporting.junit.xml_text": "the JUnit file lacks",
    "plugin.reporting.github_actions.relative": "the annotations or the step's summary",
    "plugin.reporting.terminal.Summary._entries": "our summary is incomplete",
    "core.verdicts.Result.from_data": "a test is missing from our summary",
}


@pytest.mark.parametrize("function", SIDE_JOBS)
def test_a_fault_in_a_side_job_is_one_warning_and_changes_no_outcome(project, function):
    project.tests(SUITE)
    project.rules(*MUTES)
    break_function(project, function)
    options = ("--quarantine-reruns=1", "--quarantine-repro-file=repro.sh")
    run = project.run(*options, env={"GITHUB_ACTIONS": "true"})
    assert (run.exit, run.counts) == (0, {"passed": 1, "flaky": 1, "muted": 2})
    (warning,) = (line for line in warnings_of(run) if SIDE_JOBS[function] in line)
    assert "RuntimeError in conftest, line 3: broken on purpose" in warning


@pytest.mark.parametrize(
    "function", ["records.writing.test_line", "core.verdicts.Result.from_data"]
)
def test_a_record_that_has_lost_a_test_does_not_look_complete(project, function):
    project.tests("def test_passes(): pass\ndef test_muted(): raise KeyError")
    project.rules(MUTES[0])
    break_function(project, function)
    assert [line["kind"] for line in project.run().record] == ["run", "worker", "test"]


def test_a_lost_result_fails_a_run_that_forbids_flaky_tests(project):
    project.tests("def test_flakes(): assert count() > 1")
    break_function(project, "core.verdicts.Result.from_data")
    assert project.run("--quarantine-reruns=1", "--quarantine-fail-on-flaky").exit == 1


JUDGING = [
    "plugin.exceptions.describe",
    "plugin.running.retries.RetryDecider.next_attempt",
    "plugin.running.held_reports.HeldReports.review_teardown",
    "core.verdicts.Plan.conclude",
    "plugin.running.retries.show_verdict",
]


@pytest.mark.parametrize("function", JUDGING)
def test_a_fault_while_judging_leaves_the_failure_standing(project, function):
    project.tests(SUITE)
    project.rules(*MUTES)
    break_function(project, function)
    run = project.run("--quarantine-reruns=1")
    assert (run.exit, run.counts) == (1, {"passed": 1, "failed": 3})
    (warning,) = warnings_of(run)
    assert "a test could not be judged, so no rule or retry hides its failure" in warning
    run.shows("*def test_muted(): raise KeyError*")


@IN_EVERY_KIND_OF_PROCESS
def test_the_first_process_warns_of_a_fault_in_any_process(project, where):
    project.tests(SUITE)
    project.rules(*MUTES)
    break_function(project, "core.verdicts.Plan.conclude")
    run = project.run(*where)
    assert (run.exit, run.counts, len(warnings_of(run))) == (1, {"passed": 1, "failed": 3}, 1)


@pytest.mark.parametrize(
    ("marker", "options"),
    [
        ("quarantine('xfail')", []),
        ("flaky(max_runs=3, min_passes=2)", []),
        ("filterwarnings('default')", ["--quarantine-stress=3"]),
    ],
    ids=["xfail", "min_passes", "stress"],
)
def test_a_test_that_needs_more_than_one_pass_fails_if_it_cannot_be_judged(
    project, marker, options
):
    project.tests(f"@pytest.mark.{marker}\ndef test_it(): pass")
    break_function(project, "core.verdicts.Plan.next_step")
    run = project.run(*options)
    assert (run.exit, run.counts) == (1, {"failed": 1})
    run.shows("pytest-quarantine could not judge this test; its summary says why")


def test_fixtures_are_torn_down_in_order_after_a_fault_between_attempts(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def shared():
            yield
            note("torn down")
        def test_fails(shared): assert False
    """)
    project.tests("def test_next(): note('next')", "test_next.py")
    break_function(project, "plugin.running.reset.SavedItemState.restore")
    run = project.run("--quarantine-reruns=1")
    assert (run.counts, project.events) == ({"failed": 1, "passed": 1}, ["torn down", "next"])


def test_a_teardown_error_that_cannot_be_described_still_fails_the_run(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def shared():
            yield
            raise OSError
        def test_muted(shared): raise KeyError
    """)
    project.rules(MUTES[0])
    break_function(project, "plugin.running.held_reports.format_exception")
    assert project.run("--quarantine-reruns=1", "--only-rerun=KeyError", "-x").exit == 1


def test_a_failure_stands_if_its_retry_in_a_new_process_cannot_start(project):
    project.tests("def test_flakes(): assert count() > 1")
    break_function(project, "process.launcher.ChildProcess.start")
    run = project.run("--quarantine-fresh-reruns=1")
    assert (run.exit, run.verdicts) == (1, {"test_flakes": "failed"})
    run.shows("warning: a test could not be retried in a new process (*broken on purpose)")


def test_an_import_error_stands_if_it_cannot_be_judged(project):
    project.tests("raise ImportError")
    project.rules({"test": "test_it.py", "action": "mute"})
    break_function(project, "plugin.planning.collection.shielded_reason")
    run = project.run()
    assert (run.exit, run.counts, len(warnings_of(run))) == (2, {"error": 1}, 1)


def test_tests_run_without_their_rules_if_matching_fails(project):
    project.tests(SUITE)
    project.rules(*MUTES)
    break_function(project, "core.matching.RuleIndex.select")
    run = project.run()
    assert (run.exit, run.counts) == (1, {"passed": 1, "failed": 3})
    run.shows("warning: the rules could not be matched to a test, so it ran without them (*")


@pytest.mark.parametrize(
    ("action", "marker", "options"),
    [
        ("xfail", "", []),
        ("mute", "", ["--quarantine-strict"]),
        ("mute", "", ["--quarantine-probe=2"]),
        ("mute", "", ["-m", "quarantined"]),
        ("mute", "@pytest.mark.flaky(max_runs=2, min_passes=2)", []),
    ],
)
def test_a_run_stops_if_it_could_pass_wrongly_without_its_rules(project, action, marker, options):
    project.tests(f"{marker}\ndef test_it(): pass")
    project.rules({"test": "test_it", "action": action})
    break_function(project, "core.matching.RuleIndex.select")
    run = project.run(*options)
    assert run.exit == 4
    run.shows("ERROR: pytest-quarantine cannot apply its rules, *broken on purpose)")


def test_a_fault_at_the_start_is_an_error_without_a_traceback(project):
    project.tests("def test_it(): pass")
    project.rules({"test": "test_it", "action": "xfail"})
    break_function(project, "formats.reading.read")
    run = project.run()
    assert (run.exit, "Traceback" in run.output) == (4, False)
    run.shows("ERROR: * could not read its settings and rules (RuntimeError in conftest, line 3: *")


@pytest.mark.parametrize("hook", ["rules", "platforms", "aliases"])
@pytest.mark.parametrize("folder", [".", "below"])
def test_a_run_stops_if_a_conftest_cannot_give_its_rules_or_tags(project, hook, folder):
    project.tests("def test_it(): pass", "below/test_it.py")
    project.rules({"test": "test_other"})
    project.write(f"{folder}/conftest.py", f"def pytest_quarantine_{hook}(): raise KeyError('k')")
    run = project.run()
    assert run.exit == 4
    run.shows("ERROR: * could not read its settings and rules (KeyError in conftest, line 1: 'k')")


def test_xdist_runs_without_a_folder_for_the_output_of_its_workers(project):
    project.tests(SUITE)
    project.rules(*MUTES)
    break_function(project, "process.orphan_watchdog.GuardedFolder.__init__")
    run = project.run("-n1", "--quarantine-reruns=1")
    assert (run.exit, run.counts) == (0, {"passed": 1, "flaky": 1, "muted": 2})
    run.shows("warning: a crash may be reported without its output or coverage (*")
