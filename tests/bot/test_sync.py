"""The bot opens, changes, closes and reopens issues, and keeps one status comment on each."""

import re
import subprocess
import sys
import time

import pytest

from support.bot_texts import HOSTILE, prose_of
from support.history import CLOCK, ERROR, SIGNATURE, TEST, Runs, result


def rules_in(project, forge):
    """Return the main fields of each rule that a run would now read from the tracker."""
    listed = project.command(
        "list", forge.source(), "--json", PYTEST_QUARANTINE_CACHE_TTL="0", **forge.environment()
    ).json["rules"]
    fields = ("test", "action", "platforms", "error", "owner")
    return [tuple(rule.get(name) for name in fields) for rule in listed]


def test_real_runs_lead_the_bot_to_open_widen_release_and_reopen_an_issue(
    project, gitea, sync, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(CLOCK)
    project.write(".github/CODEOWNERS", "* @everyone\ntest_*.py @boss\n")
    project.ini(f"quarantine_sources = {gitea.source()}", "quarantine_cache_ttl = 0")
    project.tests("""
        def test_steady(): pass
        def test_upload():
            if os.environ.get("FLAKY") and count(str(os.getpid())) == 1:
                raise ConnectionResetError(f"port {os.getpid()} hung up")
    """)
    # The default policy would need twenty ordinary runs. Every other number is left at its default.
    project.write("quarantine.toml", "[policy]\nrelease_ordinary = 2\n")

    def ci(day, *options, flaky=""):
        variables = {
            "GITLAB_CI": "1",
            "CI_COMMIT_REF_NAME": "main",
            "CI_COMMIT_SHA": f"{day + 99:07}",
        }
        variables |= {"CI_JOB_URL": f"https://ci.test/{day}", "DAYS_FROM_NOW": str(day)}
        env = {**variables, "FLAKY": flaky, **gitea.environment()}
        run = project.run("--quarantine-reruns=1", *options, env=env)
        assert (run.exit, project.command("ingest", run.folder).returncode) == (0, 0)

    def bot(day):
        steps = sync(DAYS_FROM_NOW=str(day)).steps
        before = gitea.state()
        assert (sync(DAYS_FROM_NOW=str(day)).steps, gitea.state()) == ([], before)
        return steps

    for day in (-30, -29, -28):
        ci(day, "--quarantine-platform=gpu", flaky="1")
    assert bot(-28) == ["open"]
    error = "exactly: ConnectionResetError: port <port> hung up"
    assert rules_in(project, gitea) == [
        ("test_it.py::test_upload", "rerun", ["linux+gpu"], error, "@boss")
    ]
    pytest.LineMatcher(gitea.read(1)["body"].splitlines()).fnmatch_lines(
        [
            " ConnectionResetError: port * hung up",
            " *python -m pytest *test_it.py::test_upload",
            "*flaky in 3 of 3 runs on linux+gpu*",
            "*(https://ci.test/-28) on linux+gpu*",
            "*To end the quarantine*",
        ]
    )

    ci(-27, "--quarantine-platform=tpu", flaky="1")
    assert bot(-27) == ["change"]
    assert rules_in(project, gitea)[0][2] == ["linux+gpu", "linux+tpu"]

    both = ("--quarantine-platform=gpu", "--quarantine-platform=tpu")
    ci(-20, *both, "--quarantine-probe=150")
    ci(-19, *both)
    ci(-18, *both)
    assert bot(-14) == ["comment"]
    assert "152 passes on linux+tpu" in gitea.comments(1)[0]
    assert bot(-12) == ["release"]
    assert (gitea.read(1)["open"], rules_in(project, gitea)) == (False, [])
    assert gitea.comments(1)[0].splitlines()[1].startswith("**Released.**")

    for day in (1, 2, 3):
        ci(day, flaky="1")
    assert bot(3) == ["reopen"]
    assert rules_in(project, gitea) == [
        ("test_it.py::test_upload", "rerun", ["linux"], error, "@boss")
    ]
    assert (len(gitea.issues), len(gitea.comments(1))) == (1, 1)


def test_the_bot_opens_releases_and_reopens_an_issue_on_each_tracker(project, forge, sync):
    runs = Runs(30).add("FP", 3)
    runs.ingest(project)
    before = forge.state()
    planned = project.command("sync", forge.source(), **forge.environment())
    assert ("flaky in 3 of 3 runs" in planned.stdout, forge.state()) == (True, before)
    assert (sync().steps, sync().steps) == (["open"], [])
    assert rules_in(project, forge) == [(TEST, "rerun", ["linux"], SIGNATURE, None)]
    runs.add("P", 150, 3).ingest(project)
    assert (sync().steps, sync().steps, forge.read(1)["open"]) == (["release"], [], False)
    runs.now = int(time.time())
    runs.add("FFFp", 3).ingest(project)
    assert (sync().steps, sync().steps) == (["reopen"], [])
    assert rules_in(project, forge) == [(TEST, "rerun", ["linux"], SIGNATURE, None)]
    assert "Fresh reruns: 1" in forge.read(1)["body"]
    assert (len(forge.issues), len(forge.comments(1))) == (1, 1)


@pytest.mark.parametrize("target", ["file", "tracker"])
def test_the_tests_of_one_group_are_released_one_by_one(project, github, target):
    source = github.source() if target == "tracker" else "quarantine.toml"
    tests = [f"t.py::test_{name}" for name in "abcde"]

    def sync_and_list():
        runs.ingest(project)
        assert project.command("sync", source, "--apply", **github.environment()).returncode == 0
        variables = {"PYTEST_QUARANTINE_CACHE_TTL": "0", **github.environment()}
        listed = project.command("list", source, "--json", **variables).json["rules"]
        assert len({rule["source"] for rule in listed}) <= 1
        return [rule["test"] for rule in listed]

    runs = Runs(30).add(dict.fromkeys(tests, "FP"), 3)
    assert sync_and_list() == tests
    # The second test runs only once in this time, so it lacks the passes for a release.
    runs.add(dict.fromkeys(set(tests) - {tests[1]}, "P"), 150, 3).add(dict.fromkeys(tests, "P"))
    assert sync_and_list() == [tests[1]]
    runs.add(dict.fromkeys(tests, "P"), 150)
    assert sync_and_list() == []
    assert [issue["open"] for issue in github.issues.values()] == [False] * (target == "tracker")


def test_a_sync_that_is_killed_and_run_again_files_nothing_twice(project, gitea, sync):
    tests = {f"t.py::test_{n}": result("FP", f"OSError: disk_{n} is full") for n in range(3)}
    Runs(1).add(tests, 3).ingest(project)
    command = [sys.executable, "-m", "pytest_quarantine", "sync", gitea.source(), "--apply"]
    for is_time_to_kill in (lambda: gitea.issues, lambda: gitea.call("GET", "/issues/comments")):
        with subprocess.Popen(command, env=project.environment(**gitea.environment())) as process:
            while not is_time_to_kill():
                assert process.poll() is None
                time.sleep(0.02)
            process.kill()
    assert 0 < len(sync().steps) < 3
    assert sorted(each["title"] for each in gitea.issues.values()) == [
        f"DISABLED {t}" for t in tests
    ]
    assert [len(gitea.comments(number)) for number in gitea.issues] == [1, 1, 1]


def test_an_issue_closed_as_not_planned_is_neither_reopened_nor_filed_again(project, forge, sync):
    forge.decline(forge.open(f"DISABLED {TEST}"))
    Runs(0).add("FP", 3).ingest(project)
    done = sync()
    assert (done.steps, "closed as not planned" in done.json["warnings"][0]) == ([], True)


def test_an_outsider_s_closed_issue_neither_blocks_nor_is_reopened(project, github, sync):
    github.decline(github.open(f"DISABLED {TEST}", "Test: tests/", author="visitor"))
    Runs(0).add("FP", 3).ingest(project)
    assert (sync().steps, github.read(1)["open"]) == (["open"], False)


def test_an_issue_opened_by_hand_gets_one_comment(project, forge, sync):
    Runs(30).add("P", 200, 3).ingest(project)
    forge.open(f"DISABLED {TEST}", "Platform: linux, lunix\nAction: mute")
    forge.open(f"DISABLED {TEST}t", "Action: mutte")
    forge.open(f"DISABLED {TEST}", author="visitor")
    forge.open("Another matter")
    forge.comment(1, "I am looking into it.")
    assert (sync().steps, sync().steps) == (["comment"] * 3, [])
    theirs, ours = forge.comments(1)
    assert f"Understood as **mute** `{TEST}`, on `linux, lunix`." in ours
    assert "No recorded run has the platform `lunix`" in ours
    assert 'did you mean "mute"?' in forge.comments(2)[0]
    assert "its author's access is not enough" in forge.comments(3)[0]
    assert (theirs, forge.comments(4)) == ("I am looking into it.", [])
    forge.edit(2, body="Action: mute")
    assert sync().steps == ["comment"]
    (mended,) = forge.comments(2)
    assert f"Did you mean `{TEST}`?" in mended and "mutte" not in mended


def test_a_status_comment_that_release_3_0_0_wrote_is_read_and_left_as_it_is(github, sync):
    github.open(
        "DISABLED tests/test_b.py::test_b", "Platforms: linux\nAction: mute\nError: KeyError"
    )
    # The year of `since` is 2100, so it is later than the issue and is kept.
    stored = (
        "<!-- pytest-quarantine v1 gist=ae1bf3f26ff7 since=4102444800 released=0 -->\n"
        "Understood as **mute** `tests/test_b.py::test_b`, on `linux`, "
        "when it fails with `KeyError`."
    )
    github.comment(1, stored)
    assert (sync().steps, github.comments(1)) == ([], [stored])


def test_what_a_person_opens_or_reopens_is_not_closed_on_older_passes(project, github, sync):
    runs = Runs(30).add("FP", 3)
    runs.ingest(project)
    sync()
    runs.add("P", 150, 3).ingest(project)
    assert sync().steps == ["release"]
    github.edit(1, open=True)
    github.open(f"DISABLED {TEST}", "Action: mute")
    assert (sync().steps, sync().steps) == (["comment"] * 2, [])
    assert [issue["open"] for issue in github.issues.values()] == [True, True]


def test_the_bot_changes_only_the_field_lines_of_an_issue(project, github, sync):
    body = "It hangs.\r\n\r\n```\r\nPlatforms: linux\r\n```\r\n"
    body += "Platforms: linux\r\nAction: rerun\r\nThanks\r\n"
    github.open(f"DISABLED {TEST}", body)
    github.open(f"DISABLED {TEST}2", "### Platforms\n\nlinux\n\nAction: rerun\nManaged: no")
    Runs(1).add({TEST: "FP", f"{TEST}2": "FP"}, tags=["macos"]).ingest(project)
    assert sync().steps == ["change", "comment"]
    assert github.read(1)["body"] == body.replace("linux\r\nAction", "linux, macos\r\nAction")


def test_a_likely_regression_is_reported_on_its_issue_with_exit_1(project, gitlab, sync):
    runs = Runs(2).add("FFFp", 3)
    runs.ingest(project)
    sync()
    runs.add(result("F", rule="mute"), 5, packages={"numpy": "2"}).ingest(project)
    assert (sync(exit=1).steps, sync(exit=1).steps) == (["comment"], [])
    (comment,) = gitlab.comments(1)
    assert "**Likely regression.**" in comment and "commit `c3`" in comment and ERROR in comment
    runs.add(result("P", rule="mute")).ingest(project)
    assert (sync().steps, "regression" in gitlab.comments(1)[0]) == (["comment"], False)


def test_a_test_s_output_cannot_mention_anyone_or_make_the_issue_too_long(project, forge, sync):
    tests = ["t.py::test_a[@visitor #1 `` x`]", "t.py::test_b[" + "é" * 3000 + "]"]
    failed = result("FP", f"OSError: {HOSTILE}", traceback=HOSTILE * 3000) | {"repro": HOSTILE}
    Runs(1).add(dict.fromkeys(tests, failed), 3, ci_url="https://ci.test/) @visitor").ingest(
        project
    )
    assert (sync().steps, sync().steps) == (["open"] * 2, [])
    found = rules_in(project, forge)
    error = found[0][3]
    assert error.startswith("exactly: OSError: @visitor fixes #1") and error.endswith("-->")
    assert found == [(test, "rerun", ["linux"], error, None) for test in tests]
    for number in (1, 2):
        issue = forge.read(number)
        for text in (issue["title"], issue["body"], *forge.comments(number)):
            assert not re.search(r"@visitor|#1|^\s*/", prose_of(text), re.MULTILINE)
    if forge.kind == "gitea":
        assert forge.call("GET", "/notifications?all=true", user="visitor") == []
        assert {each["type"] for each in forge.call("GET", "/issues/1/timeline")} == {"comment"}


def test_hundreds_of_tests_with_one_error_fit_few_issues(project, github, sync):
    project.write("quarantine.toml", "[policy]\noutage_tests = 9999")
    Runs(1).add({f"t.py::test_{n}[{'x' * 150}]": "FP" for n in range(300)}, 3).ingest(project)
    assert (sync().steps, sync().steps) == (["open"] * 2, [])
    assert len(rules_in(project, github)) == 300


def test_a_bot_whose_issues_do_not_count_says_so_and_opens_no_second_issue(project, gitlab, sync):
    Runs(1).add("FP", 3).ingest(project)
    assert "was opened, but does not count" in sync(user="visitor", exit=1).stderr
    assert "was already opened for it" in sync(user="visitor").json["warnings"][0]
    assert len(gitlab.issues) == 1


def test_another_account_s_status_comment_is_replaced_once(project, gitlab, sync):
    gitlab.open(f"DISABLED {TEST}")
    sync(user="boss")
    for body in ("Action: mute", "Action: rerun"):
        gitlab.edit(1, body=body)
        sync()
    assert ["**rerun**" in each for each in gitlab.comments(1)] == [False, True]


def test_github_s_status_comments_are_read_a_hundred_at_a_time(project, github, sync):
    github.open(f"DISABLED {TEST}")
    sync()
    (status,) = github.comments(1)
    chat = github.open("Another matter")
    for count in range(130):
        github.comment(github.open(f"DISABLED {TEST}"), status)
        github.comment(chat, f"Message {count}", "visitor")
    github.comment(3, status.replace("gist=", "gist=0"), "visitor")
    for issue in github.issues.values():
        issue["created_at"] = github.read(1)["created_at"]
    github.requests.clear()
    assert sync().steps == []
    assert len([each for each in github.requests if "comments" in each.path]) == 3
