"""Read and write PyTorch's JSON lists of disabled tests.

PyTorch publishes a table of tests, and keeps a local copy of that table without the issue numbers.
Its older lists are GitHub's response to an issue search. `reading` calls the readers here for all
three shapes, and the `export` command writes the published table.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from pytest_quarantine.core import rules, selectors
from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats import base
from pytest_quarantine.formats.base import ParsedList, check_count

# We export only these platforms. PyTorch ignores a platform that it does not know, and could then
# skip the test everywhere.
_TORCH_PLATFORMS = frozenset(
    {
        *("linux", "macos", "windows", "rocm", "xpu", "asan"),
        *("dynamo", "dynamo_wrapped", "inductor", "slow"),
    }
)
# Messages identify an entry by its test, or by its number if the test is at least this long.
_MAX_QUOTED_LENGTH = 200


def read_table(document: Mapping[str, Any], parsed: ParsedList) -> None:
    """Read `{test: [issue number, issue URL, platforms]}`, in which the number is optional."""
    check_count(len(document))
    if document and not any(map(_is_entry, document.values())):
        raise SourceError("it is JSON, but not a list of tests")
    for position, (test, value) in enumerate(document.items(), 1):
        place = f'entry "{test.strip()}"' if len(test) < _MAX_QUOTED_LENGTH else f"entry {position}"
        if not _is_entry(value):
            base.drop_entry(
                parsed, place, 'expected ["issue number", "issue URL", ["platform", ...]]'
            )
            continue
        # If the entry has no number, the first item is the URL again.
        number, url, written_platforms = value[0], value[-2], value[-1]
        issue = url or (f"#{number}" if number else "")
        platforms = []
        for name in written_platforms:
            # Ports of PyTorch write [""] for "everywhere", so blank names are dropped.
            if not isinstance(name, str) or name.strip():
                platforms.append(name)
        base.add_or_defer_entry(parsed, place, test, platforms, "", issue)


def read_search(items: object, parsed: ParsedList) -> None:
    """Read the items of GitHub's response to an issue search.

    The search also finds unrelated items. Only open issues whose title starts with DISABLED count.
    """
    # This import loads a Markdown parser, which a run that reads only a table should not pay for.
    from pytest_quarantine.formats import issue_body

    if not isinstance(items, list):
        raise SourceError('"items" must be a list of issues')
    check_count(len(items))
    for position, item in enumerate(items, 1):
        issue = {}
        if isinstance(item, dict):
            issue = {key.strip().lower(): value for key, value in item.items()}
        place = f"issue {issue['number']}" if "number" in issue else f"item {position}"
        title, body = issue.get("title"), issue.get("body") or ""
        if not isinstance(title, str) or not isinstance(body, str):
            base.drop_entry(parsed, place, "expected an issue with a title and a body")
        elif str(issue.get("state")).strip().lower() != "closed" and not issue.get("pull_request"):
            url = issue.get("html_url") or issue.get("url")
            issue_body.add_issue(parsed, place, title, body, url)


def text_of(all_rules: list[Rule], warn: Callable[[str], None]) -> tuple[str, int]:
    """Return the rules as PyTorch's published table, and the number of entries in the table.

    A rule that the table cannot express is left out, and `warn` is called with the reason.
    """
    from pytest_quarantine.core import issue_references

    table: dict[str, tuple[str, str, list[str]]] = {}
    for rule in all_rules:
        key = _table_key(rule)
        has_other_conditions = (
            rule.params
            or rule.versions
            or rule.expires
            or not _TORCH_PLATFORMS.issuperset(rule.platforms)
        )
        if key is None or rule.action != Action.SKIP or has_other_conditions:
            why = "that format has only plain skips of a class's tests, on torch's platforms"
            warn(f"{rules.origin(rule)}: {rule.test} is left out: {why}")
            continue
        if rules.selector(rule).path:
            warn(f'{rule.test} is written as "{key}", which other files may match')
        platforms = list(rule.platforms)
        if key in table:
            # Rules for the same test share one entry. An empty list of platforms means everywhere.
            number, url, earlier = table[key]
            platforms = earlier + platforms if earlier and platforms else []
        else:
            url = rule.issue or ""
            reference = issue_references.parse_reference(url).key
            number = reference if reference.isdigit() else ""
        table[key] = (number, url, list(dict.fromkeys(platforms)))
    return json.dumps(table, indent=2) + "\n", len(table)


def _is_entry(value: object) -> bool:
    return isinstance(value, list) and len(value) in (2, 3) and isinstance(value[-1], list)


def _table_key(rule: Rule) -> str | None:
    """Return the rule's selector as `test_c (module.TestB)`, or None if it has no such form."""
    selector = rules.selector(rule)
    if selector.params is not None or selector.regex or "*" in rule.test:
        return None
    if selector.name:
        test_class, _, method = selector.name.rpartition(".")
        if not test_class:
            return None
        names_its_module = "." in test_class and not selector.any_module
        return (
            f"{method} ({test_class})" if names_its_module else f"{method} (__main__.{test_class})"
        )
    path, names, _ = selectors.split_id(selector.path)
    if len(names) < 2:
        return None
    *classes, method = names
    module = path.removesuffix(".py").replace("/", ".")
    return f"{method} ({module}.{'.'.join(classes)})"
