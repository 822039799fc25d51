"""Put a test item back as it was before its first attempt."""

from __future__ import annotations

import inspect

import pytest

from pytest_quarantine.plugin import compat
from pytest_quarantine.plugin.keys import VARIABLES


class Bookmark:
    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._properties = item.user_properties[:]
        self._markers = item.own_markers[:]
        self._sections = len(compat.report_sections(item))
        # doctest empties an example's globals when it has run.
        doctest = getattr(item, "dtest", None)
        self._globals = dict(doctest.globs) if doctest else None
        self._instance = compat.held_instance(item)

    def rewind(self) -> None:
        item = self._item
        item.user_properties[:] = self._properties
        item.own_markers[:] = self._markers
        del compat.report_sections(item)[self._sections :]
        if VARIABLES in item.stash:
            del item.stash[VARIABLES]
        if self._globals is not None and (doctest := getattr(item, "dtest", None)):
            doctest.globs.clear()
            doctest.globs.update(self._globals)
        if isinstance(item, pytest.Function) and isinstance(item.parent, pytest.Class):
            if self._instance is None:
                self._instance = compat.held_instance(item)
            compat.renew_instance(item, self._instance, self._is_tied_to_instance(item))

    def _is_tied_to_instance(self, item: pytest.Function) -> bool:
        """Say whether something has hold of the first instance, so that it must serve again."""
        if self._instance is None:
            return False
        declared = getattr(item.cls, item.originalname, None)
        # Hypothesis fails a health check when a method is called on a second instance.
        if getattr(declared, "is_hypothesis_test", False):
            return True
        # A plugin may have wrapped the bound method.
        function = compat.held_function(item) if compat.held_instance(item) is not None else None
        return function is not None and not (
            inspect.ismethod(function) and function.__func__ is declared
        )
