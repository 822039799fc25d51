"""The pytest11 entry point: it declares the settings, and registers the features a run needs."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_quarantine.plugin import compat

compat.stop_rewriting("pytest_quarantine")

from pytest_quarantine import hookspecs
from pytest_quarantine.plugin import legacy, neighbours, options, session, startup
from pytest_quarantine.plugin.repro import VARIABLES


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    startup.remember(early_config)
    neighbours.keep_earlier_coverage(early_config)
    legacy.keep_values_from_paths(early_config, args)
    result = yield
    legacy.offer(early_config, parser, args)
    return result


def pytest_configure(config: pytest.Config) -> None:
    startup.remember(config)
    if not legacy.peers(config):
        config.addinivalue_line("markers", "flaky(reruns=1): retry this test if it fails.")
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
