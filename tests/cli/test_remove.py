"""`remove` deletes a test's rules, and says so if the test is still quarantined."""

from support.commands import assert_shows, rules_in


def test_remove_says_when_the_test_is_still_covered_or_has_no_rule(project):
    project.rules({"test": "t/"}, {"test": "test_upload"})
    done = project.command("remove", "t/test_a.py::test_a", "test_uplaod")
    assert done.returncode == 1
    assert "still covered by a rule for t/" in done.stderr
    assert "did you mean test_upload?" in done.stderr


def test_removing_the_last_rule_keeps_the_policy_below_it(project):
    path = project.write("quarantine.toml", '[[rule]]\ntest = "test_a"\n\n[policy]\nmost_new = 1\n')
    project.command("remove", "test_a")
    assert path.read_text().strip() == "[policy]\nmost_new = 1"


def listed(project):
    return [rule.test.rpartition("::")[2] for rule in rules_in(project)]


def test_passing_tests_lose_their_rules_and_the_others_keep_them(project):
    names = ["fixed", "also_fixed", "expected", "broken", "unrun", "managed", "rerun", "elsewhere"]
    project.tests("".join(f"def test_{n}(): assert {n != 'broken'}\n" for n in names))
    ids = [f"test_it.py::test_{name}" for name in names]
    project.rules(
        {"test": ids[0], "action": "mute", "versions": "pytest>1"},
        {"test": ids[1], "action": "mute", "versions": "pytest>1"},
        {"test": ids[2], "action": "xfail"},
        {"test": ids[3], "action": "mute"},
        {"test": ids[4], "action": "mute"},
        {"test": ids[5], "action": "mute", "managed": True},
        {"test": ids[6], "action": "rerun"},
        {"test": ids[7], "action": "mute", "platforms": "gpu"},
    )
    assert "run pytest first" in project.command("remove", "--passing").stderr
    project.run("-k", "not unrun")
    planned = project.command("remove", "--passing", "--dry-run")
    assert_shows(planned, "Using the run of *", "would remove from quarantine.toml: mute 2 tests*")
    assert len(listed(project)) == len(names)
    done = project.command("remove", "--passing")
    assert_shows(done, "*test_managed: *the bot*", "*test_rerun: *proves nothing*", "kept 2 tests*")
    assert (done.returncode, listed(project)) == (0, [f"test_{name}" for name in names[3:]])


def test_only_the_latest_run_counts_unless_a_record_is_given(project):
    project.tests("def test_a(): pass\ndef test_b(): pass\ndef test_plain(): pass")
    project.rules(
        {"test": "test_it.py::test_a", "action": "mute", "platforms": "cpu,gpu"},
        {"test": "test_it.py::test_b"},
    )
    first = project.run("--quarantine-platform=cpu")
    project.run("-k", "plain")
    assert_shows(project.command("remove", "--passing"), "There is nothing to remove.")
    done = project.command("remove", "--passing", "--record", first.folder)
    assert_shows(done, "narrowed in *test_a*", "*new platforms: gpu")
    project.run("--no-quarantine")
    project.command("remove", "--passing")
    assert listed(project) == ["test_a"]


def test_a_rule_for_several_tests_goes_only_when_all_of_them_have_passed(project):
    project.tests("@pytest.mark.parametrize('n', [1, 2])\ndef test_it(n): pass")
    selectors = ["test_it.py", "test_it.py::test_it", "test_it"]
    project.rules(*({"test": test, "action": "mute", "versions": "pytest>1"} for test in selectors))
    project.run("-k", "1")
    assert_shows(project.command("remove", "--passing"), "kept 3 tests*tests that did not run")
    project.run()
    project.command("remove", "--passing")
    assert listed(project) == []


def test_a_passing_test_s_rule_in_another_list_is_pointed_out(project):
    project.tests("def test_a(): pass")
    project.rules({"test": "test_it.py::test_a", "action": "mute"}, name="other.toml")
    project.run("--quarantine=other.toml")
    assert "a rule in other.toml" in project.command("remove", "--passing").stderr
    assert project.command("remove", "--passing", "--to=other.toml").stderr == ""
    assert rules_in(project, "other.toml") == []


def test_the_rules_of_an_issue_are_removed_however_it_is_written(project):
    issues = ["#412", "412", "https://git.example/acme/shop/issues/412", "#41", "acme/lib#412"]
    project.rules(*({"test": f"test_{n}", "issue": issue} for n, issue in enumerate(issues)))
    assert "acme/lib#412 or acme/shop#412" in project.command("remove", "--issue=#412").stderr
    assert project.command("remove", "--issue=acme/shop#412", "--dry-run").returncode == 0
    assert len(listed(project)) == len(issues)
    project.command("remove", "--issue=acme/shop#412")
    assert listed(project) == ["test_3", "test_4"]
    assert project.command("remove", "--issue=7").returncode == 1


def test_a_folder_keeps_its_rule_while_a_file_in_it_cannot_be_collected(project):
    project.tests("def test_a(): pass", "t/test_a.py")
    project.tests("from os import gone_upstream", "t/test_b.py")
    project.rules({"test": "t/", "action": "mute", "error": "ImportError"})
    project.run("t/test_a.py")
    assert_shows(project.command("remove", "--passing"), "kept 1 test, t/: *did not run")
