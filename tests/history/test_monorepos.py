"""Two packages' tests with one id are two tests, and the bot's rules reach the right package."""

import json

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.history import database
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.storing import HistoryWriter
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.records import junit, reading

from support.commands import rules_in
from support.history import ERROR, TEST, Runs, result

OTHER = "tests/test_b.py::test_other"


@pytest.fixture
def monorepo(project):
    """A repository with the packages `api` and `web`, in which `TEST` always fails."""
    (project.path / "pytest.ini").unlink()
    assert project.shell("git init -q").returncode == 0
    for package in ("api", "web"):
        project.write(f"{package}/pytest.ini", "[pytest]\n")
        source = f"def test_it(): raise TimeoutError({ERROR.partition(': ')[2]!r})"
        project.write(f"{package}/tests/test_a.py", source)
    return project


def flaky_in_api_and_broken_in_web():
    runs = Runs(2)
    for number in range(6):
        runs.add("FP", rootdir="api", commit=f"c{number}")
        runs.add("F", rootdir="web", commit=f"c{number}")
    return runs


def load(runs, rootdir):
    with database.connect(database.IN_MEMORY, creates=True) as connection:
        writer = HistoryWriter(connection, runs.now)
        for text in runs.texts:
            writer.add(reading.parse(text.encode(), "run", quickly=True))
        return StoredHistory(connection, Policy(), runs.now, rootdir=rootdir)


def run_counts(runs, rootdir):
    history = load(runs, rootdir).history
    return {test: history.runs_with_result(test).bit_count() for test in history.tests}


def findings(project, cwd):
    history = project.path / ".quarantine/history.db"
    status = project.command("status", "--json", "--history", history, cwd=cwd).json
    broken = [test for breakage in status["broken"] for test in breakage["tests"]]
    return [flaky["test"] for flaky in status["flaky"]], broken


def test_status_and_report_tell_two_tests_with_one_id_apart(monorepo):
    flaky_in_api_and_broken_in_web().ingest(monorepo)
    assert findings(monorepo, ".") == ([f"api/{TEST}"], [f"web/{TEST}"])
    assert findings(monorepo, "api") == ([TEST], [])
    assert findings(monorepo, "web") == ([], [TEST])
    for inputs in ([], ["records"]):
        assert monorepo.command("report", *inputs, "-o", "page.html").returncode == 0
        page = (monorepo.path / "page.html").read_text("utf-8")
        assert "api/tests/test_a.py" in page and "web/tests/test_a.py" in page


def test_a_rule_from_the_top_holds_in_its_package_alone(monorepo):
    flaky_in_api_and_broken_in_web().ingest(monorepo)
    monorepo.write("CODEOWNERS", "/api/ @backend\n/web/ @frontend\n")
    monorepo.command("sync", "--apply", "--action=mute")
    assert [(rule.test, rule.owner) for rule in rules_in(monorepo)] == [(f"api/{TEST}", "@backend")]
    in_api, in_web = monorepo.run(cwd="api"), monorepo.run("web")
    assert (in_api.exit, in_web.exit) == (0, 1)
    assert (in_api.record[0]["rootdir"], in_web.record[0]["rootdir"]) == ("api", "web")
    assert in_web.junit.find(".//property[@name='quarantine-rootdir']").get("value") == "web"
    # The bot recognises its rule from the top, and from within the package.
    assert monorepo.command("sync", "--json").json["steps"] == []
    again = monorepo.command("sync", "--json", "--history=../.quarantine/history.db", cwd="api")
    assert again.json["steps"] == []


def test_no_rule_goes_into_a_list_that_the_package_does_not_read(monorepo):
    flaky_in_api_and_broken_in_web().ingest(monorepo)
    monorepo.write("api/quarantine.toml", "version = 1\n")
    refused = monorepo.command("sync", "--json").json
    assert refused["steps"] == []
    assert "the runs in api do not read quarantine.toml" in refused["warnings"][0]
    for step_count in (1, 0):
        done = monorepo.command("sync", "api/quarantine.toml", "--apply", "--json")
        assert len(done.json["steps"]) == step_count
    assert [rule.test for rule in rules_in(monorepo, "api/quarantine.toml")] == [TEST]


def test_a_tracker_gets_no_rule_that_could_match_in_another_package(monorepo, github):
    flaky_in_api_and_broken_in_web().add({OTHER: "FP"}, 3, rootdir="web").ingest(monorepo)

    def sync(*options):
        done = monorepo.command("sync", github.source(), "--json", *options, **github.environment())
        opened = [step for step in done.json["steps"] if step["step"] == "open"]
        return [step["rules"][0]["test"] for step in opened], done.json["warnings"]

    tests, (warning,) = sync("--apply")
    assert tests == [OTHER] and "web has a test with the same id" in warning
    assert sync()[0] == []
    monorepo.write("web/pytest.ini", f"[pytest]\nquarantine_sources = {github.source('boss/web')}")
    tests, (warning,) = sync()
    assert tests == [TEST] and "the runs in web do not read" in warning


def test_a_single_package_keeps_its_ids_and_gets_a_rule_that_it_reads(monorepo):
    Runs(2).add("FP", 2).add("FP", rootdir="api").ingest(monorepo)
    assert findings(monorepo, ".") == findings(monorepo, "api") == ([TEST], [])
    monorepo.command("sync", "--apply")
    assert [rule.test for rule in rules_in(monorepo)] == [f"api/{TEST}"]


def test_a_test_is_one_test_whether_it_ran_from_the_top_or_in_its_package():
    runs = Runs(2).add({f"api/{TEST}": "P", f"web/{TEST}": "F"}, rootdir=".")
    runs.add("P", 2, rootdir="api")
    assert run_counts(runs, ".") == {f"api/{TEST}": 3, f"web/{TEST}": 1}
    assert run_counts(runs, "api") == {TEST: 3}


def test_a_run_without_a_rootdir_counts_only_if_its_tests_show_its_package():
    runs = Runs(2).add({TEST: "F", OTHER: "P"}, 2).add("P", 3)
    runs.add({TEST: "F", OTHER: "P"}, rootdir="web").add("P", rootdir="api")
    assert run_counts(runs, ".") == {f"api/{TEST}": 1, f"web/{TEST}": 3, f"web/{OTHER}": 3}
    assert load(runs, ".").left_out_runs == {"of an unknown package": 3}


def test_a_selector_that_matched_in_one_package_is_not_taken_to_match_in_another():
    muted = result("F", rule="mute")
    muted["rules"][0]["test"] = "an_alias"
    runs = Runs(2).add(muted, rootdir="api").add("P", rootdir="web")
    packages = load(runs, ".").history.packages
    assert [dict(package.tests_by_selector) for package in packages] == [{"an_alias": [TEST]}, {}]


def test_loading_a_record_again_can_give_it_a_rootdir(monorepo):
    Runs(2).add("F", rootdir="web").add("FP").ingest(monorepo)
    done = monorepo.command("ingest", "records", "--rootdir", "./api/", "--json")
    assert (done.json["added"], done.json["known"]) == (0, 2)
    assert findings(monorepo, ".") == ([f"api/{TEST}"], [f"web/{TEST}"])


@pytest.mark.parametrize("rootdir", ["../other", "/srv/api", "C:\\api"])
def test_a_rootdir_outside_the_repository_is_refused(rootdir):
    first_line = json.loads(Runs().add("P", rootdir=rootdir).texts[0].partition("\n")[0])
    with pytest.raises(InputError, match="not a path from the top of the repository"):
        reading.parse(json.dumps(first_line).encode(), "run")


def test_the_package_of_a_junit_file_is_found_from_its_place_or_its_tests(monorepo):
    monorepo.write("web/tests/test_b.py")

    def rootdir(name, modules, cwd=".", given=None):
        cases = "".join(f'<testcase classname="tests.{each}" name="test_it"/>' for each in modules)
        data = f"<testsuites><testsuite>{cases}</testsuite></testsuites>".encode()
        origin = junit.JUnitOrigin(None, None, frozenset(), given)
        return junit.parse(data, name, origin, junit.Checkout(monorepo.path / cwd, list), 0).rootdir

    assert rootdir("api/out/j.xml", ["test_a"]) == "api"
    assert rootdir("../j.xml", ["test_a"], cwd="web") == "web"
    assert rootdir("../api/j.xml", ["test_a"], cwd="web") == "api"
    assert rootdir("j.xml", ["test_a", "test_b"]) == "web"
    assert rootdir("j.xml", ["test_a"], given="api") == "api"
    assert rootdir("j.xml", ["test_gone"]) is None
    with pytest.raises(InputError, match="could be those of api or of web"):
        rootdir("j.xml", ["test_a"])


def test_a_result_without_a_pass_outweighs_a_flake_of_the_same_id():
    runs = Runs(2).add("FFP")
    first, flaky, end = runs.texts[0].splitlines(keepends=True)
    failed = json.dumps({"kind": "test", "test": TEST, **result("F")}) + "\n"
    runs.texts = [first + flaky + failed + flaky + end]
    assert runs.history().failed_runs[TEST] == 1


@pytest.mark.parametrize("folder", [".", "web"])
def test_add_broken_mutes_the_test_only_in_the_package_in_which_it_broke(monorepo, folder):
    flaky_in_api_and_broken_in_web().ingest(monorepo)
    history = ("--history", monorepo.path / ".quarantine/history.db")
    (broken,) = monorepo.command("status", "--json", *history, cwd=folder).json["broken"]
    arguments = ("--broken", broken["id"], "--action=mute", "--platform=linux,macos,windows")
    assert monorepo.command("add", *arguments, *history, cwd=folder).returncode == 0
    assert [monorepo.run(cwd=package).exit for package in ("api", "web")] == [1, 0]
