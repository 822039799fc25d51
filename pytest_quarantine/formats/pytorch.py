"""PyTorch's lists of disabled tests, in their three JSON shapes."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from pytest_quarantine.core import claims, rules
from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.core.matching import Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats import base, issue_body
from pytest_quarantine.formats.base import ParsedList, check_count


def read_table(document: Mapping[str, Any], listing: ParsedList) -> None:
    """Read `{test: [number, url, platforms]}`, or the same without the number."""
    check_count(len(document))
    if document and not any(map(_is_entry, document.values())):
        raise SourceError("it is JSON, but not a list of tests")
    for number, (test, value) in enumerate(document.items(), 1):
        place = f'entry "{test.strip()}"' if len(test) < 200 else f"entry {number}"
        if not _is_entry(value):
            base.drop_entry(
                listing, place, 'expected ["issue number", "issue URL", ["platform", ...]]'
            )
            continue
        # Ports of PyTorch write [""] for "everywhere".
        platforms = [each for each in value[-1] if not isinstance(each, str) or each.strip()]
        issue = value[-2] or (f"#{value[0]}" if value[0] else None)
        base.add_entry(listing, place, {"test": test, "issue": issue, "platforms": platforms})


def _is_entry(value: object) -> bool:
    return isinstance(value, list) and len(value) in (2, 3) and isinstance(value[-1], list)


def read_search(items: object, listing: ParsedList) -> None:
    """Read GitHub's answer to an issue search, which also holds unrelated issues."""
    if not isinstance(items, list):
        raise SourceError('"items" must be a list of issues')
    check_count(len(items))
    for position, item in enumerate(items, 1):
        issue = {k.strip().lower(): v for k, v in item.items()} if isinstance(item, dict) else {}
        place = f"issue {issue['number']}" if "number" in issue else f"item {position}"
        title, body = issue.get("title"), issue.get("body") or ""
        if not isinstance(title, str) or not isinstance(body, str):
            base.drop_entry(listing, place, "expected an issue with a title and a body")
        elif str(issue.get("state")).strip().lower() != "closed" and not issue.get("pull_request"):
            url = issue.get("html_url") or issue.get("url")
            issue_body.add_issue(listing, place, title, body, url)


# FORMER MODULE: Write rules as PyTorch's published list, as far as that can hold them.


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
        number = claims.parse_reference(rule.issue or "").key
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
