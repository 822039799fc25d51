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


def test_a_group_is_one_thing_for_people_and_one_entry_for_each_test_in_json(project):
    project.write("quarantine.toml", '[[rule]]\nerror = "KeyError"\ntests = ["test_a", "test_b"]')
    assert project.command("list").stdout.splitlines()[:-1] == [
        "skip  2 tests",
        "      error: KeyError",
        "      from quarantine.toml, rule 1",
        "      - test_a",
        "      - test_b",
    ]
    listed = project.command("list", "--json").json["rules"]
    assert [(rule["test"], rule["source"]) for rule in listed] == [
        ("test_a", "quarantine.toml, rule 1"),
        ("test_b", "quarantine.toml, rule 1"),
    ]
