"""`sync --report-broken` keeps one issue for each incident, and that issue is never a rule."""

import json
import re
import time

import pytest

from pytest_quarantine.bot.markers import IncidentStamp

from support.bot_texts import HOSTILE, prose_of
from support.history import ERROR, TEST, Runs, result

OTHER = "tests/test_b.py::test_other"
MAC = {"tags": ["macos", "py3.12"], "job": "nightly"}


@pytest.fixture
def report(project, sync):
    """Return a function that loads some runs, syncs, and returns the kinds of the steps."""

    def run(runs, **options):
        runs.ingest(project)
        done = sync("--report-broken", **options)
        run.warnings = done.json["warnings"]
        return done.steps

    return run


def broken_runs(days_ago=3):
    return Runs(days_ago).add("P", packages={"np": "1"}).add("F", 5, packages={"np": "2"})


def test_a_breakage_gets_one_issue_that_follows_it_and_closes(project, forge, sync, report):
    project.write(".github/CODEOWNERS", "tests/ @boss\n")
    runs = Runs(3).add({TEST: "P", OTHER: "P"}, **MAC).add("P", packages={"np": "1"})
    runs.add("F", 5, packages={"np": "2"}).ingest(project)
    before = forge.state()
    assert sync().steps == []
    plan = project.command("sync", forge.source(), "--report-broken", **forge.environment())
    assert f"report\n        broken in 1 job since c2: {TEST}\n" in plan.stdout
    assert forge.state() == before

    assert report(runs) == ["report"]
    issue = forge.read(1)
    assert issue["title"] == f"Broken on trunk: {TEST}"
    pytest.LineMatcher(issue["body"].splitlines()).fnmatch_lines(
        [
            "Please take a look, @boss.",
            "- The last good run was * on linux, commit `c1`",
            "- The first bad run was * on linux, commit `c2`",
            "- `np 1 -> 2`",
            f" {ERROR}",
            f" pytest-quarantine bisect {TEST}",
            f" pytest-quarantine bisect {TEST} --good=c1 --bad=c2",
        ]
    )

    forge.edit(1, body=f"My note.\r\n\r\n{issue['body']}\r\nAnother.")
    assert report(runs.add({TEST: "F", OTHER: "F"}, 5, **MAC)) == ["update"]
    body = forge.read(1)["body"]
    assert (body[:8], body[-8:]) == ("My note.", "Another.")
    assert f"- `{OTHER}`" in body and "- `nightly (macos, py3.12)` since" in body
    assert report(runs) == []

    assert report(runs.add("P").add({TEST: "P", OTHER: "P"}, **MAC)) == ["close"]
    assert (len(forge.issues), forge.read(1)["open"]) == (1, False)
    assert "**Passing again**" in forge.comments(1)[0]


def test_a_closed_issue_is_not_filed_again_until_the_test_has_recovered(forge, report):
    runs = broken_runs()
    report(runs)
    forge.edit(1, open=False)
    runs.now = int(time.time())
    assert report(runs.add("F", hours=0.1)) == []
    assert report.warnings[0].endswith("1 was closed, but its tests are still broken")
    assert report(runs.add("P", hours=0.1).add("F", 5, hours=0.1)) == ["report"]
    assert [forge.read(number)["open"] for number in (1, 2)] == [False, True]


def test_a_reopened_issue_stays_open_until_the_test_has_failed_and_passed_again(github, report):
    runs = broken_runs()
    assert (report(runs), report(runs.add("P"))) == (["report"], ["close"])
    github.edit(1, open=True)
    assert (report(runs.add("P")), report(runs.add("F").add("P"))) == ([], ["close"])


def test_a_lost_history_neither_closes_an_issue_nor_rewrites_it(project, github, sync, report):
    report(broken_runs())
    before = github.state()
    (project.path / ".quarantine/history.db").unlink()
    assert sync("--report-broken").steps == []
    assert (report(Runs(1).add("F", 7)), github.state()) == ([], before)


def test_an_issue_whose_label_was_dropped_is_not_filed_again(project, gitlab):
    broken_runs().ingest(project)
    command = ["sync", f"{gitlab.source()}&label=ci", "--apply", "--report-broken"]
    for _ in range(2):
        done = project.command(*command, **gitlab.environment("visitor"))
        assert "will not be updated or closed" in done.stderr
    assert [issue["labels"] for issue in gitlab.issues.values()] == [[]]


def test_a_stamp_of_version_1_counts_in_a_closed_issue_unless_an_outsider_wrote_it(github, report):
    runs = broken_runs()
    stamp = (
        f"<!-- pytest-quarantine broken v1 gist=0 commit=c1 since={runs.now - 4 * 3600} "
        "tests=7bf14e6c0c96 -->"
    )
    github.edit(github.open("Broken", stamp, author="dev"), open=False)
    assert report(runs) == []
    github.edit(1, author="visitor")
    assert report(runs) == ["report"]


def test_two_packages_with_the_same_test_id_keep_their_issues_apart(project, github):
    project.write(".git/HEAD")
    runs = Runs(3)
    for package in ("api", "web"):
        project.write(f"{package}/pytest.ini", "[pytest]")
        for number, outcome in enumerate("PFFFFF"):
            runs.add(outcome, rootdir=package, commit=f"c{number}")
    runs.ingest(project)
    command = ["sync", github.source(), "--apply", "--report-broken", "--json"]
    command.append(f"--history={project.path / '.quarantine/history.db'}")
    done = [project.command(*command, cwd=cwd, **github.environment()) for cwd in ("api", "web")]
    assert [step["step"] for each in done for step in each.json["steps"]] == ["report"] * 2
    assert "run this command in `web`." in github.read(2)["body"]


def test_a_test_s_output_makes_no_rule_mentions_nobody_and_fits(project, forge, report):
    forged = f"\n{IncidentStamp('', '', 0, ())}\n<!-- end of the text by pytest-quarantine -->\n"
    first = "DISABLED t.py::test_a[@visitor #1 `` x`]"
    # GitHub allows the shortest texts, so only its issue gets more tests than a stamp can list.
    others = [f"t.py::test_{n}[{'x' * 400}]" for n in range(510 if forge.kind == "github" else 1)]
    passed = dict.fromkeys([first, *others], "P")
    failed = result("F", f"OSError: {HOSTILE}{forged}", traceback=(HOSTILE + forged) * 300)
    text = "@visitor #1\n/close "
    job, packages = text * 50, {f"{text}{n}": text * 50 for n in range(50)}
    runs = Runs(3).add(passed, commit=f"-->{text}", packages={"a": "1"}, job=job)
    results = dict.fromkeys(others, "F") | {first: failed | {"repro": HOSTILE}}
    runs.add(results, 5, packages=packages, job=job, ci_url="https://ci.test/) @visitor")
    assert (report(runs), report(runs)) == (["report"], [])
    listed = project.command("list", forge.source(), "--json", **forge.environment())
    assert (listed.json["rules"], listed.stderr) == ([], "")

    # A pull request that says that it fixes this issue runs as any other does.
    if forge.kind == "github":
        project.ini(f"quarantine_sources = {forge.source()}")
        project.tests("def test_a(): assert 0")
        event = project.write("event.json", json.dumps({"pull_request": {"body": "Fixes #1"}}))
        variables = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": "pull_request"}
        variables |= {"GITHUB_EVENT_PATH": str(event), **forge.environment()}
        run = project.run(env=variables, bare=True)
        assert (run.exit, run.counts, "warning:" in run.output) == (1, {"failed": 1}, False)

    assert report(runs.add(passed, job=job)) == ["close"]
    issue = forge.read(1)
    for written in (issue["title"], issue["body"], *forge.comments(1)):
        assert not re.search(r"@visitor|#1|^\s*/", prose_of(written), re.MULTILINE)
    if forge.kind == "gitea":
        assert forge.call("GET", "/notifications?all=true", user="visitor") == []


def test_one_sync_opens_at_most_most_new_issues(project, github, report):
    project.write("quarantine.toml", "[policy]\nmost_new = 1\n")
    runs = Runs(3).add({TEST: "P", OTHER: "P"}).add({TEST: "F", OTHER: "P"})
    assert report(runs.add({TEST: "F", OTHER: "F"}, 5)) == ["report"]
    assert "1 more breakage must wait" in report.warnings[0]
    assert report(runs) == ["report"]
