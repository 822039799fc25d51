"""`remove` deletes a test's rules, and says so if the test is still quarantined."""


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
