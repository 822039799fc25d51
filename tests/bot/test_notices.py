"""A likely regression, and a rule that is about to expire, each get one comment for the owner."""

import datetime
import re
import time

from support.bot_texts import HOSTILE, prose_of
from support.history import TEST, Runs, result

PASSED, MUTED = result("P", rule="mute"), result("F", rule="mute")


def notices(forge, number=1):
    return [each for each in forge.comments(number) if each.startswith("<!-- pytest-quarantine n")]


def in_days(days):
    return datetime.datetime.now(datetime.timezone.utc).date() + datetime.timedelta(days)


def test_each_regression_gets_one_notice(project, forge, sync):
    forge.open(f"DISABLED {TEST}", "Action: mute\nOwner: storage, @boss, visitor@example.org")
    runs = Runs(3).add(PASSED, tags=["macos"]).add(PASSED, packages={"np": "1"})
    runs.add(result("F", HOSTILE, rule="mute"), 5, packages={"np": "2"}).ingest(project)
    plan = project.command("sync", forge.source(), **forge.environment())
    assert "        a likely regression\n        mentions @boss\n" in plan.stdout
    assert forge.comments(1) == []

    assert sync("--report-broken", exit=1).steps == ["comment", "notify"]
    (notice,) = notices(forge)
    assert re.findall(r"@\w+|#1|^\s*/", prose_of(notice), re.MULTILINE) == ["@boss"]
    assert "commit `c2`\n- `np 1 -> 2`" in notice and f"quarantine bisect {TEST}\n" in notice

    # The same fault reaches a second platform later.
    runs.add(MUTED, 5, tags=["macos"]).ingest(project)
    assert "notify" not in sync(exit=1).steps
    runs.add(PASSED).add(PASSED, tags=["macos"]).add(MUTED, 5).ingest(project)
    assert "notify" in sync(exit=1).steps
    assert (sync(exit=1).steps, len(notices(forge)), len(forge.issues)) == ([], 2, 1)


def test_a_notice_goes_to_the_issue_that_hides_the_test_and_names_it_once(project, github, sync):
    other = "tests/test_b.py::test_b"
    project.write(".github/CODEOWNERS", "test_a.py @ann\ntest_b.py @acme/storage\n")
    github.open("DISABLED two", f"Action: mute\nPlatforms: linux\nTest: {TEST}\nTest: {other}")
    github.open(f"DISABLED {TEST}", "Action: mute\nPlatforms: macos")
    runs = Runs(3).add({TEST: PASSED, other: PASSED})
    for outcome in (PASSED, MUTED):
        runs.add({TEST: MUTED, other: outcome}, 5).ingest(project)
        sync(exit=1)
    assert [re.findall(r"@[\w/]+", each) for each in notices(github)] == [
        ["@ann"],
        ["@acme/storage"],
    ]
    assert notices(github, 2) == []


def test_each_date_of_expiry_gets_one_notice(gitea, sync):
    for days in (7, 9, -1):
        body = f"Action: xfail\nManaged: no\nOwner: @visitor\nExpires: {in_days(days)}"
        gitea.open(f"DISABLED {TEST}", body.replace("@visitor", "`@visitor`"))
    # The handle is written as code, so only the notice can have notified its owner.
    assert gitea.call("GET", "/notifications", user="visitor") == []
    assert (sync().steps, sync().steps) == (["comment"] * 3 + ["notify"], [])
    assert f"Its last day is {in_days(7)}" in notices(gitea)[0]
    deadline = time.monotonic() + 30
    while not (told := gitea.call("GET", "/notifications", user="visitor")):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert [each["subject"]["url"][-2:] for each in told] == ["/1"]
    gitea.edit(1, body=f"Expires: {in_days(1)}")
    assert sync().steps == ["comment", "notify"]


def test_a_stamp_of_version_1_counts_unless_an_outsider_posted_it_or_it_is_quoted(gitlab, sync):
    day = (in_days(2) - datetime.date(1970, 1, 1)).days * 86400
    stamp = f"<!-- pytest-quarantine notice v1 about=expiry at={day} tests= -->\nSoon."
    for author, text in (("boss", stamp), ("visitor", stamp), ("boss", f"> {stamp}")):
        gitlab.comment(gitlab.open(f"DISABLED {TEST}", f"Expires: {in_days(2)}"), text, author)
    steps = sync().json["steps"]
    assert [step["place"][-1] for step in steps if step["step"] == "notify"] == ["2", "3"]


def test_a_bot_that_is_not_trusted_does_not_repeat_itself(gitlab, sync):
    gitlab.open(f"DISABLED {TEST}", f"Expires: {in_days(2)}")
    assert (sync(user="visitor").steps, sync(user="visitor").steps) == (["comment", "notify"], [])


def test_a_skipped_test_whose_probes_fail_gets_a_notice(project, github, sync):
    github.open(f"DISABLED {TEST}", "Action: skip")
    probes = {letters: result(letters, rule="skip", mode="probe") for letters in ("PP", "FF")}
    Runs(3).add(probes["PP"]).add(probes["FF"], 2).ingest(project)
    sync(exit=1)
    assert re.findall("quarantine (bisect .*)", *notices(github)) == [
        f"bisect {TEST} --good=c0 --bad=c1"
    ]


def test_a_sync_that_dies_after_each_write_repeats_nothing(project, github, sync):
    github.open("DISABLED test_other", f"Expires: {in_days(2)}")
    Runs(3).add("P").add("F", 5).ingest(project)
    serve = github.behaviour

    def lose_the_answer_to_a_write(request):
        if request.command != "GET":
            request.answer = lambda *_, **__: None
        serve(request)

    github.behaviour = lose_the_answer_to_a_write
    # The three writes are the status comment, the notice and the issue.
    for exit in (1, 1, 1, 0):
        sync("--report-broken", exit=exit)
    assert (len(github.comments(1)), len(notices(github)), len(github.issues)) == (2, 1, 2)
