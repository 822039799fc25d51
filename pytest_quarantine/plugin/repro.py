"""How this run was started: the options and variables that could change what a test does."""

from __future__ import annotations

import fnmatch
import functools
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core import shell
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.core.shell import Argument
from pytest_quarantine.core.text import encodable, mask_secrets
from pytest_quarantine.core.values import Action
from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system.files import relative

_ALWAYS = (
    "PYTHONHASHSEED",
    "PYTEST_PLUGINS",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD",
    "PYTEST_QUARANTINE_PLATFORMS",
    "PYTEST_QUARANTINE_PLATFORM_ENV",
)


class Invocation:
    def __init__(
        self, config: pytest.Config, settings: Settings, environ: Mapping[str, str]
    ) -> None:
        self._config = config
        self._settings = settings
        self._start = config.invocation_params.dir
        self._environ = environ

    @functools.cached_property
    def _parsed(self) -> tuple[list[Argument], list[Argument], list[Argument]]:
        """Return the arguments from the ini file's addopts, the variable and the command line."""
        known = pytest_internals.known_options(self._config)
        in_ini, in_variable, typed = (
            shell.parse_arguments(list(self._expanded(words)), known)
            for words in (
                self._config.getini("addopts"),
                shlex.split(self._environ.get("PYTEST_ADDOPTS", "")),
                self._config.invocation_params.args,
            )
        )
        return in_ini, in_variable, typed

    def _expanded(self, words: Sequence[object], depth: int = 0) -> Iterator[str]:
        for word in map(str, words):
            if word.startswith("@") and depth < 10 and os.path.isfile(self._start / word[1:]):  # noqa: PTH113
                lines = (self._start / word[1:]).read_text("utf-8", "replace").splitlines()
                yield from self._expanded(lines, depth + 1)
            else:
                yield word

    @functools.cached_property
    def given(self) -> list[Argument]:
        """Return the options that could change what a single test does."""
        in_ini, in_variable, typed = self._parsed
        kept: list[Argument] = []
        if any(map(shell.selects_tests, in_ini)):
            # These would add tests to the one that is wanted, or deselect it.
            kept += [Argument("-o", ("addopts=",)), *filter(_matters, in_ini)]
        return [*kept, *filter(_matters, [*in_variable, *typed])]

    @functools.cached_property
    def kept(self) -> list[Argument]:
        """The same, with the seeds that plugins have chosen."""
        seeds = list(self._seeds())
        replaced = {seed.flag for seed in seeds}
        return [argument for argument in self.given if argument.flag not in replaced] + seeds

    def _seeds(self) -> Iterator[Argument]:
        """Yield the seeds that plugins chose, which also drive the tests' random numbers."""
        seed = getattr(self._config.option, "randomly_seed", None)
        if isinstance(seed, int):
            yield Argument("--randomly-seed", (str(seed),))
        if getattr(self._config.option, "random_order_enabled", False):
            seed = str(self._config.option.random_order_seed).removeprefix("default:")
            yield Argument("--random-order-seed", (seed,))

    @functools.cached_property
    def variables(self) -> dict[str, str]:
        """Return those of the run's variables that are on the allow-list."""
        bound = [binding.partition("=")[2] for binding in self._settings.platform_env]
        names, globs = {*_ALWAYS, *bound}, self._settings.repro_env
        chosen = {
            name: mask_secrets(name, value)
            for name, value in sorted(self._environ.items())
            if name in names or any(fnmatch.fnmatchcase(name, glob) for glob in globs)
        }
        # Also those of `python -W`.
        if sys.warnoptions:
            chosen["PYTHONWARNINGS"] = ",".join(sys.warnoptions)
        if any(map(shell.selects_tests, self._parsed[1])):
            chosen["PYTEST_ADDOPTS"] = ""
        return chosen


def _matters(argument: Argument) -> bool:
    if argument.flag == "--quarantine-platform":
        return True
    if argument.option and argument.option.dest == "override_ini":
        key = argument.values[0].partition("=")[0]
        return key.startswith("quarantine_platform") or not key.startswith(
            ("quarantine_", "junit_")
        )
    return shell.affects_a_test(argument)


# FORMER MODULE: Build the command that runs one failed test again, the way this run ran it.


_CONFIG_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)


class ReproBuilder:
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
        return encodable(
            shell.command_line(["pytest-quarantine", "replay", test], {}, shell.LOCAL_SHELL)
        )

    def _source(self, text: str) -> str:
        location = Location.parse(text)
        where = (
            mask_secrets("", location.where) if location.is_remote else location.shown(self._start)
        )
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
        variables.update(item.stash.get(REPRO_VARIABLES, {}))
        names = plain_id(item.nodeid, self._config).partition("::")[2]
        return self._command(item.path, names, flags, variables)

    def _command(self, path: Path, names: str, flags: list[str], own: Mapping[str, object]) -> str:
        if not self._settings.repro:
            return ""
        words = [*self._options_for(path), *flags, *self._target(path, names)]
        variables = {
            **self._invocation.variables,
            **{str(k): mask_secrets(str(k), str(v)) for k, v in own.items()},
        }
        return encodable(
            shell.command_line(["python", "-m", "pytest", *words], variables, shell.LOCAL_SHELL)
        )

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


# On an item.

# The dict behind the fixture `quarantine_repro_env`.
REPRO_VARIABLES: pytest.StashKey[dict[str, object]] = pytest.StashKey()
