"""Fetch and push the commits that hold a history, without changing the user's repository.

The commits are kept in a bare repository of our own. The user's clone therefore gets no new refs or
objects, and it does not matter whether that clone is shallow or partial. We borrow only its
settings for reaching the remote, such as the token that actions/checkout has stored there.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import MASK, one_line, without_credentials
from pytest_quarantine.system.git import ask_git, run_git

# An ordinary clone fetches only branches and tags, so it does not get this ref.
REF = "refs/quarantine/history"
# Each commit has exactly this file.
FILE = "changes.jsonl"
# A commit waits on this ref of our own repository while it is being pushed.
_OUTGOING_REF = "refs/quarantine/outgoing"
_COMMITTER = b"pytest-quarantine <pytest-quarantine@localhost.invalid>"
# Our own repository knows the remote by this name.
_REMOTE = "quarantine-history"
# From this version on, git takes settings from the environment.
_OLDEST_GIT = (2, 31)

# git reports its progress every second. If it is silent for this long, the network has stalled. A
# push gets more time, because a server says nothing while its hooks run.
_FETCH_SILENCE_SECONDS = 30
_PUSH_SILENCE_SECONDS = 300

# The settings with these prefixes say how a server is reached, and how to log in to it.
_CONNECTION_SETTINGS = (
    *("credential.", "http.", "protocol.", "ssh.", "url."),
    *("core.askpass", "core.gitproxy", "core.sshcommand"),
)
_REMOTE_SETTINGS = ("url", "pushurl", "proxy", "proxyauthmethod", "receivepack", "uploadpack")
_OWN_SETTINGS = (
    # The user's hooks and signing key are meant for their own commits and pushes.
    ("core.hooksPath", os.devnull),
    ("push.gpgSign", "false"),
    ("push.followTags", "false"),
    ("push.recurseSubmodules", "no"),
    ("fetch.recurseSubmodules", "no"),
    # git shows its progress only if it keeps what it fetches as a pack.
    ("fetch.unpackLimit", "1"),
    # We tidy up in a step of its own, which is silent and must end before the command does.
    ("maintenance.auto", "false"),
    ("gc.autoDetach", "false"),
    ("gc.autoPackLimit", "200"),
)
# Our own git commands do not get these variables. Inside a git hook, most of them would lead git
# back to the user's repository. The last two hold settings, which `find_remote` has read already.
_DROPPED_VARIABLES = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
    *("GIT_SHALLOW_FILE", "GIT_GRAFT_FILE", "GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"),
)
_LOCK_FILES = ("*.lock", "packed-refs.new", "refs/quarantine/*.lock", "reftable/*.lock")
# With `--porcelain`, the line of a ref that was not updated starts with "!".
_REFUSAL = re.compile(rb"(?m)^!\t")
_PROGRESS_LINE = re.compile(r"\d+% \(\d+/\d+\)|objects: \d+|Total \d+ |^Delta compression|^Done$")

GitSetting = tuple[str, str]


class TransferError(Exception):
    """A fetch or a push failed. The message is git's reason, without any credentials."""


class RefusedPushError(TransferError):
    """The remote was reached, but did not move its ref. Another writer may have come first."""


class GitRemote(NamedTuple):
    """A remote, as the user's own clone would reach it."""

    url: str
    # git runs in this folder, which is where a relative path in `url` starts.
    folder: Path
    # This is the clone's `.git` folder, or None outside a clone.
    git_folder: Path | None
    object_format: str
    settings: Sequence[GitSetting]

    @property
    def key(self) -> str:
        """A file name for this remote. It stays the same when a token in the URL changes."""
        return hashlib.sha256(os.fsencode(without_credentials(self.url))).hexdigest()[:12]


def find_remote(name_or_url: str, folder: Path) -> GitRemote:
    """Look up a remote in the clone that `folder` is in, or raise InputError."""
    _check_git_version(folder)
    question = ("--show-object-format", "--path-format=absolute", "--git-common-dir")
    answer = run_git(folder, "rev-parse", *question, "--show-toplevel")
    git_folder, object_format = None, "sha1"
    if answer:
        object_format, common_folder, top = os.fsdecode(answer).splitlines()
        git_folder, folder = Path(common_folder), Path(top)
    all_settings = _parse_settings(run_git(folder, "config", "--list", "-z") or b"")
    settings = [(key, value) for key, value in all_settings if key.startswith(_CONNECTION_SETTINGS)]
    prefix = f"remote.{name_or_url}."
    of_remote = [
        (key.removeprefix(prefix), value)
        for key, value in all_settings
        if key.startswith(prefix) and key.removeprefix(prefix) in _REMOTE_SETTINGS
    ]
    if "url" not in dict(of_remote):
        if not (re.search(r"[:/\\]", name_or_url) or (folder / name_or_url).is_dir()):
            raise InputError(_describe_missing_remote(name_or_url, folder, bool(git_folder)))
        of_remote.append(("url", name_or_url))
    settings += ((f"remote.{_REMOTE}.{key}", value) for key, value in of_remote)
    url = next(value for key, value in of_remote if key == "url")
    return GitRemote(url, folder, git_folder, object_format, settings)


class CommitChain:
    """The commits of a remote's history, in the bare repository at `path`.

    The caller must hold a lock, so that no other process uses the repository at the same time.
    """

    def __init__(self, remote: GitRemote, path: Path) -> None:
        self._remote = remote
        self._path = path
        self._environ = {
            name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES
        }
        self._use_settings(_OWN_SETTINGS)
        if not path.exists():
            self._create()
        self._environ["GIT_DIR"] = str(path)
        # A git that was killed leaves its locks behind, and they would stop every later command.
        for pattern in _LOCK_FILES:
            for lock in path.glob(pattern):
                lock.unlink(missing_ok=True)
        # Our repository has the user's global settings already. Giving one again could do harm,
        # because git would then send a header such as `Authorization` twice.
        borrowed = list(remote.settings)
        for setting in _parse_settings(self._run("config", "--list", "-z")):
            if setting in borrowed:
                borrowed.remove(setting)
        self._use_settings([*borrowed, *_OWN_SETTINGS])

    def fetch(self) -> str | None:
        """Fetch the new commits, and return the newest, or None if the remote has no history."""
        # With a pattern, a ref that the remote lacks is no error, and `--prune` removes ours.
        options = ("--prune", "--no-tags", "--no-write-fetch-head")
        try:
            self._transfer("fetch", *options, _REMOTE, f"+{REF}*:{REF}*")
        except TransferError:
            # A fetch also fails if our own repository is damaged. That would pass for a remote that
            # stays offline for good, so we look for damage, which raises InputError.
            self._run("fsck", "--connectivity-only", "--no-dangling")
            raise
        self._run("gc", "--auto", "--quiet")
        return self._run("for-each-ref", "--format=%(objectname)", REF).decode().strip() or None

    def commit(self, parent: str | None, files: Iterable[bytes]) -> str:
        """Make one commit on top of `parent` for each file's content, and return the last one.

        Unlike `git commit`, `git fast-import` needs no index, no user's name and no signature.
        """
        with tempfile.TemporaryFile() as stream:
            stream.write(f"reset {_OUTGOING_REF}\n".encode())
            if parent:
                stream.write(f"from {parent}\n".encode())
            for content in files:
                stream.write(f"commit {_OUTGOING_REF}\nmark :1\n".encode())
                stream.write(b"committer %b %d +0000\n" % (_COMMITTER, time.time()))
                stream.write(b"data <<END\nAdd runs to the history of pytest-quarantine\nEND\n")
                stream.write(f"M 100644 inline {FILE}\ndata {len(content)}\n".encode())
                stream.write(content)
            stream.write(b"\nget-mark :1\n")
            stream.seek(0)
            return self._run("fast-import", "--quiet", "--force", stdin=stream).decode().strip()

    def push(self, commit: str) -> None:
        """Move the remote's ref to a commit. This is never forced, so it cannot drop a commit."""
        self._transfer("push", "--porcelain", _REMOTE, f"{commit}:{REF}")

    def leads_to(self, earlier: str, later: str) -> bool:
        """Say whether the commit `earlier` is the commit `later`, or one of its ancestors."""
        arguments = ("merge-base", "--is-ancestor", earlier, later)
        return run_git(self._remote.folder, *arguments, environ=self._environ) is not None

    def read_files(self, after: str | None, last: str) -> Iterator[tuple[str, bytes]]:
        """Yield each commit that follows `after`, up to `last`, with the content of its file.

        The content is empty if the commit has no such file.
        """
        commit_range = f"{after}..{last}" if after else last
        commits = self._run("rev-list", "--reverse", "--topo-order", commit_range).decode().split()
        with tempfile.TemporaryFile() as names:
            names.write("".join(f"{commit}:{FILE}\n" for commit in commits).encode())
            names.seek(0)
            with self._start("cat-file", "--batch", "--buffer", stdin=names) as process:
                assert process.stdout
                for commit in commits:
                    yield commit, self._read_answer(process.stdout)

    def _read_answer(self, output: IO[bytes]) -> bytes:
        """Read one answer of `git cat-file`: a line `ID TYPE SIZE`, the content, and a newline."""
        last_word = output.readline().rpartition(b" ")[2].strip()
        if last_word == b"missing":
            return b""
        if last_word.isdigit():
            content = output.read(int(last_word))
            if output.read(1) == b"\n":
                return content
        raise self._local_error("cat-file", "a file is cut short")

    def _create(self) -> None:
        """Make the repository under another name first, so that a kill leaves no half of one."""
        path = self._path
        unfinished = Path(tempfile.mkdtemp(prefix="new-", dir=path.parent), path.name)
        object_format = f"--object-format={self._remote.object_format}"
        self._run("init", "--quiet", "--bare", "--template=", object_format, str(unfinished))
        unfinished.rename(path)
        unfinished.parent.rmdir()

    def _use_settings(self, settings: Sequence[GitSetting]) -> None:
        """Give settings to git through the environment, so that no token is written to a file."""
        self._environ["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings):
            self._environ[f"GIT_CONFIG_KEY_{number}"] = key
            self._environ[f"GIT_CONFIG_VALUE_{number}"] = value

    def _start(self, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
        defaults: dict[str, Any] = {
            "cwd": self._remote.folder,
            "env": self._environ,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
        }
        return subprocess.Popen(["git", *arguments], **(defaults | options))

    def _run(self, *arguments: str, **options: Any) -> bytes:
        """Return the output of a command that needs no network, or raise InputError."""
        with self._start(*arguments, stderr=subprocess.PIPE, **options) as process:
            output, errors = process.communicate()
        if process.returncode:
            raise self._local_error(arguments[0], self._reason(errors))
        return output

    def _local_error(self, command: str, reason: str) -> InputError:
        place = f"{self._path}, which is only a copy and may be deleted"
        return InputError(f"git {command} failed in {place}: {reason}")

    def _transfer(self, command: str, *arguments: str) -> None:
        """Run `git fetch` or `git push`, or raise TransferError."""
        words = (command, "--progress", *arguments)
        limit = _PUSH_SILENCE_SECONDS if command == "push" else _FETCH_SILENCE_SECONDS
        exit_code, output = self._run_without_prompts(words, limit)
        if exit_code and not _REFUSAL.search(output) and os.isatty(0) and os.isatty(2):
            # git may have wanted a password. A person is there to type it, and may take their time.
            with self._start(*words, stderr=subprocess.STDOUT) as process:
                output, exit_code = process.communicate()[0], process.wait()
        if exit_code:
            error = RefusedPushError if _REFUSAL.search(output) else TransferError
            raise error(self._reason(output))

    def _run_without_prompts(self, arguments: Sequence[str], limit: int) -> tuple[int, bytes]:
        """Return git's exit code and output. Raise TransferError if it is silent for too long."""
        environ = self._environ | {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never"}
        with tempfile.TemporaryFile() as log:
            # ssh asks its questions on the terminal, and a process in a new session has none.
            process = self._start(
                *arguments, env=environ, stdout=log, stderr=log, start_new_session=True
            )
            try:
                if not _wait_while_active(process, log, limit):
                    raise TransferError(f"there was no answer for {limit} s")
            finally:
                _stop(process)
            log.seek(0)
            return process.returncode, log.read()

    def _reason(self, output: bytes) -> str:
        """Return git's messages as one line, without its progress, its hints or any credentials."""
        lines = []
        for line in map(str.strip, output.decode("utf-8", "replace").splitlines()):
            if line.startswith("!\t"):
                lines.append(line.rpartition("\t")[2])
            elif not (line.startswith(("hint:", "To ")) or _PROGRESS_LINE.search(line)):
                lines.append(line.removeprefix("fatal: ").removeprefix("error: "))
        text = without_credentials(" ".join(filter(None, lines)))
        # If git cannot parse a URL, it may quote a piece of it.
        for _, value in self._remote.settings:
            for login in re.findall(r"(?i)^https?://(.+)@", value):
                for piece in re.findall(r"[^@/:?]{6,}", f"{login}:{unquote(login)}"):
                    text = text.replace(piece, MASK)
        return one_line(text).rstrip(".")


def _wait_while_active(process: subprocess.Popen[bytes], log: IO[bytes], limit: float) -> bool:
    """Wait for a process to end. Return False if its log has not grown for `limit` seconds."""
    size, silent_since = 0, time.monotonic()
    while time.monotonic() - silent_since < limit:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
            return True
        if (new_size := os.fstat(log.fileno()).st_size) != size:
            size, silent_since = new_size, time.monotonic()
    return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End git if it is still running, and with it the ssh or HTTP helper that it has started."""
    if process.poll() is None:
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


def _parse_settings(listing: bytes) -> list[GitSetting]:
    """Parse the output of `git config --list -z`. A key that has no value is true."""
    entries = (os.fsdecode(entry).partition("\n") for entry in listing.split(b"\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def _check_git_version(folder: Path) -> None:
    try:
        answer = run_git(folder, "--version") or b""
    except OSError:
        answer = b""
    version = tuple(map(int, re.findall(rb"\d+", answer)[:2]))
    if version < _OLDEST_GIT:
        found = f"this is {answer.decode(errors='replace').strip()}" if answer else "none was found"
        raise InputError(f"it needs git {_OLDEST_GIT[0]}.{_OLDEST_GIT[1]} or later, but {found}")


def _describe_missing_remote(name: str, folder: Path, is_in_clone: bool) -> str:
    if not is_in_clone:
        return (
            f"git does not accept {folder} as part of a clone, and `git status` there says why; "
            "run this command in a clone, or write the remote's URL after git:"
        )
    names = ", ".join((ask_git(folder, "remote") or "").split()) or "none"
    return f'this clone has no remote named "{name}" (it has {names}); write a name or a URL'
