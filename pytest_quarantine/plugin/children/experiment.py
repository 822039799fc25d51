"""Loaded with `-p` by `diagnose` and `replay`: run tests in a given order, and say how they did.

Options named with `-p` are imported before any installed plugin, so seeds are in place in time.
"""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_quarantine.plugin.children import fixed_seeds
from pytest_quarantine.process import experiment_events, launcher

_FOLDER = Path(os.environ.pop(experiment_events.VARIABLE))
_ORDERS = experiment_events.Orders(**json.loads((_FOLDER / launcher.ORDERS).read_bytes()))
launcher.hold_lifeline(_ORDERS.lifeline)
if _ORDERS.seed is not None:
    fixed_seeds.fix(_ORDERS.seed)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    from pytest_quarantine.plugin.compat import xdist_and_coverage

    xdist_and_coverage.measure_no_coverage(early_config)
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    from pytest_quarantine.plugin.children.experiment_runner import ExperimentRunner

    config.pluginmanager.register(ExperimentRunner(config, _FOLDER, _ORDERS), "quarantine-lab")
    return (yield)
