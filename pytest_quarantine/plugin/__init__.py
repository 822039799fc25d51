"""The pytest plugin, which applies rules to a run and reports what they did.

This module is the `pytest11` entry point. It declares the options, markers, hooks and fixture, and
asks `wiring` to build the features when the session starts. The subpackages follow a run:

- `planning` matches the rules to the collected files and tests.
- `running` runs the tests that have rules or retries, and watches all the others.
- `reporting` makes one result for each test, and writes the summary, the record and JUnit.
- `crashes` keeps a run going when a process dies, and `children` is the code in those processes.
- `baseline` runs failed tests again on the merge base, to learn whose fault they are.
- `compat` holds all access to the private parts of pytest and of other plugins.

The modules beside them serve several of those parts:

- `options` declares and reads the settings, and `run_config` loads a run's settings and rules.
- `retry_plugins` understands the flags and markers of other retry plugins.
- `changed_tests` finds the tests that were added or edited since a git ref.
- `exceptions` describes a failure, with the help of `assertions` and `error_packages`.
- `repro` builds the command that runs a failed test again.
- `reports` stores our data on pytest's reports.
- `parent_link` and `serialization` connect a process that runs tests with its parent.
- `fingerprints` tells whether an id means the same test in two processes.

Tests may mock anything in their process, so the plugin keeps to three habits. It imports what it
needs before the first test. It binds standard functions at import (`from time import sleep`) if it
calls them while tests run. And it catches its own faults, as `faults` describes.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator

import pytest

# pytest rewrites the assertions of every module of a plugin. Where it may not write bytecode, it
# does so again at each start, which is slow. This private access cannot be in `compat`, because
# that package would be rewritten as it is imported. If the name is gone, only speed is lost.
for _finder in sys.meta_path:
    getattr(_finder, "_must_rewrite", set()).discard("pytest_quarantine")

from pytest_quarantine import hookspecs
from pytest_quarantine.plugin import options, repro, retry_plugins, run_config, wiring
from pytest_quarantine.plugin.reporting import late_failure
from pytest_quarantine.plugin.reporting.aborted_start import AbortedStartWriter


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    run_config.remember_startup(early_config)
    if "PYTEST_XDIST_WORKER" in os.environ:
        from pytest_quarantine.plugin.compat import xdist_and_coverage

        xdist_and_coverage.keep_earlier_coverage(early_config)
    retry_plugins.keep_values_from_paths(early_config, parser, args)
    early_config.pluginmanager.register(AbortedStartWriter(early_config))
    result = yield
    retry_plugins.declare_free_flags(early_config, parser, args)
    return result


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    return (yield from late_failure.watch(config))


def pytest_configure(config: pytest.Config) -> None:
    # If a conftest loaded this plugin, the hook above was never called.
    run_config.remember_startup(config)
    if not retry_plugins.active_retry_plugins(config):
        config.addinivalue_line("markers", "flaky(reruns=1): retry this test if it fails.")
    config.addinivalue_line(
        "markers",
        "quarantine(action, **fields): a rule for this test; action is skip, mute, rerun or xfail.",
    )
    config.addinivalue_line("markers", "quarantined: set on each test that a rule applies to.")
    config.pluginmanager.register(wiring.SessionHooks(), "quarantine-session")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # This hook is in the entry module for the sake of its order. Here it runs after conftests have
    # added their markers, and before pytest applies `-m`, so that `-m quarantined` works.
    if session := config.stash.get(wiring.SESSION, None):
        session.plans.assign(items)


@pytest.fixture
def quarantine_repro_env(request: pytest.FixtureRequest) -> dict[str, object]:
    """Return a dict of environment variables to put in the repro command if this test fails."""
    variables: dict[str, object] = {}
    request.node.stash[repro.REPRO_VARIABLES] = variables
    return variables
