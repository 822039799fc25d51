"""Tell apart the packages of a repository whose runs share one history.

A package is a folder that is the rootdir of some runs. The database keeps each test id as pytest
gave it, and keeps the rootdir with the run. `loading` uses this module to put the two together, so
that `tests/test_x.py::test_y` in `api` and the same id in `web` are two tests.

A package is named by its rootdir's path from the top of the repository, such as `libs/api`.
"""

from __future__ import annotations

import functools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable


class RecordedPackages:
    """The packages that some runs belong to, as a command in one folder sees them.

    A set of tests is an int in which bit n stands for the test with the number n.
    """

    def __init__(
        self,
        runs: Iterable[tuple[str, int]],
        tests_in_blob: Callable[[int], int],
        own_rootdir: str | None,
        show_all: bool,
    ) -> None:
        """`runs` has each run's rootdir, or "", and the digest of the set of tests that it ran.

        `own_rootdir` is the rootdir of the command, or None if that is not in a repository. The
        command shows the packages at, below and above that folder. With `show_all`, it also shows
        those beside it.
        """
        self._show_all = show_all
        self._tests_in_blob = tests_in_blob
        self._blobs_by_rootdir: dict[str, set[int]] = defaultdict(set)
        for rootdir, digest in runs:
            if rootdir:
                self._blobs_by_rootdir[rootdir].add(digest)
        rootdirs = list(self._blobs_by_rootdir)
        # Without a repository we cannot know where we are. We assume that we are in the only
        # package, or else at the top.
        self.own_rootdir = own_rootdir or (rootdirs[0] if len(rootdirs) == 1 else ".")
        self.rootdirs = sorted(rootdirs) or [self.own_rootdir]
        self.shown = [
            rootdir
            for rootdir in self.rootdirs
            if show_all
            or _is_within(rootdir, self.own_rootdir)
            or _is_within(self.own_rootdir, rootdir)
        ]
        # The ids of a single package stay as pytest prints them, wherever the command runs.
        self.ids_start_at = self.shown[0] if len(self.shown) == 1 else self.own_rootdir
        self.rootdir_of_run = functools.cache(self._find_rootdir_of_run)

    def shown_id(self, rootdir: str, test: str) -> str | None:
        """Return the id under which the command shows a test of a package, or None if it does not.

        A run at the top of a repository may have the tests of all packages. A command in one
        package shows only those in its own folder.
        """
        shown_id = moved_id(test, rootdir, self.ids_start_at)
        is_elsewhere = shown_id.startswith("../") and not _is_within(rootdir, self.ids_start_at)
        return None if is_elsewhere and not self._show_all else shown_id

    def _find_rootdir_of_run(self, rootdir: str, digest: int) -> str | None:
        """Return the rootdir of a run's package, or None if it cannot be known.

        Some runs name no rootdir, such as those that release 3.0.0 recorded. If there is only one
        package, they belong to it. Otherwise, a run belongs to the package that has more than half
        of its tests, and more of them than any other package has.
        """
        if rootdir:
            return rootdir
        if len(self.rootdirs) == 1:
            return self.rootdirs[0]
        tests = self._tests_in_blob(digest)
        shared = [(tests & known).bit_count() for known in self._tests_of_each_package]
        most = max(shared)
        if shared.count(most) == 1 and 2 * most > tests.bit_count():
            return self.rootdirs[shared.index(most)]
        return None

    @functools.cached_property
    def _tests_of_each_package(self) -> list[int]:
        return [
            union(map(self._tests_in_blob, self._blobs_by_rootdir[rootdir]))
            for rootdir in self.rootdirs
        ]


def union(sets: Iterable[int]) -> int:
    """Return the union of some sets that are stored as the bits of ints."""
    return functools.reduce(int.__or__, sets, 0)


def members(numbers: int) -> list[int]:
    """Return the numbers in a set that is stored as the bits of an int."""
    return [number for number, digit in enumerate(bin(numbers)[::-1]) if digit == "1"]


def path_between(start: str, end: str) -> str:
    """Return the path from one folder to another. Both are given from the same folder above."""
    return posixpath.relpath(f"/{end}", f"/{start}")


def _is_within(rootdir: str, folder: str) -> bool:
    return folder in (".", rootdir) or rootdir.startswith(f"{folder}/")


def moved_id(test: str, rootdir: str, new_rootdir: str) -> str:
    """Return the id that a test would have if pytest had another rootdir.

    For example, `t.py::test_a` in `libs/api` is `api/t.py::test_a` in `libs`.
    """
    if rootdir == new_rootdir:
        return test
    path, separator, names = test.partition("::")
    return _moved_path(path, rootdir, new_rootdir) + separator + names


@functools.lru_cache(4096)
def _moved_path(path: str, rootdir: str, new_rootdir: str) -> str:
    return path_between(new_rootdir, f"{rootdir}/{path}")
