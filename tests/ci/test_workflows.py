"""What `init` writes and prints is run as it stands, by `act` and `gitlab-ci-local`."""

import re
import sys

import pytest

from support.runners import (
    FakeGitHubWithActions,
    GiteaRunner,
    GitHubRunner,
    Machine,
    git,
    printed_lines,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workflows run on Linux")

INSTALL_FROM = "--install-from=https://github.com/acme/pytest-quarantine@v3.1.0"
# A flaky test fails its first attempt in each process.
FLAKY = """
attempts = []
def test_{0}():
    attempts.append(1)
    assert len(attempts) > 1, "{0} was not ready"
"""
# The real thresholds would take days of runs.
HASTY_POLICY = """
version = 1
[policy]
min_flakes = 2
release_days = 0
release_passes = 2
release_most_passes = 2
release_ordinary = 2
"""
NO_TOKENS = """
import os
def test_no_token_can_write():
    names = ("GITEA_TOKEN", "QUARANTINE_TOKEN", "QUARANTINE_BOT_TOKEN")
    assert [name for name in names if os.environ.get(name)] == []
"""


@pytest.fixture
def machine(tmp_path, server):
    return Machine(tmp_path / "machine", server)


@pytest.fixture
def shop(project):
    project.write(".gitignore", "__pycache__\n.gitlab-ci-local\n")
    project.write("quarantine.toml", HASTY_POLICY)
    project.write("test_tokens.py", NO_TOKENS)
    project.write("test_cart.py", FLAKY.format("cart"))
    git(project.path, "init", "-q", "-b", "main")
    return project


def set_up(project, origin, test_workflow, *arguments):
    """Run `init`, and take the lines that it prints as the project's test workflow."""
    git(project.path, "remote", "add", "origin", origin)
    done = project.command("init", *arguments)
    assert done.returncode == 0
    project.write(test_workflow, printed_lines(done.stdout))


def push(project, remote, message="Change", branch="main"):
    git(project.path, "add", "--all")
    git(project.path, "commit", "-q", "--allow-empty", "-m", message)
    git(project.path, "push", "-q", "--force", remote, f"HEAD:{branch}")


def local_remote(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "-b", "main", "remote.git")
    return tmp_path / "remote.git"


def shows(done, exit_code, *patterns):
    assert done.returncode == exit_code
    assert [each for each in patterns if not re.search(each, done.stdout)] == []


def test_the_whole_loop_on_a_real_gitea(shop, gitea, machine):
    url = f"{gitea.root}/{gitea.repository}.git"
    remote = url.replace("://", f"://boss:{gitea.environment('boss')['GITEA_TOKEN']}@")
    gitea.call("PATCH", "", {"private": True})
    runner = GiteaRunner(machine, gitea, shop.path)
    shop.write("test_search.py", FLAKY.format("search"))
    set_up(shop, remote, ".gitea/workflows/tests.yml", f"--install-from={machine.action.as_uri()}")

    def run_bot():
        gitea.call("POST", "/actions/workflows/quarantine.yml/dispatches", {"ref": "main"})
        return runner.run_next_job()

    for _ in range(2):
        push(shop, remote, branch="refs/heads/main")
        shows(runner.run_next_job(), 0, "1 passed, 2 flaky")
    shows(run_bot(), 0, "loaded 2 runs into git:origin")
    numbers = {issue["title"]: number for number, issue in gitea.issues.items()}
    cart = numbers.pop("DISABLED test_cart.py::test_cart")
    search = numbers.pop("DISABLED test_search.py::test_search")
    assert not numbers

    gitea.open("DISABLED test_by_hand", "Managed: no")
    shop.write("test_search.py", "def test_search(): pass")
    push(shop, remote)
    shows(runner.run_next_job(), 0, r"\(3 rules", "2 passed, 1 flaky")

    # The claim is in a commit that the job's shallow clone lacks.
    shop.write("test_cart.py", "def test_cart(): pass")
    git(shop.path, "commit", "-qam", f"Fixes #{cart}")
    push(shop, remote, "Tidy", "refs/heads/fix")
    shows(runner.run_next_job(), 0, "3 passed")
    request = gitea.call("POST", "/pulls", {"title": "Mend", "head": "fix", "base": "main"})
    shows(runner.run_next_job(), 0, "test_cart .*20 of 20")
    gitea.call("POST", f"/pulls/{request['number']}/merge", {"Do": "merge"})
    shows(runner.run_next_job(), 0, "3 passed")
    assert gitea.read(search)["open"]

    # The runs of the branch and of the pull request are not loaded.
    shows(run_bot(), 0, "loaded 2 runs", r"\| 4 runs of trunk, [-\d to]+\n")
    assert (gitea.read(cart)["open"], gitea.read(search)["open"]) == (False, False)
    status = shop.command("status", **gitea.environment())
    assert "4 runs of trunk" in status.stdout


def test_github_actions(shop, machine, tmp_path):
    remote = local_remote(tmp_path)
    set_up(shop, "git@github.com:boss/shop.git", ".github/workflows/tests.yml", INSTALL_FROM)
    shop.write("test_api.py", "def test_resume(): raise ConnectionResetError")
    push(shop, remote)
    with FakeGitHubWithActions() as github:
        runner = GitHubRunner(machine, github, shop.path, remote)
        shows(runner.run("tests"), 1, "1 failed, 1 passed, 1 flaky")

        # The issue has no label, and running the job again is enough. The job's token may not ask
        # who has write access, so this author must be the owner.
        github.open("DISABLED test_api.py::test_resume", "Action: skip", author="boss")
        shows(runner.run("tests", "schedule"), 0, "1 skipped, 1 flaky", "failed 50 of 50 runs")

        request = {"number": 9, "body": "Fixes #1", "base": {"ref": "main"}, "head": {"ref": "x"}}
        git(shop.path, "push", "-q", remote, "HEAD:refs/pull/9/merge")
        payload = {"number": 9, "pull_request": request}
        done = runner.run("tests", "pull_request", payload, ref="refs/pull/9/merge")
        shows(done, 1, "1 failed")

        shows(runner.run("quarantine", "schedule", token="dev"), 0, "loaded 3 runs")
        assert len(github.artifacts) == 3
        assert len(github.downloads()) == 2
        assert github.read(2)["title"] == "DISABLED test_cart.py::test_cart"

        # While the tracker is down, the bot's copy stands in. The probe never hides a failure.
        github.refusals, github.refused_requests = [(500, {})] * 3, "/issues"
        shop.write("test_new.py", "def test_new(): assert False")
        push(shop, remote)
        done = runner.run("tests", "schedule")
        shows(done, 1, "answered 500; using the cached copy", "1 failed, 1 passed, 1 skipped")


@pytest.mark.parametrize(("test", "exit_code"), [("pass", 0), ("assert False", 1)])
def test_the_tests_run_and_count_if_our_steps_fail(shop, machine, tmp_path, test, exit_code):
    remote = local_remote(tmp_path)
    set_up(shop, "git@github.com:boss/shop.git", ".github/workflows/tests.yml", INSTALL_FROM)
    shop.ini()
    shop.write("test_cart.py", f"def test_cart(): {test}")
    push(shop, remote)
    broken = machine.folder / "bin/pytest-quarantine"
    broken.parent.mkdir()
    broken.write_text('#!/bin/sh\n[ "$2" = --help ]\n')
    broken.chmod(0o755)
    machine.environ["PATH"] = f"{broken.parent}:{machine.environ['PATH']}"
    with FakeGitHubWithActions() as github:
        done = GitHubRunner(machine, github, shop.path, remote).run("tests", "schedule")
    shows(done, exit_code, "could not start", " passed in ", "gets no records")


def test_gitlab_ci(shop, gitlab, machine, tmp_path):
    remote = local_remote(tmp_path)
    set_up(shop, "https://gitlab.com/boss/shop.git", ".gitlab-ci.yml", INSTALL_FROM)
    git(shop.path, "remote", "set-url", "origin", remote)
    pipeline = (shop.path / ".gitlab-ci.yml").read_text()
    shop.write(".gitlab-ci.yml", pipeline + "second-test: {extends: test}\n")
    push(shop, remote)
    variables = {
        "CI_API_V4_URL": gitlab.root + gitlab.base,
        "CI_PROJECT_URL": f"{gitlab.root}/boss/shop",
        "CI_PROJECT_PATH": "boss/shop",
        "CI_DEFAULT_BRANCH": "main",
        "GITLAB_TOKEN": "visitor",
        "QUARANTINE_BOT_TOKEN": {"values": {"quarantine-bot": "dev"}},
    }
    done = machine.gitlab_ci_local(shop.path, variables)
    shows(done, 0, "1 passed, 1 flaky", "loaded 2 runs", r"PASS +quarantine-bot")
    assert gitlab.read(1)["title"] == "DISABLED test_cart.py::test_cart"

    shop.write(".gitlab-ci.yml", pipeline)
    done = machine.gitlab_ci_local(shop.path, variables | {"CI_PIPELINE_SOURCE": "schedule"})
    shows(done, 0, "quarantine-probe .*failed 1 of 50 runs", "loaded 2 runs")

    # A fork has no token and no issues, and its pipeline has no job for the bot.
    fork = {
        "CI_API_V4_URL": gitlab.root + gitlab.base,
        "CI_PIPELINE_SOURCE": "merge_request_event",
        "CI_PROJECT_PATH": "visitor/shop",
        "CI_MERGE_REQUEST_PROJECT_PATH": "boss/shop",
        "CI_MERGE_REQUEST_PROJECT_URL": remote.as_uri().removesuffix(".git"),
    }
    git(shop.path, "remote", "set-url", "origin", tmp_path / "fork.git")
    shop.ini()
    done = machine.gitlab_ci_local(shop.path, fork)
    shows(done, 0, r"gitlab:boss/shop \(1 rule")
    assert "quarantine-bot" not in done.stdout
