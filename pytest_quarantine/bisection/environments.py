"""Make a throwaway environment that is like the user's, except for some packages.

It is an empty virtual environment, which we fill with links: first to the versions that were
installed for it, and then to the rest of the user's packages. That is quick however large they are,
and it keeps the packages that no index has, such as an editable install of the project. The files
of a replaced package are left out, so none of the user's version can show through.
"""

from __future__ import annotations

import os
import shutil
import site
import sys
import sysconfig
import venv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from pytest_quarantine.bisection.installer import CannotInstall, InstalledPackage, Installer
from pytest_quarantine.checkouts.borrowing import origin_of
from pytest_quarantine.core.conditions import normalize_package_name
from pytest_quarantine.process.launcher import ChildCommand

_MAX_SCRIPT_BYTES = 64 * 1024


class ThrowawayEnvironment(NamedTuple):
    """An environment that `EnvironmentMaker.make` has made."""

    python: Path
    # These versions differ from the user's. None stands for a package that was taken out.
    versions: Mapping[str, str | None]

    def command(self, command: ChildCommand) -> ChildCommand:
        """Return the command for the same child in this environment."""
        path = os.pathsep.join([str(self.python.parent), command.environ.get("PATH", "")])
        variables = {"PATH": path, "VIRTUAL_ENV": str(self.python.parent.parent)}
        # Python would write bytecode through our links, into the user's environment.
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
        return command._replace(python=str(self.python), environ={**command.environ, **variables})


class UserPackages:
    """The packages in the environment that this command runs in, by their normalised names."""

    def __init__(self) -> None:
        places = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
        # On Windows, the list also has the environment's own folder.
        on_path = [each for each in sys.path if each in places and each.endswith("-packages")]
        self.folders = list(dict.fromkeys(Path(each).resolve() for each in on_path))
        self._copies: dict[str, list[Distribution]] = defaultdict(list)
        for distribution in distributions(path=list(map(str, self.folders))):
            if name := distribution.metadata["Name"]:
                self._copies[normalize_package_name(name)].append(distribution)

    def version(self, package: str) -> str | None:
        return next((each.version for each in self._copies.get(package, ())), None)

    def is_built_from(self, package: str, folder: Path) -> bool:
        """Say whether a package was installed from sources in a folder, as the project is."""
        origins = (each.read_text("direct_url.json") for each in self._copies.get(package, ()))
        paths = (origin_of(origin)[0] for origin in origins)
        return any(path and path.is_dir() and path.is_relative_to(folder) for path in paths)

    def files(self, package: str) -> Iterator[Path]:
        for copy in self._copies.get(package, ()):
            if copy.files is None or not copy.read_text("RECORD"):
                raise CannotInstall(f"{package} cannot be replaced, as it has no list of its files")
            yield from (Path(os.path.normpath(str(copy.locate_file(file)))) for file in copy.files)


class EnvironmentMaker:
    """Makes the environments of one command. They share the versions that it has installed."""

    def __init__(self, user: UserPackages, installer: Installer) -> None:
        self._user, self._installer = user, installer

    def make(
        self, folder: Path, pins: Mapping[str, str | None], with_needs_of: str
    ) -> ThrowawayEnvironment:
        """Make an environment in `folder` with these versions, or raise CannotInstall.

        Other packages change only if the package `with_needs_of` cannot do with them as they are.
        """
        changed: dict[str, InstalledPackage | None] = {
            package: self._installer.install(package, SpecifierSet(f"=={pin}")) if pin else None
            for package, pin in pins.items()
            if pin != self._user.version(package)
        }
        if subject := changed.get(with_needs_of):
            self._add_needs(with_needs_of, subject, changed)
        hidden = {file for package in changed for file in self._user.files(package)}
        new_folders = [each.folder for each in changed.values() if each]

        builder = venv.EnvBuilder(symlinks=os.name != "nt")
        builder.create(folder)
        python = Path(builder.ensure_directories(folder).env_exe)
        packages = next(folder.glob("[Ll]ib/**/site-packages"))
        opened = {parent for file in hidden for parent in file.parents}
        _link_all([*new_folders, *self._user.folders], packages, hidden, opened)
        scripts = [*(each / "bin" for each in new_folders), Path(sysconfig.get_path("scripts"))]
        _copy_scripts(scripts, python, hidden)
        versions = {
            name: each.distribution.version if each else None for name, each in changed.items()
        }
        return ThrowawayEnvironment(python, versions)

    def _add_needs(
        self, package: str, subject: InstalledPackage, changed: dict[str, InstalledPackage | None]
    ) -> None:
        """Install what a version needs and the environment lacks, and what that needs in turn."""
        wanted: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        pending = list(_needs_of(subject.distribution, ()))
        while pending:
            need = pending.pop()
            name = normalize_package_name(need.name)
            wanted[name] &= need.specifier
            if name in changed:
                present = each.distribution.version if (each := changed[name]) else None
            else:
                present = self._user.version(name)
            if name == package or (present and wanted[name].contains(present, prereleases=True)):
                continue
            changed[name] = installed = self._installer.install(name, wanted[name])
            pending += _needs_of(installed.distribution, need.extras)


def _needs_of(distribution: Distribution, extras: Iterable[str]) -> Iterator[Requirement]:
    for text in distribution.requires or ():
        try:
            need = Requirement(text)
        except InvalidRequirement:
            raise CannotInstall(f"{distribution.name} has an invalid requirement: {text}") from None
        if not need.marker or any(need.marker.evaluate({"extra": each}) for each in ("", *extras)):
            yield need


def _link_all(sources: Sequence[Path], target: Path, hidden: set[Path], opened: set[Path]) -> None:
    """Make `target` show what the folders `sources` hold. Of two files with one name, the first.

    The files `hidden` are left out, and `opened` has the folders above them. A folder is linked
    whole, unless it is one of those, or unless several sources have it, as with a namespace.
    """
    by_name: dict[str, list[Path]] = defaultdict(list)
    for source in sources:
        for entry in source.iterdir():
            if entry not in hidden:
                by_name[entry.name].append(entry)
    for name, entries in by_name.items():
        # A folder that is left with nothing but bytecode could still be imported as a namespace.
        entries = [each for each in entries if each not in opened or _has_more(each, hidden)]
        folders = [each for each in entries if each.is_dir()]
        if len(folders) > 1 or opened.intersection(folders):
            (target / name).mkdir()
            _link_all(folders, target / name, hidden, opened)
        elif entries:
            _link(entries[0], target / name)


def _has_more(folder: Path, hidden: set[Path]) -> bool:
    files = (path for path in folder.rglob("*") if path.suffix != ".pyc" and path not in hidden)
    return not all(map(Path.is_dir, files))


def _link(source: Path, target: Path) -> None:
    try:
        target.symlink_to(source, source.is_dir())
    except OSError:
        # Windows allows links only to administrators, and in its developer mode.
        (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)


def _copy_scripts(folders: Iterable[Path], python: Path, hidden: set[Path]) -> None:
    """Copy the packages' commands, and make those that start the user's Python start `python`."""
    for folder in filter(Path.is_dir, folders):
        for script in folder.resolve().iterdir():
            target = python.with_name(script.name)
            if script in hidden or target.exists() or not os.access(script, os.R_OK | os.X_OK):
                continue
            if script.is_file() and script.stat().st_size < _MAX_SCRIPT_BYTES:
                first_line, _, rest = script.read_bytes().partition(b"\n")
                if first_line.startswith(b"#!" + os.fsencode(Path(sys.executable).with_name("py"))):
                    target.write_bytes(b"#!" + os.fsencode(python) + b"\n" + rest)
                    target.chmod(0o755)
