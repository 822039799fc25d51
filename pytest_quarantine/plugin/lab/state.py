"""A picture of the state that tests share, in texts that two processes can compare.

Taking it runs none of the project's code: only built-in types are looked into.
"""

from __future__ import annotations

import os
import sys
import types
from typing import Any

from pytest_quarantine.core.masking import masked
from pytest_quarantine.process import experiment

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
        experiment.VARIABLES: {name: repr(masked(name, v)) for name, v in os.environ.items()},
        experiment.PROCESS: {"the working folder": folder},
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
        value = masked(name, value[:_LONGEST])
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
