"""A pull request's closing keywords are found, and make its runs prove the fix."""

import json
import time

import pytest

from pytest_quarantine.core import issue_references
from pytest_quarantine.core.issue_references import ClaimedFixes
from pytest_quarantine.trackers import pull_requests
from pytest_quarantine.trackers.forges import Forge

from support.clones import git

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
    assert ClaimedFixes((issue_references.parse_reference(claim),), "o/r").cover(issue) is expected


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
    monkeypatch.setenv("GITLAB_CI", "true")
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
    git(shop.path, "init", "-q")
    for message in ("Fixes #2", "Mend it\n\nCloses #1", "Tidy"):
        git(shop.path, "commit", "-q", "--allow-empty", "-m", message)
    run = shop.run(env=pull_request(shop, "", base={"sha": git(shop.path, "rev-parse", "HEAD~2")}))
    assert run.verdicts == {"test_a": "passed", "test_b": "muted"}


def test_commits_that_a_shallow_clone_lacks_are_asked_for(shop, github):
    github.commits = ["Closes #1"]
    assert shop.run(env=pull_request(shop, "", github)).verdicts["test_a"] == "passed"
    github.refusals = [(404, {})]
    shop.run(env=pull_request(shop, "", github)).shows(
        "warning: a claimed fix may have been missed*"
    )


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    """A repository whose HEAD merges a pull request that fixes #412 into a main that fixed #7.

    The tags `fork`, `base` and `head` are where the branch began, and the two merged commits.
    """
    folder = tmp_path_factory.mktemp("merged")

    def commit(message, tag):
        git(folder, "commit", "-q", "--allow-empty", "-m", message)
        git(folder, "tag", tag)

    git(folder, "init", "-qb", "main")
    commit("Start\n\nFixes #6", "fork")
    git(folder, "checkout", "-qb", "topic")
    commit("Fixes #412", "fix")
    commit("Tidy", "head")
    git(folder, "checkout", "-q", "main")
    for number in range(3):
        commit(f"Other work\n\nCloses #7 ({number})", f"other{number}")
    git(folder, "tag", "base")
    git(folder, "merge", "-q", "--no-ff", "-m", "Merge", "topic")
    return folder


@pytest.fixture
def claimed_with(monkeypatch):
    """Return a function that gives the claimed numbers and the warnings for some variables."""

    def find(folder, variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        warnings = []
        found = pull_requests.claimed(folder, True, warnings)
        return [issue.key for issue in found.references], warnings

    return find


# At depth 4 the clone has the whole branch, but git cannot see that main contains its start.
@pytest.mark.parametrize(("depth", "asks"), [(1, True), (2, True), (4, True), (50, False)])
def test_a_clone_of_any_depth_gives_exactly_the_pull_request_s_claims(
    project, github, merged, claimed_with, depth, asks
):
    git(project.path, "clone", "-q", f"--depth={depth}", merged.as_uri(), "clone")
    ends = {end: {"sha": git(merged, "rev-parse", end)} for end in ("base", "head")}
    variables = pull_request(project, "", github, **ends)
    github.commits = ["Fixes #412", "Tidy"]
    assert claimed_with(project.path / "clone", variables) == (["412"], [])
    assert bool(github.requests) is asks
    github.refusals = [(404, {})]
    _, warnings = claimed_with(project.path / "clone", variables)
    assert ["`fetch-depth: 0`" in warning for warning in warnings] == [True] * asks


def test_commits_beyond_the_last_that_github_lists_give_a_warning(project, github, claimed_with):
    github.commits = ["Tidy"] * 249 + ["Fixes #1", "Fixes #2"]
    found, (warning,) = claimed_with(project.path, pull_request(project, "", github))
    assert (found, "github lists only 250 of them" in warning) == (["1"], True)


def test_a_merged_results_pipeline_claims_no_fix_of_the_target_branch(merged, claimed_with):
    variables = {
        "GITLAB_CI": "true",
        "CI_MERGE_REQUEST_IID": "9",
        "CI_MERGE_REQUEST_DESCRIPTION": "",
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": git(merged, "rev-parse", "fork"),
        "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": git(merged, "rev-parse", "head"),
    }
    assert claimed_with(merged, variables) == (["412"], [])


@pytest.mark.parametrize(
    ("variables", "advised"),
    [
        ({"GITHUB_ACTIONS": "true"}, ["CI, GITHUB_*"]),
        ({"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": "pull_request"}, ["CI, GITHUB_*"]),
        ({"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": "push"}, []),
        ({"GITLAB_CI": "true"}, ["CI, GITLAB_*, CI_*"]),
        ({"GITLAB_CI": "true", "CI_PIPELINE_SOURCE": "push"}, []),
    ],
)
def test_passing_only_some_variables_warns_unless_they_rule_out_a_pull_request(
    tmp_path, claimed_with, variables, advised
):
    _, warnings = claimed_with(tmp_path, variables)
    assert [
        warning.partition("`pass_env = ")[2].partition("`")[0] for warning in warnings
    ] == advised


def test_tox_in_ci_gives_warnings_that_name_pass_env_and_tox_elsewhere_gives_none(shop):
    env = {"TOX_ENV_NAME": "py"}
    assert "warning:" not in shop.run(env=env).output
    run = shop.run(env=env | {"__TOX_ENVIRONMENT_VARIABLE_ORIGINAL_CI": "true"})
    run.shows(
        "warning: a claimed fix may have been missed*`pass_env = CI, GITHUB_*",
        "warning: the record names no branch*`pass_env = CI, GITHUB_*",
    )


def test_a_missed_claim_is_reported_if_only_a_marker_names_an_issue(project):
    project.tests("""
        @pytest.mark.quarantine("mute", issue="#1")
        def test_a(): pass
        def test_b(): pass
    """)
    env = {"TOX_ENV_NAME": "py", "CI": "true"}
    assert project.run(env=env).output.count("a claimed fix may have been missed") == 1
    assert "a claimed fix" not in project.run("-k", "test_b", env=env).output


def test_an_idle_run_in_ci_imports_no_tracker(project):
    project.write(
        "conftest.py",
        """
        import sys
        from tally import note
        def pytest_unconfigure():
            note(" ".join(name for name in sys.modules if "quarantine.trackers." in name))
        """,
    )
    project.tests("def test_it(): pass")
    project.run(env={"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": "push"}, bare=True)
    project.run(env=pull_request(project, "Tidy"), bare=True)
    on_push, on_pull_request = (
        {name.rpartition(".")[2] for name in line.split()} for line in project.events
    )
    assert (on_push, on_pull_request) == (set(), {"forges", "pull_requests"})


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
