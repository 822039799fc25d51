import pytest

from pytest_quarantine.project.owners import Owners

from support.history import SIGNATURE, TEST, Runs, result

MAIN = {"GITLAB_CI": "1", "CI_COMMIT_REF_NAME": "main"}


def shows(done, *patterns):
    pytest.LineMatcher(done.stdout.splitlines()).fnmatch_lines(patterns)


def test_status_puts_the_costliest_first_and_shows_progress(project):
    project.rules({"test": TEST, "action": "rerun", "managed": True}, {"test": "test_gone"})
    runs = Runs(3).add({TEST: "FP", "t.py::test_slow": "FFP", "t.py::test_once": "P"}, 4)
    runs.add({TEST: "P", "t.py::test_slow": "P", "t.py::test_once": "P"}, 45)
    runs.add({"t.py::test_once": "FP"}).add("FP", event="pull_request").ingest(project)
    done = project.command("status")
    assert (done.returncode, done.stderr) == (0, "")
    shows(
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
        "       no recorded run has such a test (quarantine.toml, rule 2)",
        "2 flaky and 1 seen to flake, 0 broken, 2 rules; 20 s lost to retries",
    )
    shows(project.command("status", "--limit=1"), "and 2 more (--limit 0 shows them)")


def test_status_warns_when_no_run_had_retries(project):
    Runs(1).add("P", 3, reruns=0).ingest(project)
    assert "no run had retries" in project.command("status").stderr


def test_a_history_that_is_no_longer_fed_draws_a_warning(project):
    Runs(9).add("FP").ingest(project)
    assert "the newest run of trunk is 9.0 days old" in project.command("sync").stderr


def test_status_exits_1_on_a_likely_regression_alone(project):
    runs = Runs(2).add({TEST: "FP", "t.py::test_b": "P"}, 3).add({"t.py::test_b": "FFF"}, 5)
    runs.ingest(project)
    assert project.command("status").returncode == 0
    runs.add(result("F", rule="mute"), 5).ingest(project)
    for command in ("status", "sync"):
        done = project.command(command)
        assert done.returncode == 1
        shows(done, f"LIKELY REGRESSION  {TEST}", "*first bad * c8", "BROKEN  t.py::test_b")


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
        project.command("ingest", project.run(env=MAIN).folder)
    (broken,) = project.command("status", "--json").json["broken"]
    assert broken["changed"] == [{"package": "upstream", "before": "1.0", "after": "2.0.dev1"}]
    assert project.shell(broken["commands"][0]).returncode == 0
    assert project.run().counts == {"passed": 1, "muted": 1}
    install("1.0", "")
    assert project.run().exit != 0


def test_sync_keeps_a_toml_file_and_what_people_wrote_in_it(project):
    theirs = '# ours\nversion = 1\n\n[[rule]]\ntest = "test_other"  # why\n'
    policy = "\n# quick\n[policy]\nmin_flakes = 2\n"
    path = project.write("quarantine.toml", theirs + policy)
    project.write("tests/test_a.py", '# Owner(s): ["module: nn", "@me"]\n')
    runs = Runs(30).add("FP", 2)
    runs.ingest(project)
    shows(project.command("sync"), "open    quarantine.toml", "*flaky in 2 of 2*", "*--apply*")
    assert path.read_text() == theirs + policy
    project.command("sync", "--apply", "--action=mute")
    added = project.command("list", "--json").json["rules"][1]
    wanted = {"action": "mute", "error": SIGNATURE, "owner": "module: nn, @me", "managed": True}
    assert wanted.items() <= added.items()
    shows(project.command("sync", "--apply"), "Nothing to do in quarantine.toml.")
    runs.add("P", 150, 3).ingest(project)
    shows(project.command("sync", "--apply"), "release quarantine.toml, rule 2", "*150 of 150*")
    assert path.read_text().rstrip() == (theirs + policy).rstrip()
    project.command("export", "-o", path)
    project.command("remove", "test_other")
    assert "min_flakes = 2" in path.read_text()


def test_removing_the_last_rule_keeps_the_policy_below_it(project):
    path = project.write("quarantine.toml", '[[rule]]\ntest = "test_a"\n\n[policy]\nmost_new = 1\n')
    project.command("remove", "test_a")
    assert path.read_text().strip() == "[policy]\nmost_new = 1"


def test_sync_writes_paths_from_a_list_above_the_rootdir(project):
    project.write(".git/HEAD")
    project.write("sub/pytest.ini", "[pytest]")
    path = project.write("quarantine.toml", "version = 1\n")
    project.command("ingest", Runs(1).add("FP", 3).save(project.path / "r"), cwd="sub")
    for _ in range(2):
        project.command("sync", "--apply", cwd="sub")
        assert path.read_text().count(f'test = "sub/{TEST}"') == 1


def test_a_misspelt_policy_is_an_error_everywhere(project):
    project.write("quarantine.toml", "[policy]\nrelease_day = 1\n")
    message = 'quarantine.toml: [policy]: unknown key "release_day"; did you mean "release_days"?'
    assert (message in project.command("sync").stderr, project.run().exit) == (True, 4)


def test_sync_with_no_history_does_nothing_and_says_why(project):
    project.rules({"test": TEST, "managed": True})
    done = project.command("sync", "--apply")
    assert (done.returncode, "has no run of trunk" in done.stderr) == (0, True)
    assert not (project.path / ".quarantine").exists()


@pytest.mark.parametrize(
    ("lines", "owner"),
    [
        ("* @all\n/tests/ @a @b # why", "@a, @b"),
        ("/tests/ @a\n*.js @b", "@a"),
        ("tests/* @a", None),
        ("api/ @a", "@a"),
        ("/api/ @a", None),
        ("tests/**/test_?.py @a", "@a"),
        ("* @all\n/tests/api", None),
        (
            "\ufeff[Back] @back\r\ntests/\r\n^[QA][2]\r\n*.py qa@example.invalid",
            "@back, qa@example.invalid",
        ),
        ("tests/.*\\\\.py @gitea", "@gitea"),
    ],
)
def test_codeowners(tmp_path, lines, owner):
    (tmp_path / "CODEOWNERS").write_bytes(lines.encode())
    assert Owners(tmp_path).of("tests/api/test_a.py::test_b") == owner


def test_no_file_outside_the_repository_is_read_for_an_owner(tmp_path):
    (tmp_path / "other.py").write_text("# Owner(s): @else")
    (tmp_path / "repo").mkdir()
    assert Owners(tmp_path / "repo").of("../other.py::test_b") is None
