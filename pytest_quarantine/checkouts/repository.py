"""A throwaway repository that reads the objects of the user's repository and writes only its own.

It names the user's object folder as an "alternate", so it has the whole history without a copy.
What a shallow or partial clone lacks is fetched into the throwaway repository. Unlike a worktree,
it is registered nowhere, so nothing is left once its folder is gone.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from shutil import copy2, copyfile

from pytest_quarantine.checkouts.changes import Change, content_of
from pytest_quarantine.checkouts.errors import CannotTell
from pytest_quarantine.checkouts.programs import ProgramResult, Workspace, git_environ
from pytest_quarantine.checkouts.refs import FULL_HASH, BaseRef

# These settings of the user's repository say how to reach its remotes, and how to write its files.
_SHARED_SETTINGS = re.compile(
    r"(http|credential|url|filter|protocol)\..*|remote\..*\.(url|promisor|partialclonefilter|proxy)"
    r"|core\.(sshcommand|askpass|autocrlf|eol|symlinks|longpaths)|lfs\.url"
)
# These settings say where the user's own files are, and how they are stored.
_LAYOUT_SETTINGS = re.compile(rb"\s*(worktree|bare|refstorage|sparse|fsmonitor)\w*\s*=", re.I)
# With these options, git runs no hook and starts nothing in the background.
_GIT = (
    *("git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor="),
    *("-c", "gc.auto=0", "-c", "maintenance.auto=false"),
)
# We fetch this many commits at a time until the merge base is certain. To git, the last means all.
_DEPTHS = (50, 1000, 2**31 - 1)
_SUBMODULE_MODE = "160000"
_FETCHED_REF = "refs/quarantine/base"


def top_folder(folder: Path, workspace: Workspace, environ: Mapping[str, str]) -> Path:
    """Return the real path of the working tree that holds `folder`."""
    result = workspace.run([*_GIT, "rev-parse", "--show-toplevel"], folder, git_environ(environ))
    if result.exit_code:
        raise CannotTell(f"git cannot read the repository: {result.last_words()}")
    return Path(os.fsdecode(result.output).rstrip("\r\n")).resolve()


class ScratchRepository:
    """A new repository in the folder `root`, with the history of the one in `source`."""

    def __init__(
        self, source: Path, root: Path, workspace: Workspace, environ: Mapping[str, str]
    ) -> None:
        self._source, self._root, self._workspace = source, root, workspace
        self._users_environ = self._own_environ = git_environ(environ)
        places = ("--git-path", "objects", "--git-path", "shallow", "--show-object-format")
        objects, shallow, hash_name = self._ask_source("rev-parse", *places).splitlines()
        self._own_environ = self._users_environ | self._shared_settings()
        self._own_environ |= {"GIT_DEFAULT_HASH": hash_name, "GIT_DEFAULT_REF_FORMAT": "files"}
        root.mkdir(parents=True, exist_ok=True)
        self._git("init", "-q", "--template=")
        (root / ".git/objects/info/alternates").write_bytes(os.fsencode(source / objects) + b"\n")
        if (source / shallow).exists():
            copyfile(source / shallow, root / ".git/shallow")
        # A build may take its version from the tags.
        refs = self._ask_source("for-each-ref", "--format=%(objectname) %(refname)")
        (root / ".git/packed-refs").write_bytes(os.fsencode(refs))

    def head(self) -> str:
        """Return the commit that the user has checked out."""
        return self._ask_source("rev-parse", "--verify", "HEAD").strip()

    def branch(self) -> str:
        """Return the branch that the user has checked out, or "" if there is none."""
        return self._ask_source("branch", "--show-current").strip()

    def merge_base(self, ref: BaseRef) -> str:
        """Return the merge base of `ref` and HEAD, and fetch history if that is needed."""
        head, target = self.head(), self._obtain(ref.revision, ref.remote)
        for depth in (*_DEPTHS, None):
            base = self._run("merge-base", head, target).output.decode().strip()
            if base in (head, target):
                return base
            # Where the history is cut off, a later common ancestor may be hidden.
            above = self._git("rev-list", head, target, *([f"^{base}"] if base else []))
            cut_off = sorted(self._shallow_commits().intersection(above.split()))
            if not (cut_off and depth):
                break
            self._fetch(ref.remote, cut_off, depth)
        if cut_off or not base:
            raise CannotTell(f"HEAD and {ref.name} have no commit in common")
        return base

    def write_changed_files(self, commit: str) -> Change:
        """Write the commit's version of each file that differs in the working tree, and list them.

        The files in submodules count too. The other files are left to `copy_unchanged_files`.
        """
        commit = self._obtain(commit, "origin")
        self._git("update-ref", "--no-deref", "HEAD", commit)
        self._git("read-tree", commit)
        old = _index_entries(self._git("ls-files", "--stage", "-z"))
        new = _index_entries(self._ask_source("ls-files", "--stage", "-z"))
        dirty, untracked, ignored = self._status()
        submodules = {
            path for path, entry in (*old.items(), *new.items()) if entry[0] == _SUBMODULE_MODE
        }
        files = (old.keys() | new.keys() | untracked) - submodules
        differing = {path for path in files if path in dirty or old.get(path) != new.get(path)}
        names = b"".join(os.fsencode(path) + b"\0" for path in differing & old.keys())
        self._git("checkout-index", "-z", "--stdin", stdin=names)
        change = Change(self._source, self._root, untracked=untracked - old.keys(), ignored=ignored)
        # An edit may have been undone in the working tree, so the files themselves decide.
        change.paths = {
            path for path in differing | untracked if _differ(self._source, self._root, path)
        }
        change.unchanged = files - change.paths
        for path in sorted(submodules):
            self._add_submodule(change, path, old.get(path), new.get(path))
        self._imitate_source(commit)
        return change

    def untracked_folders(self) -> list[str]:
        """Return the folders of the working tree that hold no tracked file and are not ignored."""
        listing = self._ask_source("ls-files", "-z", "-o", "--directory", "--exclude-standard")
        return [path.rstrip("/") for path in _fields(listing) if path.endswith("/")]

    def _imitate_source(self, commit: str) -> None:
        """Take over the user's branch name, remotes and settings, for tests that ask git.

        A test that failed for the lack of them could look just like one that the change broke.
        """
        if branch := self.branch():
            self._git("update-ref", f"refs/heads/{branch}", commit)
            self._git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        for name in ("info/exclude", "config"):
            file = self._source / self._ask_source("rev-parse", "--git-path", name).rstrip("\r\n")
            lines = (content_of(file) or b"").splitlines(keepends=True)
            kept = [line for line in lines if name != "config" or not _LAYOUT_SETTINGS.match(line)]
            (self._root / ".git/info").mkdir(exist_ok=True)
            (self._root / ".git" / name).write_bytes(b"".join(kept))

    def ignored_among(self, paths: Iterable[str]) -> list[str]:
        """Return those of these paths that git would ignore in the working tree."""
        names = b"".join(os.fsencode(path) + b"\0" for path in paths)
        command = [*_GIT, "check-ignore", "--no-index", "-z", "--stdin"]
        result = self._workspace.run(command, self._source, self._users_environ, names)
        return _fields(os.fsdecode(result.output))

    def _status(self) -> tuple[set[str], set[str], set[str]]:
        """Return the working tree's edited, untracked and ignored paths. A path may be a folder."""
        options = ("--no-renames", "-uall", "--ignored=matching", "--ignore-submodules=all")
        dirty: set[str] = set()
        by_status: dict[str, set[str]] = {"??": set(), "!!": set()}
        for line in _fields(self._ask_source("status", "--porcelain", "-z", *options)):
            by_status.get(line[:2], dirty).add(line[3:].rstrip("/"))
        # `git status` does not look at a file that is marked assume-unchanged or skip-worktree.
        for line in _fields(self._ask_source("ls-files", "-v", "-z")):
            if line[0] == "h" or (line[0] in "Ss" and os.path.lexists(self._source / line[2:])):
                dirty.add(line[2:])
        return dirty, by_status["??"], by_status["!!"]

    def _add_submodule(
        self, change: Change, path: str, old: tuple[str, str] | None, new: tuple[str, str] | None
    ) -> None:
        source, root = self._source / path, self._root / path
        if old is None:
            change.paths.add(path)
        elif old[0] == _SUBMODULE_MODE and (source / ".git").exists():
            submodule = ScratchRepository(source, root, self._workspace, self._users_environ)
            change.include(path, submodule.write_changed_files(old[1]))
        elif old == new and not any(source.glob("*")):
            root.mkdir(parents=True, exist_ok=True)
        else:
            raise CannotTell(f"the base needs the submodule {path}, which is not checked out")

    def _obtain(self, revision: str, remote: str) -> str:
        """Return the hash of a commit or of a remote's ref, and fetch it if we do not have it."""
        depth = _DEPTHS[0] if self._shallow_commits() else None
        if not FULL_HASH.fullmatch(revision):
            self._fetch(remote, [f"+{revision}:{_FETCHED_REF}"], depth)
            return self._git("rev-parse", "--verify", f"{_FETCHED_REF}^{{commit}}").strip()
        if self._run("cat-file", "-e", revision).exit_code:
            self._fetch(remote, [revision], depth)
        return revision

    def _fetch(self, remote: str, wanted: list[str], depth: int | None) -> None:
        options = ["-q", "--no-tags", "--no-recurse-submodules"]
        options += [f"--depth={depth}"] if depth else []
        result = self._run("fetch", *options, "--end-of-options", remote, *wanted)
        if result.exit_code:
            raise CannotTell(
                "the clone lacks the base; set `fetch-depth: 0` for actions/checkout or "
                "`GIT_DEPTH: 0` on GitLab, or run `git fetch --unshallow` first "
                f"(our own fetch failed with: {result.last_words()})"
            )

    def _shallow_commits(self) -> set[str]:
        """Return the commits whose parents have not been fetched."""
        return set((content_of(self._root / ".git/shallow") or b"").decode().split())

    def _shared_settings(self) -> dict[str, str]:
        """Return variables that give git the user's settings."""
        count = int(self._users_environ.get("GIT_CONFIG_COUNT") or 0)
        variables = {}
        for setting in _fields(self._ask_source("config", "--local", "--includes", "-l", "-z")):
            name, has_value, value = setting.partition("\n")
            if not _SHARED_SETTINGS.fullmatch(name):
                continue
            if name.endswith(".url") and value.startswith("."):
                value = str(self._source / value)
            variables[f"GIT_CONFIG_KEY_{count}"] = name
            variables[f"GIT_CONFIG_VALUE_{count}"] = value if has_value else "true"
            count += 1
        return variables | {"GIT_CONFIG_COUNT": str(count)}

    def _run(self, *arguments: str, stdin: bytes = b"") -> ProgramResult:
        return self._workspace.run([*_GIT, *arguments], self._root, self._own_environ, stdin)

    def _git(self, *arguments: str, stdin: bytes = b"") -> str:
        return _output(arguments[0], self._run(*arguments, stdin=stdin))

    def _ask_source(self, *arguments: str) -> str:
        """Run a git command in the user's repository. The command must not write anything."""
        result = self._workspace.run([*_GIT, *arguments], self._source, self._users_environ)
        return _output(arguments[0], result)


def copy_unchanged_files(change: Change, workspace: Workspace) -> None:
    """Complete the checkout with copies of the files that are the same in the working tree.

    We copy them and do not ask git for them, so that both sides have the same bytes whatever Git
    LFS, a filter, a sparse checkout or a setting for line ends has done.
    """
    for path in change.unchanged:
        workspace.check_time()
        source, target = change.working_tree / path, change.checkout / path
        if (source.is_symlink() or source.is_file()) and not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            copy2(source, target, follow_symlinks=False)


def _output(command: str, result: ProgramResult) -> str:
    if result.exit_code:
        raise CannotTell(f"`git {command}` failed: {result.last_words()}")
    return os.fsdecode(result.output)


def _fields(output: str) -> list[str]:
    """Split the output of a git command with `-z`, in which every field ends with a NUL."""
    return output.split("\0")[:-1]


def _index_entries(listing: str) -> dict[str, tuple[str, str]]:
    """Return the mode and the hash of each path in the output of `git ls-files --stage`."""
    entries = {}
    for line in _fields(listing):
        details, _, path = line.partition("\t")
        mode, blob, _ = details.split()
        entries[path] = (mode, blob)
    return entries


def _differ(one: Path, other: Path, path: str) -> bool:
    """Say whether two folders differ in a file's presence, content or permission to execute."""

    def state(file: Path) -> object:
        if file.is_symlink():
            return file.readlink()
        return content_of(file), os.access(file, os.X_OK)

    if not (os.path.lexists(one / path) and os.path.lexists(other / path)):
        return os.path.lexists(one / path) or os.path.lexists(other / path)
    return state(one / path) != state(other / path)
