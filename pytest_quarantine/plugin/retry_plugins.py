"""Understand the flags and markers of pytest-rerunfailures, pytest-retry and flaky.

A project that moves to this plugin can keep `--reruns` and `@pytest.mark.flaky`, so we declare
those flags where nobody else has. If one of those plugins is still installed, it keeps the tests
that have no rule, and we honour its settings for the tests that we take over. Either way, all that
a test asks of retries ends up in one `RetryRequest`.
"""

from __future__ import annotations

import os
import platform
import re
import sys
from collections.abc import Callable, Mapping
from inspect import signature
from re import compile as compile_regex
from typing import Any, NamedTuple

import pluggy
import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.settings import SECONDS, Settings
from pytest_quarantine.core.values import parse_count
from pytest_quarantine.plugin import exceptions
from pytest_quarantine.plugin.compat.options import has_ini

# These are the module names of the three plugins.
RERUNFAILURES = "pytest_rerunfailures"
RETRY = "pytest_retry.retry_plugin"
FLAKY = "flaky.flaky_pytest_plugin"

# This has the argparse action for each flag of pytest-rerunfailures that we accept, by its dest.
_FLAG_ACTIONS = {
    "reruns": "store",
    "reruns_delay": "store",
    "only_rerun": "append",
    "rerun_except": "append",
    "fail_on_flaky": "store_true",
}
_INI_KEYS = ("reruns", "reruns_delay", "only_rerun", "rerun_except")
# The `flaky` marker takes these arguments by position, depending on whose marker it is.
_RERUNFAILURES_ARGUMENTS = ("reruns", "reruns_delay", "reruns_delay_backoff_factor")
_FLAKY_ARGUMENTS = ("max_runs", "min_passes", "rerun_filter")
# This holds the flags and the ini keys that we have declared, by their dests.
_DECLARED = pytest.StashKey[tuple[set[str], set[str]]]()

ErrorFilter = re.Pattern[str] | type[BaseException]
Condition = Callable[[BaseException | None], object]


class RetryRequest(NamedTuple):
    """The retries that the settings, or a test's own marker, ask for."""

    reruns: int = 0
    delay: float = 0
    # The delay is multiplied by this after each retry.
    backoff: float = 1
    min_passes: int = 1
    # If `only` is not empty, a failure must match one of its filters in order to be retried.
    only: tuple[ErrorFilter, ...] = ()
    never: tuple[ErrorFilter, ...] = ()
    condition: Condition | None = None

    def accepts(self, text: str, error: BaseException | None) -> bool:
        """Say whether a failure may be retried. A crash has a text, but no exception."""
        if self.only and not _any_matches(self.only, text, error, with_context=True):
            return False
        if self.never and _any_matches(self.never, text, error, with_context=False):
            return False
        try:
            return self.condition is None or bool(self.condition(error))
        except Exception:
            # A condition that raises grants no retry, as in pytest-rerunfailures.
            return False


class RetryRequestReader:
    """Reads the `RetryRequest` of each test from its marker, its decorator and the settings."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self.other_plugins = active_retry_plugins(config)
        try:
            values = {key: flag_value(config, key) for key in _INI_KEYS}
        except (TypeError, pytest.UsageError) as error:
            raise InputError(str(error)) from None
        # This is the request of a test that has no marker.
        self.default = RetryRequest(
            max(settings.reruns, parse_count("reruns", values["reruns"] or 0)),
            max(settings.rerun_delay, SECONDS.parse("reruns_delay", values["reruns_delay"] or 0)),
            only=_parse_filters("only_rerun", values["only_rerun"]),
            never=_parse_filters("rerun_except", values["rerun_except"]),
        )
        # We give this many retries to every test. If pytest-rerunfailures is installed, it acts on
        # `--reruns` itself, so only our own setting makes us take a test over.
        is_theirs = RERUNFAILURES in self.other_plugins
        self.own_reruns = settings.reruns if is_theirs else self.default.reruns

    def request_of(self, item: pytest.Item) -> RetryRequest:
        request = self._read_marker(item)
        if RERUNFAILURES not in self.other_plugins:
            return request
        option = self._config.option
        if (forced := getattr(option, "force_reruns", None)) is not None:
            request = request._replace(reruns=forced)
        excluded = getattr(option, "rerun_exclude_path", None) or ()
        if any(item.path.is_relative_to(self._config.rootpath / path) for path in excluded):
            request = request._replace(reruns=0)
        return request

    def _read_marker(self, item: pytest.Item) -> RetryRequest:
        mark = item.get_closest_marker("flaky")
        if mark is None:
            arguments = self._decorator_arguments(item) if FLAKY in self.other_plugins else None
            return self._parse(item, arguments) if arguments else self.default
        if mark.args and not isinstance(mark.args[0], int):
            # A marker such as `flaky("slow network")` is a label of the project's own.
            return self.default
        is_flakys = FLAKY in self.other_plugins and RERUNFAILURES not in self.other_plugins
        positions = _FLAKY_ARGUMENTS if is_flakys else _RERUNFAILURES_ARGUMENTS
        arguments = {**dict(zip(positions, mark.args, strict=False)), **mark.kwargs}
        try:
            return self._parse(item, arguments)
        except InputError as error:
            raise pytest.UsageError(f"{item.nodeid}, the flaky marker: {error}") from None

    def _decorator_arguments(self, item: pytest.Item) -> dict[str, Any] | None:
        """Return the arguments of the package flaky's own decorator, or of its `--force-flaky`."""
        for holder in (getattr(item, "function", None), getattr(item, "cls", None)):
            if hasattr(holder, "_flaky_max_runs"):
                return {name: getattr(holder, f"_flaky_{name}", None) for name in _FLAKY_ARGUMENTS}
        option = self._config.option
        if not option.force_flaky:
            return None
        return {"max_runs": option.max_runs, "min_passes": option.min_passes}

    def _parse(self, item: pytest.Item, written: Mapping[str, Any]) -> RetryRequest:
        """Turn a marker's arguments, in the words of any of the three plugins, into a request."""
        arguments = {name: value for name, value in written.items() if value is not None}

        def first_of(*names: str, default: Any) -> Any:
            return next((arguments[name] for name in names if name in arguments), default)

        passes = max(parse_count("min_passes", arguments.get("min_passes", 1)), 1)
        if "max_runs" in arguments:
            reruns = max(parse_count("max_runs", arguments["max_runs"]), passes) - 1
        else:
            reruns = parse_count("reruns", first_of("reruns", "retries", default=passes))
        base = self.default
        only = first_of("only_rerun", "only_on", default=self._pytest_retry_filter("filtered"))
        never = first_of("rerun_except", "exclude", default=self._pytest_retry_filter("excluded"))
        return RetryRequest(
            reruns=reruns,
            delay=SECONDS.parse("delay", first_of("reruns_delay", "delay", default=base.delay)),
            backoff=SECONDS.parse("backoff", arguments.get("reruns_delay_backoff_factor", 1)),
            min_passes=passes,
            only=base.only if only is None else _parse_filters("only_rerun", only),
            never=base.never if never is None else _parse_filters("rerun_except", never),
            condition=_parse_condition(item, arguments),
        )

    def _pytest_retry_filter(self, kind: str) -> Any:
        """Return the exception types that a conftest has given to one of pytest-retry's hooks."""
        hook = getattr(self._config.hook, f"pytest_set_{kind}_exceptions", None)
        return hook() if hook and RETRY in self.other_plugins else None


def active_retry_plugins(config: pytest.Config) -> dict[str, object]:
    """Return the other retry plugins that are loaded, by module name."""
    named = ((getattr(p, "__name__", None), p) for p in config.pluginmanager.get_plugins())
    return {name: plugin for name, plugin in named if name in (RERUNFAILURES, RETRY, FLAKY)}


def other_protocols(config: pytest.Config) -> list[pluggy.HookImpl]:
    """Return the hooks of plugins that run a test in their own way, as pytest-forked does.

    The retry plugins are left out, because attempts would multiply if they ran inside ours.
    """
    retry_plugins = active_retry_plugins(config).values()
    return [
        hook
        for hook in reversed(config.hook.pytest_runtest_protocol.get_hookimpls())
        if not (hook.wrapper or hook.hookwrapper or hook.plugin in retry_plugins)
        and hook.plugin_name != "runner"
    ]


def keep_values_from_paths(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Keep pytest from taking the `2` of `--reruns 2` for a path while it looks for conftests.

    At that point we have not yet declared the flag, so pytest does not know that it takes a value.
    """
    flags = {_flag(dest) for dest, action in _FLAG_ACTIONS.items() if action != "store_true"}
    paths = config.known_args_namespace.file_or_dir
    for flag, value in zip(args, args[1:], strict=False):  # noqa: RUF007
        if flag in flags and value in paths and _is_free(flag, parser, args):
            paths.remove(value)


def declare_free_flags(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Declare those flags and ini keys of pytest-rerunfailures that no other plugin has.

    pytest stops if a flag is declared twice. A conftest that is loaded later may have a `--reruns`
    of its own, so the flags are declared only in a run that may use one of them.
    """
    keys = {key for key in _INI_KEYS if not has_ini(config, key)}
    for key in keys:
        kind: Any = "linelist" if _FLAG_ACTIONS[key] == "append" else "string"
        parser.addini(key, "This has the same meaning as in pytest-rerunfailures.", type=kind)
    dests: set[str] = set()
    if any(str(word).startswith(("@", *map(_flag, _FLAG_ACTIONS))) for word in args):
        dests = {dest for dest in _FLAG_ACTIONS if _is_free(_flag(dest), parser, args)}
    for dest in sorted(dests):
        group = parser.getgroup("rerunfailures")
        group.addoption(_flag(dest), dest=dest, action=_FLAG_ACTIONS[dest])
    config.stash[_DECLARED] = (dests, keys)


def flag_value(config: pytest.Config, dest: str) -> Any:
    """Return the value of one of pytest-rerunfailures' flags, or else that of its ini key.

    A flag or key of the same name that some other plugin has declared is ignored.
    """
    our_flags, our_keys = config.stash.get(_DECLARED, (set(), set()))
    is_theirs = RERUNFAILURES in active_retry_plugins(config)
    value = getattr(config.option, dest, None) if is_theirs or dest in our_flags else None
    if value is None and (is_theirs or dest in our_keys) and has_ini(config, dest):
        return config.getini(dest) or None
    return value


def _flag(dest: str) -> str:
    return "--" + dest.replace("_", "-")


def _is_free(flag: str, parser: pytest.Parser, args: list[str]) -> bool:
    """Say whether nobody has declared this flag, by asking the parser to parse it."""
    trial = f"{flag}=1"
    try:
        _, unknown = parser.parse_known_and_unknown_args([trial, *args])
    except pytest.UsageError:
        return False
    return trial in unknown


def _any_matches(
    filters: tuple[ErrorFilter, ...], text: str, error: BaseException | None, with_context: bool
) -> bool:
    """Say whether a filter matches the error or one of its causes, as pytest-rerunfailures does."""
    chain = list(exceptions.chain(error, with_context))
    texts = [text, *map(exceptions.text_of, chain[1:])]
    return any(
        any(isinstance(cause, wanted) for cause in chain)
        if isinstance(wanted, type)
        else any(map(wanted.search, texts))
        for wanted in filters
    )


def _parse_filters(name: str, written: Any) -> tuple[ErrorFilter, ...]:
    if written is None:
        return ()
    values = written if isinstance(written, list | tuple | set) else [written]
    try:
        return tuple(value if isinstance(value, type) else compile_regex(value) for value in values)
    except (re.error, TypeError) as error:
        raise InputError(f"{name} takes regular expressions or exception types: {error}") from None


def _parse_condition(item: pytest.Item, arguments: Mapping[str, Any]) -> Condition | None:
    """Return the marker's `condition` or `rerun_filter` as a function of the exception."""
    if rerun_filter := arguments.get("rerun_filter"):
        return lambda error: rerun_filter(
            (type(error), error, getattr(error, "__traceback__", None)), item.name, item, None
        )
    if "condition" not in arguments:
        return None
    condition = arguments["condition"]
    if isinstance(condition, str):
        # This is the project's own code, and is evaluated as pytest evaluates a `skipif` string.
        names = {"os": os, "sys": sys, "platform": platform, "config": item.config}
        names |= getattr(getattr(item, "obj", None), "__globals__", {})
        return lambda error: eval(condition, {**names, "error": error})
    if callable(condition):
        return lambda error: condition(error) if signature(condition).parameters else condition()
    return lambda _: condition
