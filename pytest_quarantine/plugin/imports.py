"""Import the rest of the plugin in the middle of a test, whatever that has done to imports."""

from __future__ import annotations

import builtins
import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

import pytest_quarantine


class Imports:
    def __init__(self) -> None:
        _rejoin(pytest_quarantine)
        self._modules = dict(sys.modules)
        self._machinery = (sys.path[:], sys.meta_path[:], builtins.__import__)

    @contextlib.contextmanager
    def as_at_the_start(self) -> Iterator[None]:
        """Set aside such things as pyfakefs's `os`, which our modules would keep for good."""
        modules = sys.modules
        changed = [name for name, then in self._modules.items() if modules.get(name) is not then]
        theirs = {name: modules[name] for name in changed if name in modules}
        machinery = (sys.path, sys.meta_path, builtins.__import__)
        modules.update({name: self._modules[name] for name in changed})
        sys.path, sys.meta_path, builtins.__import__ = self._machinery
        _rejoin(pytest_quarantine)
        try:
            yield
        finally:
            sys.path, sys.meta_path, builtins.__import__ = machinery
            for name in changed:
                del modules[name]
            modules.update(theirs)


def _rejoin(package: ModuleType) -> None:
    """Put back the modules that something like pytester has taken out of `sys.modules`.

    Their packages still hold them. A second copy would have enums that differ from the first's.
    """
    for name, child in list(vars(package).items()):
        if isinstance(child, ModuleType) and child.__name__ == f"{package.__name__}.{name}":
            sys.modules.setdefault(child.__name__, child)
            if "__path__" in vars(child):
                _rejoin(child)
