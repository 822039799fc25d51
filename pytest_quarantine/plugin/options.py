"""Read the settings from flags, variables and the ini file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core import settings
from pytest_quarantine.core.errors import InputError, closest_match
from pytest_quarantine.core.settings import TOKEN_VARIABLE, Setting, Settings
from pytest_quarantine.system.files import absolute

_PREFIX = "PYTEST_QUARANTINE_"


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("quarantine", "skip, mute or rerun tests from a list")
    for setting in settings.TABLE:
        text = setting.help
        parser.addini(setting.ini_key, text, type=_ini_type(setting), default=_unset(setting))
        if not setting.flag:
            continue
        if setting.type is settings.SWITCH:
            text = f"Do not {text[0].lower()}{text[1:]}" if setting.default else text
            how: dict[str, Any] = {"action": "store_const", "const": not setting.default}
        else:
            action = "append" if setting.type.many else "store"
            how = {"action": action, "metavar": setting.usage.partition("=")[2]}
        group.addoption(setting.flag, dest=setting.ini_key, default=None, help=text, **how)


def _unset(setting: Setting) -> list[str] | None:
    return [] if setting.type.many else None


def _ini_type(setting: Setting) -> Any:
    if setting.type.many:
        return "linelist"
    if setting.type is settings.SWITCH:
        return "bool"
    # pytest 9's native TOML table takes a number only for a key declared as one.
    numbers = {"count": "int", "seconds": "float"} if pytest.version_tuple[0] != 8 else {}
    return numbers.get(setting.type.name, "string")


def read(config: pytest.Config) -> Settings:
    """Return the settings, with every path made absolute."""
    values: dict[str, Any] = {}
    variables = {name: os.environ[name] for name in os.environ if name.startswith(_PREFIX)}
    for setting in settings.TABLE:
        if given := list(_values(config, setting, variables.get(setting.variable, ""))):
            values[setting.name] = tuple(dict.fromkeys(given)) if setting.type.many else given[-1]
    return Settings(**values)


def _values(config: pytest.Config, setting: Setting, variable: str) -> Iterator[Any]:
    """Yield the values given for a setting, from the weakest to the strongest."""
    try:
        from_ini = config.getini(setting.ini_key)
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise InputError(f"{_in_ini(config, setting)}: {error}") from None
    from_variable: Any = variable.strip()
    from_flag = getattr(config.option, setting.ini_key, None)
    if from_ini in (None, []) and not from_variable and from_flag is None:
        return
    start, ini = config.invocation_params.dir, config.inipath
    if setting.type.many:
        from_variable = from_variable.split("\n" if "\n" in from_variable else ",")
    for place, written, folder in (
        (_in_ini(config, setting), from_ini, ini.parent if ini else config.rootpath),
        (setting.variable, from_variable, start),
        (setting.flag, from_flag, start),
    ):
        for value in written if isinstance(written, list | tuple) else [written]:
            # An empty flag is a shell variable that was not set, and should not pass in silence.
            if value is None or (place != setting.flag and not str(value).strip()):
                continue
            try:
                yield from _parse(setting, value, folder)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None


def _in_ini(config: pytest.Config, setting: Setting) -> str:
    return f"{setting.ini_key} in {config.inipath.name}" if config.inipath else setting.ini_key


def _parse(setting: Setting, value: Any, folder: Path) -> Iterator[Any]:
    kind = setting.type
    if kind is settings.SOURCES:
        from pytest_quarantine.sources.locations import Location

        location = Location.parse(kind.parse(setting.name, value))
        if not location.where:
            raise InputError(f'"{value}" has a platform but no location')
        yield str(location.anchored(folder))
    elif kind is settings.PATH:
        yield absolute(kind.parse(setting.name, value), folder)
    elif kind.many:
        yield from (kind.parse(setting.name, part) for part in re.split(r",(?=.*\S)", value))
    else:
        yield kind.parse(setting.name, value)


def mistakes(config: pytest.Config) -> Iterator[str]:
    """Yield a warning for each way of giving a setting that may not do what was meant."""
    table = settings.TABLE
    known = [TOKEN_VARIABLE.lower(), *(setting.variable.lower() for setting in table)]
    for name in os.environ:
        if name.startswith(_PREFIX) and name.lower() not in known:
            guess = closest_match(name, known, cutoff=0.85)
            hint = f"; did you mean {guess.upper()}?" if guess else ""
            yield f"{name} is not a setting{hint}"
    kinds = {setting.flag: setting.type for setting in table if setting.flag}
    words = [str(word) for word in config.invocation_params.args]
    for flag, value in zip(words, words[1:], strict=False):  # noqa: RUF007
        kind = kinds.get(flag)
        if kind is settings.PATH or (kind is settings.SOURCES and _is_path(value)):
            yield (
                f"write {flag}={value}; after a space, "
                "pytest takes the path into its choice of rootdir, and test ids may change"
            )


def _is_path(source: str) -> bool:
    from pytest_quarantine.sources.locations import Location

    return "://" not in source and not Location.parse(source).is_tracker
