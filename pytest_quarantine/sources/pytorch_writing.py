"""Write rules as PyTorch's published list, as far as that can hold them."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from pytest_quarantine.core import claims, rules
from pytest_quarantine.core.matching import Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.words import Action

# torch takes a rule whose platforms it does not know to be for everywhere.
_TORCH_PLATFORMS = frozenset(
    {
        *("linux", "macos", "windows", "rocm", "xpu", "asan"),
        *("dynamo", "dynamo_wrapped", "inductor", "slow"),
    }
)


def text_of(listed: list[Rule], warn: Callable[[str], None]) -> tuple[str, int]:
    """Return the list, and how many entries it has."""
    table: dict[str, list[Any]] = {}
    for rule in listed:
        key, known = _torch_key(rule), [each for each in rule.platforms if each in _TORCH_PLATFORMS]
        is_narrower = (
            rule.params or rule.versions or rule.expires or len(known) < len(rule.platforms)
        )
        if key is None or rule.action != Action.SKIP or is_narrower:
            why = "that format has only plain skips of a class's tests, on torch's platforms"
            warn(f"{rules.origin(rule)}: {rule.test} is left out: {why}")
            continue
        if rules.selector(rule).path:
            warn(f'{rule.test} is written as "{key}", which other files may match')
        number = claims.parse(rule.issue or "").key
        entry = table.setdefault(key, [number if number.isdigit() else "", rule.issue or "", known])
        entry[2] = list(dict.fromkeys([*entry[2], *known])) if entry[2] and known else []
    return json.dumps(table, indent=2) + "\n", len(table)


def _torch_key(rule: Rule) -> str | None:
    selector = rules.selector(rule)
    if selector.params is not None or selector.regex or "*" in rule.test:
        return None
    if selector.name:
        owner, _, name = selector.name.rpartition(".")
        module = "" if "." in owner and not selector.any_module else "__main__."
        return f"{name} ({module}{owner})" if owner else None
    path, names, *_ = Target.from_id(selector.path)
    module = path.removesuffix(".py").replace("/", ".")
    return f"{names[-1]} ({module}.{'.'.join(names[:-1])})" if len(names) > 1 else None
