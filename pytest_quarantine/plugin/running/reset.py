"""Put a test item back as it was before its first attempt."""

from __future__ import annotations

import inspect
from collections.abc import Generator
from typing import Any

import pytest

from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.repro import REPRO_VARIABLES


class SavedItemState:
    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._properties = item.user_properties[:]
        self._markers = item.own_markers[:]
        self._sections = len(pytest_internals.report_sections(item))
        # doctest empties an example's globals when it has run.
        doctest = getattr(item, "dtest", None)
        self._globals = dict(doctest.globs) if doctest else None
        self._instance = pytest_internals.held_instance(item)

    def rewind(self) -> None:
        item = self._item
        item.user_properties[:] = self._properties
        item.own_markers[:] = self._markers
        del pytest_internals.report_sections(item)[self._sections :]
        if REPRO_VARIABLES in item.stash:
            del item.stash[REPRO_VARIABLES]
        if self._globals is not None and (doctest := getattr(item, "dtest", None)):
            doctest.globs.clear()
            doctest.globs.update(self._globals)
        if isinstance(item, pytest.Function) and isinstance(item.parent, pytest.Class):
            if self._instance is None:
                self._instance = pytest_internals.held_instance(item)
            pytest_internals.renew_instance(item, self._instance, self._is_tied_to_instance(item))

    def _is_tied_to_instance(self, item: pytest.Function) -> bool:
        """Say whether something has hold of the first instance, so that it must serve again."""
        if self._instance is None:
            return False
        declared = getattr(item.cls, item.originalname, None)
        # Hypothesis fails a health check when a method is called on a second instance.
        if getattr(declared, "is_hypothesis_test", False):
            return True
        # A plugin may have wrapped the bound method.
        function = (
            pytest_internals.held_function(item)
            if pytest_internals.held_instance(item) is not None
            else None
        )
        return function is not None and not (
            inspect.ismethod(function) and function.__func__ is declared
        )


# FORMER MODULE: Wider fixtures whose setup failed. pytest would hand a retry the same error, cached.


class BrokenFixtures:
    def __init__(self) -> None:
        self._failed: dict[Any, Any] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except BaseException:
            if fixturedef.scope != "function":
                self._failed[fixturedef] = request
            raise

    def reset(self, item: pytest.Item) -> None:
        """Have whatever failed to set up run again when it is next asked for."""
        if collector := pytest_internals.broken_collector(item):
            pytest_internals.tear_down_to(item, collector.parent)
        while self._failed:
            fixturedef, request = self._failed.popitem()
            error = pytest_internals.cached_error(fixturedef)
            if error is not None and not isinstance(error, pytest.skip.Exception):
                fixturedef.finish(request)
