"""Two tools for an experiment's child: one adds CPU load, and one watches for side effects.

Load shows whether a test depends on timing. Side effects tell the parent which experiments may run
at the same time, and which files they have left behind. The watcher also reports what a test uses,
such as threads or a port, so that `diagnose` can choose its experiments. `experiment_runner` uses
both tools.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from os import fsdecode
from os.path import abspath, lexists
from subprocess import PIPE, Popen
from typing import Any

from pytest_quarantine.process.experiment_events import Use, UseKind

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_BUSY_PROCESSES_PER_CORE = 4
# This program prints a dot and then spins. It exits when its stdin closes, which happens however
# its parent dies.
_BUSY_PROGRAM = """
import os, _thread
_thread.start_new_thread(lambda: (os.read(0, 1), os._exit(0)), ())
os.write(1, b".")
while True: pass
"""
_BUSY_COMMAND = (sys.executable, "-I", "-S", "-c", _BUSY_PROGRAM)

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_UNNAMED_FILE_FLAGS = getattr(os, "O_TMPFILE", 0)
# These audit events use the network or start a process, so they always count as side effects.
_EXTERNAL_EVENTS = frozenset(
    {
        *("socket.bind", "socket.connect", "socket.sendto", "subprocess.Popen", "os.system"),
        *("os.exec", "os.fork", "os.posix_spawn", "os.spawn"),
    }
)
# The first argument of all the following events is a path.
_CREATING_EVENTS = frozenset({"open", "os.mkdir", "sqlite3.connect"})
_REMOVING_EVENTS = frozenset({"os.remove", "os.rmdir", "os.rename", "shutil.rmtree"})
_TEMPFILE_EVENTS = frozenset({"tempfile.mkdtemp", "tempfile.mkstemp"})
# These events are no side effects, but show what a test uses. Some differ by version of Python.
_USE_EVENTS = {
    "sys.set_asyncgen_hook_firstiter": UseKind.EVENT_LOOP,
    "sys.set_asyncgen_hooks_firstiter": UseKind.EVENT_LOOP,
    "os.listdir": UseKind.LISTING,
    "os.scandir": UseKind.LISTING,
}
_SOCKET_USES = {"socket.bind": UseKind.BINDS_PORT, "socket.connect": UseKind.CONNECTS_TO_PORT}
_WATCHED_EVENTS = frozenset(
    {*_EXTERNAL_EVENTS, *_CREATING_EVENTS, *_REMOVING_EVENTS, *_TEMPFILE_EVENTS, *_USE_EVENTS}
)
# These packages list folders on behalf of their callers.
_LISTING_HELPERS = ("os", "glob", "pathlib", "pytest_quarantine")
# These packages list folders in nearly every test, and never make it flaky.
_ROUTINE_CALLERS = ("_pytest", "importlib", "_frozen_importlib_external", "shutil")
# Tests do not change the files of Python and its packages, so reading them is not reported.
_INSTALLED = tuple(prefix + os.sep + "lib" for prefix in (sys.prefix, sys.base_prefix))


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    """Keep every core busy within the block, which begins once all the busy processes run."""
    with contextlib.ExitStack() as cleanup:
        processes = []
        for _ in range(_BUSY_PROCESSES_PER_CORE * _CORES):
            processes.append(cleanup.enter_context(Popen(_BUSY_COMMAND, stdin=PIPE, stdout=PIPE)))
        for process in processes:
            cleanup.callback(process.kill)
            assert process.stdout is not None
            process.stdout.read(1)
        yield


class SideEffectWatcher:
    """Reports what this process does that another process could notice.

    It relies on Python's audit events, so it misses most of what C extensions do. Python cannot
    remove an audit hook, so a watcher works until the process ends.
    """

    def __init__(
        self,
        own_folder: str,
        report: Callable[[str | None], None],
        report_use: Callable[[Use], None],
    ) -> None:
        """`report` gets the path of a new file or folder, or None for any other side effect."""
        # No other process uses these paths, so changes at or below them are not reported.
        self._private_paths = [own_folder, os.devnull]
        self._report = report
        self._report_use = report_use
        # Our own code raises audit events too, which must not call the hook again.
        self._is_in_hook = False
        sys.addaudithook(self._audit_hook)
        self._watch_threads()

    def _watch_threads(self) -> None:
        """Patch `Thread.start`, because not every version of Python has an audit event for it."""
        thread_class: Any = threading.Thread
        real_start = thread_class.start

        def start(thread: threading.Thread) -> None:
            self._report_use(Use(UseKind.THREAD))
            real_start(thread)

        thread_class.start = start

    def _audit_hook(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED_EVENTS or self._is_in_hook:
            return
        self._is_in_hook = True
        try:
            if kind := _USE_EVENTS.get(event):
                if kind is not UseKind.LISTING or not _is_routine():
                    self._report_use(Use(kind))
            elif event in _EXTERNAL_EVENTS:
                self._report(None)
                if event in _SOCKET_USES:
                    self._check_address(_SOCKET_USES[event], arguments[1])
            else:
                self._check_file_event(event, arguments)
        except Exception:
            # A test's mocks may break our code, and an error here would fail that test. It is safe
            # to assume that there was a side effect.
            self._report(None)
        finally:
            self._is_in_hook = False

    def _check_address(self, kind: UseKind, address: Any) -> None:
        """Report the use of a port or a socket's file. Port 0 asks for any free port."""
        if isinstance(address, tuple):
            if address[1]:
                self._report_use(Use(kind, str(address[1])))
        elif not (path := abspath(fsdecode(address))).startswith(tuple(self._private_paths)):  # noqa: PTH100
            binds = kind is UseKind.BINDS_PORT
            self._report_use(Use(UseKind.CHANGES_FILE if binds else UseKind.READS_FILE, path))

    def _check_read(self, target: Any) -> None:
        # A mock that breaks this code must not turn a mere read into a side effect.
        with contextlib.suppress(Exception):
            if not (name := fsdecode(target)).endswith((".py", ".pyc")):
                path = abspath(name)  # noqa: PTH100
                if not path.startswith((*_INSTALLED, *self._private_paths)):
                    self._report_use(Use(UseKind.READS_FILE, path))

    def _check_file_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Report an operation on a file or folder, unless it is private to this process."""
        target = arguments[0]
        if isinstance(target, int) or target in (":memory:", ""):
            return
        if event == "open":
            _path, _mode, flags = arguments
            if not _writes_named_file(flags):
                self._check_read(target)
                return
        path = abspath(fsdecode(target))  # noqa: PTH100 (`resolve` would follow links)
        if event in _TEMPFILE_EVENTS:
            self._private_paths.append(path)
        if event in ("os.remove", "os.rmdir"):
            # `shutil.rmtree` removes names relative to an open folder, and has its own event.
            _path, folder_descriptor = arguments
            if folder_descriptor not in (-1, None):
                return
        if "__pycache__" in path or path.startswith(tuple(self._private_paths)):
            return
        # Frame 2 is the code that raised the event. `tempfile` writes a file to test each folder.
        if sys._getframe(2).f_globals.get("__name__") == "tempfile":
            return
        is_new = event in _CREATING_EVENTS and not lexists(path)
        self._report(path if is_new else None)
        self._report_use(Use(UseKind.CHANGES_FILE, path))
        if event == "os.rename":
            self._report_use(Use(UseKind.CHANGES_FILE, abspath(fsdecode(arguments[1]))))  # noqa: PTH100


def _is_routine() -> bool:
    """Say whether the folder that is being listed is wanted by pytest or Python, and not a test."""
    frame = sys._getframe()
    while True:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _LISTING_HELPERS or frame.f_back is None:
            return package in _ROUTINE_CALLERS
        frame = frame.f_back


def _writes_named_file(flags: int) -> bool:
    is_unnamed = _UNNAMED_FILE_FLAGS != 0 and flags & _UNNAMED_FILE_FLAGS == _UNNAMED_FILE_FLAGS
    return bool(flags & _WRITE_FLAGS) and not is_unnamed
