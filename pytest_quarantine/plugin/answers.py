"""What conftests and other plugins answer to our hooks."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import pluggy
import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.sources.paths import relative

T = TypeVar("T")


def rules_from(hook: pluggy.HookImpl, config: pytest.Config, settings: Settings) -> list[Rule]:
    """Return the rules of one implementation of `pytest_quarantine_rules`."""
    name = hook.plugin_name
    if name.endswith(".py"):
        name = relative(Path(name), config.invocation_params.dir)
    manager = config.pluginmanager
    others = [plugin for plugin in manager.get_plugins() if plugin is not hook.plugin]
    try:
        answers = manager.subset_hook_caller("pytest_quarantine_rules", others)(config=config)
        found = list(flatten(answers, Rule))
    except InputError as error:
        raise InputError(f"{name}, pytest_quarantine_rules: {error}") from None
    where = Origin(name, "the rule in pytest_quarantine_rules")
    return [
        dataclasses.replace(r, action=r.action or settings.action, _origin=where) for r in found
    ]


def flatten(answers: Iterable[Any], kind: type[T]) -> Iterator[T]:
    """Join the answers to a hook, each of which is one value or several."""
    for answer in answers:
        is_one = isinstance(answer, str) or not isinstance(answer, Iterable)
        for value in [answer] if is_one else answer:
            if not isinstance(value, kind):
                raise InputError(f"it must return {kind.__name__} objects, not {value!r}")
            yield value
