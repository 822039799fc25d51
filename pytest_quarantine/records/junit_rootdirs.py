"""Find the package that a JUnit file is from, by looking for its test files in the repository.

`records.junit` needs this for a file that does not name its rootdir, such as one that pytest wrote
without our plugin. Without the rootdir, the history could mix up the tests of two packages.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Collection
from pathlib import Path

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.records.junit_ids import has_file_for
from pytest_quarantine.records.rootdirs import path_in_repository
from pytest_quarantine.system import files

# pytest takes a folder with one of these files for its rootdir.
_ROOTDIR_FILES = {
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
}
# These folders hold copies of code, and so do hidden folders and virtual environments.
_FOLDERS_OF_COPIES = ("build", "dist", "node_modules", "site-packages")
# We look for at most this many of a file's classnames in each folder.
_MAX_CLASSNAMES = 200


class RootdirFinder:
    """Finds rootdirs in the repository around `folder`, which is where the command runs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._top = files.repository_root(folder)
        self._is_in_repository = path_in_repository(folder) is not None
        self._has_file_for = functools.cache(has_file_for)

    def folder_of(self, rootdir: str | None) -> Path:
        """Return the folder in which to look for the test files of a run with this rootdir."""
        return self._top / rootdir if rootdir and self._is_in_repository else self._folder

    def find(self, classnames: Collection[str], name: str) -> str | None:
        """Return the rootdir that has the most test files of the JUnit file `name`, if any has one.

        The folders around the JUnit file and around the current folder are tried first. If another
        package fits better, it is taken instead. If several do so equally, this raises InputError.
        """
        if not (classnames and self._is_in_repository):
            return None
        sample = sorted(classnames)[:: len(classnames) // _MAX_CLASSNAMES + 1]

        @functools.cache
        def fit(folder: Path) -> tuple[int, int]:
            if found := sum(self._has_file_for(folder, each) for each in sample):
                return found, 0
            # `--junit-prefix` may have added a part to each classname. That is a weaker fit.
            return 0, sum(self._has_file_for(folder, each.partition(".")[2]) for each in sample)

        best = max(self._nearby_folders(name), key=fit)
        if fit(best)[0] < len(sample):
            best_fit = max(map(fit, [best, *self._packages]))
            if best_fit > fit(best):
                best, *others = (folder for folder in self._packages if fit(folder) == best_fit)
                if others:
                    first, second = (files.relative(each, self._top) for each in (best, others[0]))
                    raise InputError(
                        f"{name}: its tests could be those of {first} or of {second}; run the "
                        "command in the right package's folder, or use `ingest --rootdir`"
                    )
        return files.relative(best, self._top) if any(fit(best)) else None

    def _nearby_folders(self, name: str) -> list[Path]:
        """Return the folders that hold only the file, then the current folder and its parents."""
        around_command = [self._folder, *self._folder.parents]
        path = Path(os.path.normpath(self._folder / name))
        around_file = [folder for folder in path.parents if folder not in around_command]
        return [each for each in (*around_file, *around_command) if each.is_relative_to(self._top)]

    @functools.cached_property
    def _packages(self) -> list[Path]:
        """The folders of the repository that could be a rootdir."""
        packages = []
        for folder, subfolders, names in os.walk(self._top):
            if "pyvenv.cfg" in names:
                subfolders.clear()
            subfolders[:] = sorted(
                name for name in subfolders if name[0] != "." and name not in _FOLDERS_OF_COPIES
            )
            if not _ROOTDIR_FILES.isdisjoint(names):
                packages.append(Path(folder))
        return packages
