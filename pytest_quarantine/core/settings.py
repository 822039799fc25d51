"""The one table of settings. It yields the flags, ini keys, variables and their docs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from pytest_quarantine.core import conditions
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.values import (
    Action,
    is_variable_name,
    parse_action,
    parse_bool,
    parse_count,
)

# No setting, so that it is never printed or recorded.
TOKEN_VARIABLE = "PYTEST_QUARANTINE_TOKEN"
# For `changed_since` without `stress`.
DEFAULT_STRESS = 20


# Every start of pytest pays for this module, and a dataclass of this size takes 3 ms to define.
class SettingType:
    """How a setting's text is read. `parse` takes the setting's name and one value."""

    def __init__(self, name: str, parse: Callable[[str, Any], Any], many: bool = False) -> None:
        self.name = name
        self.parse = parse
        # Values from the ini file, the variable and the flags add up.
        self.many = many


def _seconds(name: str, value: object) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f'{name} must be a number of seconds, 0 or more, not "{value}"')
    return seconds


def _binding(name: str, value: str) -> str:
    tag, _, variable = value.partition("=")
    if not is_variable_name(variable.strip()):
        raise InputError(f'{name} takes TAG=VARIABLE, such as gpu=HAS_GPU, not "{value}"')
    return f"{conditions.parse_tag(tag)}={variable.strip()}"


def _text(name: str, value: str) -> str:
    if not value.strip():
        raise InputError(f"{name} is empty")
    return value.strip()


SWITCH = SettingType("switch", parse_bool)
COUNT = SettingType("count", parse_count)
SECONDS = SettingType("seconds", _seconds)
PATH = SettingType("path", _text)
SOURCES = SettingType("sources", _text, many=True)
_TEXT = SettingType("text", _text)
_ACTION = SettingType("action", lambda _, value: parse_action(value))
_TAGS = SettingType("tags", lambda _, value: conditions.parse_tag(value), many=True)
_BINDINGS = SettingType("bindings", _binding, many=True)
_WORDS = SettingType("words", _text, many=True)


class Setting:
    def __init__(self, kind: SettingType, default: Any, usage: str, text: str) -> None:
        self.type = kind
        self.default = default
        # `--flag=METAVAR`, or `--flag` for a switch, which then turns the default over.
        self.usage = usage
        self.flag = usage.partition("=")[0]
        self.help = text

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.ini_key = f"quarantine_{name}"
        self.variable = f"PYTEST_QUARANTINE_{name.upper()}"


_setting: Callable[[SettingType, Any, str, str], Any] = Setting


class Settings:
    """In the class, each name holds its row of the table; in an instance, its value."""

    sources: tuple[str, ...] = _setting(
        SOURCES, (), "--quarantine=SOURCE", "Where rules come from: [PLATFORM=]LOCATION."
    )
    expected_failures: tuple[str, ...] = _setting(
        SOURCES,
        (),
        "--quarantine-expected-failures=SOURCE",
        "Sources whose rules have the action xfail.",
    )
    action: Action = _setting(
        _ACTION, Action.SKIP, "--quarantine-action=ACTION", "The action of rules that name none."
    )
    platforms: tuple[str, ...] = _setting(
        _TAGS, (), "--quarantine-platform=TAG", "More tags for this run."
    )
    platform_env: tuple[str, ...] = _setting(
        _BINDINGS, (), "", "TAG=VARIABLE: the tag holds when the variable is true."
    )
    enabled: bool = _setting(
        SWITCH,
        True,
        "--no-quarantine",
        "Apply rules and retries. Tags, records and repro commands do not depend on this.",
    )
    strict: bool = _setting(
        SWITCH, False, "--quarantine-strict", "A faulty source or entry ends the run with exit 4."
    )
    cache_ttl: float = _setting(
        SECONDS, 300, "", "Seconds for which a fetched list is used without asking the server."
    )
    cache_dir: str | None = _setting(
        PATH, None, "", "Where fetched and long lists are kept, in place of pytest's cache folder."
    )
    trusted_authors: tuple[str, ...] = _setting(
        _WORDS, (), "", "Accounts whose issues count without write access, beside the CI's own bot."
    )
    reenable: tuple[str, ...] = _setting(
        _WORDS,
        (),
        "--quarantine-reenable=ISSUE",
        "Ignore that issue's rules, and prove its tests fixed.",
    )
    fix_runs: int = _setting(COUNT, 20, "", "A re-enabled test must pass this many times running.")
    reruns: int = _setting(COUNT, 0, "--quarantine-reruns=N", "Retries for any failing test.")
    fresh_reruns: int = _setting(
        COUNT, 0, "--quarantine-fresh-reruns=N", "Further retries, each alone in a new process."
    )
    rerun_delay: float = _setting(
        SECONDS, 0, "--quarantine-rerun-delay=S", "Seconds to wait before each retry."
    )
    max_reruns: int = _setting(
        COUNT, 1000, "--quarantine-max-reruns=N", "The most retries in one run, over all tests."
    )
    fail_on_flaky: bool = _setting(
        SWITCH, False, "--quarantine-fail-on-flaky", "Exit 1 if any test was flaky."
    )
    survive_crashes: bool = _setting(
        SWITCH,
        False,
        "--quarantine-survive-crashes",
        "A dying process costs one attempt, not the run.",
    )
    probe: int = _setting(
        COUNT,
        0,
        "--quarantine-probe=N",
        "Run only quarantined tests, N times each, and count. Their failures do not fail the run.",
    )
    stress: int = _setting(
        COUNT, 0, "--quarantine-stress=N", "Run each test N times. One failure fails it."
    )
    changed_since: str | None = _setting(
        _TEXT,
        None,
        "--quarantine-changed-since=REF",
        "Stress only the tests added or edited since that git ref. The rest run as usual.",
    )
    repro: bool = _setting(
        SWITCH, True, "--quarantine-no-repro", "Give a repro command for each failure."
    )
    repro_file: str | None = _setting(
        PATH, None, "--quarantine-repro-file=PATH", "Also write the repro commands to this file."
    )
    repro_env: tuple[str, ...] = _setting(
        _WORDS, (), "", "Variables (globs) to carry into repro commands."
    )
    record: str | None = _setting(
        PATH, None, "--quarantine-record=DIR", "Write this run's record to a new file there."
    )

    def __init__(self, **values: Any) -> None:
        vars(self).update({setting.name: setting.default for setting in TABLE}, **values)
        if not self.fix_runs:
            raise InputError("the setting fix_runs must be 1 or more")
        if self.probe and (self.stress or self.changed_since):
            other = "stress" if self.stress else "changed_since"
            raise InputError(f"the settings probe and {other} exclude each other; give only one")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{name} cannot be changed")

    @property
    def given(self) -> set[str]:
        """Return the names of those that differ from their defaults."""
        return {row.name for row in TABLE if getattr(self, row.name) != row.default}

    def changed(self, **values: Any) -> Settings:
        return Settings(**vars(self) | values)

    def to_data(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Settings:
        """Undo `to_data` and JSON."""
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in data.items()
        }
        return cls(**{**values, "action": Action(values["action"])})

    @property
    def probing(self) -> bool:
        return self.enabled and self.probe > 0

    @property
    def stress_runs(self) -> int:
        return self.stress or (DEFAULT_STRESS if self.changed_since else 0)

    @property
    def outlives_crashes(self) -> bool:
        return self.survive_crashes or self.probing


TABLE = tuple(row for row in vars(Settings).values() if isinstance(row, Setting))
