"""The CI, the commit and the installed packages are found from variables, git and metadata."""

import fnmatch
import importlib.metadata
import re
import zipfile

import pytest

from pytest_quarantine.core.conditions import normalize_package_name
from pytest_quarantine.system import environment

from support.clones import git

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


def test_the_variables_of_github_actions_give_every_field(tmp_path):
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
        ({"__TOX_ENVIRONMENT_VARIABLE_ORIGINAL_CI": "true"}, "unknown"),
        ({}, "local"),
    ],
)
def test_a_pull_request_is_never_taken_for_trunk(tmp_path, environ, event):
    assert environment.find_provenance(environ, tmp_path).event == event


def test_git_supplies_the_fields_outside_ci_without_credentials(tmp_path):
    git(tmp_path, "init", "-qb", "trunk")
    git(tmp_path, "commit", "-qm", "x", "--allow-empty")
    git(tmp_path, "remote", "add", "origin", "https://me:s3cret@forge.test/o/r.git")
    head = git(tmp_path, "rev-parse", "HEAD")
    assert environment.find_provenance({}, tmp_path)[:3] == (
        "https://forge.test/o/r.git",
        head,
        "trunk",
    )


def test_every_known_ci_system_counts_as_ci():
    assert all(environment.is_ci({system.marker: "1"}) for system in environment._CI_SYSTEMS)


TOX = {"TOX_ENV_NAME": "py"}


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        (TOX, False),
        ({"NOX_CURRENT_SESSION": "tests"}, False),
        ({**TOX, "__TOX_ENVIRONMENT_VARIABLE_ORIGINAL_CI": "false"}, False),
        ({**TOX, "__TOX_ENVIRONMENT_VARIABLE_ORIGINAL_CI": "true"}, True),
        ({**TOX, "CI": "true"}, True),
        ({"NOX_CURRENT_SESSION": "tests", "CI": "true"}, True),
        ({**TOX, "GITHUB_ACTIONS": "true"}, True),
        ({**TOX, "CI": "true", **GITHUB}, False),
        ({**TOX, "CI": "true", "TRAVIS": "true"}, False),
        ({"CI": "true"}, False),
    ],
)
def test_variables_count_as_lost_only_if_there_is_a_sign_of_a_ci(tmp_path, environ, expected):
    assert environment.has_lost_ci_variables(environ, tmp_path) is expected


@pytest.mark.parametrize(
    ("ref", "expected"),
    [
        ("refs/remotes/pull/9/merge", True),
        ("refs/pipelines/77", True),
        ("refs/remotes/pull/9/head", False),
    ],
)
def test_a_clone_shows_that_a_ci_checked_it_out_when_no_variable_does(tmp_path, ref, expected):
    git(tmp_path, "init", "-q")
    git(tmp_path, "commit", "-qm", "x", "--allow-empty")
    git(tmp_path, "update-ref", ref, "HEAD")
    assert environment.has_lost_ci_variables({}, tmp_path) is expected
    git(tmp_path, "commit", "-qm", "y", "--allow-empty")
    assert not environment.has_lost_ci_variables({}, tmp_path)


@pytest.mark.parametrize("system", environment._CI_SYSTEMS, ids=lambda system: system.name)
def test_the_advised_pass_env_line_covers_every_variable_that_we_read(system):
    advice = environment.pass_env_advice({system.marker: "1"})
    patterns = re.search(r"`pass_env = (.*)`", advice)[1].split(", ")
    names = [system.marker, *re.findall(r"\{(\w+)\}", " ".join(system))]
    assert [name for name in names if not any(fnmatch.fnmatch(name, p) for p in patterns)] == []


def test_installed_packages_agree_with_importlib():
    packages = environment.installed_packages()
    for distribution in importlib.metadata.distributions():
        name = normalize_package_name(distribution.name)
        assert packages[name] == importlib.metadata.version(name)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_version_is_read_whole_wherever_the_head_of_the_metadata_ends(
    tmp_path, monkeypatch, newline
):
    lengths = range(environment._METADATA_HEAD_BYTES - 60, environment._METADATA_HEAD_BYTES)
    for length in lengths:
        lines = [f"Name: Demo_{length}", f"Summary: {'x' * length}é", "Version: 10.20.30", ""]
        folder = tmp_path / f"demo_{length}-10.20.30.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_bytes(newline.join(lines).encode())
    monkeypatch.syspath_prepend(tmp_path)
    packages = environment.installed_packages()
    assert {packages[f"demo-{length}"] for length in lengths} == {"10.20.30"}


def test_packages_in_zips_and_egg_info_folders_are_found(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "packages.zip", "w") as archive:
        archive.writestr("zipped-1.dist-info/METADATA", "Name: zipped\nVersion: 1\n")
    (tmp_path / "egg.egg-info").mkdir()
    (tmp_path / "egg.egg-info/PKG-INFO").write_text("Name: egg\nVersion: 2")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "packages.zip")
    packages = environment.installed_packages()
    assert (packages["zipped"], packages["egg"]) == ("1", "2")
