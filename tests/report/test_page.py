"""The report shows the right tests, and its controls work, in a real browser."""

import re
import shutil
import subprocess
import sys

import pytest

from support import ROOT
from support.history import ERROR, TEST, Runs, result

ODD_ID = "t.py::test_odd[a+b &c=%41#é /]"
HOSTILE = "</script><img src=x onerror=\"document.title='hacked'\"><!--<script>'\"&amp;"


@pytest.fixture
def shop(project):
    """A history of three tests: a flaky one with a rule, one without, and a healthy one."""
    project.write("CODEOWNERS", "t.py @tea\ntests/ @rest\n")
    project.rules({"test": TEST, "action": "rerun", "issue": "https://forge.test/issues/4"})
    runs = Runs(5).add({TEST: result("FP", "KeyError: 'a'"), ODD_ID: "P", "t.py::test_fine": "P"})
    runs.add({TEST: "FP", ODD_ID: "P", "t.py::test_fine": "P"}, 3, 24, ci_url="https://ci.test/1")
    runs.add({ODD_ID: result("FFP", "OSError: disk")}, tags=["macos"]).ingest(project)


def ids_in_table(page):
    return page.locator("#rows a.id").all_inner_texts()


def test_the_table_can_be_searched_filtered_and_sorted(shop, visit):
    page = visit()
    assert sorted(ids_in_table(page)) == [ODD_ID, TEST]
    for query, found in (
        ("oserror DISK", [ODD_ID]),
        ("issues/4", [TEST]),
        ("fine", ["t.py::test_fine"]),
    ):
        page.get_by_label("Search").fill(query)
        assert ids_in_table(page) == found
    page.get_by_label("Search").fill("nothing like it")
    assert "None of 3 tests matches" in page.locator("#found").inner_text()
    page.get_by_label("Search").fill("")
    for name, choice, found in (
        ("platform", "macos", [ODD_ID]),
        ("owner", "@rest", [TEST]),
        ("state", "ruled", [TEST]),
    ):
        page.select_option(f"#{name}", choice)
        assert ids_in_table(page) == found
        page.select_option(f"#{name}", index=0)
    for order in ([TEST, ODD_ID], [ODD_ID, TEST]):
        page.get_by_role("button", name="Time lost").click()
        assert ids_in_table(page) == order


def test_a_test_opens_by_its_link_and_its_command_is_copied(shop, visit):
    page = visit(fragment=f"#test={TEST}")
    dialog = page.get_by_role("dialog")
    assert dialog.locator(".error").all_inner_texts() == [ERROR, "KeyError: 'a'"]
    assert dialog.locator("pre").first.inner_text() == f"E   {ERROR}"
    assert dialog.get_by_role("img").get_attribute("aria-label") == "4 flaky"
    assert dialog.get_by_role("link", name="forge.test").get_attribute("href").endswith("/issues/4")
    assert "0 of 150 passes on linux" in dialog.inner_text()
    dialog.get_by_role("button", name="Copy").last.click()
    dialog.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "python -m pytest it"


@pytest.mark.parametrize("place", ["#rows", ".groups"])
def test_a_test_with_an_odd_id_opens_and_closes_by_keyboard(shop, visit, place):
    page = visit()
    link = page.locator(f"{place}:visible").get_by_role("link", name=ODD_ID)
    link.focus()
    for _ in range(2):
        page.keyboard.press("Enter")
        page.get_by_role("dialog").get_by_text("OSError: disk", exact=True).wait_for()
        assert page.locator("dialog .strip").count() == 2
        page.keyboard.press("Escape")
        page.wait_for_function("location.hash === ''")
        assert link.evaluate("link => link === document.activeElement")


def test_hostile_text_stays_text_and_a_phone_does_not_scroll_sideways(project, visit):
    test = f"t.py::test_a[{HOSTILE}{'x' * 200}]"
    fields = dict.fromkeys(("reason", "owner"), HOSTILE)
    project.rules({"test": test, "issue": "javascript:alert(1)", "expires": "2020-01-01", **fields})
    failed = result("FP", f"Error: {HOSTILE}", traceback=HOSTILE) | {"repro": HOSTILE}
    facts = {"ci_url": "javascript:alert(1)//https://x", "commit": HOSTILE}
    page = visit(Runs(9).add({test: failed}, 4, 24, **facts).save(project.path / "records"))
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#rows a.id").click()
    page.get_by_role("dialog").wait_for()
    assert page.get_by_role("dialog").inner_text().count(HOSTILE) == 8
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.locator("a:not([href^='#'])").count() == 0
    commands = page.locator(".command code:visible")
    assert commands.count() > 3
    is_whole = "c => c.scrollWidth <= c.clientWidth && c.getBoundingClientRect().right <= 360"
    assert commands.evaluate_all(f"all => all.every({is_whole})")


def test_without_a_history_the_last_bad_run_is_shown(project, visit):
    project.rules({"test": "test_muted", "action": "mute"}, {"test": "test_skipped"})
    project.tests("""
        def test_flaky(): assert count() > 1
        def test_muted(): raise OSError("down")
        def test_skipped(): pass
        def test_failed(): assert False
    """)
    project.write("test_bad.py", "import nowhere")
    project.run("--quarantine-reruns=1", "--continue-on-collection-errors")
    page = visit()
    states = page.locator("#rows .state").all_inner_texts()
    assert states == ["Failed", "Failed", "Flaky", "Muted", "Skipped"]
    page.locator("#rows").get_by_role("link", name="test_muted").click()
    command = page.get_by_role("dialog").locator(".error-section .command code").inner_text()
    assert "OSError: down" in project.shell(command).stdout


def test_an_outage_in_the_history_is_named(project, visit):
    Runs(1).add({f"t.py::test_{n}": "FP" for n in range(20)}).ingest(project)
    assert "20 of 20 tests failed an attempt" in visit().locator(".groups").inner_text()


def test_a_report_without_runs_says_how_to_record_some(visit):
    assert "--quarantine-record=records" in visit().locator("main").inner_text()


def test_twenty_thousand_tests_fit_in_five_megabytes(project, visit):
    tests = [
        f"tests/area_{n // 400}/test_m{n // 20}.py::TestThing::test_case_{n}" for n in range(20_000)
    ]
    results = dict.fromkeys(tests, "P")
    for test in tests[::20]:
        long = f"{test}: <frame> é\n" * 200
        results[test] = result("FP", f"OSError: {long}", traceback=long)
    page = visit(Runs(3).add(results, 2).save(project.path / "records"))
    assert (project.path / "out/report.html").stat().st_size < 5_000_000
    assert page.locator("#found").inner_text() == "1,000 of 20,000 tests"
    page.get_by_role("button", name="Show more").click()
    assert len(ids_in_table(page)) == 200
    page.get_by_label("Search").fill("case_19999")
    assert ids_in_table(page) == [tests[-1]]


def test_the_example_shows_its_cards_and_three_charts(project, visit):
    example = shutil.copytree(ROOT / "examples/report", project.path / "example")
    subprocess.run([sys.executable, example / "run.py"], check=True)
    page = visit(path=project.path / "report.html")
    titles = [
        re.sub(r" \d+$", "", title)
        for title in page.locator(".groups h3:visible").all_inner_texts()
    ]
    assert titles == [
        "Likely regressions",
        "Broken tests",
        "Red or incomplete runs",
        "New flakes",
        "Flakes that made runs red",
        "Expired rules",
        "Ready for release",
    ]
    assert "ranking 1.8.2 -> 2.0.0" in page.locator(".groups .broken:visible").inner_text()
    assert page.locator("figure:visible").count() == 3


def test_a_damaged_record_is_named_on_the_page_and_no_input_is_overwritten(project):
    folder = Runs(1).add("FP").save(project.path / "records")
    (folder / "bad.jsonl").write_text("x")
    assert project.command("report", folder, "-o", "r.html").returncode == 1
    assert "bad.jsonl: it is not a run record" in (project.path / "r.html").read_text("utf-8")
    assert project.command("report", "-o", folder / "run-0000.jsonl").returncode == 2


def controls(page):
    return [page.input_value(f"#{name}") for name in ("search", "state", "platform", "owner")]


def test_a_view_can_be_shared_and_back_undoes_it_step_by_step(project, shop, visit):
    page = visit()
    page.select_option("#platform", "linux")
    page.select_option("#state", "all")
    page.get_by_label("Search").press_sequentially("t.py")
    page.get_by_role("button", name="Test", exact=True).dblclick()
    chosen = (["t.py", "all", "linux", ""], [ODD_ID, "t.py::test_fine"])
    assert (controls(page), ids_in_table(page)) == chosen
    shared = visit(path=project.path / "out/report.html", fragment="#" + page.url.partition("#")[2])
    assert (controls(shared), ids_in_table(shared)) == chosen
    # We leave the page and return, since a browser then fills in the controls by itself.
    page.goto("about:blank")
    page.go_back()
    assert (controls(page), ids_in_table(page)) == chosen
    for _ in range(3):
        page.go_back()
    assert (controls(page), len(ids_in_table(page))) == (["", "all", "linux", ""], 3)
    page.go_back()
    assert (controls(page), ids_in_table(page)) == (["", "notable", "linux", ""], [TEST])
    page.goto(page.url.partition("#")[0] + "#platform=gone&sort=constructor&state=%")
    assert (controls(page), len(ids_in_table(page))) == (["", "notable", "", ""], 2)


def test_back_and_close_both_undo_the_opening_of_a_test(shop, visit):
    page = visit(fragment=f"#owner=@rest&test={TEST}")
    dialog = page.get_by_role("dialog")
    page.reload()
    dialog.wait_for()
    page.go_back()
    dialog.wait_for(state="hidden")
    assert ids_in_table(page) == [TEST]
    entries = page.evaluate("history.length")
    for _ in range(2):
        page.locator("#rows a.id").click()
        dialog.get_by_role("button", name="Close").click()
        page.wait_for_url("**#owner=%40rest")
    assert page.evaluate("history.length") == entries
    page.go_back()
    assert page.url == "about:blank"
