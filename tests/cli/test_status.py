"""`status` shows the flaky and broken tests in the history, and each rule's progress."""

import pytest

from pytest_quarantine.history.locations import find_history
from pytest_quarantine.project.status import history_arguments

from support.commands import assert_shows, rules_in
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


def test_every_test_that_made_trunk_red_is_shown(project):
    many = [f"t.py::test_{n:02}" for n in range(20)]
    passing = dict.fromkeys([TEST, "t.py::test_lone", *many], "P")
    runs = Runs(3).add(passing).add({TEST: result("FFF", "KeyError: 'a'")}, 2)
    runs.add(dict.fromkeys(many, "FFF"))
    for _ in range(3):
        runs.add(passing).add({"t.py::test_lone": "FFF"})
    runs.add(passing).add({"t.py::test_pr": "F"}, event="pull_request").ingest(project)
    assert_shows(
        project.command("status"),
        "FLAKY  t.py::test_lone",
        "       3 red builds, *",
        f"RED    {TEST}",
        "       made 2 runs red on linux",
        "       last red   *  c2",
        "       2 x KeyError: 'a'",
        "RED    20 tests",
        "       made 1 run red on linux, including 1 outage",
        "       and 15 more tests",
        "1 flaky, 0 broken, 21 with other red runs, 0 rules; *",
    )
    assert_shows(project.command("status", "--limit=0"), f"       {many[-1]}")
    red = project.command("status", "--json").json["red"]
    assert [(group["tests"], group["runs"]) for group in red] == [([TEST], 2), (many, 1)]
    project.command("report", "-o", "report.html")
    card = (project.path / "report.html").read_text("utf-8").partition("Other red runs")[2]
    assert all(test in card.partition("</section>")[0] for test in (TEST, *many))


def test_a_preexisting_failure_is_failing_and_made_no_run_red(project):
    runs = Runs(1).add("P").add(result("FFF") | {"verdict": "preexisting"})
    runs.ingest(project)
    assert_shows(project.command("status"), f"FAILING  {TEST}")
    assert project.command("report", "-o", "report.html").returncode == 0
    assert '"pb"' in (project.path / "report.html").read_text("utf-8")
    runs.add("P").ingest(project)
    status = project.command("status", "--json").json
    assert (status["flaky"], status["broken"], status["red"]) == ([], [], [])


def test_one_test_is_shown_with_its_platforms_errors_rules_and_advice(project):
    runs = Runs(3).add({TEST: "P", "t.py::test_b": "FP"}, 5).add("FP", 3)
    for name in "ABCD":
        runs.add(result("FP", f"{name}Error: it is wrong"))
    runs.add("P", 2, tags=["macos"]).ingest(project)
    assert_shows(
        project.command("status", "--test", "test_it"),
        f"TEST   {TEST}",
        "       12 runs on linux: 5 passed, 7 passed on a retry",
        "       2 runs on macos: 2 passed",
        "       3 x TimeoutError: no reply in 2 s",
        "           last on * on linux",
        *(f"       1 x {name}Error: it is wrong" for name in "DCBA"),
        "FLAKY  flaky in 7 of 12 runs on linux *",
        "NEXT   Let the bot plan a rule *",
        "       pytest-quarantine sync",
    )
    project.rules({"test": TEST, "action": "rerun", "owner": "@me"}, {"test": "test_b"})
    done = project.command("status", "--test", TEST)
    assert_shows(done, f"RULE   rerun {TEST}", "       owner: @me", "NEXT   It has a rule, *")
    assert "test_b" not in done.stdout
    status = project.command("status", "--test", TEST, "--json").json
    assert [len(status[key]) for key in ("flaky", "broken", "rules", "tests")] == [1, 0, 1, 1]
    assert len(status["tests"][0]["errors"]) == 5


def test_the_exit_code_and_the_advice_concern_only_the_named_test(project):
    tests = [TEST, "t.py::test_b", "t.py::test_c", "t.py::test_fine"]
    runs = Runs(2).add(dict.fromkeys(tests, "P") | {TEST: "FP"}, 3)
    failed = dict(zip(tests, [result("F", rule="mute"), "F", "F", "P"], strict=True))
    runs.add(failed, 5).ingest(project)
    done = {test: project.command("status", "--test", test) for test in tests}
    assert [each.returncode for each in done.values()] == [1, 0, 0, 0]
    assert_shows(done[TEST], "LIKELY REGRESSION failed every *", "NEXT   Fix or revert *")
    assert_shows(
        done["t.py::test_b"],
        "NEXT   1 other test failed with it. *",
        "       pytest-quarantine bisect t.py::test_b",
        "       pytest-quarantine add t.py::test_b --action=mute *",
    )
    assert_shows(done["t.py::test_fine"], "NEXT   Nothing. *")
    typo = project.command("status", "--test", "t.py::test_fin")
    assert typo.returncode != 0
    assert "did you mean t.py::test_fine?" in typo.stderr


def test_one_pasted_command_mutes_a_breakage_of_many_tests_and_nothing_else(project):
    def install(version, total):
        for name in ("upstream", "bystander"):
            project.write(f"{name}-0.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
        code = "def old(): pass\n" if version == "1.0" else ""
        project.write("upstream.py", f"{code}def total(): return {total}\n")

    project.tests("""
        import upstream
        @pytest.mark.parametrize("n", range(9))
        def test_old(n): upstream.old()
        def test_total(): assert upstream.total() == 6
        def test_fine(): pass
    """)
    for version, total in (("1.0", "6"), ("2.0", "0")):
        install(version, total)
        project.command("ingest", project.run(env=ON_MAIN_BRANCH).folder, "--history", "my h.db")
    done = project.command("status", "--history", "my h.db")
    assert_shows(done, "FAILING  10 tests", "       9 x AttributeError: *", "       1 x Assert*")
    (command,) = [line for line in done.stdout.splitlines() if "pytest-quarantine add" in line]
    assert project.shell(command.strip()).returncode == 0
    rules = rules_in(project)
    assert (len(rules), {rule.versions for rule in rules}) == (10, {("upstream>=2.0",)})
    assert project.run().counts == {"passed": 1, "muted": 10}
    install("2.0", "2 + 3")
    assert project.run().counts == {"passed": 1, "muted": 9, "failed": 1}
    assert_shows(
        project.command("status", "--history", "my h.db"),
        "RULE   mute 9 tests",
        "       0 ready for release; furthest from it is test_it.py::test_old*",
        "0 flaky, 0 broken, 10 failing, 2 rules; *",
    )
    gone = project.command("add", "--broken", "0123abcd", "--history", "my h.db")
    assert (gone.returncode != 0, "no group of failing tests" in gone.stderr) == (True, True)


def test_a_long_command_is_printed_whole_and_says_what_it_leaves_out(project):
    tests = [f"t.py::test_{n}[{'x' * 400}]" for n in range(8)]
    failed = dict.fromkeys(tests, "F") | {TEST: result("F", kind="final")}
    Runs(1).add(dict.fromkeys(failed, "P")).add(failed).ingest(project)
    (broken,) = project.command("status", "--json").json["broken"]
    assert tests[-1] in broken["commands"][0]
    shown = project.command("status").stdout
    assert f"{broken['commands'][0]}\n       the command leaves out 1 test whose" in shown


def test_a_test_that_an_upgrade_mended_is_not_flaky_and_its_mute_can_go(project):
    project.rules({"test": TEST, "action": "mute", "versions": ["np==2"]})
    runs = Runs(2).add("P", 5, packages={"np": "1"})
    runs.add(result("F", rule="mute"), 3, packages={"np": "2"})
    runs.add("P", packages={"np": "3"}).ingest(project)
    status = project.command("status", "--test", TEST, "--json").json
    assert (status["flaky"], status["broken"]) == ([], [])
    assert project.shell(status["tests"][0]["commands"][0]).returncode == 0
    assert rules_in(project) == []


def test_no_command_shows_the_password_of_a_history(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTEST_QUARANTINE_HISTORY", "from-variable.db")

    def arguments_for(option):
        return history_arguments(find_history(option, None, tmp_path))

    assert arguments_for("postgresql://bot:s3cret@db/history") == []
    assert arguments_for("postgresql://db/history?password=s3cret") == []
    assert arguments_for("git:https://s3cret@forge/shop.git") == []
    assert arguments_for("from-variable.db") == []
    assert arguments_for("postgresql://db/history") == ["--history=postgresql://db/history"]


def test_status_shows_each_error_of_one_run(project):
    project.tests("ERRORS = [KeyError, OSError]\ndef test_a():\n    if ERRORS: raise ERRORS.pop()")
    run = project.run("--quarantine-reruns=2")
    assert project.command("ingest", run.folder / "junit.xml", "--branch=main").returncode == 0
    assert_shows(project.command("status"), "*1 x OSError", "*1 x KeyError")
