"""Build the command that runs one failed test again, in the way that this run ran it.

`Invocation` works out which of the run's options and variables could change what a test does.
`ReproBuilder` combines those with a test's id into a line that can be pasted into a shell.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from os import sep
from os.path import isfile
from pathlib import Path
from shlex import split as split_words
from typing import Any, NamedTuple

import pytest

from pytest_quarantine.core import shell
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.core.shell import Argument
from pytest_quarantine.core.text import encodable, mask_secrets
from pytest_quarantine.core.values import Action
from pytest_quarantine.plugin.compat.options import known_options
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.system.files import relative

# An item's stash keeps the dict of the fixture `quarantine_repro_env` under this key.
REPRO_VARIABLES = pytest.StashKey[dict[str, object]]()

# These variables go into every repro command if they are set.
_ALWAYS_CARRIED = (
    "PYTHONHASHSEED",
    "PYTEST_PLUGINS",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD",
    "PYTEST_QUARANTINE_PLATFORMS",
    "PYTEST_QUARANTINE_PLATFORM_ENV",
)
# If output and arguments differ in encoding, printing would change a name that is not ASCII.
_ASCII_ONLY = getattr(sys.__stdout__, "encoding", "utf-8") != sys.getfilesystemencoding()
_CONFIG_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)
# An `@file` argument may name further such files, and perhaps itself.
_MAX_ARGUMENT_FILE_DEPTH = 10


class _ArgumentsByOrigin(NamedTuple):
    ini_addopts: list[Argument]
    variable_addopts: list[Argument]
    command_line: list[Argument]


class Invocation:
    """The options and variables of this run that could change what a test does.

    Each property is worked out at its first use, because most runs never need it.
    """

    def __init__(
        self, config: pytest.Config, settings: Settings, environ: Mapping[str, str]
    ) -> None:
        self._config = config
        self._settings = settings
        self._start = config.invocation_params.dir
        self._environ = environ

    @cached_property
    def given(self) -> list[Argument]:
        """The options that were given to this run and could change what a single test does."""
        in_ini, in_variable, typed = self._arguments
        kept: list[Argument] = []
        # The ini file applies to the repro command by itself. But if its `addopts` select tests,
        # they would add others to the wanted test, or deselect it. So we clear `addopts` and spell
        # out the rest of it.
        if any(map(shell.selects_tests, in_ini)):
            kept += [Argument("-o", ("addopts=",)), *filter(_affects_a_test, in_ini)]
        return [*kept, *filter(_affects_a_test, [*in_variable, *typed])]

    @cached_property
    def kept(self) -> list[Argument]:
        """The options for a repro command: those `given`, and the seeds that plugins chose."""
        seeds = list(self._seeds())
        replaced = {seed.flag for seed in seeds}
        return [argument for argument in self.given if argument.flag not in replaced] + seeds

    @cached_property
    def variables(self) -> dict[str, str]:
        """The variables for a repro command. Only named ones are taken, as any may be a secret."""
        giving_tags = [binding.partition("=")[2] for binding in self._settings.platform_env]
        names, globs = {*_ALWAYS_CARRIED, *giving_tags}, self._settings.repro_env
        chosen = {
            name: mask_secrets(name, value)
            for name, value in sorted(self._environ.items())
            if name in names or any(fnmatchcase(name, glob) for glob in globs)
        }
        # This covers the filters from `python -W` as well as those from the variable.
        if sys.warnoptions:
            chosen["PYTHONWARNINGS"] = ",".join(sys.warnoptions)
        if any(map(shell.selects_tests, self._arguments.variable_addopts)):
            chosen["PYTEST_ADDOPTS"] = ""
        return chosen

    @cached_property
    def _arguments(self) -> _ArgumentsByOrigin:
        known = known_options(self._config)

        def parse(words: Sequence[object]) -> list[Argument]:
            return shell.parse_arguments(list(self._expand_files(words)), known)

        return _ArgumentsByOrigin(
            parse(self._config.getini("addopts")),
            parse(split_words(self._environ.get("PYTEST_ADDOPTS", ""))),
            parse(self._config.invocation_params.args),
        )

    def _expand_files(self, words: Sequence[object], depth: int = 0) -> Iterator[str]:
        """Yield the words, with each `@file` replaced by the arguments in that file."""
        for word in map(str, words):
            may_be_file = word.startswith("@") and depth < _MAX_ARGUMENT_FILE_DEPTH
            if may_be_file and isfile(path := self._start / word[1:]):  # noqa: PTH113
                lines = path.read_text("utf-8", "replace").splitlines()
                yield from self._expand_files(lines, depth + 1)
            else:
                yield word

    def _seeds(self) -> Iterator[Argument]:
        """Yield the seeds of plugins that shuffle tests. They also drive the tests' own numbers."""
        seed = getattr(self._config.option, "randomly_seed", None)
        if isinstance(seed, int):
            yield Argument("--randomly-seed", (str(seed),))
        if getattr(self._config.option, "random_order_enabled", False):
            seed = str(self._config.option.random_order_seed).removeprefix("default:")
            yield Argument("--random-order-seed", (seed,))


class ReproBuilder:
    """Builds repro commands. Each method returns "" if they are off, or if building one fails.

    `rules_off` adds `--no-quarantine`, for a test whose failure a rule or a retry could hide.
    """

    def __init__(
        self, config: pytest.Config, settings: Settings, invocation: Invocation, faults: Faults
    ) -> None:
        self._config = config
        self._is_on = settings.repro
        self._start = config.invocation_params.dir
        self._invocation = invocation
        self._guard = faults.guard(Job.REPRO)
        self._options_by_file: dict[Path, list[str]] = {}
        self._source_flags = _source_flags(settings, self._start)

    def for_item(
        self,
        item: pytest.Item,
        excinfo: pytest.ExceptionInfo[BaseException] | None,
        rules_off: bool,
    ) -> str:
        """Return the command for a test that failed."""
        return self._for_item(item, excinfo, ["--no-quarantine"] if rules_off else [])

    def for_unexpected_success(self, item: pytest.Item) -> str:
        """Return the command for a test that passed, but that a rule expects to fail.

        Only the rule makes that a failure, so this command keeps the run's sources.
        """
        return self._for_item(item, None, self._source_flags)

    def for_id(self, test: str, rules_off: bool) -> str:
        """Return the command for a failure of which we have only the id, such as a crash."""
        if self._is_on:
            with self._guard:
                path, _, names = test.partition("::")
                flags = ["--no-quarantine"] if rules_off else []
                return self._command(self._config.rootpath / path, names, flags, {})
        return ""

    def for_collector(self, collector: pytest.Collector, rules_off: bool) -> str:
        """Return the command for a file or folder that could not be collected."""
        if self._is_on:
            with self._guard:
                flags = ["--no-quarantine"] if rules_off else []
                return self._command(collector.path, "", flags, {})
        return ""

    def for_replay(self, test: str) -> str:
        """Return the `replay` command, for a test that fails only after the tests before it."""
        with self._guard:
            path, _, names = test.partition("::")
            shown = f"{relative(self._config.rootpath / path, self._start)}::{names}"
            words = ["pytest-quarantine", "replay", shown]
            return _command_line(words, {})
        return ""

    def _for_item(
        self,
        item: pytest.Item,
        excinfo: pytest.ExceptionInfo[BaseException] | None,
        flags: list[str],
    ) -> str:
        if self._is_on:
            with self._guard:
                variables: dict[str, object] = {}
                answers = item.ihook.pytest_quarantine_repro_env(item=item, excinfo=excinfo)
                # The conftest nearest to the test answers first, and its values must win.
                for answer in answers[::-1]:
                    variables.update(answer)
                variables.update(item.stash.get(REPRO_VARIABLES, {}))
                names = plain_id(item.nodeid, self._config).partition("::")[2]
                return self._command(item.path, names, flags, variables)
        return ""

    def _command(
        self, path: Path, names: str, flags: list[str], test_variables: Mapping[str, object]
    ) -> str:
        options = self._options_for(path)
        words = ["python", "-m", "pytest", *options, *flags, *self._selection(path, names)]
        variables = dict(self._invocation.variables)
        for name, value in test_variables.items():
            variables[str(name)] = mask_secrets(str(name), str(value))
        return _command_line(words, variables)

    def _options_for(self, path: Path) -> list[str]:
        if path not in self._options_by_file:
            rejected = self._flags_of_other_conftests(path)
            kept = (argument for argument in self._invocation.kept if argument.flag not in rejected)
            words = (word for argument in kept for word in argument.words())
            self._options_by_file[path] = [*words, *self._pin_configuration(path)]
        return self._options_by_file[path]

    def _selection(self, path: Path, names: str) -> list[str]:
        """Return the arguments that make pytest select this test."""
        shown = relative(path, self._start)
        if shown.startswith(("-", "@")):
            shown = f"./{shown}"
        if "[" not in shown:
            return [f"{shown}::{names}" if names else shown]
        # pytest cannot be given a path that has a bracket, so we search the folder above by name.
        above = shown.partition("[")[0].rpartition("/")[0] or "."
        keywords = [path.name, *names.partition("[")[0].split("::")]
        return [above, "-k", " and ".join(word for word in keywords if word)]

    def _pin_configuration(self, path: Path) -> list[str]:
        """Return `-c FILE` if pytest would choose another ini file when given only this test."""
        config = self._config
        if config.option.inifilename or config.inipath is None:
            return []
        home = config.inipath.parent
        between = [folder for folder in (path, *path.parents) if home in folder.parents]
        nearer = (folder / name for folder in between for name in _CONFIG_FILES)
        if home in path.parents and not any(map(isfile, nearer)):
            return []
        return ["-c", relative(config.inipath, self._start)]

    def _flags_of_other_conftests(self, path: Path) -> set[str]:
        """Return the flags that are declared by conftests that are not above `path`.

        pytest does not load those conftests for this test alone, and would reject their flags.
        """
        recorder = _FlagRecorder()
        if not self._invocation.kept:
            return recorder.flags
        for hook in self._config.hook.pytest_addoption.get_hookimpls():
            folder, _, name = hook.plugin_name.rpartition(sep)
            if name == "conftest.py" and folder not in map(str, (path, *path.parents)):
                arguments = {"parser": recorder, "pluginmanager": self._config.pluginmanager}
                try:
                    hook.function(*(arguments[name] for name in hook.argnames))
                except Exception:
                    # The conftest needs more of a real parser. The flags seen so far still count.
                    continue
        return recorder.flags


class _FlagRecorder:
    """Stands in for pytest's parser, in order to learn which flags a conftest adds."""

    def __init__(self) -> None:
        self.flags: set[str] = set()

    def addoption(self, *flags: str, **_: Any) -> None:
        self.flags.update(flags)

    def getgroup(self, *_: Any, **__: Any) -> _FlagRecorder:
        return self

    def addini(self, *_: Any, **__: Any) -> None:
        return None


def _command_line(words: Sequence[str], variables: Mapping[str, str]) -> str:
    """Return a command for this machine's shell, in characters that the terminal can print."""
    return encodable(
        shell.command_line(words, variables, shell.LOCAL_SHELL, ascii_only=_ASCII_ONLY)
    )


def _affects_a_test(argument: Argument) -> bool:
    """Say whether a repro command needs this option. Of our own, only those for tags matter."""
    if argument.flag == "--quarantine-platform":
        return True
    if argument.option and argument.option.dest == "override_ini":
        key = argument.values[0].partition("=")[0]
        return key.startswith("quarantine_platform") or not key.startswith(
            ("quarantine_", "junit_")
        )
    return shell.affects_a_test(argument)


def _source_flags(settings: Settings, start: Path) -> list[str]:
    """Return the flags that give a run in the folder `start` the same sources as this one."""
    flags = [
        f"--quarantine-expected-failures={_printable_source(source, start)}"
        for source in settings.expected_failures
    ]
    if settings.action is Action.XFAIL:
        flags.append("--quarantine-action=xfail")
    return flags + [f"--quarantine={_printable_source(each, start)}" for each in settings.sources]


def _printable_source(source: str, start: Path) -> str:
    from pytest_quarantine.sources.locations import Location

    location = Location.parse(source)
    where = mask_secrets("", location.where) if location.is_remote else location.shown(start)
    # A path such as `a=b.txt` would be read as a platform and a location.
    if "=" in where and not location.is_remote and not location.platform:
        where = f"./{where}"
    return str(location._replace(where=where))
