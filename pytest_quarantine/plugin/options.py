"""Declare the settings to pytest, and read their values from the ini file, variables and flags.

`core.settings` defines the settings. The plugin's entry point declares them when pytest builds its
parser, and `run_config` reads them when the session starts. For a setting with one value, a flag
overrides an environment variable, which overrides the ini file. For a list, all values are kept.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core import settings
from pytest_quarantine.core.errors import InputError, closest_match
from pytest_quarantine.core.settings import JOB_VARIABLE, TOKEN_VARIABLE, Setting, Settings
from pytest_quarantine.system.files import absolute

_VARIABLE_PREFIX = "PYTEST_QUARANTINE_"


def declare(parser: pytest.Parser) -> None:
    """Add each setting's ini key to pytest's parser, and also its flag if it has one.

    We do not give pytest the real defaults, so that we can tell later which values the user set.
    """
    group = parser.getgroup("quarantine", "skip, mute or rerun tests from a list")
    for setting in settings.TABLE:
        unset: list[str] | None = [] if setting.type.many else None
        parser.addini(setting.ini_key, setting.help, type=_ini_type(setting), default=unset)
        if setting.flag:
            group.addoption(
                setting.flag, dest=setting.ini_key, default=None, **_argparse_keywords(setting)
            )


def read(config: pytest.Config, defaults: Mapping[str, str] | None = None) -> Settings:
    """Return this run's settings with every path made absolute, or raise InputError.

    `defaults` holds the values, by name, that a CI job has for settings which the user has not set.
    """
    values: dict[str, Any] = {}
    variables = {name: os.environ[name] for name in os.environ if name.startswith(_VARIABLE_PREFIX)}
    for setting in settings.TABLE:
        found = list(_read_values(config, setting, variables.get(setting.variable, "")))
        if found:
            values[setting.name] = tuple(dict.fromkeys(found)) if setting.type.many else found[-1]
    return Settings(**_with_defaults(values, defaults or {}))


def mistakes(config: pytest.Config) -> Iterator[str]:
    """Yield a warning for each variable or flag that probably does not do what the user meant."""
    yield from _unknown_variable_warnings()
    yield from _separate_path_warnings(config)


def _with_defaults(values: dict[str, Any], defaults: Mapping[str, str]) -> dict[str, Any]:
    """Return the user's values, together with the defaults for the settings that have none."""
    parsed = {
        setting.name: setting.type.parse(setting.name, defaults[setting.name])
        for setting in settings.TABLE
        if setting.name in defaults
    }
    # A probe cannot be combined with these two, which are meant for the job's ordinary run.
    if "probe" in parsed:
        values = values | {"stress": 0, "changed_since": None}
    return parsed | values


def _argparse_keywords(setting: Setting) -> dict[str, Any]:
    """Return the keyword arguments that tell argparse how to read and describe a setting's flag."""
    # argparse takes a single percent sign for the start of a placeholder.
    help_text = setting.help.replace("%", "%%")
    if setting.type is settings.SWITCH:
        if setting.default:
            # The flag turns the setting off, as `--no-quarantine` does.
            help_text = f"Do not {help_text[0].lower()}{help_text[1:]}"
        return {"help": help_text, "action": "store_const", "const": not setting.default}
    action = "append" if setting.type.many else "store"
    return {"help": help_text, "action": action, "metavar": setting.usage.partition("=")[2]}


def _ini_type(setting: Setting) -> Any:
    """Return the `type` argument of `parser.addini` for a setting."""
    if setting.type.many:
        return "linelist"
    if setting.type is settings.SWITCH:
        return "bool"
    # In its native TOML table, pytest 9 accepts a number only for a key that has a numeric type.
    # pytest 8 has no such table, and not all of its releases have those types.
    if pytest.version_tuple[0] != 8:
        if setting.type is settings.COUNT:
            return "int"
        if setting.type is settings.SECONDS:
            return "float"
    return "string"


def _read_values(config: pytest.Config, setting: Setting, variable_value: str) -> Iterator[Any]:
    """Yield a setting's parsed values from the ini file, then the variable, then the flags.

    An error message starts with the place where the bad value was written.
    """
    try:
        from_ini = config.getini(setting.ini_key)
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise InputError(f"{_describe_ini_key(config, setting)}: {error}") from None
    from_variable: Any = variable_value.strip()
    from_flag = getattr(config.option, setting.ini_key, None)
    if from_ini in (None, []) and not from_variable and from_flag is None:
        return
    if setting.type.many:
        from_variable = from_variable.split("\n" if "\n" in from_variable else ",")
    start_folder = config.invocation_params.dir
    ini_folder = config.inipath.parent if config.inipath else config.rootpath
    for place, written, base_folder in (
        (_describe_ini_key(config, setting), from_ini, ini_folder),
        (setting.variable, from_variable, start_folder),
        (setting.flag, from_flag, start_folder),
    ):
        for value in written if isinstance(written, list | tuple) else [written]:
            # An empty ini key or variable counts as unset, but an empty flag is an error. It most
            # likely comes from `--quarantine=$LIST` in a script where LIST was not set.
            if value is None or (place != setting.flag and not str(value).strip()):
                continue
            try:
                yield from _parse_value(setting, value, base_folder)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None


def _describe_ini_key(config: pytest.Config, setting: Setting) -> str:
    return f"{setting.ini_key} in {config.inipath.name}" if config.inipath else setting.ini_key


def _parse_value(setting: Setting, value: Any, base_folder: Path) -> Iterator[Any]:
    """Parse one written value and yield the result, or several results if it is a list with commas.

    A relative path is taken to start at `base_folder`.
    """
    parse = setting.type.parse
    if setting.type is settings.SOURCES:
        from pytest_quarantine.sources.locations import Location

        location = Location.parse(parse(setting.name, value))
        if not location.where:
            raise InputError(f'"{value}" has a platform but no location')
        yield str(location.anchored(base_folder))
    elif setting.type is settings.PATH:
        yield absolute(parse(setting.name, value), base_folder)
    elif setting.type is settings.HISTORY:
        where = parse(setting.name, value)
        is_path = "://" not in where and not where.startswith(settings.GIT_PREFIX)
        yield absolute(where, base_folder) if is_path else where
    elif setting.type.many:
        # The pattern matches each comma that has some text after it.
        yield from (parse(setting.name, part) for part in re.split(r",(?=.*\S)", value))
    else:
        yield parse(setting.name, value)


def _unknown_variable_warnings() -> Iterator[str]:
    """Warn about each environment variable that has our prefix but belongs to no setting."""
    known = [TOKEN_VARIABLE.lower(), *(setting.variable.lower() for setting in settings.TABLE)]
    known.append(JOB_VARIABLE.lower())
    for name in os.environ:
        if name.startswith(_VARIABLE_PREFIX) and name.lower() not in known:
            guess = closest_match(name, known, cutoff=0.85)
            hint = f"; did you mean {guess.upper()}?" if guess else ""
            yield f"{name} is not a setting{hint}"


def _separate_path_warnings(config: pytest.Config) -> Iterator[str]:
    """Warn about each path that follows one of our flags after a space instead of an `=`.

    pytest chooses its rootdir before it knows our flags, and mistakes such a path for a test path.
    A different rootdir changes the ids of the tests, so that rules may no longer match them.
    """
    types_by_flag = {setting.flag: setting.type for setting in settings.TABLE if setting.flag}
    for flag, value in itertools.pairwise(map(str, config.invocation_params.args)):
        flag_type = types_by_flag.get(flag)
        if flag_type is settings.PATH or (flag_type is settings.SOURCES and _is_local_path(value)):
            yield (
                f"write {flag}={value}; after a space, "
                "pytest takes the path into its choice of rootdir, and test ids may change"
            )


def _is_local_path(source: str) -> bool:
    from pytest_quarantine.sources.locations import Location

    return "://" not in source and not Location.parse(source).is_tracker
