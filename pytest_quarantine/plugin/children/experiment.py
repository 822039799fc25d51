"""The entry point of an experiment's child pytest, which `experiments.run` loads with `-p`.

pytest imports a `-p` module before the installed plugins and the conftests. We fix the random seeds
during that import, so that they are in place before any of the project's code runs. The rest of the
work is in `experiment_runner`.
"""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_quarantine.plugin.children import fixed_seeds
from pytest_quarantine.plugin.children.disturbances import Disturbances
from pytest_quarantine.plugin.compat import private_names, xdist_and_coverage
from pytest_quarantine.plugin.faults import MissingNameError
from pytest_quarantine.process import events
from pytest_quarantine.process.experiment_events import ExperimentInstructions

pytest_plugins = ["pytest_quarantine.plugin.children.main_plugin"]

_DISTURBANCES = "quarantine-disturbances"
_FOLDER, _DATA = events.take_instructions()
_INSTRUCTIONS = ExperimentInstructions(**_DATA)
if _INSTRUCTIONS.seed is not None:
    fixed_seeds.fix_seeds(_INSTRUCTIONS.seed)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    xdist_and_coverage.measure_no_coverage(early_config)
    # This may import time-machine. pytest would warn if that happened before it loads its plugins.
    early_config.pluginmanager.register(Disturbances(_INSTRUCTIONS), _DISTURBANCES)
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    try:
        private_names.require(private_names.RUNNING)
    except MissingNameError as error:
        raise pytest.UsageError(str(error)) from None
    from pytest_quarantine.plugin.children.experiment_runner import ExperimentRunner

    disturbances = config.pluginmanager.get_plugin(_DISTURBANCES)
    assert isinstance(disturbances, Disturbances)
    runner = ExperimentRunner(config, _FOLDER, _INSTRUCTIONS, disturbances)
    config.pluginmanager.register(runner, "quarantine-experiment")
    return (yield)
