"""Which code a run tested, and where: from the CI's variables, or else from git."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.masking import without_credentials


class Provenance(NamedTuple):
    repository: str | None = None
    commit: str | None = None
    branch: str | None = None
    # `pull_request`, `local`, or the CI's own word, such as `push` or `schedule`.
    event: str | None = None
    ci_url: str | None = None
    job: str | None = None
    # The same for all the jobs that one push, or one click on "re-run", has started.
    pipeline: str | None = None


class _System(NamedTuple):
    """Templates over a CI's variables. Of those joined by `|`, the first that is complete wins."""

    detect: str
    repository: str
    commit: str
    branch: str
    event: str
    ci_url: str
    job: str
    pipeline: str
    pull_request: str


_SYSTEMS = (
    _System(
        "GITHUB_ACTIONS",
        "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}",
        "{GITHUB_SHA}",
        "{GITHUB_HEAD_REF}|{GITHUB_REF_NAME}",
        "{GITHUB_EVENT_NAME}",
        "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}",
        "{GITHUB_JOB}",
        "{GITHUB_RUN_ID}.{GITHUB_RUN_ATTEMPT}|{GITHUB_RUN_ID}",
        "{GITHUB_HEAD_REF}",
    ),
    _System(
        "GITLAB_CI",
        "{CI_PROJECT_URL}",
        "{CI_COMMIT_SHA}",
        "{CI_COMMIT_REF_NAME}",
        "{CI_PIPELINE_SOURCE}",
        "{CI_JOB_URL}|{CI_PIPELINE_URL}",
        "{CI_JOB_NAME}",
        "{CI_PIPELINE_ID}|{CI_PIPELINE_URL}",
        "{CI_MERGE_REQUEST_IID}",
    ),
    _System(
        "BUILDKITE",
        "{BUILDKITE_REPO}",
        "{BUILDKITE_COMMIT}",
        "{BUILDKITE_BRANCH}",
        "",
        "{BUILDKITE_BUILD_URL}#{BUILDKITE_JOB_ID}|{BUILDKITE_BUILD_URL}",
        "{BUILDKITE_LABEL}",
        "{BUILDKITE_BUILD_URL}",
        "{BUILDKITE_PULL_REQUEST}",
    ),
    _System(
        "JENKINS_URL",
        "{GIT_URL}",
        "{GIT_COMMIT}",
        "{BRANCH_NAME}|{GIT_BRANCH}",
        "",
        "{BUILD_URL}",
        "{JOB_NAME}",
        "{BUILD_URL}",
        "{CHANGE_ID}",
    ),
    _System(
        "CIRCLECI",
        "{CIRCLE_REPOSITORY_URL}",
        "{CIRCLE_SHA1}",
        "{CIRCLE_BRANCH}",
        "",
        "{CIRCLE_BUILD_URL}",
        "{CIRCLE_JOB}",
        "{CIRCLE_WORKFLOW_ID}",
        "{CIRCLE_PR_NUMBER}|{CIRCLE_PULL_REQUEST}",
    ),
    _System(
        "TF_BUILD",
        "{BUILD_REPOSITORY_URI}",
        "{SYSTEM_PULLREQUEST_SOURCECOMMITID}|{BUILD_SOURCEVERSION}",
        "{SYSTEM_PULLREQUEST_SOURCEBRANCH}|{BUILD_SOURCEBRANCH}",
        "",
        "{SYSTEM_TEAMFOUNDATIONSERVERURI}{SYSTEM_TEAMPROJECTID}"
        "/_build/results?buildId={BUILD_BUILDID}",
        "{SYSTEM_JOBDISPLAYNAME}",
        "{BUILD_BUILDID}",
        "{SYSTEM_PULLREQUEST_PULLREQUESTNUMBER}|{SYSTEM_PULLREQUEST_SOURCEBRANCH}",
    ),
)


def find(environ: Mapping[str, str], folder: Path) -> Provenance:
    told = _from_ci(environ)
    # Buildkite may say "HEAD".
    commit = told.commit if re.fullmatch(r"[0-9a-f]{7,}", told.commit or "") else None
    branch = told.branch or git(folder, "symbolic-ref", "--short", "-q", "HEAD")
    return told._replace(
        repository=repository(environ, folder),
        commit=commit or git(folder, "rev-parse", "--verify", "-q", "HEAD"),
        branch=branch and branch.removeprefix("refs/heads/").removeprefix("origin/"),
    )


def repository(environ: Mapping[str, str], folder: Path) -> str | None:
    url = _from_ci(environ).repository or git(folder, "config", "--get", "remote.origin.url")
    return url and without_credentials(url)


def _from_ci(environ: Mapping[str, str]) -> Provenance:
    system = next((each for each in _SYSTEMS if environ.get(each.detect)), None)
    if system is None:
        return Provenance(event="unknown" if environ.get("CI") else "local")
    # Buildkite says "false" where there is no pull request.
    known = {name: value for name, value in environ.items() if value not in ("", "false")}
    *values, pull_request = (_fill(template, known) for template in system[1:])
    told = Provenance(*values)
    return told._replace(event="pull_request" if pull_request else told.event or "push")


def _fill(templates: str, variables: Mapping[str, str]) -> str | None:
    for template in templates.split("|"):
        try:
            return template.format_map(variables) or None
        except KeyError:
            continue
    return None


def git(folder: Path, *arguments: str) -> str | None:
    """Return what git prints, or None if it fails."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=5,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode("utf-8", "replace").strip()
