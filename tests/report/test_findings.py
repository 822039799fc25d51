"""The report's figures and commands are true of its runs, and are those that `status` gives."""

import shutil
import subprocess

import pytest

from support import program
from support.commands import rules_in
from support.history import TEST, Runs, result

MAC = {"tags": ["macos", "py3.12"]}


def cells(page):
    """Return the text of each row's state, flake rate and time lost, by its test."""
    rows = (row.locator("td").all_inner_texts() for row in page.locator("#rows tr").all())
    return {row[1].split("\n")[0]: [" ".join(row[0].split()), *row[3:5]] for row in rows}


def commands(part):
    return part.locator(".command code").all_text_contents()


def test_a_chosen_platform_has_its_own_figures_and_a_test_counts_once(project, visit):
    five = [f"t.py::test_{n}" for n in range(5)]
    passing, runs = dict.fromkeys([TEST, *five], "P"), Runs(3)
    runs.add(passing, 4).add(passing | {TEST: "FP"}, 4, **MAC).add(passing, **MAC)
    runs.add(passing | dict.fromkeys(five, "FF"), 5)
    runs.add(passing | dict.fromkeys(five[:4], "FF"), **MAC).add({TEST: "P"}, 4, **MAC)
    runs.add({TEST: "FP"}).ingest(project)
    page = visit()
    cards = page.locator(".groups:visible")
    assert cards.locator("h3").all_inner_texts() == ["Broken tests 5", "New flakes 1"]
    assert "5 runs on linux py3.12" in cards.inner_text()
    assert "last run on macos py3.12" in cards.inner_text()
    assert cells(page)[TEST] == ["Flaky", "25%", "7.5 s"]
    assert cells(page)[five[4]] == ["Broken on linux", "", "7.5 s"]
    totals = project.command("status").stdout.splitlines()[-1]
    assert page.locator(".totals:visible").inner_text().startswith(f"{totals}.")
    assert totals.endswith("5 broken, 0 rules; 51 s lost to retries")

    page.select_option("#page-platform", "macos")
    assert cards.locator("h3").all_inner_texts() == ["Failed tests 4", "New flakes 1"]
    assert cells(page) == {TEST: ["Flaky", "40%", "6.0 s"]} | {
        test: ["Failed", "", "1.5 s"] for test in five[:4]
    }
    assert "12 s since" in page.locator("figure:visible").last.inner_text()
    cards.get_by_role("link", name=TEST).click()
    assert "4 of 10 runs on macos" in page.get_by_role("dialog").inner_text()
    assert "linux" not in page.get_by_role("dialog").inner_text()


def test_a_test_is_healthy_only_if_it_passes_wherever_it_runs(project, visit):
    xfailed = result("P") | {"verdict": "xfailed", "attempts": []}
    on_mac = {"t.py::old": "F", "t.py::never": "S", "t.py::linux_only": "S", "t.py::known": xfailed}
    on_linux = dict.fromkeys(on_mac, "P") | {"t.py::never": "S", "t.py::mended": "P"}
    runs = Runs(20).add(on_mac, **MAC).add({"t.py::mended": "F"}, hours=24 * 19).add(on_linux)
    runs.ingest(project)
    assert {test: row[0] for test, row in cells(visit(fragment="#state=all")).items()} == {
        "t.py::old": "Failed on macos",
        "t.py::mended": "Made a run red",
        "t.py::never": "Skipped",
        "t.py::known": "Expected failure on macos",
        "t.py::linux_only": "Healthy on linux",
    }


def test_a_test_s_details_have_the_cause_and_the_commands_of_status(project, visit):
    runs = Runs(2).add("P", packages={"np": "1"}).add("FF", 5, packages={"np": "2"})
    runs.ingest(project)
    (status,) = project.command("status", "--test", TEST, "--json").json["tests"]
    assert [command.split()[1] for command in status["commands"]] == ["bisect", "add"]
    page = visit(fragment=f"#test={TEST}")
    assert "np 1 -> 2" in page.get_by_role("dialog").inner_text()
    assert commands(page.get_by_role("dialog"))[:2] == status["commands"]
    assert commands(page.locator(".groups")) == status["commands"]


def test_one_old_run_claims_no_rate_no_start_and_no_release_date(project, visit):
    project.rules({"test": TEST, "action": "mute"})
    results = {TEST: result("F", rule="mute"), "t.py::b": "FP", "t.py::c": "F", "t.py::d": "P"}
    page = visit(Runs(30).add(results).save(project.path / "records"), fragment="#state=all")
    assert (cells(page)["t.py::b"][1], cells(page)["t.py::d"][0]) == ("1 of 1", "Passed")
    text = page.locator("body").inner_text()
    assert "30.0 days after the run began" in text
    for test in results:
        page.evaluate(f"location.hash = 'test={test}'")
        text += page.get_by_role("dialog").filter(has_text=test).inner_text()
    claims = ("%", "first bad", "likely", " now", "bisect", "sync")
    assert [claim for claim in claims if claim in text] == []


def test_a_preexisting_failure_is_told_apart_from_one_that_made_the_run_red(project, visit):
    results = {TEST: result("F") | {"verdict": "preexisting"}, "t.py::b": "F"}
    page = visit(Runs(1).add(results, end={"exit": 1}).save(project.path / "records"))
    titles = page.locator(".groups h3").all_inner_texts()
    assert titles == ["Failed tests 1", "Preexisting failures 1"]
    assert [row[0] for row in cells(page).values()] == ["Failed", "Preexisting"]


def test_every_test_of_a_long_card_or_entry_can_be_reached(project, visit):
    failed, flaky = ([f"t.py::{name}_{n}" for n in range(40)] for name in ("bad", "flaky"))
    runs = Runs(1).add(dict.fromkeys(failed, "F") | dict.fromkeys(flaky, "FP"))
    page = visit(runs.save(project.path / "records"))
    for card, tests in (("failing", failed), ("flaky", flaky)):
        page.locator(f".card.{card}").get_by_role("link", name="Show all 40 tests").click()
        assert sorted(cells(page)) == sorted(tests)
    page.get_by_role("button", name="Show the other tests").click()
    assert page.locator("#found").inner_text() == "80 of 80 tests"


def test_a_grouped_rule_is_one_entry_whose_commands_work(project, visit):
    ready, waiting, expired = ([f"t.py::{name}_{n}" for n in (1, 2)] for name in "abc")
    project.ini("quarantine_sources = lists/old.toml")
    project.rules({"tests": ready + waiting, "action": "rerun"})
    old = {"tests": expired, "action": "mute", "error": "Timeout", "expires": "2020-01-01"}
    project.rules(old | {"platforms": ["linux"]}, name="lists/old.toml")
    runs = Runs(40).add(dict.fromkeys(ready + waiting, "P"), 160, hours=5.9)
    runs.add(dict.fromkeys(waiting + expired, "FP")).ingest(project)
    page = visit(fragment=f"#test={ready[0]}")
    assert "This rule lists 4 tests: 2 ready for release" in page.get_by_role("dialog").inner_text()
    page.get_by_role("link", name="Show them in the table").click()
    assert sorted(cells(page)) == ready + waiting
    assert page.locator(".card.ready li, .card.expired li").count() == 2
    assert all(commands(entry) for entry in page.locator(".groups li").all())

    (release,), (remove, renew) = (commands(page.locator(each)) for each in (".ready", ".expired"))
    assert [project.shell(command).returncode for command in (release, renew)] == [0, 0]
    assert [rule.test for rule in rules_in(project)] == waiting
    renewed = rules_in(project, "lists/old.toml")
    assert sorted(rule.test for rule in renewed if rule.expires.year > 2020) == expired
    assert len(renewed) == 2
    assert project.shell(remove).returncode == 0
    assert rules_in(project, "lists/old.toml") == []


@pytest.mark.parametrize("has_record", [False, True])
def test_the_commands_for_a_run_without_a_history_work(project, visit, has_record):
    project.tests("""
        def test_a(): raise KeyError
        def test_b(): raise OSError
    """)
    run = project.run()
    mute, reproduce = commands(visit(*[run.folder][:has_record]).locator(".groups"))
    assert project.shell(mute).returncode == 0
    assert "KeyError" in project.shell(reproduce).stdout
    assert project.run().counts == {"muted": 2}


def test_a_history_in_git_keeps_how_runs_ended_and_is_found_from_a_subfolder(project, tmp_path):
    git = program("git")
    subprocess.run([git, "init", "-q", "--bare", tmp_path / "remote"], check=True)
    for words in (["init", "-q"], ["remote", "add", "origin", tmp_path / "remote"]):
        subprocess.run([git, *words], cwd=project.path, check=True)
    project.write("tests/deep/test_x.py")
    Runs(1).add({"t.py::never": "S"}, end={"exit": 2, "stopped": "Ctrl-C"}).ingest(project)
    for _ in ("the default file", "the remote"):
        assert project.command("report", cwd="tests/deep").returncode == 0
        page = (project.path / "tests/deep/quarantine-report.html").read_text("utf-8")
        assert ("Ctrl-C" in page, '"state":"skipped"' in page) == (True, True)
        project.ini("quarantine_history = git:origin")
        assert project.command("ingest", ".quarantine/history.db").returncode == 0
        # Without its copy, the next command must read the runs from the remote.
        shutil.rmtree(project.path / ".git/quarantine")
