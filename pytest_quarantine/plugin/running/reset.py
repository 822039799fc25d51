"""Undo what an attempt has left on a test item and its fixtures, so that a retry starts clean.

pytest expects to run each item once. It keeps the item's output, properties and class instance, and
it caches the error of a shared fixture. A retry would inherit all of those.
"""

from __future__ import annotations

from collections.abc import Generator
from types import MethodType
from typing import Any

import pytest

from pytest_quarantine.plugin.compat import running
from pytest_quarantine.plugin.repro import REPRO_VARIABLES


class SavedItemState:
    """The state of a test item before its first attempt."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._properties = item.user_properties[:]
        self._markers = item.own_markers[:]
        self._section_count = len(running.report_sections(item))
        # doctest empties the globals of an example when it has run it.
        doctest = getattr(item, "dtest", None)
        self._doctest_globals = dict(doctest.globs) if doctest else None
        self._instance = running.cached_instance(item)

    def restore(self) -> None:
        item = self._item
        item.user_properties[:] = self._properties
        item.own_markers[:] = self._markers
        del running.report_sections(item)[self._section_count :]
        if REPRO_VARIABLES in item.stash:
            del item.stash[REPRO_VARIABLES]
        if self._doctest_globals is not None and (doctest := getattr(item, "dtest", None)):
            doctest.globs.clear()
            doctest.globs.update(self._doctest_globals)
        if isinstance(item, pytest.Function) and isinstance(item.parent, pytest.Class):
            if self._instance is None:
                self._instance = running.cached_instance(item)
            if self._instance is not None and _needs_the_same_instance(item):
                running.reuse_instance(item, self._instance)
            else:
                running.drop_instance(item)


def _needs_the_same_instance(item: pytest.Function) -> bool:
    """Say whether something holds on to the first instance of the test's class."""
    declared = getattr(item.cls, item.originalname, None)
    # Hypothesis fails a health check if a method is called on a second instance.
    if getattr(declared, "is_hypothesis_test", False):
        return True
    if running.cached_instance(item) is None:
        return False
    # A plugin may have replaced the bound method with a wrapper around it.
    function = running.cached_function(item)
    is_plain_method = isinstance(function, MethodType) and function.__func__ is declared
    return function is not None and not is_plain_method


class BrokenFixtures:
    """The plugin that remembers the shared fixtures whose setup has failed.

    pytest caches such an error, and would raise it in a retry without running the fixture again.
    """

    def __init__(self) -> None:
        self._requests: dict[Any, Any] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except BaseException:
            if fixturedef.scope != "function":
                self._requests[fixturedef] = request
            raise

    def reset(self, item: pytest.Item) -> None:
        """Make every fixture or `setup_class` that has failed run again when it is next needed."""
        if collector := running.broken_collector(item):
            running.tear_down_to(item, collector.parent)
        while self._requests:
            fixturedef, request = self._requests.popitem()
            error = running.cached_error(fixturedef)
            if error is not None and not isinstance(error, pytest.skip.Exception):
                fixturedef.finish(request)
