"""List the commits to search. The user's repository is only read.

A search needs a line in which each commit is a parent of the next. Where the history has merges, we
first search the line that follows first parents. If that blames a merge, we search the line of each
branch that it has merged.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_quarantine.checkouts.programs import git_environ
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.system.git import run_git

_FETCH_ADVICE = "if the clone is shallow or old, run `git fetch --unshallow` or `git fetch` first"


class CommitGraph:
    """The commits of the repository that holds `folder`. All are given by their full hashes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _git(self, *arguments: str) -> str:
        output = run_git(self._folder, *arguments, environ=git_environ(os.environ))
        return (output or b"").decode("utf-8", "replace").strip()

    def resolve(self, ref: str) -> str:
        """Return the commit that a branch, a tag or a hash names, or raise InputError."""
        commit = self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        if commit:
            return commit
        if not self._git("rev-parse", "--git-dir"):
            raise InputError(f"{self._folder} is not in a git repository, so it has no commits")
        raise InputError(f"the repository has no commit named {ref}; {_FETCH_ADVICE}")

    def describe(self, commit: str) -> tuple[str, str]:
        """Return a commit's subject, and its author and day."""
        options = ("-1", "--no-show-signature", "--format=%an, %as%n%s")
        author, _, subject = self._git("log", *options, commit, "--").partition("\n")
        return subject, author

    def line_between(self, good: str, bad: str) -> list[str]:
        """Return a line of commits that ends at `bad`.

        It starts at `good`. If that is on another branch, it starts where the two have parted.
        """
        start = self._git("merge-base", good, bad)
        if not start:
            raise InputError(f"{good[:10]} and {bad[:10]} have no common history; {_FETCH_ADVICE}")
        if start == bad:
            raise InputError(f"the good commit {good[:10]} is not older than the bad {bad[:10]}")
        parents = self._parents("--ancestry-path", f"{start}..{bad}")
        line = [bad]
        while line[-1] != start:
            line.append(
                next(each for each in parents[line[-1]] if each in parents or each == start)
            )
        return line[::-1]

    def merged_lines(self, good: str, merge: str) -> Iterator[list[str]]:
        """Yield a line for each branch that a commit has merged into its parent `good`.

        The line starts at the commit from which the branch has parted, and ends at the merge.
        """
        parents = self._parents(f"{good}..{merge}")
        for tip in filter(parents.__contains__, parents[merge]):
            line = [merge, tip]
            while parents.get(line[-1]):
                line.append(parents[line[-1]][0])
            yield line[::-1]

    def _parents(self, *commits: str) -> dict[str, list[str]]:
        listing = self._git("rev-list", "--parents", *commits, "--")
        return {commit: parents for commit, *parents in map(str.split, listing.splitlines())}
