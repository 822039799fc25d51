"""How this process was before any conftest changed it, which is how a child must start."""

from __future__ import annotations

import os
import sys

import pytest

STARTUP = pytest.StashKey[tuple[dict[str, str], list[str]]]()


def remember(config: pytest.Config) -> None:
    config.stash.setdefault(STARTUP, (dict(os.environ), [str(entry) for entry in sys.path]))
