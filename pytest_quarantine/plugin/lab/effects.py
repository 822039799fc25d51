"""Notice what tests do outside their own process, as far as Python's audit events show it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from os.path import abspath, lexists
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_UNNAMED = getattr(os, "O_TMPFILE", 0)
_OUTSIDE = frozenset(
    {
        *("socket.bind", "socket.connect", "socket.sendto", "subprocess.Popen", "os.system"),
        *("os.exec", "os.fork", "os.posix_spawn", "os.spawn"),
    }
)
# The first argument of each is a path.
_ON_A_PATH = frozenset(
    {"open", "os.mkdir", "os.remove", "os.rmdir", "os.rename", "shutil.rmtree", "sqlite3.connect"}
)
_PRIVATE = frozenset({"tempfile.mkdtemp", "tempfile.mkstemp"})
_EVENTS = _OUTSIDE | _ON_A_PATH | _PRIVATE


class Effects:
    def __init__(self, own: str, tell: Callable[[str | None], None]) -> None:
        """`tell` gets the path of each new file or folder, and None for any other effect."""
        self._private = [own, os.devnull]
        self._tell = tell
        self._is_busy = False
        sys.addaudithook(self._hear)

    def _hear(self, event: str, values: tuple[Any, ...]) -> None:
        if event not in _EVENTS or self._is_busy:
            return
        self._is_busy = True
        try:
            self._judge(event, values)
        except Exception:  # A test may have replaced anything. It must not fail on our account.
            self._tell(None)
        finally:
            self._is_busy = False

    def _judge(self, event: str, values: tuple[Any, ...]) -> None:
        if event not in _OUTSIDE:
            if isinstance(values[0], int) or values[0] in (":memory:", ""):
                return
            if event == "open" and (
                not values[2] & _WRITING or values[2] & _UNNAMED == _UNNAMED > 0
            ):
                return
            path = abspath(os.fsdecode(values[0]))  # noqa: PTH100 (follows no link)
            if event in _PRIVATE:
                self._private.append(path)
            is_by_descriptor = event in ("os.remove", "os.rmdir") and values[1] not in (-1, None)
            if is_by_descriptor or "__pycache__" in path or path.startswith(tuple(self._private)):
                return
            if sys._getframe(2).f_globals.get("__name__") == "tempfile":
                return
            if event in ("open", "os.mkdir", "sqlite3.connect") and not lexists(path):
                self._tell(path)
                return
        self._tell(None)
