"""Decide from the watcher's log whether the processes in a checkout have touched the change."""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from shutil import which

from pytest_quarantine.checkouts import watcher
from pytest_quarantine.checkouts.borrowing import BorrowedFiles
from pytest_quarantine.checkouts.changes import Change, content_of, is_cache
from pytest_quarantine.checkouts.errors import CannotTell
from pytest_quarantine.checkouts.redirection import Redirection, relative_to
from pytest_quarantine.checkouts.servers import server_of_working_tree

_BYTECODE = re.compile(r"__pycache__[/\\]([^./\\]+)\.[^/\\]*pyc$")
# A command or a script like these starts a Python that does not load the watcher. With `-S`, a
# Python does not see the installed project either, so it needs no watching.
_ESCAPE = re.compile(
    r"(?:python|pypy)[\d.]*w?(?:\.exe)?\"?(?!(?:\s+-\w+)*\s+-[a-zA-Z]*S)"
    r"(?:\s+-[XW]\s*\S+|\s+-[a-bd-ln-zA-Z]+)*?\s+-[bBdOPqsuv]*[IE]"
    r"|\benv\s+(?:-i?\s|--ignore-environment|-u\s*PYTHONPATH)"
    r"|\bunset\s+PYTHONPATH|\bPYTHONPATH=(?![\"']?(?:\$\{?|%)PYTHONPATH)"
)
# This finds the importable part of a path, for a module at the top or in a folder such as `src`.
_SOURCE_MODULE = re.compile(r"(?:(?:[^/]+/)*?(?:src|lib|python)/)?(.+\.py)")
_MAX_SCRIPT_BYTES = 64 * 1024
# Shorter files may be equal by chance, so they count as copies only under the same name.
_DISTINCTIVE_BYTES = 12
_BUILD_ADVICE = "; set baseline_setup to make the base's own"


class Evidence:
    """The log of all the Python processes that have run in one checkout."""

    def __init__(
        self,
        log: Path,
        change: Change,
        redirection: Redirection,
        borrowed: BorrowedFiles,
        ignored_among: Callable[[Iterable[str]], list[str]],
    ) -> None:
        self._log, self._change, self._redirection = log, change, redirection
        self._borrowed, self._ignored_among = borrowed, ignored_among
        self._seen: set[str] = set()
        self._written: set[Path] = set()
        # These are the paths in the checkout that were looked for in vain since the last check.
        self._missing: set[str] = set()
        self._addresses: set[str] = set()
        self._changed_by_size: dict[int, list[str]] = defaultdict(list)
        for path in sorted(change.paths):
            if size := _size_of(change.working_tree / path):
                self._changed_by_size[size].append(path)
        # These files are on one side only, so the listing of their folder differs as well.
        self._added = {path for path in change.paths if not (change.checkout / path).exists()}
        self._deleted = {path for path in change.paths if not (change.working_tree / path).exists()}
        # For a path such as `shop/cart.py`, this has the commit's file, such as `src/shop/cart.py`.
        self._own_modules: dict[str, str] = {}

    def refuse_other_copies(self) -> None:
        """From now on, doubt a run that takes one of the commit's modules from somewhere else.

        The project may have been installed from an index, or from another working tree.
        """
        tracked = self._change.paths | self._change.unchanged
        for path in sorted(tracked):
            if module := _SOURCE_MODULE.fullmatch(path):
                self._own_modules[module[1]] = path

    def check_set_up(self) -> None:
        """Raise CannotTell if the set-up command has read the change, and start a new log."""
        for kind, text, _ in self._new_entries():
            if kind in (watcher.READ, watcher.WRITTEN, watcher.REFUSED):
                self._check_entry(kind, text)
        self._log.write_bytes(b"")
        self._seen.clear()
        self._missing.clear()

    def check(self, is_built: bool) -> None:
        """Raise CannotTell unless the runs so far are clear of the change.

        `is_built` says that a set-up command has made the files that the base generates.
        """
        for kind, text, test in self._new_entries():
            try:
                self._check_entry(kind, text)
            except CannotTell as doubt:
                # The doubt covers all tests, since what one has read may reach the others.
                raise CannotTell(f"in {test}, {doubt}" if test else str(doubt)) from None
        if watcher.STARTED not in self._seen:
            raise CannotTell("the base's Python did not load the code that watches its imports")
        for file in self._borrowed.accessed_suspects():
            self._check_read(file)
        if address := server_of_working_tree(self._addresses, self._redirection):
            raise CannotTell(
                f"the base connected to {'port ' * address.isdecimal()}{address}, where a server "
                "that was started in the working tree may run the change's code"
            )
        missing, self._missing = sorted(self._missing), set()
        # If the change keeps a file from being generated, both sides lack it and fail alike.
        source = self._change.input_of_generators
        if missing and source and not is_built and (ignored := self._ignored_among(missing)):
            raise CannotTell(
                f"the base looked for {ignored[0]}, which git ignores and which {source} may no "
                f"longer generate{_BUILD_ADVICE}"
            )

    def _new_entries(self) -> Iterator[tuple[str, str, str]]:
        """Yield the kind, the text and the running test of each entry that is new to us."""
        fields = os.fsdecode(self._log.read_bytes()).split("\0")[:-1]
        for entry, test in zip(fields[::2], fields[1::2], strict=False):
            if entry not in self._seen:
                self._seen.add(entry)
                yield entry[:1], entry[1:], test

    def _check_entry(self, kind: str, text: str) -> None:
        if kind == watcher.READ:
            # Python reads only the bytecode of a module whose source it has compiled before.
            self._check_read(_real(_BYTECODE.sub(r"\1.py", text)))
        elif kind == watcher.WRITTEN:
            self._written.add(_real(text))
        elif kind == watcher.LISTED:
            self._check_listing(_real(text))
        elif kind == watcher.NOT_FOUND:
            self._check_missing_module(Path(text))
        elif kind == watcher.COMMAND:
            self._check_command(*text.split("\n", 2))
        elif kind == watcher.ASKED_ABOUT:
            self._check_question(_real(text))
        elif kind == watcher.REFUSED and not is_cache(Path(text).as_posix()):
            raise CannotTell(f"the base tried to write to {text}, which is in the working tree")
        elif kind == watcher.CONNECTED:
            self._addresses.add(text)
        elif kind == watcher.UNWATCHED:
            raise _unwatched(text)

    def _check_read(self, file: Path) -> None:
        change = self._change
        if file in self._written:
            return
        if file in self._borrowed.suspects:
            raise _made_from(*self._borrowed.suspects[file])
        if (path := relative_to(file, change.checkout)) is not None:
            if not os.path.lexists(file) and not is_cache(path):
                if path in change.untracked:
                    raise CannotTell(f"the base looked for {path}, which is not committed")
                self._missing.add(path)
        elif (path := self._redirection.in_working_tree(file)) is not None:
            if path in change.paths:
                raise CannotTell(f"the base read the change's {path} in the working tree")
            if change.is_ignored(path) and os.path.isfile(file):  # noqa: PTH113
                if source := change.source_of(path):
                    raise _made_from(path, source)
            else:
                self._check_listing(file.parent)
        else:
            self._check_for_copy(file)
            self._check_for_other_version(file)

    def _check_question(self, file: Path) -> None:
        """Check a path whose existence, size or permissions the base has asked for."""
        change = self._change
        if path := relative_to(file, change.checkout):
            if path in change.untracked and not path.endswith(".py") and not change.is_fresh(path):
                raise CannotTell(f"the base looked for {path}, which is not committed")
            # Tools look for many optional files, so only a likely product of the change counts.
            if any(Path(each).stem == file.stem for each in self._deleted):
                self._missing.add(path)
        elif (path := self._redirection.in_working_tree(file)) and (
            path in change.paths
            or (path not in change.unchanged and not is_cache(path) and self._differs_below(path))
        ):
            raise CannotTell(f"the base looked for the change's {path} in the working tree")

    def _differs_below(self, folder: str) -> bool:
        """Say whether the change adds or removes a whole folder."""
        sides = (self._change.checkout, self._change.working_tree)
        is_changed = any(path.startswith(f"{folder}/") for path in self._added | self._deleted)
        return is_changed and not all((side / folder).is_dir() for side in sides)

    def _check_listing(self, folder: Path) -> None:
        inner = self._redirection.in_working_tree(folder)
        if inner is None:
            return
        for path in sorted(self._added | self._deleted):
            if path.startswith(f"{inner}/" if inner else "") and not is_cache(path):
                raise CannotTell(
                    f"the base looked into the working tree, where {path} is added or removed"
                )

    def _check_missing_module(self, module: Path) -> None:
        """Check a module that could not be imported. An install of the change may have lost it."""
        for path in sorted(self._deleted):
            *folders, name = path.split("/")
            if name.endswith(".py") and module.name in (name[:-3], *folders[-1:]):
                raise CannotTell(f"the base could not import {path}, which the change removes")
        if inner := relative_to(module, self._change.checkout):
            self._missing.add(f"{inner}.py")

    def _check_command(self, folder: str, search_path: str, command: str = "") -> None:
        """Check a program that a test has started. We take it to read every file that it names."""
        scripts = map(_script_in, _files_named(command, folder, search_path))
        for text in (command, *filter(None, scripts)):
            if escape := _ESCAPE.search(text):
                raise _unwatched(" ".join(escape[0].split()))
            for file in _files_named(text, folder, search_path):
                self._check_read(file)
                self._check_listing(file)

    def _check_for_copy(self, file: Path) -> None:
        """Check a file outside the repository, which someone may have copied from the change."""
        for path in self._changed_by_size.get(_size_of(file), ()):
            content = self._change.new(path) or b""
            is_distinctive = len(content) >= _DISTINCTIVE_BYTES or file.name == Path(path).name
            if is_distinctive and self._change.old(path) != content == content_of(file):
                raise CannotTell(f"the base read {file}, a copy of the change's {path}")

    def _check_for_other_version(self, file: Path) -> None:
        """Check a file outside the repository, which may be imported in place of the commit's."""
        if not self._own_modules or file.suffix != ".py":
            return
        top = next((each for each in file.parents if not (each / "__init__.py").exists()), file)
        module = file.relative_to(top).as_posix()
        path = self._own_modules.get(module)
        is_standard = module.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names
        if not path or is_standard or str(top) in self._borrowed.stand_ins.values():
            return
        if self._change.old(path) not in (None, content_of(file)):
            raise CannotTell(
                f"the test read {file}, which differs from the commit's {path}; "
                "install the project from this working tree"
            )


def _files_named(text: str, folder: str, search_path: str) -> list[Path]:
    """Return the files and programs that the words of a command or a script stand for."""
    words = {*text.split("\n"), *re.split(r"[\s=;&|<>()\"']+", text)} - {""}
    names = {str(Path(folder, word)) for word in words}
    names |= {which(word, path=search_path or None) or "" for word in words}
    return [_real(name) for name in sorted(names) if os.path.exists(name)]  # noqa: PTH110


def _size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0


def _real(path: str) -> Path:
    return Path(os.path.realpath(path))


def _script_in(file: Path) -> str:
    """Return the lines of a script that may start other programs, or "" for any other file."""
    if not 0 < _size_of(file) <= _MAX_SCRIPT_BYTES:
        return ""
    text = (content_of(file) or b"").decode("utf-8", "replace").replace("\0", "")
    first_line = text.partition("\n")[0]
    if first_line.startswith("#!") and "python" in first_line:
        return first_line
    return text if first_line.startswith("#!") or file.suffix in (".sh", ".bat", ".cmd") else ""


def _unwatched(way: str) -> CannotTell:
    return CannotTell(
        f"a test starts a program in a way (`{way}`) that hides whether it runs the base's code"
    )


def _made_from(name: str, source: str) -> CannotTell:
    return CannotTell(
        f"the base read {name}, which is not in git and may be made from the change's "
        f"{source}{_BUILD_ADVICE}"
    )
