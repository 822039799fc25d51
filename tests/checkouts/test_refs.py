import json

import pytest

from pytest_quarantine.checkouts import find_base_ref
from pytest_quarantine.core.errors import InputError

from support.repositories import Repository

GITHUB = {"GITHUB_ACTIONS": "true"}
PULL_REQUEST = GITHUB | {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_BASE_REF": "main"}
QUEUE = GITHUB | {"GITHUB_EVENT_NAME": "merge_group"}
MERGE_REQUEST = {"GITLAB_CI": "true", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main"}
OTHER_COMMIT = "1" * 40


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return Repository(tmp_path_factory.mktemp("refs") / "repo", {"a": "1"}).change({"a": "2"})


def find(repo, setting, variables=()):
    return find_base_ref(setting, repo.root, repo.environ | dict(variables))


@pytest.fixture(autouse=True)
def without_the_variables_of_our_own_ci(repo):
    repo.environ = Repository(repo.root).environ


@pytest.mark.parametrize(
    "variables",
    [
        PULL_REQUEST,
        PULL_REQUEST | {"GITEA_ACTIONS": "true"},
        QUEUE | {"GITHUB_REF": f"refs/heads/gh-readonly-queue/main/pr-7-{OTHER_COMMIT}"},
        MERGE_REQUEST,
        MERGE_REQUEST
        | {
            "CI_MERGE_REQUEST_EVENT_TYPE": "merge_train",
            "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": OTHER_COMMIT,
        },
    ],
)
def test_auto_finds_the_target_branch(repo, variables):
    assert find(repo, "auto", variables)[:2] == ("main", repo.git("rev-parse", "main"))


def test_a_merge_queue_is_compared_with_its_branch_and_not_with_the_entries_ahead(repo, tmp_path):
    event = {"merge_group": {"base_ref": "refs/heads/main", "base_sha": OTHER_COMMIT}}
    (tmp_path / "event").write_text(json.dumps(event))
    found = find(repo, "auto", QUEUE | {"GITHUB_EVENT_PATH": str(tmp_path / "event")})
    assert found.revision == repo.git("rev-parse", "main")


def test_gitlabs_commit_counts_since_a_fork_has_its_own_main(repo):
    variables = MERGE_REQUEST | {"CI_MERGE_REQUEST_DIFF_BASE_SHA": OTHER_COMMIT}
    assert find(repo, "auto", variables).revision == OTHER_COMMIT


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"CI": "true"},
        GITHUB | {"GITHUB_EVENT_NAME": "push", "GITHUB_BASE_REF": ""},
        GITHUB | {"GITHUB_EVENT_NAME": "schedule", "GITHUB_BASE_REF": "main"},
        QUEUE | {"GITHUB_EVENT_PATH": "missing.json"},
        {"GITLAB_CI": "true", "CI_COMMIT_BRANCH": "topic"},
    ],
)
def test_auto_does_nothing_on_other_runs(repo, variables):
    assert find(repo, "auto", variables) is None


@pytest.mark.parametrize("ref", ["mian", "origin/main", "--all", "main..change", OTHER_COMMIT])
def test_an_unknown_ref_is_refused(repo, ref):
    with pytest.raises(InputError, match=f'git does not know "{ref}"'):
        find(repo, ref)


def test_a_folder_without_a_repository_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not in a repository"):
        find(Repository(tmp_path), "main")


def test_a_shallow_clone_asks_its_remote_about_a_ref(repo, tmp_path):
    clone = repo.clone(tmp_path / "clone", "--depth=1")
    assert find(clone, "origin/main").revision == find(clone, "main").revision == "main"
    for unknown in ("mian", "HEAD~1"):
        with pytest.raises(InputError, match="fetch-depth: 0"):
            find(clone, unknown)
    clone.git("remote", "set-url", "origin", str(tmp_path / "gone"))
    assert find(clone, "main").revision == "main", "an outage must not stop the run"
