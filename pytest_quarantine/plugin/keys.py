"""What one feature leaves for another in a stash."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_quarantine.plugin.link import Link
    from pytest_quarantine.plugin.session import Session

# On the config.

SESSION: pytest.StashKey[Session] = pytest.StashKey()
# The variables and `sys.path` before any conftest changed them, which is how a child must start.
STARTUP: pytest.StashKey[tuple[dict[str, str], list[str]]] = pytest.StashKey()
# Set in a child process, before pytest starts.
CHILD: pytest.StashKey[Link] = pytest.StashKey()
# In a pytest that the command has started: the settings that it imposes, and whether to leave out
# quarantine.toml and the hooks. It gets the sources' faults to judge for itself.
SURVEY: pytest.StashKey[tuple[dict[str, Any], bool]] = pytest.StashKey()

# On an item.

# The dict behind the fixture `quarantine_repro_env`.
VARIABLES: pytest.StashKey[dict[str, object]] = pytest.StashKey()
# The exceptions of the attempt that is running, each with its text, for a test that we drive.
ERRORS: pytest.StashKey[list[tuple[str, BaseException]]] = pytest.StashKey()
