"""Find the branch or commit to compare with, when the session starts.

Every run that has the setting `baseline` pays for this, green ones too. So it asks git a question
or two, and leaves all fetching until there is a failure to check.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.checkouts.programs import git_environ
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.system import clock
from pytest_quarantine.system.environment import ci_system, short_branch_name
from pytest_quarantine.system.git import ask_git, git_exit_code

FULL_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MERGE_QUEUE_REF = re.compile(r"refs/heads/gh-readonly-queue/(.+)/pr-\d+-\w+")
# `git ls-remote --exit-code` gives this code if it reached the remote and found no such ref.
_NO_SUCH_REF = 2


class BaseRef(NamedTuple):
    """What a change is compared with. The base is the merge base of this and HEAD."""

    # This is the name for messages, such as "main".
    name: str
    # This is a commit's full hash or, if the clone lacks the branch, its name on the remote.
    revision: str
    remote: str
    # Files that were written after this time are the run's own output, and not a user's edits.
    found_at: float


def find_base_ref(setting: str, folder: Path, environ: Mapping[str, str]) -> BaseRef | None:
    """Return what the setting `baseline` names, for the repository that holds `folder`.

    `auto` gives None unless this is the run of a pull request or a merge queue. Any other value is
    a ref, and InputError is raised if it is unknown.
    """
    clone = _Clone(folder, git_environ(environ))
    if setting != "auto":
        return _named_ref(setting, clone)
    if ci_system(environ) == "gitlab":
        branch, commit = _gitlab_target(environ)
    else:
        branch, commit = _github_target(environ, clone)
    if not branch:
        return None
    if not FULL_HASH.fullmatch(commit):
        commit = clone.commit(f"refs/remotes/origin/{branch}") or clone.commit(
            f"refs/heads/{branch}"
        )
    return BaseRef(branch, commit or f"refs/heads/{branch}", "origin", clock.timestamp())


class _Clone(NamedTuple):
    """The user's repository, for quick questions. The answer is "" if git has none."""

    folder: Path
    environ: Mapping[str, str]

    def ask(self, *arguments: str) -> str:
        return ask_git(self.folder, *arguments, environ=self.environ) or ""

    def commit(self, ref: str) -> str:
        return self.ask("rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")


def _named_ref(ref: str, clone: _Clone) -> BaseRef:
    # A CI's clone often has `origin/main` but no `main`.
    commit = clone.commit(ref) or clone.commit(f"refs/remotes/origin/{ref}")
    if FULL_HASH.fullmatch(commit):
        return BaseRef(ref, commit, "origin", clock.timestamp())
    is_shallow = clone.ask("rev-parse", "--is-shallow-repository")
    if not is_shallow:
        raise InputError(f"baseline: {clone.folder} is not in a repository that git can read")
    remotes = clone.ask("remote").split()
    remote, _, name = ref.removeprefix("refs/remotes/").partition("/")
    if remote not in remotes:
        remote, name = "origin", ref
    if is_shallow == "true" and remote in remotes and _may_be_on_remote(name, remote, clone):
        return BaseRef(ref, name, remote, clock.timestamp())
    raise InputError(
        f'baseline: git does not know "{ref}"; check its spelling, or fetch it first '
        "(set `fetch-depth: 0` for actions/checkout, or `GIT_DEPTH: 0` on GitLab)"
    )


def _may_be_on_remote(name: str, remote: str, clone: _Clone) -> bool:
    """Say whether a ref that a shallow clone lacks could be fetched.

    If the remote does not answer, we assume so. An outage must not stop a run that may be green.
    """
    if FULL_HASH.fullmatch(name):
        return True
    if name.startswith("-") or not clone.ask("check-ref-format", "--normalize", f"refs/{name}"):
        return False
    arguments = ("ls-remote", "--exit-code", "--end-of-options", remote, name)
    return git_exit_code(clone.folder, *arguments, environ=clone.environ) != _NO_SUCH_REF


def _gitlab_target(environ: Mapping[str, str]) -> tuple[str, str]:
    """Return a merge request's target branch and, if GitLab names it, the commit to compare with.

    The commit is better than the branch, because `origin` may be a fork with a `main` of its own.
    """
    branch = environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "")
    if not branch:
        return environ.get("CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME", ""), ""
    if environ.get("CI_MERGE_REQUEST_EVENT_TYPE") == "merge_train":
        # The requests ahead in the train are not merged yet, so their failures excuse nothing.
        return branch, ""
    merged_with = environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA")
    return branch, merged_with or environ.get("CI_MERGE_REQUEST_DIFF_BASE_SHA", "")


def _github_target(environ: Mapping[str, str], clone: _Clone) -> tuple[str, str]:
    """Return the target branch on GitHub or Gitea and, if it is known, its commit."""
    event = environ.get("GITHUB_EVENT_NAME", "pull_request")
    if event == "merge_group":
        # We do not use the event's `base_sha`. It includes the pull requests ahead in the queue,
        # which are not merged yet, so their failures excuse nothing.
        in_queue = _MERGE_QUEUE_REF.fullmatch(environ.get("GITHUB_REF", ""))
        return (in_queue[1] if in_queue else _branch_in_event(environ, "merge_group")), ""
    if not event.startswith("pull_request"):
        return "", ""
    branch = environ.get("GITHUB_BASE_REF") or _branch_in_event(environ, "pull_request")
    is_merge_ref = re.fullmatch(r"refs/pull/\d+/merge", environ.get("GITHUB_REF", ""))
    if branch and is_merge_ref and clone.commit("HEAD") == environ.get("GITHUB_SHA"):
        # GitHub made this commit by merging into the target, which is thus its first parent. The
        # commit's own text names its parents even in a shallow clone.
        header = clone.ask("cat-file", "commit", "HEAD").partition("\n\n")[0]
        parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
        if len(parents) == 2:
            return branch, parents[0]
    return branch, ""


def _branch_in_event(environ: Mapping[str, str], kind: str) -> str:
    """Return the target branch that GitHub's event file names, or "" if it names none."""
    try:
        event = json.loads(Path(environ["GITHUB_EVENT_PATH"]).read_bytes())[kind]
        return short_branch_name(event.get("base_ref") or event["base"]["ref"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return ""
