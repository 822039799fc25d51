"""Define every setting once, with its type, default, flag and help text.

`plugin.options` turns each definition into an ini key, an environment variable and usually a flag,
and returns the values of a run as a `Settings`. To add a setting, add an attribute to `Settings`
and a row to the table in docs/settings.md. A test checks that the two agree.

Every start of pytest imports this module. Its classes are therefore plain classes, because a
dataclass of the size of `Settings` takes 3 ms to define.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pytest_quarantine.core import conditions
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.values import (
    Action,
    is_variable_name,
    parse_action,
    parse_bool,
    parse_count,
    parse_seconds,
)

# The access token is deliberately not a setting, so that it is never printed or recorded.
TOKEN_VARIABLE = "PYTEST_QUARANTINE_TOKEN"
# `ci start` sets this variable to the file that it has prepared for the job's pytest runs.
JOB_VARIABLE = "PYTEST_QUARANTINE_JOB"
# A changed test runs this many times if `changed_since` is set and `stress` is not.
DEFAULT_STRESS_RUNS = 20
# A history whose location starts with this is kept in a git remote.
GIT_PREFIX = "git:"


class SettingType:
    """The type of a setting, which says how its values are parsed.

    `parse` takes the setting's name and one value as the user wrote it. It returns the parsed value
    or raises InputError.
    """

    def __init__(self, name: str, parse: Callable[[str, Any], Any], many: bool = False) -> None:
        self.name = name
        self.parse = parse
        # If this is true, the setting is a list. Its ini key, variable and flags all add values.
        self.many = many


class Limit(NamedTuple):
    """A limit on a number of tests, which is a count or a percentage of the tests that ran."""

    amount: float
    is_percentage: bool = False

    def is_exceeded_by(self, count: int, total: int) -> bool:
        """Return whether `count` tests, out of `total` that ran, are more than the limit allows."""
        return count * 100 > self.amount * total if self.is_percentage else count > self.amount

    def __str__(self) -> str:
        return f"{self.amount:g}%" if self.is_percentage else str(self.amount)


def _parse_limit(name: str, value: object) -> Limit:
    text = str(value).strip()
    if re.fullmatch(r"[0-9]{1,9}", text):
        return Limit(int(text))
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)? *%", text) and float(text[:-1]) <= 100:
        return Limit(float(text[:-1]), is_percentage=True)
    raise InputError(
        f'{name} must be a whole number such as 20, or a percentage up to 100%, not "{value}"'
    )


def _parse_tag_binding(name: str, value: str) -> str:
    """Check a `TAG=VARIABLE` pair, and return the pair with the tag in its standard spelling."""
    tag, _, variable = value.partition("=")
    if not is_variable_name(variable.strip()):
        raise InputError(f'{name} takes TAG=VARIABLE, such as gpu=HAS_GPU, not "{value}"')
    return f"{conditions.parse_tag(tag)}={variable.strip()}"


def _parse_text(name: str, value: str) -> str:
    if not value.strip():
        raise InputError(f"{name} is empty")
    return value.strip()


SWITCH = SettingType("switch", parse_bool)
COUNT = SettingType("count", parse_count)
SECONDS = SettingType("seconds", parse_seconds)
PATH = SettingType("path", _parse_text)
HISTORY = SettingType("history", _parse_text)
SOURCES = SettingType("sources", _parse_text, many=True)
_TEXT = SettingType("text", _parse_text)
_LIMIT = SettingType("limit", _parse_limit)
_ACTION = SettingType("action", lambda _, value: parse_action(value))
_TAGS = SettingType("tags", lambda _, value: conditions.parse_tag(value), many=True)
_TAG_BINDINGS = SettingType("bindings", _parse_tag_binding, many=True)
_TEXT_LIST = SettingType("words", _parse_text, many=True)


class Setting:
    """The definition of one setting.

    `usage` is `--flag=METAVAR`, or is empty if the setting has no flag. For a switch it is just
    `--flag`, and that flag gives the setting the opposite of its default.

    If a switch is on by default, `--help` shows "Do not" before the help text of its flag. That
    help text must therefore start with a verb.
    """

    def __init__(self, setting_type: SettingType, default: Any, usage: str, help_text: str) -> None:
        self.type = setting_type
        self.default = default
        self.usage = usage
        self.flag = usage.partition("=")[0]
        self.help = help_text

    def __set_name__(self, owner: type, name: str) -> None:
        """Derive the ini key and the variable from the name of the attribute in `Settings`."""
        self.name = name
        self.ini_key = f"quarantine_{name}"
        self.variable = f"PYTEST_QUARANTINE_{name.upper()}"


# This alias returns Any, so that mypy lets each attribute below declare the type of its value.
_setting: Callable[[SettingType, Any, str, str], Any] = Setting


class Settings:
    """The values of all settings for one run. They cannot be changed.

    On the class, an attribute such as `Settings.reruns` is the setting's definition. On an
    instance, the attribute of that name is the setting's value.
    """

    sources: tuple[str, ...] = _setting(
        SOURCES,
        (),
        "--quarantine=SOURCE",
        "Read rules from this file, folder, URL or issue tracker. "
        "Put PLATFORM= before the source to apply its rules only on that platform.",
    )
    expected_failures: tuple[str, ...] = _setting(
        SOURCES,
        (),
        "--quarantine-expected-failures=SOURCE",
        "Read a list of tests that are expected to fail. Its rules have the action xfail.",
    )
    action: Action = _setting(
        _ACTION,
        Action.SKIP,
        "--quarantine-action=ACTION",
        "Use this action for rules that do not name one: skip (the default), mute, rerun or "
        "xfail. A muted test runs, but its failure does not fail the run.",
    )
    platforms: tuple[str, ...] = _setting(
        _TAGS,
        (),
        "--quarantine-platform=TAG",
        "Give this run an extra platform tag, such as gpu, so that rules for that platform apply.",
    )
    platform_env: tuple[str, ...] = _setting(
        _TAG_BINDINGS,
        (),
        "",
        "Give this run a platform tag if an environment variable is true. Write TAG=VARIABLE.",
    )
    enabled: bool = _setting(
        SWITCH,
        True,
        "--no-quarantine",
        "Apply rules and retries. This has no effect on platform tags, records and repro commands.",
    )
    strict: bool = _setting(
        SWITCH,
        False,
        "--quarantine-strict",
        "Stop with exit code 4 if a source cannot be read or has an invalid entry.",
    )
    cache_ttl: float = _setting(
        SECONDS,
        300,
        "",
        "Use a downloaded list for this many seconds before asking the server again.",
    )
    cache_dir: str | None = _setting(
        PATH, None, "", "Cache lists in this folder instead of in pytest's cache folder."
    )
    trusted_authors: tuple[str, ...] = _setting(
        _TEXT_LIST,
        (),
        "",
        "Accept issues from these accounts as rules, even if the accounts have no write access. "
        "The CI's own bot is trusted already.",
    )
    reenable: tuple[str, ...] = _setting(
        _TEXT_LIST,
        (),
        "--quarantine-reenable=ISSUE",
        "Ignore the rules of this issue, such as 412, and run its tests repeatedly to check that "
        "they are fixed.",
    )
    fix_runs: int = _setting(
        COUNT, 20, "", "Require a re-enabled test to pass this many times in a row."
    )
    reruns: int = _setting(
        COUNT, 0, "--quarantine-reruns=N", "Retry any failing test up to this many times."
    )
    fresh_reruns: int = _setting(
        COUNT,
        0,
        "--quarantine-fresh-reruns=N",
        "If a test still fails after its other retries, give it this many more, "
        "each alone in a new process.",
    )
    rerun_crashes: bool = _setting(
        SWITCH,
        True,
        "",
        "Give the retries of the reruns setting to a test that has crashed too. "
        "Such a retry runs in a new process, without what the earlier tests have left behind.",
    )
    rerun_delay: float = _setting(
        SECONDS, 0, "--quarantine-rerun-delay=S", "Wait this many seconds before each retry."
    )
    max_reruns: int = _setting(
        COUNT,
        1000,
        "--quarantine-max-reruns=N",
        "Allow at most this many retries in the whole run. The default is 1000.",
    )
    fail_on_flaky: bool = _setting(
        SWITCH,
        False,
        "--quarantine-fail-on-flaky",
        "Exit with code 1 if any test was flaky, which means that it needed a retry to pass.",
    )
    max_muted: Limit | None = _setting(
        _LIMIT,
        None,
        "--quarantine-max-muted=N",
        "Exit with code 1 if more than this many tests were muted. "
        "Write N% for a share of the tests that ran.",
    )
    baseline: str | None = _setting(
        _TEXT,
        None,
        "--quarantine-baseline=REF",
        "Run failed and muted tests again on the merge base with this git ref. A failure that is "
        "there too does not fail the run. Write auto for the target branch of a pull request.",
    )
    baseline_budget: float = _setting(
        SECONDS,
        300,
        "--quarantine-baseline-budget=S",
        "Spend at most this many seconds on the baseline check. The default is 300.",
    )
    baseline_setup: str | None = _setting(
        _TEXT,
        None,
        "--quarantine-baseline-setup=COMMAND",
        "Run this shell command in the checkout of the merge base, to build or install it.",
    )
    baseline_python: str | None = _setting(
        _TEXT,
        None,
        "--quarantine-baseline-python=PATH",
        "Run the tests of the merge base with this Python. A relative path starts in its checkout.",
    )
    survive_crashes: bool = _setting(
        SWITCH,
        False,
        "--quarantine-survive-crashes",
        "If a test crashes its process, count that as a failed attempt and continue the run.",
    )
    probe: int = _setting(
        COUNT,
        0,
        "--quarantine-probe=N",
        "Run only the quarantined tests, this many times each, and count their failures. "
        "These failures do not fail the run.",
    )
    stress: int = _setting(
        COUNT,
        0,
        "--quarantine-stress=N",
        "Run each test this many times, and fail the test if any of those runs fails.",
    )
    changed_since: str | None = _setting(
        _TEXT,
        None,
        "--quarantine-changed-since=REF",
        f"Run each test that was added or edited since this git ref {DEFAULT_STRESS_RUNS} times, "
        "and the other tests as usual. The stress setting changes that number.",
    )
    repro: bool = _setting(
        SWITCH,
        True,
        "--quarantine-no-repro",
        "Show a repro command for each failure. That is a shell command that runs the test again.",
    )
    repro_file: str | None = _setting(
        PATH, None, "--quarantine-repro-file=PATH", "Also write the repro commands to this file."
    )
    repro_env: tuple[str, ...] = _setting(
        _TEXT_LIST,
        (),
        "",
        "Copy these environment variables into repro commands. A name may contain wildcards.",
    )
    record: str | None = _setting(
        PATH,
        None,
        "--quarantine-record=DIR",
        "Write a record of this run's results to a new file in this folder.",
    )
    history: str | None = _setting(
        HISTORY,
        None,
        "",
        "Keep the history of runs in this place, such as git:origin. "
        "Only the pytest-quarantine command uses it.",
    )

    def __init__(self, **values: Any) -> None:
        """Take parsed values by name, and use the default for each setting that is left out."""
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
        """Return the names of the settings whose values differ from their defaults."""
        return {setting.name for setting in TABLE if getattr(self, setting.name) != setting.default}

    def changed(self, **values: Any) -> Settings:
        """Return a copy in which these settings have new values."""
        return Settings(**vars(self) | values)

    def to_data(self) -> dict[str, Any]:
        """Return the values as a dict, to be sent to another process as JSON."""
        return dict(vars(self))

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Settings:
        """Rebuild the settings from `to_data`'s output, whose tuples JSON has turned into lists."""
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in data.items()
        }
        if values["max_muted"]:
            values["max_muted"] = Limit(*values["max_muted"])
        return cls(**{**values, "action": Action(values["action"])})

    @property
    def probing(self) -> bool:
        """Return whether this run is a probe. A probe needs rules, so it must be `enabled`."""
        return self.enabled and self.probe > 0

    @property
    def stress_runs(self) -> int:
        """Return how many times a stressed test runs, or 0 if this run stresses no tests."""
        return self.stress or (DEFAULT_STRESS_RUNS if self.changed_since else 0)

    @property
    def outlives_crashes(self) -> bool:
        """Return whether the run must continue after a crash, as a probe always must."""
        return self.survive_crashes or self.probing


# These are the definitions of all settings, in the order in which `--help` and the docs list them.
TABLE = tuple(value for value in vars(Settings).values() if isinstance(value, Setting))
