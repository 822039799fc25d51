"""A pull request's closing keywords are found, and make its runs prove the fix."""

import json
import subprocess
import time

import pytest

from pytest_quarantine.core import claims
from pytest_quarantine.core.claims import ClaimedFixes
from pytest_quarantine.trackers import pull_requests
from pytest_quarantine.trackers.pull_requests import Forge

from support import program

# Each text maps to the numbers of the issues of o/r that it closes on GitHub, GitLab and Gitea.
CLOSED_BY_TEXT = {
    "Fixes #1": ("1", "1", "1"),
    "this resolved: #1.": ("1", "1", "1"),
    "CLOSES #1": ("1", "", "1"),
    "(fix o/r#1)": ("1", "1", "1"),
    "Fixes other/repo#1": ("", "", ""),
    "Fixes r#1": ("", "1", ""),
    "Fixes https://forge.test/o/r/issues/1": ("1", "1", "1"),
    "Closes https://forge.test/o/r/-/issues/1": ("1", "1", "1"),
    "Fixes GH-1": ("1", "", ""),
    "Fixes #1, #2 and #3": ("1", "123", "1"),
    "Fixes #1, fixes #2": ("12", "12", "12"),
    "Implements issue #1": ("", "1", ""),
    "Fixing #1": ("", "1", ""),
    "prefix #1": ("", "", ""),
    "no-close: #1": ("1", "1", ""),
    "See #1": ("", "", ""),
    "Fixes #1a": ("", "", ""),
    "Fixes the bug in #1": ("", "", ""),
}


@pytest.mark.parametrize("text", CLOSED_BY_TEXT)
def test_each_forge_has_its_own_closing_keywords(text):
    def closed(forge):
        found = ClaimedFixes(tuple(pull_requests.closed_by([text], forge, "o/r")), "o/r")
        return "".join(number for number in "123" if found.cover(f"#{number}"))

    assert tuple(map(closed, Forge)) == CLOSED_BY_TEXT[text]


def test_gitea_itself_closes_the_issues_that_we_predict(gitea):
    forms = [
        *("Fixes #{}", "CLOSES #{}", "resolved: #{}.", f"(fix {gitea.repository}#{{}})"),
        *("Fixes GH-{}", "Fixing #{}", "prefix #{}", "Fixes  #{}", "Fixes issue #{}", "Fixes #{}a"),
    ]
    lines = [form.format(gitea.open("bug")) for form in forms]
    number = gitea.open_pull_request("change", "\n\n".join(lines))["number"]
    for _ in range(100):
        try:
            gitea.call("POST", f"/pulls/{number}/merge", {"Do": "merge"})
            break
        except OSError:  # Gitea is still checking whether the branch can be merged.
            time.sleep(0.2)
    closed = [str(n) for n in range(1, number) if not gitea.read(n)["open"]]
    assert [
        issue.key for issue in pull_requests.closed_by(lines, Forge.GITEA, gitea.repository)
    ] == closed
    assert len(closed) >= 4


@pytest.mark.parametrize(
    ("claim", "issue", "expected"),
    [
        ("12", "https://forge.test/any/repo/issues/12", True),
        ("#12", "12", True),
        ("O/R#12", "https://forge.test/o/r/issues/12#comment", True),
        ("o/r#12", "#12", True),
        ("other/repo#12", "#12", False),
        ("o/r#12", "https://forge.test/other/repo/issues/12", False),
        ("12", "#123", False),
        ("shop-12", "SHOP-12", True),
    ],
)
def test_a_claim_covers_the_same_issue_however_it_is_written(claim, issue, expected):
    assert ClaimedFixes((claims.parse_reference(claim),), "o/r").cover(issue) is expected


@pytest.fixture
def shop(project):
    """A project in which issue 1 skips test_a, and issue 2 mutes the whole file."""
    project.tests(
        "def test_a(): assert count() != int(os.environ.get('FAILS_AT', 0))\ndef test_b(): 1 / 0"
    )
    project.rules(
        {"test": "test_a", "issue": "https://forge.test/boss/shop/issues/1"},
        {"test": "test_it.py", "action": "mute", "issue": "#2"},
    )
    project.ini("quarantine_fix_runs = 5", "quarantine_reruns = 2")
    return project


def pull_request(project, body, server=None, **more):
    """Return the variables that GitHub Actions sets for a pull request with this description."""
    request = {"number": 9, "body": body, "base": {"ref": "main"}, **more}
    event = project.write(
        "event.json",
        json.dumps({"pull_request": request, "repository": {"default_branch": "main"}}),
    )
    env = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_EVENT_PATH": str(event),
        "GITHUB_REPOSITORY": "boss/shop",
    }
    return env | ({"GITHUB_API_URL": server.root + server.base} if server else {})


@pytest.mark.parametrize("xdist", [(), ("-n2",)], ids=["serial", "xdist"])
def test_a_claimed_fix_must_pass_every_time_with_no_rule_or_retry(shop, xdist):
    env = pull_request(shop, "Fixes #1")
    run = shop.run(*xdist, env=env)
    assert (run.verdicts, shop.count()) == ({"test_a": "passed", "test_b": "muted"}, 5)
    run.shows("quarantine: re-enabling the tests of boss/shop#1", "Passing 5 runs rules out *")
    shop.forget()
    run = shop.run(*xdist, env=env | {"FAILS_AT": "4"})
    assert (run.exit, run.verdicts["test_a"], shop.count()) == (1, "failed", 5)


@pytest.mark.parametrize(
    ("body", "more"),
    [
        (None, {}),
        ("<!-- Fixes #1 -->\n```\nFixes #1\n```\n`Fixes #1`", {}),
        ("Fixes #1", {"base": {"ref": "release"}}),
    ],
)
def test_what_would_close_nothing_re_enables_nothing(shop, body, more):
    assert shop.run(env=pull_request(shop, body, **more)).verdicts["test_a"] == "skipped"


@pytest.fixture
def claimed_in(monkeypatch, tmp_path):
    """Return a function that finds the issue numbers which a GitLab merge request claims."""
    monkeypatch.setattr(pull_requests.connection, "running_ci", lambda: Forge.GITLAB)
    monkeypatch.delenv("CI_DEFAULT_BRANCH", raising=False)
    monkeypatch.setenv("CI_MERGE_REQUEST_IID", "9")

    def find(description="", title="", commit=""):
        monkeypatch.setenv("CI_MERGE_REQUEST_DESCRIPTION", description)
        monkeypatch.setenv("CI_MERGE_REQUEST_TITLE", title)
        monkeypatch.setattr(pull_requests, "ask_git", lambda *_: commit)
        return [issue.key for issue in pull_requests.claimed(tmp_path, False, []).references]

    return find


@pytest.mark.parametrize(
    "description",
    [
        "`<!--`\r\nFixes #12",
        "- ```\n  log\n  ```\n\nFixes #12\n\n```\nFixes #13\n```",
        "```\nFixes #12",
        "<!--\nFixes #12",
        "    Fixes #12",
        "`a\nFixes #12\nb`",
        r"\` Fixes #12 \`",
        "`` ` `` Fixes #12 `Fixes #13`",
        "<details>\n` Fixes #12 `\n</details>",
        "| ` | Fixes #12 | ` |\n|-|-|-|",
        "> **Fixes** _#12_",
        "<b>Fixes</b>&nbsp;#12",
        "Fixes [#12](https://forge.test/o/r/issues/12)",
        "Fixes <https://forge.test/o/r/issues/12>",
    ],
)
def test_a_keyword_that_a_reader_may_see_as_text_counts(claimed_in, description):
    assert claimed_in(description) == ["12"]


def test_titles_and_commit_messages_are_not_markdown(claimed_in):
    found = claimed_in(title="`Fixes #1`", commit="<!-- Fixes #2 -->\n```\nFixes #3\n```")
    assert found == ["1", "2", "3"]


def test_a_claim_in_a_commit_is_found_in_the_clone(shop):
    def git(*args):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        return subprocess.check_output([program("git"), *identity, *args], text=True).strip()

    git("init", "-q")
    for message in ("Fixes #2", "Mend it\n\nCloses #1", "Tidy"):
        git("commit", "-q", "--allow-empty", "-m", message)
    run = shop.run(env=pull_request(shop, "", base={"sha": git("rev-parse", "HEAD~2")}))
    assert run.verdicts == {"test_a": "passed", "test_b": "muted"}


def test_commits_that_a_shallow_clone_lacks_are_asked_for(shop, github):
    github.commits = ["Closes #1"]
    assert shop.run(env=pull_request(shop, "", github)).verdicts["test_a"] == "passed"
    github.refusals = [(404, {})]
    shop.run(env=pull_request(shop, "", github)).shows(
        "warning: a claimed fix may have been missed*"
    )


def test_gitlab_s_description_is_fetched_when_its_variable_is_cut(shop, gitlab):
    gitlab.description = "long text. Closes #1"
    env = {
        **gitlab.environment(),
        "GITLAB_CI": "true",
        "CI_API_V4_URL": gitlab.root + gitlab.base,
        "CI_PROJECT_PATH": "boss/shop",
        "CI_MERGE_REQUEST_IID": "9",
        "CI_MERGE_REQUEST_DESCRIPTION": "Closes #2",
        "CI_MERGE_REQUEST_DESCRIPTION_IS_TRUNCATED": "true",
    }
    assert shop.run(env=env).verdicts == {"test_a": "passed", "test_b": "muted"}


@pytest.mark.parametrize(
    ("args", "env"),
    [
        (["--quarantine-reenable=7,2"], {}),
        (["-p", "pytest_quarantine.pytorch"], {"REENABLED_ISSUES": "7,2"}),
    ],
)
def test_issues_can_be_re_enabled_by_a_flag_or_a_variable(shop, args, env):
    assert shop.run(*args, env=env).verdicts == {"test_a": "passed", "test_b": "failed"}


def test_a_file_s_other_rules_do_not_keep_a_claimed_test_out(project):
    project.tests("def test_a(): 1 / 0\ndef test_b(): 1 / 0", "t/test_it.py")
    project.rules({"test": "t/"}, {"test": "t/test_it.py::test_a", "issue": "#1"})
    assert project.run("--quarantine-reenable=1").verdicts == {
        "test_a": "failed",
        "test_b": "skipped",
    }
    project.tests("import gone_upstream", "t/test_it.py")
    assert project.run("--quarantine-reenable=1").exit == 2


def test_a_claimed_test_that_only_skips_is_not_called_proved(project):
    project.tests("def test_a(): pytest.skip()")
    project.rules({"test": "test_a", "issue": "#1"})
    project.run("--quarantine-reenable=1").shows(
        "warning: *test_a did not pass, so its fix is not proved"
    )


def test_a_claim_that_reaches_no_test_says_so(project):
    project.tests("def test_a(): pass")
    project.rules({"test": "test_gone", "issue": "#1"})
    project.run(env=pull_request(project, "Fixes #1")).shows(
        "warning: no re-enabled test ran here*"
    )
    assert "re-enabled test" not in project.run(env=pull_request(project, "Fixes #2")).output


def test_a_fix_by_upgrade_is_proved_too(project):
    project.tests("def test_a(): assert count() != 7")
    project.rules({"test": "test_a", "issue": "#1", "versions": ["pytest<3"]})
    assert project.run("--quarantine-reenable=1").exit == 1
