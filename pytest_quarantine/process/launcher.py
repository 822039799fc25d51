"""Start a child pytest, read its events, and make sure that it does not outlive this process.

Every child is started here: by `plugin.crashes.spawn` for supervised runs and fresh retries, by
`experiments.run` for `diagnose` and `replay`, and by `project.query` for the other commands.

    with ChildProcess(ChildCommand(cwd, os.environ), ChildMode.QUIET) as child:
        child.write_instructions({"collect": True})
        child.start(RUN_PYTEST, ["-p", "the.plugin.that.reads.them"])
        for event in child.events():
            ...
"""

from __future__ import annotations

import contextlib
import enum
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from time import monotonic, sleep
from typing import Any, NamedTuple

from pytest_quarantine.process import crashes, events
from pytest_quarantine.process.orphan_watchdog import GuardedFolder, system

# Given to `ChildProcess.start`, this program does what `python -m pytest` does.
RUN_PYTEST = "import runpy; runpy.run_module('pytest', run_name='__main__', alter_sys=True)"
_OUTPUT_LINES_SHOWN = 15

# `python -c` puts "" first on sys.path, where `python -m` puts the current folder's full path.
_USE_OWN_SYS_PATH = "import os, sys\nif sys.path[0] == '': sys.path[0] = os.getcwd()"
_SECONDS_BETWEEN_READS = 0.02
_SECONDS_BETWEEN_POLLS = 0.005
_SECONDS_TO_HANDLE_SIGTERM = 5


class ChildCommand(NamedTuple):
    """Which Python runs a child, where, and with which environment."""

    # The child starts in this folder. None means our current folder.
    cwd: Path | None
    environ: Mapping[str, str]
    # The child's sys.path is replaced by this list. With None, the child inherits nothing from our
    # sys.path, and builds its own as `python -m pytest` would.
    sys_path: Sequence[str] | None = None
    python: str = sys.executable
    # These are options for Python itself, such as `-O` or `-X dev`.
    python_options: Sequence[str] = ()


class ChildMode(enum.Enum):
    """How much of our terminal a child shares.

    Output that does not go to the terminal goes to the file `crashes.DUMP` in the child's folder.
    A child gets the terminal's Ctrl-C along with us, except for a BACKGROUND child on Unix.
    """

    # The child uses our stdin, stdout and stderr, so that a person can watch and debug it.
    SHOWN = enum.auto()
    # The child uses our stdin and stdout. Its stderr is kept, because a crash writes a dump there.
    SUPERVISED = enum.auto()
    # The child has no input, and all its output is kept.
    QUIET = enum.auto()
    # The child's input comes from `send_input`, and all its output is kept. On Unix it has its own
    # process group, so that the processes that its tests start can be killed with it.
    BACKGROUND = enum.auto()


class ChildProcess:
    """One child pytest and its temporary folder. Closing this kills the one and removes the other.

    The child is a new Python and not a fork. A fork would lose our threads and share our random
    state, and Windows cannot fork at all.
    """

    def __init__(self, command: ChildCommand, mode: ChildMode) -> None:
        """Create the folder. The process does not exist until `start` is called."""
        self._command = command
        self._mode = mode
        self._kills_descendants = mode in (ChildMode.SHOWN, ChildMode.BACKGROUND)
        self._process: Popen[bytes] | None = None
        with contextlib.ExitStack() as cleanup:
            # This watchdog ends with our child, so it need not be hidden. A hidden one would stay
            # as a zombie in a container whose first process does not reap orphans.
            self._guard = GuardedFolder(hide_watchdog=False)
            cleanup.callback(self._guard.close)
            self.folder = self._guard.path
            self._journal = events.JournalReader(self.folder)
            cleanup.callback(self._journal.close)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> ChildProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write_instructions(self, instructions: Mapping[str, Any]) -> None:
        """Store the data that the child reads with `events.take_instructions`."""
        events.write_instructions(self.folder, instructions)

    def start(
        self,
        program: str,
        arguments: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """Start the child on `program`, which is Python source code such as `RUN_PYTEST`.

        The program finds `arguments` in `sys.argv`. `variables` are added to its environment.
        """
        command, mode = self._command, self._mode
        if command.sys_path is None:
            set_sys_path = _USE_OWN_SYS_PATH
        else:
            set_sys_path = f"import sys; sys.path[:] = {list(command.sys_path)!a}"
        source = f"{set_sys_path}\n{program}"
        environ = {**command.environ, **(variables or {}), events.FOLDER_VARIABLE: str(self.folder)}
        with (self.folder / crashes.DUMP).open("ab") as output:
            stdin, stdout, stderr = {
                ChildMode.SHOWN: (None, None, None),
                ChildMode.SUPERVISED: (None, None, output),
                ChildMode.QUIET: (DEVNULL, output, output),
                ChildMode.BACKGROUND: (PIPE, output, output),
            }[mode]
            self._process = Popen(
                [command.python, *command.python_options, "-c", source, *arguments],
                cwd=command.cwd,
                env=environ,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=mode is ChildMode.BACKGROUND,
            )
            self._cleanup.callback(self.kill)
            self._guard.guard_process(self._process.pid, self._kills_descendants)
        # Several background children may run at once, and a signal can have only one handler.
        if mode is not ChildMode.BACKGROUND:
            self._cleanup.enter_context(system.before_dying_of_sigterm(self._terminate))

    def send_input(self, text: str) -> None:
        """Write to the stdin of a BACKGROUND child, and then close that stream."""
        assert self._process is not None and self._process.stdin is not None
        # If the child has already died, its exit code and its output tell the caller why.
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            pipe.write(text.encode())

    @property
    def returncode(self) -> int | None:
        """The exit code, once `has_ended` or `events` has seen the child end."""
        return self._process.returncode if self._process else None

    def has_ended(self) -> bool:
        assert self._process is not None
        if self._process.returncode is not None:
            return True
        if self._process.poll() is None:
            return False
        if self._mode is not ChildMode.BACKGROUND:
            self._guard.guard_process(None)
        return True

    def new_events(self) -> Iterator[events.Event]:
        """Yield the events that have arrived since the last call, without waiting for more."""
        return self._journal.read()

    def events(
        self, seconds: float = math.inf, while_waiting: Callable[[], None] = lambda: None
    ) -> Iterator[events.Event]:
        """Yield events as they arrive, until the child has ended or `seconds` have passed."""
        deadline = monotonic() + seconds
        while monotonic() < deadline:
            # We check before we read, so that the child's last events are not missed.
            has_ended = self.has_ended()
            yield from self.new_events()
            if has_ended:
                return
            while_waiting()
            self.wait(_SECONDS_BETWEEN_READS)

    def last_output(self) -> list[str]:
        """Return the last lines that the child printed, for an error message."""
        lines = crashes.tail(self.folder / crashes.DUMP).splitlines()
        return [line for line in lines if line.strip()][-_OUTPUT_LINES_SHOWN:]

    def wait(self, seconds: float = math.inf) -> None:
        """Return when the child has ended or `seconds` have passed."""
        deadline = monotonic() + seconds
        while not self.has_ended() and monotonic() < deadline:
            sleep(_SECONDS_BETWEEN_POLLS)

    def interrupt(self) -> None:
        """Stop the child as Ctrl-C does, which lets it tear its fixtures down."""
        assert self._process is not None
        system.interrupt(self._process)

    def kill(self) -> None:
        """Kill the child if it is running, and wait until it is gone. Its folder stays."""
        process = self._process
        if process is None:
            return
        if self._kills_descendants:
            system.kill_descendants(process.pid, is_running=not self.has_ended())
        if not self.has_ended():
            system.kill_process(process.pid)
        process.wait()
        self._guard.guard_process(None)
        if process.stdin:
            process.stdin.close()

    def close(self) -> None:
        self._cleanup.close()

    def _terminate(self) -> None:
        """Pass our SIGTERM on to the child, so that its own handler can run, and then clean up."""
        assert self._process is not None
        self._process.terminate()
        self.wait(_SECONDS_TO_HANDLE_SIGTERM)
        # `self.kill` could block forever here: this signal handler may have interrupted `Popen`
        # while it held the lock that `Popen.wait` needs.
        self._process.kill()
        self.wait(1)
        self._guard.close()
