"""The ids and paths of pytest's nodes, as rules and records spell them."""

from __future__ import annotations

import pytest

from pytest_quarantine.sources.paths import relative


def plain_id(nodeid: str, config: pytest.Config) -> str:
    """Return a node id without the `@group` that xdist's loadgroup may have added."""
    option = config.option
    if getattr(option, "loadgroup", False) or getattr(option, "dist", "") == "loadgroup":
        at = nodeid.find("@", max(nodeid.rfind("]"), nodeid.rfind("::"), 0))
        if at > 0:
            return nodeid[:at]
    return nodeid


def path_of(node: pytest.Item | pytest.Collector) -> str:
    """Return a node's path from the rootdir. Outside it, pytest's node ids leave the path out."""
    return relative(node.path, node.config.rootpath)
