"""Loaded with `-p` by `diagnose` and `replay`: run tests in a given order, and say how they did.

Options named with `-p` are imported before any installed plugin, so seeds are in place in time.
"""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_quarantine.plugin.lab import entropy
from pytest_quarantine.process import child, experiment

_FOLDER = Path(os.environ.pop(experiment.VARIABLE))
_ORDERS = experiment.Orders(**json.loads((_FOLDER / child.ORDERS).read_bytes()))
child.hold_lifeline(_ORDERS.lifeline)
if _ORDERS.seed is not None:
    entropy.fix(_ORDERS.seed)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    from pytest_quarantine.plugin import neighbours

    neighbours.measure_no_coverage(early_config)
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    from pytest_quarantine.plugin.lab.running import Lab

    config.pluginmanager.register(Lab(config, _FOLDER, _ORDERS), "quarantine-lab")
    return (yield)
