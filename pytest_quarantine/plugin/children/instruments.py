"""Keep every core busy."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import types
from collections.abc import Callable, Iterator
from os.path import abspath, lexists
from typing import Any

from pytest_quarantine.core.text import mask_secrets
from pytest_quarantine.process import experiment_events

_FOR_EACH_CORE = 4
# It ends when its input is closed, however its parent has died.
_SPIN = """
import os, _thread
_thread.start_new_thread(lambda: (os.read(0, 1), os._exit(0)), ())
os.write(1, b".")
while True: pass
"""


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    command = [sys.executable, "-I", "-S", "-c", _SPIN]
    with contextlib.ExitStack() as stack:
        spinners = []
        for _ in range(_FOR_EACH_CORE * (cores or 1)):
            spinner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            spinners.append(stack.enter_context(spinner))
        for spinner in spinners:
            stack.callback(spinner.kill)
            assert spinner.stdout is not None
            spinner.stdout.read(1)
        yield


# FORMER MODULE: Notice what tests do outside their own process, as far as Python's audit events show it.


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


class SideEffectWatcher:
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


# FORMER MODULE: A picture of the state that tests share, in texts that two processes can compare.
#
# Taking it runs none of the project's code: only built-in types are looked into.


_PLAIN = (type(None), bool, int, float, str, bytes)
_CODE = (types.FunctionType, types.BuiltinFunctionType)
_MOST_ITEMS = 30
_LONGEST = 2000
_NOT_STATE = ("_pytest", "pytest", "pluggy", "xdist", "__main__")


def picture(rootdir: str) -> dict[str, dict[str, str]]:
    """Return values by name: for the process, and for each module."""
    try:
        folder = os.getcwd()  # noqa: PTH109 (a test may have patched pathlib)
    except OSError:
        folder = "(deleted)"
    found = {
        experiment_events.VARIABLES: {
            name: repr(mask_secrets(name, v)) for name, v in os.environ.items()
        },
        experiment_events.PROCESS: {"the working folder": folder},
    }
    for name, module in list(sys.modules.items()):
        table = _table(module)
        file = table.get("__file__")
        is_own = type(file) is str and file.startswith(rootdir) and "site-packages" not in file
        shown = found[str(name)] = {}
        for key, value in [] if str(name).startswith(_NOT_STATE) else list(table.items()):
            if type(key) is not str or key.startswith(("__", "@")):
                continue
            if is_own and type(value) is type and value.__module__ == name:
                members = ((k, v) for k, v in vars(value).items() if not k.startswith("__"))
                shown |= {f"{key}.{k}": _secret(k, v, 2) for k, v in members}
            else:
                shown[key] = _secret(key, value, 3 if is_own else 0)
    return found


def _table(holder: object) -> dict[Any, Any]:
    # Lazy modules and proxies would act on an ordinary look-up.
    try:
        table = object.__getattribute__(holder, "__dict__")
    except Exception:
        return {}
    return table if type(table) is dict else {}


def _secret(name: str, value: object, depth: int) -> str:
    if type(value) is str:
        value = mask_secrets(name, value[:_LONGEST])
    try:
        return _shown(value, depth)[:_LONGEST]
    except (RuntimeError, ValueError):  # Another thread has changed it, or it is a huge number.
        return "?"


def _shown(value: Any, depth: int) -> str:
    kind = type(value)
    if kind in _PLAIN:
        return repr(value[:_LONGEST] if kind in (str, bytes) else value)
    if kind in _CODE or kind is type:
        return f"<{value.__qualname__}>"
    if not depth or issubclass(kind, type | types.ModuleType):
        return f"<{kind.__name__}>"
    if issubclass(kind, dict):
        pairs = list(dict.items(value))
        items = [
            f"{_shown(k, 0)}: {_secret(_shown(k, 0), v, depth - 1)}" for k, v in pairs[:_MOST_ITEMS]
        ]
        return _listed("{}", items, len(pairs))
    if kind in (list, tuple, set, frozenset):
        is_set = kind in (set, frozenset)
        items = [_shown(each, depth - 1) for each in list(value)[: None if is_set else _MOST_ITEMS]]
        return _listed("{}" if is_set else "[]", sorted(items) if is_set else items, len(value))
    table = _table(value)
    return f"{kind.__name__}({_shown(table, depth)})" if table else f"<{kind.__name__}>"


def _listed(brackets: str, items: list[str], count: int) -> str:
    more = [f"... {count} in all"] * (count > _MOST_ITEMS)
    return brackets[0] + ", ".join([*items[:_MOST_ITEMS], *more]) + brackets[1]
