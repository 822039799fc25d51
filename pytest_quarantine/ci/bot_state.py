"""Keep what the bot must remember between its runs in one file, on a ref of the project's remote.

The file holds the last good copy of the rules, which test jobs use while the tracker is down, and
says which artifacts have been loaded. Unlike a CI's cache, a ref is the same on every forge, can be
read by the job of a fork, and can be written only by someone who may push. Losing it does no harm:
the next run of the bot makes a new one.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pytest_quarantine.ci.jobs import CIJob
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import one_line, without_credentials
from pytest_quarantine.system.git import ask_git
from pytest_quarantine.trackers.issues import AccessCache

REF = "refs/quarantine/bot"
_FILE = "state.json"
_VERSION = 1
# A test job waits at most this long for a remote that does not answer.
_GIT_SECONDS = 20
_AUTHOR = ("-c", "user.name=pytest-quarantine", "-c", "user.email=pytest-quarantine@invalid")


class RulesCopy(NamedTuple):
    """The rules of one tracker, as the bot last read them."""

    # This is a list in our JSON format, as `export` writes it.
    document: dict[str, Any]
    read_at: float
    access: AccessCache


@dataclass
class BotState:
    """The content of the file."""

    # A monorepo may have a tracker for each package, so the copies are kept by the tracker's name.
    copies: dict[str, RulesCopy] = field(default_factory=dict)
    # These are the CI runs and artifacts whose records are in the history, each with its time.
    loaded: dict[str, float] = field(default_factory=dict)


class NewerStateError(InputError):
    """A later release has written the state, so this release must not replace it."""


def read_state(job: CIJob) -> BotState:
    """Return the state, which is empty before the bot's first run, or raise InputError."""
    with _state_repository(job) as git:
        # With a pattern, a ref that the remote lacks is no error.
        git.run("fetch", "--quiet", "--no-tags", "--end-of-options", git.url, f"+{REF}*:{REF}*")
        if not git.run("for-each-ref", REF):
            return BotState()
        text = git.run("cat-file", "blob", f"{REF}:{_FILE}")
    try:
        data = json.loads(text)
        if data["version"] > _VERSION:
            raise NewerStateError(f"{REF} is from a newer release of pytest-quarantine")
        copies = {
            name: RulesCopy(dict(copy["document"]), float(copy["read_at"]), dict(copy["access"]))
            for name, copy in data["copies"].items()
        }
        return BotState(copies, {key: float(when) for key, when in data["loaded"].items()})
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{REF} is damaged") from None


def write_state(job: CIJob, state: BotState) -> None:
    """Replace the state, or raise InputError. Its commit has no parent, so the ref never grows."""
    copies = {name: copy._asdict() for name, copy in state.copies.items()}
    text = json.dumps({"version": _VERSION, "copies": copies, "loaded": state.loaded})
    with _state_repository(job) as git:
        blob = git.run("hash-object", "-w", "--stdin", stdin=text)
        tree = git.run("mktree", stdin=f"100644 blob {blob}\t{_FILE}\n")
        commit = git.run(*_AUTHOR, "commit-tree", "-m", "Save the quarantine bot's state", tree)
        git.run("push", "--quiet", "--no-verify", "--end-of-options", git.url, f"+{commit}:{REF}")


def login_variables(url: str, token: str) -> dict[str, str]:
    """Return the environment variables with which git logs in to `url`, and to no other address."""
    if not token or urlsplit(url).scheme not in ("http", "https"):
        return {}
    # GitLab wants this user name with a job's token. With any other token, the name is ignored.
    is_job_token = token == os.environ.get("CI_JOB_TOKEN")
    user = "gitlab-ci-token" if is_job_token else "x-access-token"
    login = base64.b64encode(f"{user}:{token}".encode()).decode()
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + 2)}
    # The empty value drops any earlier header, because a server refuses a request with two logins.
    for number, header in enumerate(("", f"Authorization: Basic {login}"), first):
        variables[f"GIT_CONFIG_KEY_{number}"] = f"http.{url}.extraHeader"
        variables[f"GIT_CONFIG_VALUE_{number}"] = header
    return variables


def project_url(job: CIJob) -> str:
    """Return the git URL of the project that the bot runs in, without credentials."""
    # In a merge request from a fork on GitLab, `origin` is the fork.
    target = os.environ.get("CI_MERGE_REQUEST_PROJECT_PATH", job.repository.repository)
    if target != job.repository.repository and os.environ.get("CI_MERGE_REQUEST_PROJECT_URL"):
        return os.environ["CI_MERGE_REQUEST_PROJECT_URL"] + ".git"
    url = ask_git(job.project.rootdir, "config", "--get", "remote.origin.url")
    if not url:
        raise InputError("there is no clone with an `origin`; check the repository out first")
    return without_credentials(url) if url.startswith(("http://", "https://")) else url


class _StateRepository(NamedTuple):
    """An empty bare repository, which keeps our refs and objects out of the user's clone."""

    url: str
    environ: dict[str, str]

    def run(self, *arguments: str, stdin: str = "") -> str:
        try:
            done = subprocess.run(
                ["git", *arguments],
                input=stdin.encode(),
                env=self.environ,
                capture_output=True,
                timeout=_GIT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{REF}: git got no answer in {_GIT_SECONDS} s") from None
        except OSError as error:
            raise InputError(f"{REF}: git cannot be started: {error.strerror}") from None
        if done.returncode:
            reason = without_credentials(done.stderr.decode(errors="replace"))
            raise InputError(f"{REF}: {one_line(reason)}")
        return done.stdout.decode(errors="replace").strip()


@contextlib.contextmanager
def _state_repository(job: CIJob) -> Iterator[_StateRepository]:
    url = project_url(job)
    login = login_variables(url, job.git_token)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        environ = {**os.environ, **login, "GIT_DIR": folder, "GIT_TERMINAL_PROMPT": "0"}
        repository = _StateRepository(url, environ)
        hash_name = ask_git(job.project.rootdir, "rev-parse", "--show-object-format") or "sha1"
        repository.run("init", "--quiet", "--bare", "--template=", f"--object-format={hash_name}")
        yield repository
