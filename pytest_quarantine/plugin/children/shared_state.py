"""Describe the state that tests share, as text that can be compared between two processes.

`experiment_runner` takes this description just before the test under investigation. `diagnose`
compares a failing run's description with a passing one's, to show what an earlier test changed.

Describing a value must not run the project's code, which could change the state or fail. We
therefore call `repr` only on built-in types, and read other objects through their `__dict__`.
"""

from __future__ import annotations

import os
import sys
import types
from os import getcwd
from typing import Any

from pytest_quarantine.core.text import mask_secrets
from pytest_quarantine.process import experiment_events

_SCALAR_TYPES = (type(None), bool, int, float, str, bytes)
_NAMED_TYPES = (types.FunctionType, types.BuiltinFunctionType, type)
# A change beyond these limits cannot be seen. A container inside another gets the lower one.
_MAX_ITEMS = 500
_MAX_INNER_ITEMS = 30
_MAX_LENGTH = 20_000
# The state of the test runner itself differs between any two runs.
_IGNORED_MODULES = ("_pytest", "pytest", "pluggy", "xdist", "__main__")


def describe_state(rootdir: str) -> dict[str, dict[str, str]]:
    """Return the global variables of each module as text, by module and then by name.

    Two further entries hold the environment variables and the working folder. Secrets are masked.
    """
    try:
        working_folder = getcwd()  # noqa: PTH109 (a test may have mocked what `Path.cwd` calls)
    except OSError:
        working_folder = "(deleted)"
    variables = {name: repr(mask_secrets(name, value)) for name, value in os.environ.items()}
    state = {
        experiment_events.VARIABLES: variables,
        experiment_events.PROCESS: {"the working folder": working_folder},
    }
    for name, module in list(sys.modules.items()):
        is_ignored = str(name).startswith(_IGNORED_MODULES)
        state[str(name)] = {} if is_ignored else _describe_module(name, module, rootdir)
    return state


def _describe_module(module_name: str, module: object, rootdir: str) -> dict[str, str]:
    """Return a module's global variables as text.

    In the project's own modules we look inside containers, objects and classes. In a library we do
    not, so a list or an object is described only by its type.
    """
    attributes = _attributes_of(module)
    file = attributes.get("__file__")
    is_in_project = type(file) is str and file.startswith(rootdir) and "site-packages" not in file
    described = {}
    for name, value in list(attributes.items()):
        # pytest's assertion rewriting adds names that start with "@".
        if type(name) is not str or name.startswith(("__", "@")):
            continue
        if is_in_project and type(value) is type and value.__module__ == module_name:
            for member, member_value in vars(value).items():
                if not member.startswith("__"):
                    described[f"{name}.{member}"] = _describe_masked(member, member_value, depth=2)
        else:
            described[name] = _describe_masked(name, value, depth=3 if is_in_project else 0)
    return described


def _attributes_of(value: object) -> dict[Any, Any]:
    """Return an object's `__dict__`, without the look-up that would wake a lazy module or proxy."""
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return attributes if type(attributes) is dict else {}


def _describe_masked(name: str, value: object, depth: int, limit: int = _MAX_ITEMS) -> str:
    """Describe a value, and mask a string if its name or its content suggests a secret."""
    if type(value) is str:
        value = mask_secrets(name, value[:_MAX_LENGTH])
    try:
        return _describe(value, depth, limit)[:_MAX_LENGTH]
    except (RuntimeError, ValueError):
        # Another thread has changed the value, or it is a number too large for `repr`.
        return "?"


def _describe(value: Any, depth: int, limit: int = _MAX_INNER_ITEMS) -> str:
    """Describe a value, looking into containers and objects for `depth` levels.

    Only the first `limit` items of the outermost container are described.
    """
    kind = type(value)
    if kind in _SCALAR_TYPES:
        return repr(value[:_MAX_LENGTH] if kind in (str, bytes) else value)
    if kind in _NAMED_TYPES:
        return f"<{value.__qualname__}>"
    if depth == 0 or issubclass(kind, type | types.ModuleType):
        return f"<{kind.__name__}>"
    if issubclass(kind, dict):
        pairs = list(dict.items(value))
        items = []
        for key, item in pairs[:limit]:
            key_text = _describe(key, 0)
            items.append(
                f"{key_text}: {_describe_masked(key_text, item, depth - 1, _MAX_INNER_ITEMS)}"
            )
        return "{" + _join_items(items, len(pairs)) + "}"
    if kind in (list, tuple):
        items = [_describe(item, depth - 1) for item in value[:limit]]
        return "[" + _join_items(items, len(value)) + "]"
    if kind in (set, frozenset):
        # The order of a set differs between processes, so we sort all its items before we cut.
        items = sorted(_describe(item, depth - 1) for item in list(value))
        return "{" + _join_items(items[:limit], len(value)) + "}"
    attributes = _attributes_of(value)
    if attributes:
        return f"{kind.__name__}({_describe(attributes, depth, limit)})"
    return f"<{kind.__name__}>"


def _join_items(items: list[str], total: int) -> str:
    if total > len(items):
        items = [*items, f"... {total} in all"]
    return ", ".join(items)
