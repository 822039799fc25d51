"""A child pytest: start it, read its events, and never leave it behind."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_quarantine.process import crashes, events

ORDERS = "orders.json"
JOURNAL = "journal"

# The parent's sys.path comes first, so that the child imports what the parent would.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from pytest_quarantine.plugin.children.supervised import main; main(sys.argv[1])"
)
_POLL = 0.02
_TERMINATE_GRACE = 5


class ChildCommand(NamedTuple):
    """How the parent was started. Its arguments go on whole: they cannot be edited safely."""

    args: Sequence[str]
    plugins: Sequence[str]
    folder: Path
    environ: Mapping[str, str]
    sys_path: Sequence[str]


class ChildProcess:
    """Spawned, not forked: a fork loses threads, shares random state, and is not on Windows."""

    def __init__(
        self, launch: ChildCommand, folder: Path, orders: Mapping[str, Any], quiet: bool = False
    ) -> None:
        self.folder = folder
        (folder / JOURNAL).touch()
        self._cleanup = contextlib.ExitStack()
        self._journal = self._cleanup.enter_context(
            contextlib.closing(events.JournalReader(folder / JOURNAL))
        )
        held = lifeline(self._cleanup)
        start = {
            "args": launch.args,
            "plugins": launch.plugins,
            "argv": sys.argv,
            "lifeline": held,
        }
        (folder / ORDERS).write_text(json.dumps({**orders, **start}, default=str), "ascii")
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        with (folder / crashes.DUMP).open("ab") as dump:
            self._process = subprocess.Popen(
                [sys.executable, *flags, "-c", _BOOTSTRAP, folder, *launch.sys_path],
                cwd=launch.folder,
                env=launch.environ,
                stdin=subprocess.DEVNULL if quiet else None,
                stdout=dump if quiet else None,
                stderr=dump,
                pass_fds=held,
            )
        self._cleanup.callback(self._kill)
        self._pass_on_sigterm()

    def _pass_on_sigterm(self) -> None:
        is_default = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if is_default and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._terminated)
            self._cleanup.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)

    def _terminated(self, *_: object) -> None:
        self._process.terminate()
        self._wait(_TERMINATE_GRACE)
        self._process.kill()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL / 4)

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    def events(
        self, seconds: float = float("inf"), meanwhile: Callable[[], None] = lambda: None
    ) -> Iterator[events.Event]:
        """Yield the child's events until it has ended, or for this long."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            ended = self._process.poll() is not None
            yield from self._journal.read()
            if ended:
                return
            meanwhile()
            self._wait(_POLL)

    def interrupt(self) -> None:
        # On Windows, Ctrl-C comes only from the console, which sends it to the child too.
        if os.name != "nt":
            self._process.send_signal(signal.SIGINT)

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self._cleanup.close()


def lifeline(cleanup: contextlib.ExitStack) -> tuple[int, ...]:
    """Return the end of a pipe that closes when this process dies, however it dies."""
    if sys.platform != "linux":
        return ()
    theirs, ours = os.pipe()
    cleanup.callback(os.close, theirs)
    cleanup.callback(os.close, ours)
    return (theirs,)


def hold_lifeline(descriptors: Sequence[int]) -> None:
    """In the child: have the kernel end this process when its parent is gone."""
    if sys.platform == "linux":
        import fcntl

        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
