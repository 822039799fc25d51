"""The flags and ini keys of pytest-rerunfailures, for projects that have moved from it."""

from __future__ import annotations

import dataclasses
import inspect
import os
import platform
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.settings import SECONDS, Settings
from pytest_quarantine.core.values import parse_count
from pytest_quarantine.plugin import exceptions
from pytest_quarantine.plugin.compat import pytest_internals

RERUNFAILURES = "pytest_rerunfailures"
RETRY = "pytest_retry.retry_plugin"
FLAKY = "flaky.flaky_pytest_plugin"

# By dest, which is also the ini key.
_FLAGS: dict[str, dict[str, Any]] = {
    "reruns": {},
    "reruns_delay": {},
    "only_rerun": {"action": "append"},
    "rerun_except": {"action": "append"},
    "fail_on_flaky": {"action": "store_true"},
}
_OFFERED = pytest.StashKey[tuple[set[str], set[str]]]()


def active_retry_plugins(config: pytest.Config) -> dict[str, object]:
    """Return the other retry plugins that are active, by module name."""
    named = ((getattr(p, "__name__", None), p) for p in config.pluginmanager.get_plugins())
    return {name: plugin for name, plugin in named if name in (RERUNFAILURES, RETRY, FLAKY)}


def _flag(dest: str) -> str:
    return "--" + dest.replace("_", "-")


def keep_values_from_paths(config: pytest.Config, args: list[str]) -> None:
    """Stop the 2 of `--reruns 2` from passing for a path while pytest looks for conftests."""
    flags = {_flag(dest) for dest, how in _FLAGS.items() if how.get("action") != "store_true"}
    paths = config.known_args_namespace.file_or_dir
    for flag, value in zip(args, args[1:], strict=False):  # noqa: RUF007
        if flag in flags and value in paths and flag not in pytest_internals.known_options(config):
            paths.remove(value)


def declare_free_flags(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Declare what nobody else has: a second declaration of a flag stops pytest."""
    flags: set[str] = set()
    keys = {
        dest
        for dest in _FLAGS
        if dest != "fail_on_flaky" and not pytest_internals.has_ini(config, dest)
    }
    for key in keys:
        kind: Any = "linelist" if _FLAGS[key] else "string"
        parser.addini(key, "As in pytest-rerunfailures.", type=kind)
    # Only on demand, since a conftest that is loaded later may have a --reruns of its own.
    starts = ("@", *map(_flag, _FLAGS))
    if any(str(word).startswith(starts) for word in args):
        taken = pytest_internals.known_options(config)
        flags = {dest for dest in _FLAGS if _flag(dest) not in taken}
        for dest in sorted(flags):
            parser.getgroup("rerunfailures").addoption(_flag(dest), dest=dest, **_FLAGS[dest])
    config.stash[_OFFERED] = (flags, keys)


def flag_value(config: pytest.Config, dest: str) -> Any:
    """Return the flag's value, or else the ini key's, if it is ours or pytest-rerunfailures'."""
    flags, keys = config.stash.get(_OFFERED, (set(), set()))
    theirs = RERUNFAILURES in active_retry_plugins(config)
    given = getattr(config.option, dest, None) if theirs or dest in flags else None
    if given is None and (theirs or dest in keys) and pytest_internals.has_ini(config, dest):
        return config.getini(dest) or None
    return given


def is_used(config: pytest.Config) -> bool:
    """Say whether another retry plugin is here, or one of these flags or keys has been given."""
    flags, keys = config.stash.get(_OFFERED, (set(), set()))
    try:
        return bool(flags or active_retry_plugins(config) or any(map(config.getini, keys)))
    except (TypeError, pytest.UsageError):
        return True


def other_protocols(config: pytest.Config) -> list[Any]:
    """Return the hooks that run a test in their own way, less those of the retry plugins."""
    retriers = active_retry_plugins(config).values()
    return [
        hook
        for hook in reversed(config.hook.pytest_runtest_protocol.get_hookimpls())
        if not (hook.wrapper or hook.hookwrapper or hook.plugin in retriers)
        and hook.plugin_name != "runner"
    ]


# FORMER MODULE: What a test asks of retries in other plugins' words: their flags, and `@pytest.mark.flaky`.


Filter = re.Pattern[str] | type[BaseException]


@dataclass(frozen=True)
class RetryRequest:
    reruns: int = 0
    delay: float = 0
    backoff: float = 1
    min_passes: int = 1
    only: tuple[Filter, ...] = ()
    never: tuple[Filter, ...] = ()
    condition: Callable[[BaseException | None], object] | None = None

    def accepts(self, text: str, error: BaseException | None) -> bool:
        """Say whether a failure may be retried. A crash has a text, but no exception."""
        if self.only and not _fits(self.only, text, error, with_context=True):
            return False
        if _fits(self.never, text, error, with_context=False):
            return False
        try:
            return self.condition is None or bool(self.condition(error))
        except Exception:  # As in pytest-rerunfailures: a broken condition grants no retry.
            return False


def _fits(
    filters: tuple[Filter, ...], text: str, error: BaseException | None, with_context: bool
) -> bool:
    """Match along the exception's chain, as pytest-rerunfailures does."""
    chain = list(exceptions.chain(error, with_context))
    texts = [text, *map(exceptions.text_of, chain[1:])]
    return any(
        any(isinstance(each, wanted) for each in chain)
        if isinstance(wanted, type)
        else any(map(wanted.search, texts))
        for wanted in filters
    )


def _filters(name: str, given: Any) -> tuple[Filter, ...]:
    several = given if isinstance(given, list | tuple | set) else [] if given is None else [given]
    try:
        return tuple(each if isinstance(each, type) else re.compile(each) for each in several)
    except (re.error, TypeError) as error:
        raise InputError(f"{name} takes regular expressions or exception types: {error}") from None


class RetryRequestReader:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self.peers = active_retry_plugins(config)
        try:
            given = {key: flag_value(config, key) for key in _GLOBAL}
        except (TypeError, pytest.UsageError) as error:
            raise InputError(str(error)) from None
        theirs = parse_count("reruns", given["reruns"] or 0)
        self.default = RetryRequest(
            max(settings.reruns, theirs),
            max(settings.rerun_delay, SECONDS.parse("reruns_delay", given["reruns_delay"] or 0)),
            only=_filters("only_rerun", given["only_rerun"]),
            never=_filters("rerun_except", given["rerun_except"]),
        )
        # While pytest-rerunfailures is here, its flag alone does not make a test ours.
        self.own_reruns = settings.reruns if RERUNFAILURES in self.peers else self.default.reruns

    def of(self, item: pytest.Item) -> RetryRequest:
        wish = self._written(item)
        if RERUNFAILURES not in self.peers:
            return wish
        option = self._config.option
        if (forced := getattr(option, "force_reruns", None)) is not None:
            wish = dataclasses.replace(wish, reruns=forced)
        excluded = getattr(option, "rerun_exclude_path", None) or ()
        if any(item.path.is_relative_to(self._config.rootpath / path) for path in excluded):
            wish = dataclasses.replace(wish, reruns=0)
        return wish

    def _written(self, item: pytest.Item) -> RetryRequest:
        mark = item.get_closest_marker("flaky") if "flaky" in item.keywords else None
        if mark is None:
            fields = self._decorated(item) if FLAKY in self.peers else None
            return self._read(item, fields) if fields else self.default
        if mark.args and not isinstance(mark.args[0], int):
            return self.default  # A project's own label, with a reason.
        is_flaky = FLAKY in self.peers and RERUNFAILURES not in self.peers
        positions = _FLAKY_ARGUMENTS if is_flaky else _RERUNFAILURES_ARGUMENTS
        try:
            return self._read(
                item, {**dict(zip(positions, mark.args, strict=False)), **mark.kwargs}
            )
        except InputError as error:
            raise pytest.UsageError(f"{item.nodeid}, the flaky marker: {error}") from None

    def _decorated(self, item: pytest.Item) -> dict[str, Any] | None:
        """Return the arguments of the package flaky's own decorator, or of --force-flaky."""
        for holder in (getattr(item, "function", None), getattr(item, "cls", None)):
            if hasattr(holder, "_flaky_max_runs"):
                return {name: getattr(holder, f"_flaky_{name}", None) for name in _FLAKY_ARGUMENTS}
        option = self._config.option
        return {n: getattr(option, n) for n in _FLAKY_ARGUMENTS[:2]} if option.force_flaky else None

    def _read(self, item: pytest.Item, written: Mapping[str, Any]) -> RetryRequest:
        given = {name: value for name, value in written.items() if value is not None}
        passes = max(parse_count("min_passes", given.get("min_passes", 1)), 1)
        if "max_runs" in given:
            reruns = max(parse_count("max_runs", given["max_runs"]), passes) - 1
        else:
            reruns = parse_count("reruns", given.get("reruns", given.get("retries", passes)))
        base = self.default
        only, never = (
            given.get("only_rerun", given.get("only_on", self._retry_filter("filtered"))),
            given.get("rerun_except", given.get("exclude", self._retry_filter("excluded"))),
        )
        return dataclasses.replace(
            base,
            reruns=reruns,
            delay=SECONDS.parse("delay", given.get("reruns_delay", given.get("delay", base.delay))),
            backoff=SECONDS.parse("backoff", given.get("reruns_delay_backoff_factor", 1)),
            min_passes=passes,
            only=base.only if only is None else _filters("only_rerun", only),
            never=base.never if never is None else _filters("rerun_except", never),
            condition=_condition(item, given),
        )

    def _retry_filter(self, kind: str) -> Any:
        """Return the exceptions that a conftest has named to pytest-retry."""
        hook = getattr(self._config.hook, f"pytest_set_{kind}_exceptions", None)
        return hook() if hook and RETRY in self.peers else None


_GLOBAL = ("reruns", "reruns_delay", "only_rerun", "rerun_except")
_RERUNFAILURES_ARGUMENTS = ("reruns", "reruns_delay", "reruns_delay_backoff_factor")
_FLAKY_ARGUMENTS = ("max_runs", "min_passes", "rerun_filter")


def _condition(
    item: pytest.Item, given: Mapping[str, Any]
) -> Callable[[BaseException | None], object] | None:
    if keep := given.get("rerun_filter"):
        return lambda error: keep(
            (type(error), error, getattr(error, "__traceback__", None)), item.name, item, None
        )
    if "condition" not in given:
        return None
    condition = given["condition"]
    if isinstance(condition, str):
        # The project's own code, evaluated as pytest evaluates a skipif string.
        names = {"os": os, "sys": sys, "platform": platform, "config": item.config}
        names |= getattr(getattr(item, "obj", None), "__globals__", {})
        return lambda error: eval(condition, {**names, "error": error})
    if callable(condition):
        return lambda error: condition(*[error][: len(inspect.signature(condition).parameters)])
    return lambda _: condition
