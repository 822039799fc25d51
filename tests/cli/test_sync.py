"""`sync` keeps a TOML file up to date; tests/bot covers its work on trackers."""

import datetime

from support.commands import assert_shows
from support.history import SIGNATURE, TEST, Runs


def test_sync_keeps_a_toml_file_and_what_people_wrote_in_it(project):
    theirs = '# ours\nversion = 1\n\n[[rule]]\ntest = "test_other"  # why\n'
    policy = "\n# quick\n[policy]\nmin_flakes = 2\n"
    path = project.write("quarantine.toml", theirs + policy)
    project.write("tests/test_a.py", '# Owner(s): ["module: nn", "@me"]\n')
    runs = Runs(30).add("FP", 2)
    runs.ingest(project)
    assert_shows(
        project.command("sync"), "open    quarantine.toml", "*flaky in 2 of 2*", "*--apply*"
    )
    assert path.read_text() == theirs + policy
    project.command("sync", "--apply", "--action=mute")
    added = project.command("list", "--json").json["rules"][1]
    wanted = {"action": "mute", "error": SIGNATURE, "owner": "module: nn, @me", "managed": True}
    assert wanted.items() <= added.items()
    assert_shows(project.command("sync", "--apply"), "Nothing to do in quarantine.toml.")
    runs.add("P", 150, 3).ingest(project)
    assert_shows(
        project.command("sync", "--apply"), "release quarantine.toml, rule 2", "*150 of 150*"
    )
    assert path.read_text().rstrip() == (theirs + policy).rstrip()
    project.command("export", "-o", path)
    project.command("remove", "test_other")
    assert "min_flakes = 2" in path.read_text()


def test_sync_writes_paths_from_a_list_above_the_rootdir(project):
    project.write(".git/HEAD")
    project.write("sub/pytest.ini", "[pytest]")
    path = project.write("quarantine.toml", "version = 1\n")
    project.command("ingest", Runs(1).add("FP", 3).save(project.path / "r"), cwd="sub")
    for _ in range(2):
        project.command("sync", "--apply", cwd="sub")
        assert path.read_text().count(f'test = "sub/{TEST}"') == 1


def test_a_misspelt_policy_key_stops_both_sync_and_pytest(project):
    project.write("quarantine.toml", "[policy]\nrelease_day = 1\n")
    message = 'quarantine.toml: [policy]: unknown key "release_day"; did you mean "release_days"?'
    assert (message in project.command("sync").stderr, project.run().exit) == (True, 4)


def test_sync_with_no_history_does_nothing_and_says_why(project):
    project.rules({"test": TEST, "managed": True})
    done = project.command("sync", "--apply")
    assert (done.returncode, "has no run of trunk" in done.stderr) == (0, True)
    assert not (project.path / ".quarantine").exists()


def test_sync_warns_when_the_history_has_no_recent_run(project):
    Runs(9).add("FP").ingest(project)
    assert "the newest run of trunk is 9.0 days old" in project.command("sync").stderr


def test_a_file_gets_a_warning_in_place_of_a_notice_and_no_issues_for_broken_tests(project):
    soon = datetime.date.today() + datetime.timedelta(3)
    project.write(
        "quarantine.toml", f'[[rule]]\ntests = ["a", "b"]\nexpires = {soon}\nowner = "@a"'
    )
    warning = f"quarantine.toml, rule 1: the rule expires after {soon}; its owner is @a"
    assert project.command("sync", "--json").json["warnings"][1:] == [warning]
    refused = project.command("sync", "--report-broken")
    assert (refused.returncode, "the target must be a tracker" in refused.stderr) == (2, True)
