"""Process control on Linux, macOS and other Unix systems.

`windows` has the same functions, and `orphan_watchdog.system` is whichever module fits this
machine.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from os import getpid, kill, killpg, register_at_fork
from signal import (
    SIG_BLOCK,
    SIG_DFL,
    SIG_SETMASK,
    SIGHUP,
    SIGINT,
    SIGKILL,
    SIGTERM,
    getsignal,
    pthread_sigmask,
    signal,
)
from subprocess import DEVNULL, PIPE, Popen


def start_detached(command: Sequence[str]) -> Popen[bytes]:
    """Start a process that outlives this one, with pipes as its stdin and stdout.

    The process has its own session, so signals to our process group or terminal do not reach it.
    It also inherits a mask that blocks the usual stop signals, because service managers send those
    to every process of a job. Only SIGKILL stops it.
    """
    mask = pthread_sigmask(SIG_BLOCK, (SIGHUP, SIGINT, SIGTERM))
    try:
        return Popen(
            command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
        )
    finally:
        pthread_sigmask(SIG_SETMASK, mask)


def kill_process(pid: int) -> None:
    with contextlib.suppress(OSError):
        kill(pid, SIGKILL)


def kill_descendants(pid: int, is_running: bool) -> None:
    """Kill the process group that `pid` leads, if there is one. It may outlive its leader."""
    with contextlib.suppress(OSError):
        killpg(pid, SIGKILL)


def interrupt(process: Popen[bytes]) -> None:
    """Send the signal of Ctrl-C to a process."""
    process.send_signal(SIGINT)


def after_fork(callback: Callable[[], None]) -> None:
    """Call `callback` in every copy of this process that `os.fork` makes."""
    register_at_fork(after_in_child=callback)


@contextlib.contextmanager
def before_dying_of_sigterm(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` if SIGTERM arrives within the block, and then die of that signal as usual.

    This does nothing if the program handles or ignores SIGTERM itself, or outside the main thread.
    """

    def handle(*_: object) -> None:
        try:
            callback()
        finally:
            signal(SIGTERM, SIG_DFL)
            kill(getpid(), SIGTERM)

    # Python raises ValueError when a thread other than the main one sets a handler.
    with contextlib.suppress(ValueError):
        if getsignal(SIGTERM) is SIG_DFL:
            signal(SIGTERM, handle)
    try:
        yield
    finally:
        if getsignal(SIGTERM) is handle:
            signal(SIGTERM, SIG_DFL)
