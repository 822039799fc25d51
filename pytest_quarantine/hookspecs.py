"""The hooks that a conftest.py or another plugin may implement to extend pytest-quarantine.

The plugin registers these specifications with pytest at startup. They are public, and
docs/hooks.md describes them for users. The "controller" is the process that the user started.
Under pytest-xdist, or when crashes are to be survived, other processes run the tests.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_quarantine.core.rules import Rule
    from pytest_quarantine.core.verdicts import Result


@pytest.hookspec
def pytest_quarantine_platforms(config: pytest.Config) -> Iterable[str] | None:
    """Return extra platform tags for this run, such as `["gpu"]`.

    Each process that runs tests calls this hook before collection and again after collection. A tag
    may therefore depend on a library that the test files import.
    """


@pytest.hookspec
def pytest_quarantine_rules(config: pytest.Config) -> Iterable[Rule] | None:
    """Return rules to apply in addition to the rules from lists.

    The controller calls this hook once and sends the rules to its workers. If the hook is in a
    conftest that is loaded only during collection, each process that collects calls it instead.
    """


@pytest.hookspec
def pytest_quarantine_aliases(item: pytest.Item) -> Iterable[str] | None:
    """Return extra names for a test, so that a rule can select the test by any of them.

    Write each name as you would write a selector. If a name has the module `__main__`, as in
    `test_a (__main__.TestB)`, it matches whichever module the rule's selector gives.
    """


@pytest.hookspec
def pytest_quarantine_repro_env(
    item: pytest.Item, excinfo: pytest.ExceptionInfo[BaseException] | None
) -> Mapping[str, object] | None:
    """Return environment variables to set in the command that reproduces this failure.

    `excinfo` is None if the test failed without an exception, as in an unexpected success.
    """


@pytest.hookspec
def pytest_quarantine_should_rerun(item: pytest.Item, report: pytest.TestReport) -> bool | None:
    """Return False to prevent a retry that the test would otherwise get.

    Returning True does not add a retry. The hook is called for each failed report of the attempt.
    An unexpected success has no failed report, so `report` is then the report of the call phase.
    """


@pytest.hookspec
def pytest_quarantine_result(result: Result) -> None:
    """Receive a finished test's verdict and all its attempts.

    The controller calls this hook once for each test. It also calls the hook for a file that was
    skipped or could not be collected.
    """
