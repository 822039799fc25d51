"""`list` shows each rule and whether it applies on this machine."""


def test_list_says_which_rules_are_in_force(project):
    project.rules(
        {"test": "test_a", "reason": "x\n::error::y"}, {"test": "test_b", "platforms": ["gpu"]}
    )
    done = project.command("list")
    assert "skip  test_a" in done.stdout
    assert "not here: it is for gpu" in done.stdout
    assert "\n::" not in done.stdout
    listed = project.command("list", "--json", "--", "--quarantine-platform=gpu").json["rules"]
    assert [rule["applies"] for rule in listed] == [True, True]
