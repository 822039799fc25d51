"""From the top of a monorepo, `add`, `remove` and `expect` edit what each package's run reads."""

import json

import pytest

from support.commands import rules_in

TEST = "tests/test_it.py::test_a"


@pytest.fixture
def monorepo(project):
    """Two packages have a test of the same id, which fails in both."""
    (project.path / "pytest.ini").unlink()
    project.write(".git/HEAD")
    for package in ("api", "web"):
        project.write(f"{package}/pytest.ini", "[pytest]")
        project.tests("def test_a(): raise KeyError('k')", f"{package}/tests/test_it.py")
    return project


def selectors_in(project, name):
    return [rule.test for rule in rules_in(project, name)]


def test_each_record_s_rules_go_to_the_list_that_its_package_reads(monorepo):
    monorepo.write("quarantine.toml")
    monorepo.write("web/quarantine.toml")
    for package in ("api", "web"):
        monorepo.run(package, "--quarantine-record=records", bare=True)
    refused = monorepo.command("add", "--record=records", "--to=quarantine.toml")
    assert "rootdir web, whose runs do not read quarantine.toml" in refused.stderr
    assert "different rootdirs" in monorepo.command("expect", "api/known", "records").stderr
    assert monorepo.command("add", "--record=records", "--action=mute").returncode == 0
    assert selectors_in(monorepo, "quarantine.toml") == [f"api/{TEST}"]
    assert selectors_in(monorepo, "web/quarantine.toml") == [TEST]
    assert [monorepo.run(package).exit for package in ("api", "web")] == [0, 0]


def test_a_record_without_a_rootdir_is_placed_by_its_files_or_refused(monorepo):
    lines = monorepo.run("api").record
    del lines[0]["rootdir"]
    monorepo.write("old.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    assert "exist in api and web" in monorepo.command("add", "--record=old.jsonl").stderr
    (monorepo.path / "web/tests/test_it.py").unlink()
    assert monorepo.command("add", "--record=old.jsonl").returncode == 0
    assert selectors_in(monorepo, "api/quarantine.toml") == [TEST]


def test_a_typed_test_is_added_to_and_removed_from_the_list_that_its_package_reads(monorepo):
    monorepo.write("web/quarantine.toml")
    assert f"write api/{TEST} or web/{TEST}" in monorepo.command("add", TEST).stderr
    assert monorepo.command("add", f"api/{TEST}", f"web/{TEST}").returncode == 0
    assert selectors_in(monorepo, "quarantine.toml") == [f"api/{TEST}"]
    assert selectors_in(monorepo, "web/quarantine.toml") == [TEST]
    assert monorepo.command("remove", f"api/{TEST}", f"web/{TEST}").returncode == 0
    assert rules_in(monorepo) == rules_in(monorepo, "web/quarantine.toml") == []


def test_expect_writes_only_to_a_directory_that_can_be_the_package_s(monorepo):
    records = monorepo.run("api").folder
    assert "is in another package" in monorepo.command("expect", "web/known", records).stderr
    assert not (monorepo.path / "web/known").exists()
    assert "settings do not name known" in monorepo.command("expect", "known", records).stderr
    monorepo.write("api/pytest.ini", "[pytest]\nquarantine_expected_failures = ../known")
    assert monorepo.command("expect", "known", records).stderr == ""
    assert monorepo.run("api").exit == 0


def test_a_shared_list_gets_no_rule_that_would_cover_another_package_s_test(monorepo):
    monorepo.write("shared.toml")
    monorepo.write("known/.keep")
    for package in ("api", "web"):
        sources = "quarantine_sources = ../shared.toml\nquarantine_expected_failures = ../known"
        monorepo.write(f"{package}/pytest.ini", f"[pytest]\n{sources}")
    monorepo.run("api", "--quarantine-record=records", bare=True)
    add = ("add", "--record=records", "--to=shared.toml")
    for command in (
        add,
        ("add", f"api/{TEST}", "--to=shared.toml"),
        ("expect", "known", "records"),
    ):
        done = monorepo.command(*command)
        assert (done.returncode, "web also reads" in done.stderr) == (1, True)
    monorepo.tests("def test_another(): pass", "web/tests/test_it.py")
    assert monorepo.command(*add).returncode == 0
    assert selectors_in(monorepo, "shared.toml") == [TEST]
