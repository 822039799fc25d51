"""Redirect the imports of a Python that runs in a checkout, and log the files that it reads.

This file is copied to a folder on PYTHONPATH as `sitecustomize.py`, with a call of `install` at its
end. It thus runs at the start of the child and of every Python that the tests start. Such a Python
may be old, or belong to another environment, so we use only the standard library, and
as little of it as we can.

Each entry of the log has two fields that end with a NUL. The first is a letter for the entry's kind
and a text, and the second names the test that is running. `evidence` reads the log.
"""

# ruff: noqa: PTH109, PTH110, PTH118, PTH120
from __future__ import annotations

import os
import sys
from importlib.machinery import FileFinder

# Tests may mock these, or change the file system under them.
from os import (
    O_APPEND,
    O_EXCL,
    O_RDWR,
    O_TRUNC,
    O_WRONLY,
    close,
    environ,
    fsdecode,
    fsencode,
    getcwd,
    write,
)
from os import open as open_descriptor
from os.path import isabs, join, normcase, realpath, split

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

STARTED = "S"
READ = "R"
# The file was emptied or replaced, so what is read from it later is the run's own data.
WRITTEN = "W"
LISTED = "L"
# The text is the path of a module that was looked for and not found, without a suffix.
NOT_FOUND = "N"
# The text is a program's folder, its PATH and its command line, each on a line of its own.
COMMAND = "C"
# A program was started without this file on its PYTHONPATH. The text is the function that did so.
UNWATCHED = "U"
# The text is a port, or the path of a Unix socket.
CONNECTED = "P"
# The text is a path in the working tree, or a missing one, whose status was asked for.
ASKED_ABOUT = "A"
# The text is a path in the working tree, which we did not let the process change.
REFUSED = "X"

# For each audit event that changes a folder's entries, these are the arguments that name them.
_EDITS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir"), (0,)),
    **dict.fromkeys(("os.link", "os.symlink"), (1,)),
    "os.rename": (0, 1),
}
_READS = ("sqlite3.connect", "ctypes.dlopen", "shutil.copyfile")
_BINARY = getattr(os, "O_BINARY", 0)


class _Watcher:
    def __init__(
        self, log: str, working_tree: str, checkout: str, kept: Sequence[str], folder: str
    ) -> None:
        self._log = log
        self._working_tree, self._checkout, self._kept = working_tree, checkout, kept
        self._folder = folder
        self._seen: set[str] = set()

    def note(self, kind: str, text: str) -> None:
        """Add an entry to the log. If that fails, so does the test, which then excuses nothing."""
        entry = kind + text.replace("\0", "")
        if entry not in self._seen:
            self._seen.add(entry)
            test = environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
            # A descriptor that stayed open could be closed by a test, or be taken for a leak.
            descriptor = open_descriptor(self._log, O_WRONLY | O_APPEND | _BINARY)
            try:
                write(descriptor, fsencode(entry + "\0" + test + "\0"))
            finally:
                close(descriptor)

    def note_path(self, kind: str, path: Any) -> None:
        text = _full_path(path)
        if text and text != self._log:
            self.note(kind, text)

    def _refuse_in_working_tree(self, path: Any, follows_link: bool) -> None:
        """Stop a write that would reach the working tree, by its own path or through a link."""
        text = _full_path(path)
        if text and text != self._log:
            folder, name = split(text)
            real = realpath(text) if follows_link else join(realpath(folder), name)
            if self._is_in_working_tree(real):
                self.note(REFUSED, real)
                raise PermissionError(13, "the base may not write to the working tree", real)

    def _is_in_working_tree(self, real: str) -> bool:
        is_kept = any(_is_within(real, folder) for folder in self._kept)
        return _is_within(real, self._working_tree) and not is_kept

    def note_question(self, path: Any, is_there: bool) -> None:
        """Log a question about a path's status, if the change could bear on the answer."""
        text = _full_path(path)
        if text and (not is_there or _is_within(text, self._working_tree)):
            self.note(ASKED_ABOUT, text)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Receive each of Python's audit events."""
        for index in _EDITS.get(event, ()):
            self._refuse_in_working_tree(arguments[index], follows_link=False)
        if event in ("shutil.rmtree", "os.truncate", "os.chmod"):
            self._refuse_in_working_tree(arguments[0], follows_link=True)
        elif event == "open":
            if arguments[2] & (O_WRONLY | O_RDWR):
                self._refuse_in_working_tree(arguments[0], follows_link=True)
            if arguments[2] & (O_TRUNC | O_EXCL):
                self.note_path(WRITTEN, arguments[0])
            elif not arguments[2] & O_WRONLY:
                self.note_path(READ, arguments[0])
        elif event == "import":
            # The event has a file's name only for an extension module.
            self.note_path(READ, arguments[1])
        elif event in ("os.listdir", "os.scandir"):
            self.note_path(LISTED, arguments[0] or ".")
        elif event == "os.rename":
            self.note_path(READ, arguments[0])
            self.note_path(WRITTEN, arguments[1])
        elif event in _READS:
            self.note_path(READ, arguments[0])
        elif event == "socket.connect":
            address = arguments[1]
            has_port = isinstance(address, tuple) and len(address) > 1
            self.note(CONNECTED, str(address[1] if has_port else address))
        elif event == "os.system":
            self._before_start(arguments[0], None, None)
        elif event == "subprocess.Popen":
            self._before_start(arguments[1], arguments[3], arguments[2])
        elif event in ("os.exec", "os.posix_spawn"):
            # These functions have copied the variables by now, so it is too late to add ours.
            variables = arguments[2]
            if variables is not None and self._folder not in str(variables.get("PYTHONPATH")):
                self.note(UNWATCHED, event)
            self._before_start(arguments[1], variables, None)

    def _before_start(self, command: Any, variables: Any, folder: Any) -> None:
        """Log a command, and put this file back on its PYTHONPATH if a test has replaced that."""
        words = command if isinstance(command, (list, tuple)) else [command]
        variables = os.environ if variables is None else variables
        try:
            start = join(getcwd(), fsdecode(folder or ""))
            lines = [start, variables.get("PATH", ""), *map(fsdecode, words)]
        except (TypeError, OSError):
            # Python refuses such a command, with an error of its own.
            return
        self.note(COMMAND, "\n".join(map(str, lines)))
        entries = [each for each in str(variables.get("PYTHONPATH", "")).split(os.pathsep) if each]
        if entries[:1] != [self._folder]:
            others = [each for each in entries if each != self._folder]
            variables["PYTHONPATH"] = os.pathsep.join([self._folder, *others])

    def redirected(self, path: str) -> str:
        """Return the place in the checkout of a path into the working tree, or else the path."""
        real = realpath(path)
        if self._is_in_working_tree(real):
            return self._checkout + real[len(self._working_tree) :]
        return path

    def find_in_checkout(self, entry: str) -> Any:
        """Serve a folder of the working tree from the checkout. This is a hook for `sys.path`."""
        folder = self.redirected(entry)
        if folder == entry:
            raise ImportError
        for hook in sys.path_hooks:
            try:
                if hook != self.find_in_checkout:
                    return hook(folder)
            except ImportError:
                continue
        if not os.path.isdir(entry):  # noqa: PTH112
            raise ImportError
        # The checkout lacks the folder. A finder without loaders finds no module.
        return FileFinder(folder)

    def redirect_finder(self, finder: Any) -> None:
        """Make the import hook of an editable install answer with files of the checkout."""
        original = finder.find_spec

        def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
            spec = original(name, path, target)
            if spec is None or not spec.has_location:
                return spec
            origin = self.redirected(spec.origin)
            if origin == spec.origin:
                return spec
            if not os.path.exists(origin):
                return None
            from importlib.util import spec_from_file_location

            folders = spec.submodule_search_locations
            folders = folders and [self.redirected(each) for each in folders]
            return spec_from_file_location(name, origin, submodule_search_locations=folders)

        finder.find_spec = staticmethod(find_spec) if isinstance(finder, type) else find_spec

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Log a module that no other finder has found. This is the last of `sys.meta_path`."""
        for folder in sys.path if path is None else path:
            if isinstance(folder, str):
                self.note_path(NOT_FOUND, join(folder, name.rpartition(".")[2]))


class _WatchedQuestion:
    """Stands in for `os.stat` or `os.access`, which raise no audit event.

    It is an object and not a function, so that it does not become a method if a class stores it.
    """

    def __init__(self, function: Any, watcher: _Watcher) -> None:
        self.__wrapped__, self.__name__, self._watcher = function, function.__name__, watcher

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        try:
            answer = self.__wrapped__(path, *arguments, **options)
        except OSError as error:
            self._watcher.note_question(path, is_there=False)
            # The error must look as it does on the change, where this frame does not exist.
            error.__traceback__ = None
            raise
        self._watcher.note_question(path, is_there=answer is not False)
        return answer

    def install(self) -> None:
        setattr(os, self.__name__, self)
        for name in ("supports_dir_fd", "supports_fd", "supports_follow_symlinks"):
            if self.__wrapped__ in getattr(os, name):
                getattr(os, name).add(self)


def _full_path(path: Any) -> str:
    """Return an absolute path, or "" for a file descriptor or if the current folder is gone."""
    try:
        text = fsdecode(path)
        return text if isabs(text) else join(getcwd(), text)  # noqa: PTH117
    except (TypeError, OSError):
        return ""


def _is_within(path: str, folder: str) -> bool:
    return (normcase(path) + os.sep).startswith(normcase(folder) + os.sep)


def with_stand_ins(entries: Sequence[str], stand_ins: dict[str, str]) -> list[str]:
    """Put the stand-in for an installed copy just before the folder that holds the copy."""
    result = []
    for entry in entries:
        stand_in = stand_ins.get(realpath(entry))
        result += [stand_in, entry] if stand_in else [entry]
    return result


def install(
    log: str, working_tree: str, checkout: str, kept: Sequence[str], stand_ins: dict[str, str]
) -> None:
    """Start to redirect and to log, and then run the `sitecustomize` that this file hides."""
    folder = os.path.dirname(__file__)
    watcher = _Watcher(log, working_tree, checkout, kept, folder)
    # A .pth file may have imported a module before we got here.
    for module in list(sys.modules.values()):
        watcher.note_path(READ, getattr(module, "__file__", None))
    sys.addaudithook(watcher.audit)
    entries = [each for each in sys.path if normcase(each) != normcase(folder)]
    sys.path[:] = with_stand_ins([watcher.redirected(each) for each in entries], stand_ins)
    sys.path_hooks.insert(0, watcher.find_in_checkout)
    sys.path_importer_cache.clear()
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and not finder.__module__.startswith("_frozen_importlib"):
            watcher.redirect_finder(finder)
    sys.meta_path.append(watcher)
    for function in (os.stat, os.access):
        _WatchedQuestion(function, watcher).install()
    watcher.note(STARTED, "")

    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)
