"""The report never looks green for a run that was red or incomplete."""

import html
import random
import re

import pytest

from pytest_quarantine.cli import main
from pytest_quarantine.project import loading
from pytest_quarantine.report import build

from support import posix_only
from support.history import TEST, Runs, result

ON_MAIN_BRANCH = {"GITLAB_CI": "1", "CI_COMMIT_REF_NAME": "main"}
FAILS_ONCE = "def test_it(): assert count() != 1"
TWENTY_FLAKY = "@pytest.mark.parametrize('n', range(20))\ndef test_it(n): assert count(n) > 1"
RETRY = "--quarantine-reruns=1"
GREEN = "Nothing does"


def text_of(path):
    """Return the text of the view of all platforms, which needs no script."""
    top = path.read_text("utf-8").partition("<body>")[2].partition("Over time")[0]
    text = re.sub("<[^>]*>", " ", top.partition('<h2 id="tests"')[0])
    return " ".join(html.unescape(text).split())


def report(project, *arguments):
    assert main(["report", *map(str, arguments)]) == 0
    return text_of(project.path / "quarantine-report.html")


@pytest.mark.parametrize(
    ("body", "option", "words"),
    [
        ("pytest.exit('no database')", "-q", "exit code 2 pytest.exit: no database"),
        ("pytest.exit('enough', returncode=0)", "-q", "exit code 0 pytest.exit: enough"),
        ("pytest.exit('no', 7)", "--quarantine-survive-crashes", "exit code 7 pytest.exit: no"),
        ("raise KeyboardInterrupt", "-n1", "stopped early, with exit code 2"),
        ("assert 0", "-x", "exit code 1 stopping after 1 failures"),
        ("pass", "test_missing.py", "a usage error (exit code 4)"),
        ("pass", "-knothing", "collected no test (exit code 5)"),
        ("pass\nimport nowhere", "-q", "1 error during collection"),
        ("os._exit(0)", "-q", "did not finish"),
        ("raise OSError", "--quarantine-max-muted=0", "exit code 1, although no test here failed"),
    ],
)
def test_a_bad_ending_is_shown_from_records_the_last_run_and_the_history(
    project, capsys, body, option, words
):
    project.rules({"test": "test_b", "action": "mute", "error": "OSError"})
    project.tests(f"def test_a(): pass\ndef test_b(): {body}\ndef test_c(): pass")
    (project.path / ".pytest_cache/d/quarantine").mkdir(parents=True)
    run = project.run(option, env=ON_MAIN_BRANCH)
    last_run = report(project).replace(" That run is not on this page.", "")
    assert len(list(run.folder.glob("*.jsonl"))) == 1
    assert main(["ingest", str(run.folder)]) == 0
    for page in (last_run, report(project, run.folder), report(project)):
        assert ("Red or incomplete runs 1" in page, words in page) == (True, True), page
        assert "python -m pytest" in page
    capsys.readouterr()
    main(["status"])
    assert re.search(r"^RUN +1 run on", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize(
    ("conftest", "code", "words"),
    [
        ("def pytest_sessionstart(): pytest.exit('no db', 7)", 7, "pytest.exit: no db"),
        ("def pytest_sessionfinish(): sys.exit(6)", 6, "SystemExit: 6"),
        ("def pytest_terminal_summary(): raise OSError('late')", 1, "OSError: late"),
        ("def pytest_unconfigure(): raise OSError('late')", 1, "OSError: late"),
        ("def pytest_configure(config): config.add_cleanup(lambda: 1 / 0)", 1, "ZeroDivisionError"),
        ("@pytest.hookimpl(wrapper=True)\ndef pytest_cmdline_main(): return (yield) or 9", 9, ""),
    ],
)
def test_a_run_that_a_conftest_fails_at_either_end_is_red(project, conftest, code, words):
    project.tests("def test_a(): pass")
    project.write("conftest.py", f"import sys, pytest\n{conftest}")
    run = project.run()
    assert (run.exit, run.record[-1]["exit"]) == (code, code)
    assert [line["kind"] for line in run.record].count("end") == 1
    for page in (report(project), report(project, run.folder)):
        assert (f"exit code {code}" in page, words in page, GREEN in page) == (True, True, False)


@pytest.mark.parametrize(
    ("source", "rule", "option", "card", "state"),
    [
        (TWENTY_FLAKY, {}, RETRY, "New flakes 20", "Flaky"),
        (TWENTY_FLAKY, {}, "-q", "Failed tests 20", "Failed"),
        (FAILS_ONCE, {}, "--quarantine-stress=3", "Failed tests 1", "Flaky"),
        (FAILS_ONCE, {"action": "mute", "error": "OSError"}, RETRY, "New flakes 1", "Flaky"),
        ("def test_it(): pass", {"action": "xfail"}, "-q", "remove its xfail rule", "Failed"),
        (FAILS_ONCE, {"action": "xfail", "expires": "2020-01-01"}, "-q", "Expired rules", "Failed"),
        ("def test_it(): assert 0", {"action": "skip"}, "--quarantine-probe=2", GREEN, "Failed"),
        (FAILS_ONCE, {"test": "test_it.py"}, "-q", GREEN, "Skipped"),
        ("def test_it(): pytest.xfail()", {}, "-q", GREEN, "Expected failure"),
    ],
)
def test_the_card_and_the_state_for_one_run(project, visit, source, rule, option, card, state):
    project.tests(source)
    project.rules(*[{"test": "test_it", **rule}] if rule else [])
    page = visit(project.run(option).folder)
    assert card in page.locator(".groups").inner_text()
    assert set(page.locator("#rows .state").all_inner_texts()) == {state}


def test_the_last_bad_run_is_shown_with_what_later_runs_did(project):
    project.tests("def test_a(): assert count('a') > 1\ndef test_b(): assert count('b') > 1")
    project.run("-ktest_a")
    project.run("-ktest_b", RETRY)
    assert "An earlier run had other failed tests" in report(project)
    project.forget()
    project.run()
    project.run()
    assert "passed. Note: 2 tests on this page did not fail again" in report(project)
    project.write("conftest.py", "import nowhere")
    assert project.run().exit == 4
    assert "stopped early, with exit code 4" in report(project)


@pytest.mark.parametrize(
    ("conftest", "option", "code", "reason"),
    [
        ("import nowhere", "-q", 4, "No module named 'nowhere'"),
        ("", "--no-such-flag", 4, "unrecognized arguments: --no-such-flag"),
        ("", "--quarantine=missing.toml", 4, "missing.toml"),
        ("import pytest\ndef pytest_configure(): pytest.exit('no db', 7)", "-q", 7, "exit: no db"),
        ("def pytest_configure(): raise KeyError('x')", "-q", 3, "KeyError: 'x'"),
    ],
)
def test_a_run_that_ends_before_its_session_reaches_the_history(
    project, conftest, option, code, reason
):
    project.write("conftest.py", conftest)
    run = project.run(option, env=ON_MAIN_BRANCH)
    assert (run.exit, [line.get("exit") for line in run.record]) == (code, [None, code])
    assert main(["ingest", str(run.folder)]) == 0
    page = report(project)
    assert (f"stopped early, with exit code {code}" in page, reason in page) == (True, True), page


def test_a_command_s_own_pytest_leaves_no_record_of_a_broken_conftest(project):
    project.ini("quarantine_record = records")
    project.tests("def test_it(): pass")
    project.write("conftest.py", "import nowhere")
    assert project.command("replay", "test_it.py::test_it", "--times=1").returncode != 0
    assert not (project.path / "records").exists()


def test_a_red_run_that_is_later_than_the_history_is_not_overlooked(project):
    Runs(1).add("P").ingest(project)
    assert GREEN in report(project)
    project.tests("def test_it(): assert 0")
    project.run()
    assert "exit code 1 That run is not on this page" in report(project)


def test_a_first_run_that_goes_wrong_without_a_failure_is_noticed(project):
    assert project.run(bare=True).exit == 5
    assert "collected no test (exit code 5)" in report(project)


@posix_only
def test_a_junit_file_is_never_shown_as_green(project):
    project.tests("def test_a(): pass\ndef test_b():\n    if count() == 1: raise KeyboardInterrupt")
    interrupted, whole = (project.run("-pno:cacheprovider").folder / "junit.xml" for _ in "ab")
    assert "1 run did not finish" in report(project, interrupted)
    assert "exit code is not known for 1 run" in report(project, whole)


def test_runs_that_are_old_or_left_out_are_not_shown_as_green(project):
    runs = Runs(400).add("F").add("P", hours=24 * 300)
    assert "1 run more than 180 days older" in report(project, runs.save(project.path / "records"))
    runs.ingest(project)
    page = report(project)
    assert "Nothing that these runs show" in page
    assert "still being loaded? " in page


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"branch": None}, "with no known branch"),
        ({"repository": "acme/renamed"}, "of the repository acme/renamed"),
        ({"hours": 24 * 30}, "dated in the future"),
        ({"branch": None, "end": False}, "with no known branch"),
        ({"branch": None, "end": {"exit": 0}}, None),
        ({"branch": None, "hours": -24 * 10}, None),
        ({"branch": "feature"}, None),
        ({"event": "pull_request"}, None),
    ],
)
def test_a_red_run_that_is_not_counted_but_may_be_of_trunk_is_not_shown_as_green(
    project, capsys, facts, reason
):
    runs = Runs(1).add("P", 2, repository="acme/shop").add("P", **{"end": {"exit": 3}, **facts})
    assert main(["ingest", str(runs.save(project.path / "records"))]) == main(["status"]) == 0
    page = report(project)
    assert (GREEN in page) == (reason is None)
    if reason:
        assert f"leaves out 1 red or incomplete run {reason}" in page
        assert f"1 recent run {reason} ended red" in "".join(capsys.readouterr())


@pytest.mark.parametrize(("days", "is_green"), [(3, True), (10, False), (40, True)])
def test_a_platform_that_has_fallen_silent_is_named_until_it_counts_as_retired(
    project, days, is_green
):
    runs = Runs(days).add("P", tags=["macos"]).add("P", hours=24 * days - 2)
    assert main(["ingest", str(runs.save(project.path / "records"))]) == 0
    page = report(project).partition("Needs a person on")[0]
    assert (GREEN in page, "The newest run on macos" in page) == (is_green, not is_green)


def test_a_whole_record_replaces_a_copy_that_lacks_only_its_end(project):
    for end in (False, None):
        main(["ingest", str(Runs(1).add("P", end=end).save(project.path / "records"))])
        assert ("did not finish" in report(project)) == (end is False)


def test_no_random_series_of_runs_with_a_red_one_is_shown_as_green(project, tmp_path):
    project.rules({"test": TEST, "action": "rerun"})
    loaded, green_pages = loading.load_project([], imports=False), 0
    results = [result(each, rule=rule) for each in ("P", "FP", "FF") for rule in ("rerun", "mute")]
    for seed in range(60):
        rng, runs, is_red = random.Random(seed), Runs(2), False
        for _ in range(rng.randint(1, 6)):
            (line,) = rng.choices(results, [5, 5, 2, 2, 2, 2])
            code = rng.choices([int(line["verdict"] == "failed"), 1, 2], [30, 1, 1])[0]
            facts = {"commit": rng.choice("ab"), "tags": [rng.choice(["linux", "macos"])]}
            runs.add(line, end={"exit": code}, pipeline=rng.choice(["", "1"]), **facts)
            is_red |= code != 0
        output, records = tmp_path / "page.html", [str(runs.save(tmp_path / str(seed)))]
        options = {"records": records, "last_run": False, "history_option": None}
        build.write_report(loaded, output, runs.now, **options)
        is_green = GREEN in text_of(output).partition("Needs a person on")[0]
        assert not (is_red and is_green), seed
        green_pages += is_green
    assert green_pages > 10
