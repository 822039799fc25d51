"""How this run was started: the options and variables that could change what a test does."""

from __future__ import annotations

import fnmatch
import functools
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence

import pytest

from pytest_quarantine.core import arguments
from pytest_quarantine.core.arguments import Argument
from pytest_quarantine.core.masking import masked
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.plugin import compat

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
        known = compat.known_options(self._config)
        in_ini, in_variable, typed = (
            arguments.parse(list(self._expanded(words)), known)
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
        if any(map(arguments.selects, in_ini)):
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
            name: masked(name, value)
            for name, value in sorted(self._environ.items())
            if name in names or any(fnmatch.fnmatchcase(name, glob) for glob in globs)
        }
        # Also those of `python -W`.
        if sys.warnoptions:
            chosen["PYTHONWARNINGS"] = ",".join(sys.warnoptions)
        if any(map(arguments.selects, self._parsed[1])):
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
    return arguments.matters(argument)
