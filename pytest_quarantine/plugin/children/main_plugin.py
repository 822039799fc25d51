"""Load our main plugin in a child pytest, if pytest has not loaded it.

That happens where plugin autoload is off, or where `addopts` has `-p no:quarantine`. The children
`baseline`, `project_query` and `experiment` need the plugin in any case, so they load this module.
"""

from __future__ import annotations

import pytest

from pytest_quarantine import plugin

# This is the name of our `pytest11` entry point.
_ENTRY_POINT = "quarantine"


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # We cannot simply pass `-p quarantine`. The project may load the plugin by its module's name,
    # and pytest refuses to register one module under two names.
    manager = early_config.pluginmanager
    if not manager.is_registered(plugin):
        manager.unblock(plugin.__name__)
        manager.register(plugin, plugin.__name__)
        # A conftest may still ask for the plugin by its other name.
        manager.set_blocked(_ENTRY_POINT)
