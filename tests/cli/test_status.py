"""`status` shows the flaky and broken tests in the history, and each rule's progress."""

import pytest

from support.commands import assert_shows
from support.history import TEST, Runs, result

# With these variables, a run is recorded as a CI run of the main branch.
ON_MAIN_BRANCH = {"GITLAB_CI": "1", "CI_COMMIT_REF_NAME": "main"}


def test_status_puts_the_costliest_first_and_shows_progress(project):
    project.rules({"test": TEST, "action": "rerun", "managed": True}, {"test": "test_gone"})
    runs = Runs(3).add({TEST: "FP", "t.py::test_slow": "FFP", "t.py::test_once": "P"}, 4)
    runs.add({TEST: "P", "t.py::test_slow": "P", "t.py::test_once": "P"}, 45)
    runs.add({"t.py::test_once": "FP"}).add("FP", event="pull_request").ingest(project)
    done = project.command("status")
    assert (done.returncode, done.stderr) == (0, "")
    assert_shows(
        done,
        "50 runs of trunk, * (not counted: 1 run of pull requests)",
        "FLAKY  t.py::test_slow",
        "       flaky in 4 of 49 runs on linux (8.2%, likely 3.2% to 19%)",
        "       0 red builds, 12 s in retries, last on *",
        "       4 x TimeoutError: no reply in 2 s",
        f"FLAKY  {TEST}",
        "SEEN   t.py::test_once",
        f"RULE   rerun {TEST}",
        "       likely to be ready on * (quarantine.toml, rule 1)",
        "       45 of * passes on linux since *",
        "       no recorded run has a test that this rule matches (quarantine.toml, rule 2)",
        "2 flaky and 1 with too few flakes for a rule, 0 broken, 2 rules; 20 s lost to retries",
    )
    assert_shows(project.command("status", "--limit=1"), "and 2 more (--limit 0 shows them)")


def test_status_warns_when_no_run_had_retries(project):
    Runs(1).add("P", 3, reruns=0).ingest(project)
    assert "no run had retries" in project.command("status").stderr


def test_status_exits_with_1_only_for_a_likely_regression(project):
    runs = Runs(2).add({TEST: "FP", "t.py::test_b": "P"}, 3).add({"t.py::test_b": "FFF"}, 5)
    runs.ingest(project)
    assert project.command("status").returncode == 0
    runs.add(result("F", rule="mute"), 5).ingest(project)
    for command in ("status", "sync"):
        done = project.command(command)
        assert done.returncode == 1
        assert_shows(done, f"LIKELY REGRESSION  {TEST}", "*first bad * c8", "BROKEN  t.py::test_b")


@pytest.mark.parametrize(
    "where", ["def test_it(): upstream.old()", "upstream.old()\ndef test_it(): pass"]
)
def test_an_upstream_release_is_named_with_a_command_that_works(project, where):
    def install(version, code):
        project.write("upstream-0.dist-info/METADATA", f"Name: upstream\nVersion: {version}\n")
        project.write("upstream.py", code)

    project.tests(f"import upstream\n{where}")
    project.tests("def test_other(): pass", "test_other.py")
    for version, code in (("1.0", "def old(): pass"), ("2.0.dev1", "")):
        install(version, code)
        project.command("ingest", project.run(env=ON_MAIN_BRANCH).folder)
    (broken,) = project.command("status", "--json").json["broken"]
    assert broken["changed"] == [{"package": "upstream", "before": "1.0", "after": "2.0.dev1"}]
    assert project.shell(broken["commands"][0]).returncode == 0
    assert project.run().counts == {"passed": 1, "muted": 1}
    install("1.0", "")
    assert project.run().exit != 0
