"""Work out which package of a monorepo a test or a run record belongs to.

A package is a folder that pytest takes as its rootdir. Test ids start at that folder, so
`tests/test_a.py::test_b` may name one test in `api` and another in `web`. `add`, `remove` and
`expect` use this module so that a rule ends up where the runs of the right package read it.
"""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.selectors import file_of, split_id
from pytest_quarantine.project.loading import Project, load_settings
from pytest_quarantine.records.reading import Record
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system import files

# A folder with one of these files can become pytest's rootdir.
_CONFIGURATION_FILES = (
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
)
# The search for packages does not enter a folder with one of these names, or a hidden folder.
_FOLDERS_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")


class Packages:
    """The packages around the folder in which a command runs."""

    def __init__(self, start: Path) -> None:
        """`start` is the command's own rootdir, or else its current folder."""
        self._start = start
        self._top = files.repository_root(start)
        self._projects: dict[tuple[Path, bool], Project] = {}

    @functools.cached_property
    def _configured_folders(self) -> list[Path]:
        return sorted(_configured_folders_in(self._top))

    def _possible_rootdirs(self, record: Record) -> list[Path]:
        """Return the folders in this checkout that may have been the rootdir of a recorded run.

        A record names its rootdir, unless release 3.0.0 wrote it. A run outside a repository always
        names ".". In those two cases we look for the record's test files. The list is empty if they
        are nowhere to be found, as with `--pyargs`.
        """
        named = Path(os.path.normpath(self._top / (record.rootdir or ".")))
        if self._top in named.parents and os.path.isdir(named):  # noqa: PTH112 (never raises)
            return [named]
        paths = {file_of(entry.test) for entry in record.entries} - {"", "."}
        likely = [self._start] if record.rootdir is None else [self._top, self._start]
        for folder in likely:
            if paths and _count_existing(paths, folder) == len(paths):
                return [folder]
        counts = {
            folder: _count_existing(paths, folder)
            for folder in (*likely, *self._configured_folders)
        }
        most = max(counts.values())
        best = [folder for folder, count in counts.items() if count == most > 0]
        return best[:1] if best and best[0] in likely else best

    def rootdir_of(self, record: Record) -> Path | None:
        """Return the rootdir of a recorded run, or None if nothing in this checkout reveals it.

        This raises InputError if the record fits several packages.
        """
        rootdirs = self._possible_rootdirs(record)
        if len(rootdirs) > 1:
            names = " and ".join(sorted(map(shown, rootdirs)))
            raise InputError(
                f"run {record.id} does not name its rootdir, and its test files exist in {names}; "
                "run this command in the package whose tests it ran"
            )
        return rootdirs[0] if rootdirs else None

    def below_start_with(self, path: str) -> list[Path]:
        """Return the packages below the start in which this relative path exists."""
        below = (folder for folder in self._configured_folders if self._start in folder.parents)
        return [folder for folder in below if _count_existing({path}, folder)]

    def refuse_shared_ids(self, rootdir: Path, target: str, tests: Iterable[str]) -> None:
        """Raise InputError if a rule in `target` for one of these tests would cover another too.

        That happens if another package names the same list as a source, and has a test with the
        same id. A quarantine.toml is safe, because its paths start at its own folder.
        """
        if Path(target).name == files.DEFAULT_FILE:
            return
        names_by_file: dict[str, set[str]] = defaultdict(set)
        for path, names, _ in map(split_id, tests):
            names_by_file[path].add(names[-1] if names else "")
        for folder in self._configured_folders:
            shared = [
                path
                for path, names in names_by_file.items()
                if folder != rootdir and _is_namesake(folder / path, rootdir / path, names)
            ]
            if shared and self._names_as_source(folder, target):
                raise InputError(
                    f"{shown(folder)} also reads {target} and has the same test in {shared[0]}, so "
                    "the rule would cover both; use a quarantine.toml, or name a different list in "
                    "each package's ini file"
                )

    def _names_as_source(self, rootdir: Path, target: str) -> bool:
        try:
            return names_as_source(self.at(rootdir), target)
        except InputError:
            # pytest cannot start in that folder, so no test there can be hidden.
            return False

    def at(self, rootdir: Path) -> Project:
        """Return the settings of the package with this rootdir."""
        return self._load(rootdir, is_rootdir=True)

    def around(self, path: Path) -> Project | None:
        """Return the package that contains a path, if that package is below the start."""
        if not os.path.exists(path):  # noqa: PTH110 (never raises)
            return None
        for folder in path.parents:
            if self._start not in folder.parents:
                break
            if is_configured(folder):
                package = self._load(folder, is_rootdir=False)
                return package if self._start in package.rootdir.parents else None
        return None

    def _load(self, folder: Path, is_rootdir: bool) -> Project:
        if (folder, is_rootdir) not in self._projects:
            options = [f"--rootdir={folder}"] if is_rootdir else []
            self._projects[folder, is_rootdir] = load_settings([*options, str(folder)])
        return self._projects[folder, is_rootdir]


def is_configured(folder: Path) -> bool:
    """Say whether a folder has a file in which pytest looks for its settings."""
    return any(os.path.isfile(folder / name) for name in _CONFIGURATION_FILES)  # noqa: PTH113


def names_as_source(package: Project, target: str) -> bool:
    """Say whether a package's settings name a file, a directory or a tracker as a source."""
    configured = (*package.settings.sources, *package.settings.expected_failures)
    wanted = Location(target).anchored(Path.cwd()).shown(Path.cwd())
    return any(Location.parse(source).shown(Path.cwd()) == wanted for source in configured)


def may_read(package: Project, target: str) -> bool:
    """Say whether a package's runs read the list `target`, as far as we can tell.

    A run may get a source from a flag, which we cannot see. We therefore take any list inside the
    package to be the package's own.
    """
    if names_as_source(package, target):
        return True
    if Location(target).is_remote:
        return False
    path = Path(files.absolute(target, Path.cwd()))
    if package.rootdir in path.parents:
        return True
    # A run reads only the nearest quarantine.toml, and none that is outside its repository.
    existing = files.find_default_list(package.rootdir)
    limit = existing.parent if existing else files.repository_root(package.rootdir)
    is_above = path.name == files.DEFAULT_FILE and path.parent in package.rootdir.parents
    return is_above and limit in path.parents


def shown(folder: Path) -> str:
    """Return the name of a folder for a message."""
    return files.relative(folder, Path.cwd())


def _is_namesake(file: Path, own_file: Path, names: set[str]) -> bool:
    """Say whether `file` is another file than `own_file`, and mentions one of these test names."""
    try:
        text = file.read_text("utf-8", "replace")
    except (OSError, ValueError):
        return False
    words = {"", *re.findall(r"\w+", text)}
    return not names.isdisjoint(words) and file.resolve() != own_file.resolve()


def _count_existing(paths: set[str], folder: Path) -> int:
    return sum(os.path.exists(folder / path) for path in paths)  # noqa: PTH110 (never raises)


def _configured_folders_in(top: Path) -> Iterator[Path]:
    """Yield each folder at or below `top` that could be a rootdir."""
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [
            name for name in subfolders if name[0] != "." and name not in _FOLDERS_NOT_SEARCHED
        ]
        if any(name in _CONFIGURATION_FILES for name in names):
            yield Path(folder)
