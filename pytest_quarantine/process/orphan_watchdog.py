"""A temporary folder, and a child process, that do not outlive this process however it dies.

A process that gets SIGKILL cannot clean up, so a second process does it: the watchdog. The watchdog
is a bare Python that waits on a pipe from us. We write to the pipe which folder and which child are
ours. The operating system closes the pipe when we die, and the watchdog then kills that child and
removes that folder. It never searches the temporary directory, so it cannot touch another run.

The child takes no part in this. It is killed even if it hangs before any of our code has loaded.

`launcher.ChildProcess` makes a `GuardedFolder` for each child, and the xdist controller makes one
for all its workers.
"""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from json import dumps, loads
from os import F_OK, access, curdir
from os.path import realpath
from pathlib import Path
from shutil import rmtree
from tempfile import gettempdir, mkdtemp
from time import sleep
from typing import IO
from weakref import WeakSet

from pytest_quarantine.core.errors import InputError

if sys.platform == "win32":
    from pytest_quarantine.process import windows as system
else:
    from pytest_quarantine.process import unix as system

__all__ = ["GuardedFolder", "clean_up", "system"]

# The watchdog imports nothing until it has work to do, which a normal run never gives it.
_PROGRAM = r"""
import os, sys
if "--fork" in sys.argv and os.fork():
    os._exit(0)
message, is_awaited = None, False
for line in sys.stdin.buffer:
    if line == b"done\n":
        sys.exit()
    if line == b"waiting\n":
        is_awaited = True
    elif line.endswith(b"\n"):
        message = line
if message:
    sys.path.append(sys.argv[1])
    from pytest_quarantine.process.orphan_watchdog import clean_up
    clean_up(message, is_awaited)
"""
# The flags keep the project's modules, installed packages and PYTHON* variables out of it.
_COMMAND = (sys.executable, "-I", "-S", "-B", "-c", _PROGRAM, str(Path(__file__).parents[2]))
_FOLDER_PREFIX = "pytest-quarantine-"
# Windows cannot remove a file that is open, and an xdist worker may keep its files open for 15
# seconds after its controller has died. So the watchdog tries for a minute, unless we wait for it.
_REMOVAL_TRIES = 600
_REMOVAL_TRIES_WHILE_AWAITED = 20
_SECONDS_BETWEEN_TRIES = 0.1

# These are our ends of the pipes to all running watchdogs.
_pipes: WeakSet[IO[bytes]] = WeakSet()


class GuardedFolder:
    """A new temporary folder that is removed by `close`, or by a watchdog if this process dies."""

    def __init__(self, hide_watchdog: bool = True) -> None:
        """Create the folder, or raise InputError if there is no place for it.

        A conftest may end the session by waiting for all child processes, and would wait forever
        for the watchdog. With `hide_watchdog`, the watchdog therefore forks at once, and the copy
        that stays is no child of ours. Windows has neither `os.fork` nor `os.wait`.
        """
        forks = hide_watchdog and sys.platform != "win32"
        # The watchdog starts first, so that a failure to start it leaves no folder.
        self._watchdog = system.start_detached([*_COMMAND, "--fork"] if forks else _COMMAND)
        assert self._watchdog.stdin is not None
        self._pipe = self._watchdog.stdin
        _pipes.add(self._pipe)
        try:
            if forks:
                self._watchdog.wait()
            self.path = _create_folder()
            self.guard_process(None)
        except BaseException:
            self._end_watchdog()
            raise

    def guard_process(self, pid: int | None, with_descendants: bool = False) -> None:
        """Name the process that the watchdog must kill before it removes the folder.

        Pass None once that process has ended, because the system may give its id to another.
        """
        self._send(dumps([str(self.path), pid, with_descendants]))

    def close(self) -> None:
        """Remove the folder and end the watchdog. A second call does nothing."""
        if self._pipe.closed:
            return
        # Read-only subfolders, or a test's mocks in `os`, can defeat this quick removal. The
        # watchdog then gets to do its job.
        with contextlib.suppress(Exception):
            rmtree(self.path)
        self._send("waiting" if access(self.path, F_OK) else "done")
        self._end_watchdog()

    def _send(self, message: str) -> None:
        # The run goes on if someone has killed the watchdog, or if a fork has closed the pipe.
        with contextlib.suppress(OSError, ValueError):
            self._pipe.write(message.encode("ascii") + b"\n")

    def _end_watchdog(self) -> None:
        self._pipe.close()
        # We cannot wait for a hidden watchdog as for a child, so we wait for its output to close.
        assert self._watchdog.stdout is not None
        with self._watchdog.stdout as output:
            output.read()
        self._watchdog.wait()


def _create_folder() -> Path:
    """Create a folder in the temporary directory, or in the current folder if that fails.

    `tempfile` has the same last resort, but does not use it once a project has set its `tempdir`.
    """
    try:
        return Path(mkdtemp(prefix=_FOLDER_PREFIX, dir=realpath(gettempdir())))
    except OSError as error:
        with contextlib.suppress(OSError):
            return Path(mkdtemp(prefix=_FOLDER_PREFIX, dir=realpath(curdir)))
        raise InputError(
            f"a temporary folder for a child process could not be created ({error}); "
            "set TMPDIR to a folder that you can write to"
        ) from None


def clean_up(message: bytes, is_awaited: bool) -> None:
    """Kill the child and remove the folder that a message from `guard_process` names.

    The watchdog calls this with the last complete message, after its pipe has closed.
    `is_awaited` says that the folder's owner is still alive, and waits for the watchdog to end.
    """
    folder, pid, with_descendants = loads(message)
    if pid is not None:
        if with_descendants:
            system.kill_descendants(pid, is_running=True)
        system.kill_process(pid)
        # A process that is being killed may still finish creating a file.
        sleep(_SECONDS_BETWEEN_TRIES)
    for _ in range(_REMOVAL_TRIES_WHILE_AWAITED if is_awaited else _REMOVAL_TRIES):
        _make_removable(folder)
        rmtree(folder, ignore_errors=True)
        if not access(folder, F_OK):
            return
        sleep(_SECONDS_BETWEEN_TRIES)


def _make_removable(folder: str) -> None:
    """Give us full permissions on what a folder holds, without following any link.

    An experiment keeps its `tmp_path` folders here, and a test may have made them read-only.
    """
    for parent, subfolders, files in os.walk(folder):
        for name in (*subfolders, *files):
            path = Path(parent, name)
            with contextlib.suppress(OSError):
                status = path.lstat()
                # A file with a second hard link shares its permissions with a file elsewhere.
                is_own_file = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
                if is_own_file or stat.S_ISDIR(status.st_mode):
                    path.chmod(stat.S_IRWXU)


def _close_inherited_pipes() -> None:
    """Close the pipes in a forked copy of this process, which would keep the watchdogs waiting."""
    for pipe in list(_pipes):
        pipe.close()


system.after_fork(_close_inherited_pipes)
