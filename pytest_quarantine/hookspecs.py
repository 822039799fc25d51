"""The hooks that a conftest.py or another plugin may implement."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_quarantine.core.rules import Rule
    from pytest_quarantine.core.verdicts import Result


@pytest.hookspec
def pytest_quarantine_platforms(config: pytest.Config) -> Iterable[str] | None:
    """Return more tags for this run.

    Called in each process that runs tests: before collection, and again after it.
    """


@pytest.hookspec
def pytest_quarantine_rules(config: pytest.Config) -> Iterable[Rule] | None:
    """Return more rules. Called once, on the controller, which hands them to its workers."""


@pytest.hookspec
def pytest_quarantine_aliases(item: pytest.Item) -> Iterable[str] | None:
    """Return more names by which a selector may reach this test, written like selectors.

    A name such as `test_a (__main__.TestB)` answers to a selector with any module.
    """


@pytest.hookspec
def pytest_quarantine_repro_env(
    item: pytest.Item, excinfo: pytest.ExceptionInfo[BaseException] | None
) -> Mapping[str, object] | None:
    """Return variables for this failure's repro command.

    `excinfo` is None where nothing was raised, as in an unexpected success.
    """


@pytest.hookspec
def pytest_quarantine_should_rerun(item: pytest.Item, report: pytest.TestReport) -> bool | None:
    """Return False to veto a retry. True grants nothing that the test was not due anyway.

    `report` is each failed report of the attempt in turn; for an unexpected success, its call's.
    """


@pytest.hookspec
def pytest_quarantine_result(result: Result) -> None:
    """Receive a test's verdict with all its attempts: once, on the controller."""
