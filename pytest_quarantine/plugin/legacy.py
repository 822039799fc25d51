"""The flags and ini keys of pytest-rerunfailures, for projects that have moved from it."""

from __future__ import annotations

from typing import Any

import pytest

from pytest_quarantine.plugin import compat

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


def peers(config: pytest.Config) -> dict[str, object]:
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
        if flag in flags and value in paths and flag not in compat.known_options(config):
            paths.remove(value)


def offer(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Declare what nobody else has: a second declaration of a flag stops pytest."""
    flags: set[str] = set()
    keys = {dest for dest in _FLAGS if dest != "fail_on_flaky" and not compat.has_ini(config, dest)}
    for key in keys:
        kind: Any = "linelist" if _FLAGS[key] else "string"
        parser.addini(key, "As in pytest-rerunfailures.", type=kind)
    # Only on demand, since a conftest that is loaded later may have a --reruns of its own.
    starts = ("@", *map(_flag, _FLAGS))
    if any(str(word).startswith(starts) for word in args):
        taken = compat.known_options(config)
        flags = {dest for dest in _FLAGS if _flag(dest) not in taken}
        for dest in sorted(flags):
            parser.getgroup("rerunfailures").addoption(_flag(dest), dest=dest, **_FLAGS[dest])
    config.stash[_OFFERED] = (flags, keys)


def value(config: pytest.Config, dest: str) -> Any:
    """Return the flag's value, or else the ini key's, if it is ours or pytest-rerunfailures'."""
    flags, keys = config.stash.get(_OFFERED, (set(), set()))
    theirs = RERUNFAILURES in peers(config)
    given = getattr(config.option, dest, None) if theirs or dest in flags else None
    if given is None and (theirs or dest in keys) and compat.has_ini(config, dest):
        return config.getini(dest) or None
    return given


def is_used(config: pytest.Config) -> bool:
    """Say whether another retry plugin is here, or one of these flags or keys has been given."""
    flags, keys = config.stash.get(_OFFERED, (set(), set()))
    try:
        return bool(flags or peers(config) or any(map(config.getini, keys)))
    except (TypeError, pytest.UsageError):
        return True


def other_protocols(config: pytest.Config) -> list[Any]:
    """Return the hooks that run a test in their own way, less those of the retry plugins."""
    retriers = peers(config).values()
    return [
        hook
        for hook in reversed(config.hook.pytest_runtest_protocol.get_hookimpls())
        if not (hook.wrapper or hook.hookwrapper or hook.plugin in retriers)
        and hook.plugin_name != "runner"
    ]
