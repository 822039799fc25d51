"""Build the command that runs one failed test again, the way this run ran it."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core import shell
from pytest_quarantine.core.masking import masked
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.core.text import encodable
from pytest_quarantine.core.words import Action
from pytest_quarantine.plugin.invocation import Invocation
from pytest_quarantine.plugin.keys import VARIABLES
from pytest_quarantine.plugin.nodes import plain_id
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.sources.paths import relative

SHELL = shell.Shell.of(os.name)

_CONFIG_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)


class Repro:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        invocation: Invocation,
    ) -> None:
        self._config = config
        self._settings = settings
        self._start = config.invocation_params.dir
        self._invocation = invocation
        self._options: dict[Path, list[str]] = {}
        self._shown = functools.cache(lambda path: relative(path, self._start))

    def for_item(
        self,
        item: pytest.Item,
        excinfo: pytest.ExceptionInfo[BaseException] | None,
        rules_off: bool,
    ) -> str:
        """Return the command for a test that failed."""
        return self._for_item(item, excinfo, ["--no-quarantine"] if rules_off else [])

    def for_unexpected_success(self, item: pytest.Item) -> str:
        """Return the command for a test that passed, which only its rule makes a failure."""
        settings = self._settings
        flags = [
            f"--quarantine-expected-failures={self._source(s)}" for s in settings.expected_failures
        ]
        if settings.action is Action.XFAIL:
            flags.append("--quarantine-action=xfail")
        flags += [f"--quarantine={self._source(each)}" for each in settings.sources]
        return self._for_item(item, None, flags)

    def for_path(self, path: Path, names: str, rules_off: bool) -> str:
        """Return the command for a failure that has no item, such as a collection error."""
        return self._command(path, names, ["--no-quarantine"] if rules_off else [], {})

    def for_replay(self, path: Path, names: str) -> str:
        """Return the command for a test that fails only after the others."""
        test = f"{self._shown(path)}::{names}"
        return encodable(shell.command(["pytest-quarantine", "replay", test], {}, SHELL))

    def _source(self, text: str) -> str:
        location = Location.parse(text)
        where = masked("", location.where) if location.is_remote else location.shown(self._start)
        if "=" in where and not location.is_remote and not location.platform:
            where = f"./{where}"
        return str(location._replace(where=where))

    def _for_item(
        self,
        item: pytest.Item,
        excinfo: pytest.ExceptionInfo[BaseException] | None,
        flags: list[str],
    ) -> str:
        if not self._settings.repro:
            return ""
        variables: dict[str, object] = {}
        for answer in reversed(item.ihook.pytest_quarantine_repro_env(item=item, excinfo=excinfo)):
            variables.update(answer)
        variables.update(item.stash.get(VARIABLES, {}))
        names = plain_id(item.nodeid, self._config).partition("::")[2]
        return self._command(item.path, names, flags, variables)

    def _command(self, path: Path, names: str, flags: list[str], own: Mapping[str, object]) -> str:
        if not self._settings.repro:
            return ""
        words = [*self._options_for(path), *flags, *self._target(path, names)]
        variables = {
            **self._invocation.variables,
            **{str(k): masked(str(k), str(v)) for k, v in own.items()},
        }
        return encodable(shell.command(["python", "-m", "pytest", *words], variables, SHELL))

    def _options_for(self, path: Path) -> list[str]:
        if path not in self._options:
            foreign = self._flags_of_other_conftests(path)
            kept = (argument for argument in self._invocation.kept if argument.flag not in foreign)
            words = (word for argument in kept for word in argument.words())
            self._options[path] = [*words, *self._pin_configuration(path)]
        return self._options[path]

    def _target(self, path: Path, names: str) -> list[str]:
        shown = self._shown(path)
        if shown.startswith(("-", "@")):
            shown = f"./{shown}"
        if "[" not in shown:
            return [f"{shown}::{names}" if names else shown]
        # pytest cannot be given a path with a bracket, so search the folder above by name.
        above = shown.partition("[")[0].rpartition("/")[0] or "."
        words = [path.name, *names.partition("[")[0].split("::")]
        return [above, "-k", " and ".join(word for word in words if word)]

    def _pin_configuration(self, path: Path) -> list[str]:
        """Return options that keep a configuration file near the test from taking over."""
        config = self._config
        if config.option.inifilename or config.inipath is None:
            return []
        home = config.inipath.parent
        between = [folder for folder in (path, *path.parents) if home in folder.parents]
        nearer = (folder / name for folder in between for name in _CONFIG_FILES)
        if home in path.parents and not any(map(os.path.isfile, nearer)):
            return []
        return ["-c", relative(config.inipath, self._start)]

    def _flags_of_other_conftests(self, path: Path) -> set[str]:
        """Return flags that pytest would reject, since their conftest is not above `path`."""
        recorder = _FlagRecorder()
        if not self._invocation.kept:
            return recorder.flags
        for hook in self._config.hook.pytest_addoption.get_hookimpls():
            folder, _, name = hook.plugin_name.rpartition(os.sep)
            if name == "conftest.py" and folder not in map(str, (path, *path.parents)):
                given = {"parser": recorder, "pluginmanager": self._config.pluginmanager}
                try:
                    hook.function(*(given[name] for name in hook.argnames))
                except Exception:  # It needs more of a parser; the flags seen so far still count.
                    continue
        return recorder.flags


class _FlagRecorder:
    """Stands in for pytest's parser, to learn which flags a conftest adds."""

    def __init__(self) -> None:
        self.flags: set[str] = set()

    def addoption(self, *flags: str, **_: Any) -> None:
        self.flags.update(flags)

    def getgroup(self, *_: Any, **__: Any) -> _FlagRecorder:
        return self

    def addini(self, *_: Any, **__: Any) -> None:
        return None
