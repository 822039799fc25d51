"""Wider fixtures whose setup failed. pytest would hand a retry the same error, cached."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from pytest_quarantine.plugin import compat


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
        if collector := compat.broken_collector(item):
            compat.tear_down_to(item, collector.parent)
        while self._failed:
            fixturedef, request = self._failed.popitem()
            error = compat.cached_error(fixturedef)
            if error is not None and not isinstance(error, pytest.skip.Exception):
                fixturedef.finish(request)
