"""Set aside, for a moment, what a running test has patched and the plugin depends on."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import pytest_quarantine

# Nothing here acts on the world, since the test's other threads see the real thing meanwhile.
_COMPUTING = ("re", "shlex", "json", "fnmatch")
_DEFINING = ("dataclasses", "enum", "typing", "functools", "contextlib", "collections", "pathlib")
_IMPORTING = {
    "sys": ("path", "meta_path"),
    "builtins": ("__import__",),
    "os": ("name",),
    "time": ("sleep",),
}

# A table, and what it held at the start.
_Saved = tuple[dict[str, Any], dict[str, Any]]


class Originals:
    def __init__(self) -> None:
        _rejoin(pytest_quarantine)
        self._computing = _whole(_COMPUTING)
        self._importing = [*self._computing, *_whole(_DEFINING), (sys.modules, dict(sys.modules))]
        for module, names in _IMPORTING.items():
            table = vars(sys.modules[module])
            copies = {n: table[n][:] if isinstance(table[n], list) else table[n] for n in names}
            self._importing.append((table, copies))

    def for_computing(self) -> contextlib.AbstractContextManager[None]:
        return _restored(
            [each for each in self._computing if not each[1].items() <= each[0].items()]
        )

    @contextlib.contextmanager
    def for_importing(self) -> Iterator[None]:
        """A module would keep such things as pyfakefs's `os` for good."""
        with _restored(self._importing):
            _rejoin(pytest_quarantine)
            yield


def _whole(modules: tuple[str, ...]) -> list[_Saved]:
    tables = (vars(sys.modules[name]) for name in modules if name in sys.modules)
    return [(table, dict(table)) for table in tables]


@contextlib.contextmanager
def _restored(saved: list[_Saved]) -> Iterator[None]:
    undoing = []
    for table, originals in saved:
        changed = [name for name, value in originals.items() if table.get(name) is not value]
        undoing.append((table, changed, {name: table[name] for name in changed if name in table}))
        table.update({name: originals[name] for name in changed})
    try:
        yield
    finally:
        for table, changed, patches in undoing:
            table.update(patches)
            for name in set(changed).difference(patches):
                del table[name]


def _rejoin(package: ModuleType) -> None:
    """Put back the modules that something like pytester has taken out of `sys.modules`.

    Their packages still hold them. A second copy would have enums that differ from the first's.
    """
    for name, child in list(vars(package).items()):
        if isinstance(child, ModuleType) and child.__name__ == f"{package.__name__}.{name}":
            sys.modules.setdefault(child.__name__, child)
            if "__path__" in vars(child):
                _rejoin(child)
