"""The CI, the commit and the installed packages are found from variables, git and metadata."""

import importlib.metadata
import subprocess
import zipfile

import pytest

from pytest_quarantine.core.conditions import normalize_package_name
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
        ({}, "local"),
    ],
)
def test_a_pull_request_is_never_taken_for_trunk(tmp_path, environ, event):
    assert environment.find_provenance(environ, tmp_path).event == event


def test_git_supplies_the_fields_outside_ci_without_credentials(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        return subprocess.check_output(
            [program("git"), *identity, *arguments], cwd=tmp_path, text=True
        )

    git("init", "-qb", "trunk")
    git("commit", "-qm", "x", "--allow-empty")
    git("remote", "add", "origin", "https://me:s3cret@forge.test/o/r.git")
    head = git("rev-parse", "HEAD").strip()
    assert environment.find_provenance({}, tmp_path)[:3] == (
        "https://forge.test/o/r.git",
        head,
        "trunk",
    )


def test_every_known_ci_system_counts_as_ci():
    assert all(environment.is_ci({system.marker: "1"}) for system in environment._CI_SYSTEMS)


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
