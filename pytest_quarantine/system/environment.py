"""Which code a run tested, and where: from the CI's variables, or else from git."""

from __future__ import annotations

import importlib.metadata
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core import conditions
from pytest_quarantine.core.text import without_credentials
from pytest_quarantine.core.values import is_true
from pytest_quarantine.system.git import ask_git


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

    name: str
    detect: str
    repository: str
    commit: str
    branch: str
    event: str
    ci_url: str
    job: str
    pipeline: str
    pull_request: str


_GITHUB = _System(
    "github",
    "GITHUB_ACTIONS",
    "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}",
    "{GITHUB_SHA}",
    "{GITHUB_HEAD_REF}|{GITHUB_REF_NAME}",
    "{GITHUB_EVENT_NAME}",
    "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}",
    "{GITHUB_JOB}",
    "{GITHUB_RUN_ID}.{GITHUB_RUN_ATTEMPT}|{GITHUB_RUN_ID}",
    "{GITHUB_HEAD_REF}",
)
_SYSTEMS = (
    # Gitea Actions sets GitHub's variables too, so it must come first.
    _GITHUB._replace(name="gitea", detect="GITEA_ACTIONS"),
    _GITHUB,
    _System(
        "gitlab",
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
        "buildkite",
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
        "jenkins",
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
        "circleci",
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
        "azure",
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


def _detect(environ: Mapping[str, str]) -> _System | None:
    return next((each for each in _SYSTEMS if environ.get(each.detect)), None)


def ci_system(environ: Mapping[str, str]) -> str | None:
    """Return the name of the CI system that set these variables, if it is one that we know."""
    system = _detect(environ)
    return system.name if system else None


def is_ci(environ: Mapping[str, str]) -> bool:
    """Say whether this is a CI job. Some systems, such as Jenkins, do not always set `CI`."""
    return is_true(environ.get("CI")) or ci_system(environ) is not None


def find_provenance(environ: Mapping[str, str], folder: Path) -> Provenance:
    told = _from_ci(environ)
    # Buildkite may say "HEAD".
    commit = told.commit if re.fullmatch(r"[0-9a-f]{7,}", told.commit or "") else None
    branch = told.branch or ask_git(folder, "symbolic-ref", "--short", "-q", "HEAD")
    return told._replace(
        repository=repository_url(environ, folder),
        commit=commit or ask_git(folder, "rev-parse", "--verify", "-q", "HEAD"),
        branch=branch and branch.removeprefix("refs/heads/").removeprefix("origin/"),
    )


def repository_url(environ: Mapping[str, str], folder: Path) -> str | None:
    url = _from_ci(environ).repository or ask_git(folder, "config", "--get", "remote.origin.url")
    return url and without_credentials(url)


def _from_ci(environ: Mapping[str, str]) -> Provenance:
    system = _detect(environ)
    if system is None:
        return Provenance(event="unknown" if environ.get("CI") else "local")
    # Buildkite says "false" where there is no pull request.
    known = {name: value for name, value in environ.items() if value not in ("", "false")}
    *values, pull_request = (_fill(template, known) for template in system[2:])
    told = Provenance(*values)
    return told._replace(event="pull_request" if pull_request else told.event or "push")


def _fill(templates: str, variables: Mapping[str, str]) -> str | None:
    for template in templates.split("|"):
        try:
            return template.format_map(variables) or None
        except KeyError:
            continue
    return None


# FORMER MODULE: What is installed where this process runs.


def installed_version(package: str) -> str | None:
    """Return the version of a package, without importing it. `python` counts as one."""
    if package.lower() == "python":
        return platform.python_version().rstrip("+")
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def installed_packages() -> dict[str, str]:
    """Return the version of every installed package, by its normalised name."""
    found: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        # Parsing all of each package's metadata would take a second in a large environment.
        try:
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        except (OSError, ValueError):
            continue
        if (name := _header("Name", text)) and (version := _header("Version", text)):
            found.setdefault(conditions.normalize_package_name(name), version)
    return {"python": platform.python_version(), **dict(sorted(found.items()))}


def _header(name: str, metadata: str) -> str:
    return f"\n{metadata}".partition(f"\n{name}:")[2].partition("\n")[0].strip()
