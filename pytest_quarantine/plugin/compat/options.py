"""Access to pytest's table of options and ini keys, and to its cache folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core.shell import Option
from pytest_quarantine.plugin.compat import private_names


def known_options(config: pytest.Config) -> dict[str, Option]:
    """Return, for each flag, what pytest's parser knows about it."""
    private_names.require(private_names.OPTIONS)
    parser: Any = config._parser
    groups = {
        flag: group.name
        for group in parser._groups
        for option in group.options
        for flag in option.names()
    }
    # pytest 9 keeps one argparse parser, and pytest 8 builds one on request.
    optparser = getattr(parser, "optparser", None) or parser._getparser()
    return {
        flag: Option(action.dest, groups.get(flag, ""), 1 if action.nargs is None else action.nargs)
        for flag, action in optparser._option_string_actions.items()
    }


def has_ini(config: pytest.Config, key: str) -> bool:
    """Say whether pytest or a plugin has declared this ini key."""
    try:
        config.getini(key)
    except ValueError:
        return False
    except (TypeError, pytest.UsageError):
        # The key is declared, but its value is bad. Whoever reads the value reports that.
        pass
    return True


def set_ini(config: pytest.Config, key: str, value: object) -> None:
    """Override an ini key after the command line has been parsed."""
    private_names.require({"pytest:Config": "_inicache"})
    config._inicache[key] = value


def cache_path(cache: pytest.Cache, name: str) -> Path:
    """Return the folder that `cache.mkdir(name)` would return, without making it."""
    private_names.require({"pytest:Cache": "_cachedir"})
    return cache._cachedir / "d" / name
