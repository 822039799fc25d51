"""Process control on Windows.

`unix` has the same functions, and `orphan_watchdog.system` is whichever module fits this machine.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Callable, Sequence
from os import kill
from signal import SIGTERM
from subprocess import DEVNULL, PIPE, Popen

assert sys.platform == "win32"  # On other systems, mypy skips the rest of this file.


def start_detached(command: Sequence[str]) -> Popen[bytes]:
    """Start a process that outlives this one, with pipes as its stdin and stdout.

    The process has a hidden console of its own, so Ctrl-C in our console does not reach it.
    """
    return Popen(
        command,
        bufsize=0,
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        creationflags=subprocess.CREATE_NO_WINDOW,
    )


def kill_process(pid: int) -> None:
    # On Windows, `os.kill` ends the process at once. The signal only becomes its exit code.
    with contextlib.suppress(OSError):
        kill(pid, SIGTERM)


def kill_descendants(pid: int, is_running: bool) -> None:
    """Kill a process and those that it started. They cannot be found once it has ended."""
    if is_running:
        command = ["taskkill", "/F", "/T", "/PID", str(pid)]
        with contextlib.suppress(OSError):
            Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL).wait()


def interrupt(process: Popen[bytes]) -> None:
    """Do nothing. Ctrl-C comes only from the console, which sends it to the child as well."""


def after_fork(callback: Callable[[], None]) -> None:
    """Do nothing, because Windows cannot fork."""


def before_dying_of_sigterm(
    callback: Callable[[], None],
) -> contextlib.AbstractContextManager[None]:
    """Do nothing, because Windows terminates a process without a signal that it could handle."""
    return contextlib.nullcontext()
