import subprocess

import pytest

from pytest_quarantine.system import environment

from support import program

SHA = "0123456789abcdef0123456789abcdef01234567"
GITHUB = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_SERVER_URL": "https://forge.test",
    "GITHUB_REPOSITORY": "o/r",
    "GITHUB_SHA": SHA,
    "GITHUB_HEAD_REF": "",
    "GITHUB_REF_NAME": "main",
    "GITHUB_EVENT_NAME": "schedule",
    "GITHUB_RUN_ID": "7",
    "GITHUB_RUN_ATTEMPT": "2",
    "GITHUB_JOB": "test",
}


def test_github_actions(tmp_path):
    assert environment.find_provenance(GITHUB, tmp_path) == (
        *("https://forge.test/o/r", SHA, "main", "schedule"),
        *("https://forge.test/o/r/actions/runs/7", "test", "7.2"),
    )


@pytest.mark.parametrize(
    ("environ", "event"),
    [
        ({**GITHUB, "GITHUB_HEAD_REF": "main"}, "pull_request"),
        ({"GITLAB_CI": "true", "CI_MERGE_REQUEST_IID": "3"}, "pull_request"),
        ({"BUILDKITE": "true", "BUILDKITE_PULL_REQUEST": "false"}, "push"),
        ({"JENKINS_URL": "x", "CHANGE_ID": "3"}, "pull_request"),
        ({"CI": "1"}, "unknown"),
        ({}, "local"),
    ],
)
def test_a_pull_request_is_never_taken_for_trunk(tmp_path, environ, event):
    assert environment.find_provenance(environ, tmp_path).event == event


def test_git_fills_in_without_the_remote_s_credentials(tmp_path):
    def git(*words):
        who = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        return subprocess.check_output([program("git"), *who, *words], cwd=tmp_path, text=True)

    git("init", "-qb", "trunk")
    git("commit", "-qm", "x", "--allow-empty")
    git("remote", "add", "origin", "https://me:s3cret@forge.test/o/r.git")
    head = git("rev-parse", "HEAD").strip()
    assert environment.find_provenance({}, tmp_path)[:3] == (
        "https://forge.test/o/r.git",
        head,
        "trunk",
    )


def test_every_system_that_a_record_knows_gives_the_tag_ci():
    assert all(environment.is_ci({each.detect: "1"}) for each in environment._SYSTEMS)
