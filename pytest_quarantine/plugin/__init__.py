"""The pytest11 entry point: it declares the settings, and registers the features a run needs."""

from __future__ import annotations

import pytest

from pytest_quarantine import hookspecs
from pytest_quarantine.plugin import options, session
from pytest_quarantine.plugin.repro import VARIABLES


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "quarantine(action, **fields): a rule for this test; action is skip, mute, rerun or xfail.",
    )
    config.addinivalue_line("markers", "quarantined: set on each test that a rule applies to.")
    config.pluginmanager.register(session.Lifecycle(), "quarantine-lifecycle")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # From this module, it runs after conftests have added their markers and before `-m` acts.
    if run := config.stash.get(session.RUN, None):
        run.plans.assign(items)


@pytest.fixture
def quarantine_repro_env(request: pytest.FixtureRequest) -> dict[str, object]:
    """Variables for the repro command, should this test fail."""
    variables: dict[str, object] = {}
    request.node.stash[VARIABLES] = variables
    return variables
