"""Find out where this process runs: in which CI, on which commit, and with which packages.

The answers go into run records and decide the `ci` tag and a rule's `versions`. Every pytest run
imports this module, so it must not import anything that pytest has not loaded.
"""

from __future__ import annotations

import importlib.metadata
import platform
import re
from collections.abc import Mapping

# Test modules often mock this function, and would then decide which rules apply.
from importlib.metadata import version as _version_of
from os.path import isdir
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core import conditions
from pytest_quarantine.core.text import without_credentials
from pytest_quarantine.core.values import is_true
from pytest_quarantine.system.files import repository_root
from pytest_quarantine.system.git import ask_git

# A package's name and version are nearly always within this many bytes of the start of METADATA.
_METADATA_HEAD_BYTES = 1024

# tox and nox set these variables. Both can start pytest without the variables of the CI.
_TASK_RUNNER_MARKERS = ("TOX_ENV_NAME", "NOX_CURRENT_SESSION")
# Recent versions of tox drop `CI` too, but keep its value under this name.
_CI_UNDER_TOX = "__TOX_ENVIRONMENT_VARIABLE_ORIGINAL_CI"
# We read no variables of these CI systems, so a run that sees one of these names has lost nothing.
_OTHER_CI_MARKERS = (
    *("APPVEYOR", "BITBUCKET_BUILD_NUMBER", "CI_SYSTEM_NAME", "CIRRUS_CI", "CODEBUILD_BUILD_ID"),
    *("DRONE", "SEMAPHORE", "TEAMCITY_VERSION", "TRAVIS"),
)
# A CI fetches the commit to test into a ref like these, which a developer's clone does not have.
# The first is for a pull request on GitHub Actions, and the second for any pipeline of GitLab CI.
_CI_CHECKOUT_REFS = ("refs/remotes/pull/*/merge", "refs/pipelines/*")


class Provenance(NamedTuple):
    """Which code a run tested, and which CI job ran it. A field is None if it is unknown."""

    repository: str | None = None
    commit: str | None = None
    branch: str | None = None
    # The event is `pull_request`, `local`, `unknown`, or the CI's own word, such as `schedule`.
    event: str | None = None
    ci_url: str | None = None
    job: str | None = None
    # All jobs that one push, or one click on "re-run", has started have the same pipeline.
    pipeline: str | None = None


class _CISystem(NamedTuple):
    """How to recognise a CI system, and how to read a `Provenance` from its variables.

    Each field from `repository` to `pull_request` is a template over environment variables. A
    template may list alternatives with `|`, and we use the first one whose variables are all set.
    """

    name: str
    # The CI sets the variable of this name in every job.
    marker: str
    repository: str
    commit: str
    branch: str
    event: str
    ci_url: str
    job: str
    pipeline: str
    # This template has a value only in a job that tests a pull request.
    pull_request: str
    # These patterns cover all the variables that we read, as a value for tox's `pass_env`.
    pass_env: str


_GITHUB = _CISystem(
    name="github",
    marker="GITHUB_ACTIONS",
    repository="{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}",
    commit="{GITHUB_SHA}",
    branch="{GITHUB_HEAD_REF}|{GITHUB_REF_NAME}",
    event="{GITHUB_EVENT_NAME}",
    ci_url="{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}",
    job="{GITHUB_JOB}",
    pipeline="{GITHUB_RUN_ID}.{GITHUB_RUN_ATTEMPT}|{GITHUB_RUN_ID}",
    pull_request="{GITHUB_HEAD_REF}",
    pass_env="GITHUB_*",
)
_CI_SYSTEMS = (
    # Gitea Actions sets GitHub's variables too, so it must come first.
    _GITHUB._replace(name="gitea", marker="GITEA_ACTIONS", pass_env="GITHUB_*, GITEA_*"),
    _GITHUB,
    _CISystem(
        name="gitlab",
        marker="GITLAB_CI",
        repository="{CI_PROJECT_URL}",
        commit="{CI_COMMIT_SHA}",
        branch="{CI_COMMIT_REF_NAME}",
        event="{CI_PIPELINE_SOURCE}",
        ci_url="{CI_JOB_URL}|{CI_PIPELINE_URL}",
        job="{CI_JOB_NAME}",
        pipeline="{CI_PIPELINE_ID}|{CI_PIPELINE_URL}",
        pull_request="{CI_MERGE_REQUEST_IID}",
        pass_env="GITLAB_*, CI_*",
    ),
    _CISystem(
        name="buildkite",
        marker="BUILDKITE",
        repository="{BUILDKITE_REPO}",
        commit="{BUILDKITE_COMMIT}",
        branch="{BUILDKITE_BRANCH}",
        event="",
        ci_url="{BUILDKITE_BUILD_URL}#{BUILDKITE_JOB_ID}|{BUILDKITE_BUILD_URL}",
        job="{BUILDKITE_LABEL}",
        pipeline="{BUILDKITE_BUILD_URL}",
        pull_request="{BUILDKITE_PULL_REQUEST}",
        pass_env="BUILDKITE*",
    ),
    _CISystem(
        name="jenkins",
        marker="JENKINS_URL",
        repository="{GIT_URL}",
        commit="{GIT_COMMIT}",
        branch="{BRANCH_NAME}|{GIT_BRANCH}",
        event="",
        ci_url="{BUILD_URL}",
        job="{JOB_NAME}",
        pipeline="{BUILD_URL}",
        pull_request="{CHANGE_ID}",
        pass_env="JENKINS_URL, GIT_*, BRANCH_NAME, BUILD_URL, JOB_NAME, CHANGE_ID",
    ),
    _CISystem(
        name="circleci",
        marker="CIRCLECI",
        repository="{CIRCLE_REPOSITORY_URL}",
        commit="{CIRCLE_SHA1}",
        branch="{CIRCLE_BRANCH}",
        event="",
        ci_url="{CIRCLE_BUILD_URL}",
        job="{CIRCLE_JOB}",
        pipeline="{CIRCLE_WORKFLOW_ID}",
        pull_request="{CIRCLE_PR_NUMBER}|{CIRCLE_PULL_REQUEST}",
        pass_env="CIRCLE*",
    ),
    _CISystem(
        name="azure",
        marker="TF_BUILD",
        repository="{BUILD_REPOSITORY_URI}",
        commit="{SYSTEM_PULLREQUEST_SOURCECOMMITID}|{BUILD_SOURCEVERSION}",
        branch="{SYSTEM_PULLREQUEST_SOURCEBRANCH}|{BUILD_SOURCEBRANCH}",
        event="",
        ci_url="{SYSTEM_TEAMFOUNDATIONSERVERURI}{SYSTEM_TEAMPROJECTID}"
        "/_build/results?buildId={BUILD_BUILDID}",
        job="{SYSTEM_JOBDISPLAYNAME}",
        pipeline="{BUILD_BUILDID}",
        pull_request="{SYSTEM_PULLREQUEST_PULLREQUESTNUMBER}|{SYSTEM_PULLREQUEST_SOURCEBRANCH}",
        pass_env="TF_BUILD, BUILD_*, SYSTEM_*",
    ),
)


def ci_system(environ: Mapping[str, str]) -> str | None:
    """Return the name of the CI system that set these variables, if it is one that we know."""
    system = _detect_ci(environ)
    return system.name if system else None


def is_ci(environ: Mapping[str, str]) -> bool:
    """Say whether this is a CI job. Some systems, such as Jenkins, do not always set `CI`."""
    return is_true(environ.get("CI")) or ci_system(environ) is not None


def may_describe_pull_request(environ: Mapping[str, str]) -> bool:
    """Say whether this may be the job of a pull request, in a CI that tells jobs its description.

    If the variable that names the event is missing, a pull request cannot be ruled out.
    """
    system = ci_system(environ)
    if system == "gitlab":
        source = environ.get("CI_PIPELINE_SOURCE")
        return source in (None, "merge_request_event") or "CI_MERGE_REQUEST_IID" in environ
    event = environ.get("GITHUB_EVENT_NAME")
    return system in ("github", "gitea") and (not event or event.startswith("pull_request"))


def has_lost_ci_variables(environ: Mapping[str, str], folder: Path) -> bool:
    """Say whether this is a CI job whose variables did not reach us, as happens under tox.

    A run of tox on a developer's machine does not count. There must be a sign of a CI, either in
    the variables that are left or in the clone that holds `folder`.
    """
    has_task_runner = any(name in environ for name in _TASK_RUNNER_MARKERS)
    if _detect_ci(environ):
        return has_task_runner and not _provenance_from_ci(environ).branch
    if any(name in environ for name in _OTHER_CI_MARKERS):
        return False
    if is_true(environ.get(_CI_UNDER_TOX)) or (has_task_runner and is_true(environ.get("CI"))):
        return True
    return _is_checked_out_by_ci(folder)


def pass_env_advice(environ: Mapping[str, str]) -> str:
    """Return the end of a warning, which says how to get the CI's variables to pytest."""
    system = _detect_ci(environ)
    # Without its variables we cannot tell which CI this is, so we name those of all the forges.
    names = system.pass_env if system else "GITHUB_*, GITEA_*, GITLAB_*, CI_*"
    return (
        f"with tox, add `pass_env = CI, {names}` to [testenv]; "
        "with nox or a container, pass on the same variables"
    )


def find_provenance(environ: Mapping[str, str], folder: Path) -> Provenance:
    """Describe the code under test from the CI's variables. Git in `folder` supplies the rest."""
    from_ci = _provenance_from_ci(environ)
    commit = from_ci.commit
    # Buildkite may give "HEAD" instead of a hash.
    if not re.fullmatch(r"[0-9a-f]{7,}", commit or ""):
        commit = ask_git(folder, "rev-parse", "--verify", "-q", "HEAD")
    branch = from_ci.branch or ask_git(folder, "symbolic-ref", "--short", "-q", "HEAD")
    if branch:
        branch = short_branch_name(branch)
    repository = repository_url(environ, folder)
    return from_ci._replace(repository=repository, commit=commit, branch=branch)


def short_branch_name(branch: str) -> str:
    """Return `main` for `refs/heads/main` or `origin/main`, as CI variables often spell it."""
    return branch.removeprefix("refs/heads/").removeprefix("origin/")


def repository_url(environ: Mapping[str, str], folder: Path) -> str | None:
    """Return the repository's URL from the CI or from git's `origin`, without any credentials."""
    url = _provenance_from_ci(environ).repository
    if not url:
        url = ask_git(folder, "config", "--get", "remote.origin.url")
    return without_credentials(url) if url else url


def installed_version(package: str) -> str | None:
    """Return a package's version without importing it, or None if it is not installed.

    The name `python` stands for the interpreter.
    """
    if package.lower() == "python":
        # A Python that was built between two releases has a version such as "3.13.0+".
        return platform.python_version().rstrip("+")
    try:
        return _version_of(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def installed_packages() -> dict[str, str]:
    """Return the versions of Python and of every installed package, by normalised name.

    If a package is installed twice, the copy that comes first on `sys.path` counts.
    """
    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        # We do not use `distribution.name` and `.version`. Each parses the whole metadata file,
        # which would take about a second in a large environment.
        name, version = _name_and_version(_metadata_head(distribution))
        if not (name and version):
            name, version = _name_and_version(_whole_metadata(distribution))
        if name and version:
            versions.setdefault(conditions.normalize_package_name(name), version)
    return {"python": platform.python_version(), **dict(sorted(versions.items()))}


def _detect_ci(environ: Mapping[str, str]) -> _CISystem | None:
    return next((system for system in _CI_SYSTEMS if environ.get(system.marker)), None)


def _is_checked_out_by_ci(folder: Path) -> bool:
    """Say whether the clone's HEAD is a commit that a CI has fetched in order to test it."""
    git_folder = repository_root(folder) / ".git"
    # Every run outside CI gets here, so we start git only if the folder of such a ref exists.
    if not any(isdir(git_folder / ref.partition("*")[0]) for ref in _CI_CHECKOUT_REFS):  # noqa: PTH112
        return False
    return bool(ask_git(folder, "for-each-ref", "--points-at=HEAD", *_CI_CHECKOUT_REFS))


def _provenance_from_ci(environ: Mapping[str, str]) -> Provenance:
    """Return what the environment variables alone say about the run."""
    system = _detect_ci(environ)
    if system is None:
        has_sign_of_ci = environ.get("CI") or environ.get(_CI_UNDER_TOX)
        return Provenance(event="unknown" if has_sign_of_ci else "local")
    # Buildkite sets its pull request variable to "false" when there is no pull request.
    variables = {name: value for name, value in environ.items() if value not in ("", "false")}
    fields = {name: _fill_template(getattr(system, name), variables) for name in Provenance._fields}
    if _fill_template(system.pull_request, variables):
        fields["event"] = "pull_request"
    elif not fields["event"]:
        fields["event"] = "push"
    return Provenance(**fields)


def _fill_template(template: str, variables: Mapping[str, str]) -> str | None:
    """Fill in the first of a template's `|` alternatives whose variables are all set."""
    for alternative in template.split("|"):
        try:
            return alternative.format_map(variables) or None
        except KeyError:
            continue
    return None


def _metadata_head(distribution: importlib.metadata.Distribution) -> str:
    """Return the first lines of a package's METADATA, or "" if that is not a plain file.

    The rest of the file is mostly the package's README, and skipping it saves most of the work.
    """
    # importlib has no public way to read part of the file. If this private attribute goes away,
    # the caller reads the whole file and gets the same result.
    folder = getattr(distribution, "_path", None)
    if folder is None:
        return ""
    try:
        with open(f"{folder}/METADATA", "rb", buffering=0) as file:  # noqa: PTH123
            head = file.read(_METADATA_HEAD_BYTES)
        # The last line may be cut off, so we drop it.
        return head.rpartition(b"\n")[0].decode()
    except (OSError, ValueError):
        return ""


def _whole_metadata(distribution: importlib.metadata.Distribution) -> str:
    """Return a package's metadata as text, or "" if it cannot be read."""
    try:
        return distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    except (OSError, ValueError):
        return ""


def _name_and_version(metadata: str) -> tuple[str, str]:
    """Return the values of the `Name` and `Version` headers, with "" for one that is missing."""
    text = f"\n{metadata}"
    _, _, after_name = text.partition("\nName:")
    _, _, after_version = text.partition("\nVersion:")
    return after_name.partition("\n")[0].strip(), after_version.partition("\n")[0].strip()
