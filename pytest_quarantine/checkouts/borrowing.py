"""Give a checkout the files that the tests need but git does not hold.

Without an ignored `_version.py` or extension module, the base could not be imported. Without an
ignored data file, it might fail just as a broken change does, and so excuse it. The checkout
therefore gets copies of the ignored files. If the project was installed as a copy, the base also
gets a stand-in for that copy, with its own version of each source file.

A borrowed file may have been made from the change. That does no harm until the base reads it, so we
only note such files here, and `evidence` checks later whether one was read.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path
from shutil import copy2
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pytest_quarantine.checkouts.changes import Change, content_of, is_cache, is_compiled
from pytest_quarantine.checkouts.errors import CannotTell
from pytest_quarantine.checkouts.programs import Workspace
from pytest_quarantine.checkouts.redirection import Redirection, relative_to

# An ignored file or folder that exceeds one of these limits is linked, and not copied.
_MAX_FILES = 20_000
_MAX_BYTES = 100 * 1024 * 1024
_MAX_NEIGHBOURS = 200


class BorrowedFiles:
    """The files that a checkout got from outside git, and which of them the base must not read."""

    def __init__(
        self, change: Change, redirection: Redirection, workspace: Workspace, renews_copies: bool
    ) -> None:
        """An installed copy of the project may be older than the working tree.

        With `renews_copies`, its stand-in has all of the commit's files. Otherwise it has only
        those that the change has edited, and is as outdated as the copy that the change ran with.
        """
        self._change, self._redirection, self._workspace = change, redirection, workspace
        self._renews_copies = renews_copies
        # For a folder that holds an installed copy, this has the folder of its stand-in.
        self.stand_ins: dict[str, str] = {}
        # For each file that may come from the change, this has its name and that of its source.
        self.suspects: dict[Path, tuple[str, str]] = {}
        self._copied_suspects: list[Path] = []

    def accessed_suspects(self) -> list[Path]:
        """Return the copies that any program has read, if the file system keeps access times."""
        return [file for file in self._copied_suspects if file.exists() and file.stat().st_atime]

    def link_neighbours(self) -> None:
        """Make a path such as `../shared-data` lead to the same place from the checkout."""
        change = self._change
        with contextlib.suppress(OSError):
            for entry in islice(change.working_tree.parent.iterdir(), _MAX_NEIGHBOURS):
                if entry != change.working_tree and relative_to(change.checkout, entry) is None:
                    (change.checkout.parent / entry.name).symlink_to(entry, entry.is_dir())

    def borrow_ignored_files(self) -> None:
        """Copy each ignored file that the checkout lacks. The set-up command may have made some."""
        change = self._change
        for folder in self._redirection.kept:
            link = change.checkout / folder.relative_to(change.working_tree)
            # Tests seldom name these folders, and Windows may not allow links.
            with contextlib.suppress(OSError):
                if relative_to(change.checkout, folder) is None:
                    link.symlink_to(folder, target_is_directory=True)
        for path in sorted(change.ignored):
            source, target = change.working_tree / path, change.checkout / path
            if os.path.lexists(target):
                continue
            files = list(islice(self._files_in(source), _MAX_FILES + 1))
            if len(files) > _MAX_FILES or sum(file.lstat().st_size for file in files) > _MAX_BYTES:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(source, source.is_dir())
                continue
            if source.is_dir() and not source.is_symlink() and target.parent.is_dir():
                self._copy_folders(source)
            for file in files:
                name = file.relative_to(change.working_tree).as_posix()
                self._borrow(file, change.checkout / name, name)

    def add_empty_folders(self, untracked_folders: Sequence[str]) -> None:
        """Create the folders that held no file when the tests began. git does not store those."""
        change = self._change
        for path in untracked_folders:
            source = change.working_tree / path
            files = (file.relative_to(change.working_tree) for file in self._files_in(source))
            if all(change.is_fresh(file.as_posix()) for file in files):
                self._copy_folders(source)

    def _copy_folders(self, source: Path) -> None:
        """Create a folder of the working tree and its subfolders in the checkout, without files."""
        for folder, subfolders, _ in os.walk(source):
            if is_cache(Path(folder).name) or Path(folder) in self._redirection.kept:
                subfolders.clear()
                continue
            # The base may have a file of that name.
            with contextlib.suppress(FileExistsError, NotADirectoryError):
                inner = Path(folder).relative_to(self._change.working_tree)
                (self._change.checkout / inner).mkdir(parents=True)

    def replace_installed_copies(self, import_path: Sequence[str], is_shared: bool) -> None:
        """Make a stand-in for each folder of `import_path` that holds a copy of the project.

        `is_shared` says that the change's tests ran in this environment. Otherwise it was made for
        the base, and a package in it is not the change's just because some files are alike.
        """
        sources = _SourceIndex(self._change)
        for folder in dict.fromkeys(Path(entry).resolve() for entry in import_path):
            if folder == self._change.working_tree.parent:
                # The repository's own folder may be the package.
                self.stand_ins[str(folder)] = str(self._change.checkout.parent)
                continue
            inner = self._redirection.in_working_tree(folder)
            is_source = inner is not None and not self._change.is_ignored(inner)
            is_own = relative_to(folder, self._workspace.path) is not None
            if is_source or is_own or not folder.is_dir():
                continue
            names = self._installed_from_working_tree(folder, is_shared)
            names |= sources.copies_in(folder, is_shared)
            if not names:
                continue
            stand_in = self._workspace.path / "installed" / str(len(self.stand_ins)) / folder.name
            stand_in.mkdir(parents=True)
            # A folder such as `build/lib` is on the base's path under its name in the checkout.
            key = folder if inner is None else self._change.checkout / inner
            self.stand_ins[str(key)] = str(stand_in)
            for name in names:
                self._replace_copy(folder, name, stand_in, sources)

    def _installed_from_working_tree(self, folder: Path, is_shared: bool) -> set[str]:
        """Return the top-level modules in `folder` that an installer built from the project."""
        change, names = self._change, set()
        changed_names = {path.rpartition("/")[2]: path for path in change.paths}
        for distribution in distributions(path=[str(folder)]):
            origin, is_editable = origin_of(distribution.read_text("direct_url.json"))
            inner = self._redirection.in_working_tree(origin) if origin else None
            # A wheel that is in git is some other project's.
            if inner is None or inner in change.unchanged:
                continue
            for file in distribution.files or ():
                top, path = file.parts[0], (folder / file).resolve()
                if is_cache(file.as_posix()) or top.endswith((".dist-info", ".pth")):
                    continue
                if top != ".." and not is_editable:
                    names.add(top)
                # This is a script, a data file or an extension, for which we have no stand-in.
                elif source := changed_names.get(file.name) or (
                    is_compiled(file.name) and change.source_of(file.name)
                ):
                    self.suspects[path] = (str(path), source)
            if not is_shared and (source := change.dependency_file()):
                raise CannotTell(
                    f"the change edits {source}, and baseline_python has the change installed"
                )
        return names

    def _replace_copy(self, folder: Path, name: str, stand_in: Path, sources: _SourceIndex) -> None:
        """Fill the stand-in with the base's version of one installed package or module."""
        change = self._change
        files = {
            file.relative_to(folder).as_posix(): file for file in self._files_in(folder / name)
        }
        prefix = sources.prefix_of(files)
        for path, file in files.items():
            self._workspace.check_time()
            source, content = prefix + path, content_of(file)
            if source in change.paths:
                self.suspects[file] = (str(file), source)
            elif source in change.unchanged and (
                self._renews_copies or content == change.new(source)
            ):
                _copy(change.checkout / source, stand_in / path)
            else:
                self._borrow(file, stand_in / path, path)
        # A file that the installer left out stays out, unless the change may be the reason.
        may_have_lost_files = self._renews_copies or any(
            each.endswith(".gitignore") or change.new(each) is None for each in change.paths
        )
        for source in change.paths | change.unchanged:
            path = source.removeprefix(prefix)
            if not source.startswith(prefix) or path.partition("/")[0] != name:
                continue
            is_wanted = source in change.paths if path in files else may_have_lost_files
            if is_wanted and (change.checkout / source).is_file():
                _copy(change.checkout / source, stand_in / path)

    def _borrow(self, file: Path, target: Path, name: str) -> None:
        self._workspace.check_time()
        target.parent.mkdir(parents=True, exist_ok=True)
        if file.is_symlink():
            target.symlink_to(self._redirection.translate(os.path.realpath(file)), file.is_dir())
            return
        source = self._change.source_of(name)
        # Another user may own the file. The tests could not read it either.
        with contextlib.suppress(PermissionError):
            copy2(file, target)
            if source:
                self.suspects[file] = self.suspects[target] = (name, source)
                self._copied_suspects.append(target)
                os.utime(target, (0, target.stat().st_mtime))

    def _files_in(self, path: Path) -> Iterator[Path]:
        """Yield the files and links in a folder, or the path itself if it is one."""
        if is_cache(path.name) or path in self._redirection.kept:
            return
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            for entry in path.iterdir():
                yield from self._files_in(entry)


class _SourceIndex:
    """Finds the file in the repository that an installed file is a copy of."""

    def __init__(self, change: Change) -> None:
        self._change = change
        # For `src/shop/cart.py`, this maps `shop/cart.py` to `src/`, and `cart.py` to `src/shop/`.
        self._prefixes: dict[str, list[str]] = defaultdict(list)
        for path in sorted(change.unchanged | change.paths):
            parts = path.split("/")
            for index in range(len(parts)):
                prefix = "".join(f"{part}/" for part in parts[:index])
                self._prefixes["/".join(parts[index:])].append(prefix)

    def copies_in(self, folder: Path, is_shared: bool) -> set[str]:
        """Return the top-level names in `folder` that share a module with the working tree.

        This finds a copy that no installer has labelled, such as one from a downloaded wheel.
        """
        change, present, names = self._change, {entry.name for entry in folder.iterdir()}, set()
        for path, prefixes in self._prefixes.items():
            top = path.partition("/")[0]
            if top not in present or top in names or not path.endswith(".py"):
                continue
            for prefix in prefixes:
                # A module that is vendored within a package is not installed at the top level.
                if f"{prefix}__init__.py" in change.unchanged and prefix.count("/") > 1:
                    continue
                content = change.new(prefix + path)
                is_evidence = content and (is_shared or prefix + path in change.paths)
                if is_evidence and content == content_of(folder / path):
                    names.add(top)
        return names

    def prefix_of(self, files: dict[str, Path]) -> str:
        """Return the folder of the repository, such as `src/`, that has most of these files."""
        votes: Counter[str] = Counter()
        for path, file in files.items():
            for prefix in self._prefixes.get(path, ()):
                votes[prefix] += 2 if self._change.new(prefix + path) == content_of(file) else 1
        return max(votes, key=votes.__getitem__, default="")


def origin_of(direct_url: str | None) -> tuple[Path | None, bool]:
    """Return the path from which a package was installed, and whether the install is editable."""
    try:
        details = json.loads(direct_url or "")
        url = urlsplit(details["url"])
        is_editable = bool(details.get("dir_info", {}).get("editable"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None, False
    return Path(url2pathname(url.path)).resolve() if url.scheme == "file" else None, is_editable


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    copy2(source, target)
