"""The pytest11 entry point: it declares the settings, and starts the session."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator

import pytest

# pytest rewrites a plugin's every module, at each start if it may not write bytecode. This private
# access cannot be in compat.py, since importing that would already be too late.
for _finder in sys.meta_path:
    getattr(_finder, "_must_rewrite", set()).discard("pytest_quarantine")

from pytest_quarantine import hookspecs
from pytest_quarantine.plugin import (
    options,
    repro,
    retry_plugins,
    run_config,
    wiring,
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    _remember_startup(early_config)
    if "PYTEST_XDIST_WORKER" in os.environ:
        from pytest_quarantine.plugin.compat import xdist_and_coverage

        xdist_and_coverage.keep_earlier_coverage(early_config)
    retry_plugins.keep_values_from_paths(early_config, args)
    result = yield
    retry_plugins.declare_free_flags(early_config, parser, args)
    return result


def _remember_startup(config: pytest.Config) -> None:
    if run_config.STARTUP not in config.stash:
        config.stash[run_config.STARTUP] = (dict(os.environ), [str(entry) for entry in sys.path])


def pytest_configure(config: pytest.Config) -> None:
    _remember_startup(config)
    if not retry_plugins.active_retry_plugins(config):
        config.addinivalue_line("markers", "flaky(reruns=1): retry this test if it fails.")
    config.addinivalue_line(
        "markers",
        "quarantine(action, **fields): a rule for this test; action is skip, mute, rerun or xfail.",
    )
    config.addinivalue_line("markers", "quarantined: set on each test that a rule applies to.")
    config.pluginmanager.register(wiring.Lifecycle(), "quarantine-lifecycle")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # From this module, it runs after conftests have added their markers and before `-m` acts.
    if current := config.stash.get(wiring.SESSION, None):
        current.keeper.assign(items)


@pytest.fixture
def quarantine_repro_env(request: pytest.FixtureRequest) -> dict[str, object]:
    """Variables for the repro command, should this test fail."""
    variables: dict[str, object] = {}
    request.node.stash[repro.REPRO_VARIABLES] = variables
    return variables
