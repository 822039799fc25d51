"""Work out which lists the packages of a repository read, and how a rule must name their tests.

The history may hold the runs of several packages, each with its own rootdir. A rule counts for a
package only if a run of that package would read it and match it. There are two kinds of list:

- A quarantine.toml is read by the packages at or below its folder that have no nearer one. Its
  paths start at that folder, so it can tell two packages' tests apart.
- Any other list, such as a tracker, is read by the packages that name it as a source. Its paths
  start at each reader's rootdir, so one rule can match a test in each of them.
"""

from __future__ import annotations

import functools
import os
from pathlib import Path

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.packages import moved_id, path_between
from pytest_quarantine.project.loading import Project, load_project
from pytest_quarantine.project.owners import Owners
from pytest_quarantine.sources.loading import base_of
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system import files


class PackageLists:
    """Relates the packages in a history to the lists of the project in which a command runs.

    A package is named by its rootdir's path in the repository. A list is named as in messages.
    """

    def __init__(self, project: Project, stored: StoredHistory, target: str | None = None) -> None:
        """`target` is the list that `sync` edits. Only for that list do we read ini files."""
        self._project = project
        self._stored = stored
        self._own_rootdir = stored.packages.own_rootdir
        self._target = target
        self._base = functools.cache(self._find_base)

    def base_in(self, rule: Rule, rootdir: str) -> str | None:
        """Return a rule's `Origin.base` in a package's runs, or None if they do not read it."""
        return self._base(rules.origin(rule).source, rootdir)

    def owners(self) -> Owners:
        """Return an `Owners` that takes the history's test ids."""
        return Owners(self._folder(self._stored.packages.ids_start_at))

    def selector_for(self, test: str) -> str:
        """Return the selector for a new rule in the target, given a test's id in the history.

        This raises InputError with the reason if no rule in the target would apply to that test,
        or if the rule might also apply to a test of another package.
        """
        assert self._target is not None
        recorded = self._stored.recorded_ids(test)
        for rootdir, recorded_id in recorded:
            if self._base(self._target, rootdir) is not None:
                return self._selector_in(self._target, rootdir, recorded_id)
        package = files.relative(self._folder(recorded[0][0]), Path.cwd())
        raise InputError(
            f"the runs in {package} do not read {self._target}; run `sync` in {package}"
        )

    def _selector_in(self, target: str, rootdir: str, recorded_id: str) -> str:
        if list_folder := self._folder_of_default_list(target):
            # For a file above the command's rootdir, `FileStore` adds the rest of the path.
            start = self._own_rootdir
            if self._project.rootdir in list_folder.parents:
                start += "/" + files.relative(list_folder, self._project.rootdir)
            return moved_id(recorded_id, rootdir, start)
        for other in self._stored.packages_with(recorded_id):
            if other != rootdir and self._base(target, other) is not None:
                package = files.relative(self._folder(other), Path.cwd())
                raise InputError(
                    f"{package} has a test with the same id, and may read {target} too; use a "
                    "quarantine.toml, or name a different list in each package's ini file"
                )
        return recorded_id

    def _find_base(self, source: str, rootdir: str) -> str | None:
        list_folder, package = self._folder_of_default_list(source), self._folder(rootdir)
        is_own = rootdir == self._own_rootdir
        if list_folder is None:
            is_in_doubt = source == self._target and not is_own
            return None if is_in_doubt and self._names_another_list(package, source) else ""
        above = [package, *package.parents]
        if list_folder not in above:
            return None
        # The command's own rules were read by pytest, so a nearer file has not hidden them.
        nearer = [] if is_own else above[: above.index(list_folder)]
        if any((folder / files.DEFAULT_FILE).exists() for folder in nearer):
            return None
        return base_of(list_folder / files.DEFAULT_FILE, package)

    def _folder_of_default_list(self, source: str) -> Path | None:
        """Return the folder of a quarantine.toml that a run can find by itself, or else None."""
        path = Path(files.absolute(source, Path.cwd()))
        if Location(source).is_remote or path.name != files.DEFAULT_FILE:
            return None
        packages = map(self._folder, [self._own_rootdir, *self._stored.packages.rootdirs])
        is_found = any(package.is_relative_to(path.parent) for package in packages)
        return path.parent if is_found else None

    def _names_another_list(self, package: Path, target: str) -> bool:
        """Say whether a package's settings name a list of the target's kind, but not the target.

        A package that names no such list may be given the target on its command line.
        """
        if len(self._stored.packages.rootdirs) == 1 or not package.is_dir():
            return False
        try:
            settings = load_project([str(package)], imports=False).settings
        except InputError:
            return False
        names = [Location.parse(source).shown(Path.cwd()) for source in settings.sources]
        return target not in names and any(_kind(name) == _kind(target) for name in names)

    def _folder(self, rootdir: str) -> Path:
        path = self._project.rootdir / path_between(self._own_rootdir, rootdir)
        return Path(os.path.normpath(path))


def _kind(source: str) -> str:
    """Return "tracker", or the suffix of a list's file name."""
    return "tracker" if Location(source).is_tracker else Path(source).suffix.lower()


def link_lists(project: Project, stored: StoredHistory, target: str | None = None) -> PackageLists:
    """Make the policy match each rule only to the tests of the packages that read the rule."""
    lists = PackageLists(project, stored, target)
    stored.history.base_in_package = lists.base_in
    return lists
