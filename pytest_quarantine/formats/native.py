"""Read this project's own list format, and write it as JSON.

The format has the same structure in TOML (`[[rule]]`) and in JSON (`"rules": [...]`). `reading`
parses the syntax and passes the document here. Every rule is checked at once. `toml_editing` writes
the TOML form.

A rule may have `tests`, a list, in place of `test`. That needs no new version of the format,
because release 3.0 refuses a rule with a key that it does not know.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError, SourceError, unknown_word_error
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.formats import base
from pytest_quarantine.formats.base import MAX_RULES, ParsedList, check_count

if TYPE_CHECKING:
    from pytest_quarantine.policy.settings import Policy

VERSION = 1


def check_toml_rule_count(text: str) -> None:
    """Refuse TOML text that has too many rules, before the slow work of parsing it."""
    if text.count("[[") > MAX_RULES:
        check_count(len(re.findall(r"^\s*\[\[", text, re.MULTILINE)))


def read(document: Mapping[str, Any], parsed: ParsedList) -> None:
    """Add the rules and the policy of a parsed TOML or JSON document to `parsed`."""
    parsed.is_native = True
    sections = [(key.strip().lower(), value) for key, value in document.items()]
    # The version is checked first, so that a newer file is not refused for an unknown key.
    for name, value in sections:
        if name == "version":
            _check_version(value)
    entries: list[Any] = []
    for name, value in sections:
        if name in ("rule", "rules"):
            if not isinstance(value, list):
                raise SourceError(f'"{name}" must be a list; in TOML, start each with [[rule]]')
            entries += value
        elif name == "policy":
            parsed.policy = _parse_policy(value)
        elif name != "version":
            raise SourceError(str(unknown_word_error("key", name, ["version", "rule", "policy"])))
    check_count(len(entries))
    # An export has one entry for each test, so the tests of a group have the same origin there.
    exported = Counter(map(_exported_origin, entries))
    for number, entry in enumerate(entries, 1):
        place = f"rule {number}"
        if not isinstance(entry, dict):
            base.drop_entry(parsed, place, 'a rule is a table of fields, with at least "test"')
        elif origin := _exported_origin(entry):
            # An exported rule keeps its first origin, because that is where a user must edit it.
            del entry["origin"]
            source, place = origin
            base.add_entry(
                parsed, place, entry, source, is_group=bool(place) and exported[origin] > 1
            )
        else:
            _add_table(parsed, place, entry)


def _add_table(parsed: ParsedList, place: str, table: dict[str, Any]) -> None:
    """Add the rule of a table that has `test`, or the rules of a table that has `tests`."""
    names = [key.strip().lower() for key in table]
    if "tests" not in names:
        if isinstance(table.get("test"), list):
            base.drop_entry(parsed, place, 'to list several tests, write "tests" for "test"')
        else:
            base.add_entry(parsed, place, table)
        return
    tests = table.pop(list(table)[names.index("tests")])
    if "test" in names or names.count("tests") > 1:
        base.drop_entry(parsed, place, 'its tests are given twice; keep one "test" or "tests"')
    elif not isinstance(tests, list):
        base.drop_entry(parsed, place, '"tests" must be a list; for one test, write "test"')
    elif not tests:
        base.drop_entry(parsed, place, '"tests" is empty; list a test, or remove the rule')
    else:
        base.add_group(parsed, place, tests, table)


def json_of(all_rules: list[Rule]) -> str:
    """Return the rules as a JSON list, with one rule and its origin on each line."""
    lines = []
    for rule in all_rules:
        origin = rules.origin(rule)
        entry = {**rules.to_fields(rule), "origin": [origin.source, origin.place]}
        lines.append(f"  {json.dumps(entry)}")
    body = ",\n".join(lines)
    return f'{{"version": {VERSION}, "rules": [\n{body}\n]}}\n'


def _parse_policy(table: object) -> Policy:
    # Most lists have no policy, so the import waits until one does.
    from pytest_quarantine.policy import settings

    try:
        return settings.parse_policy(table)
    except InputError as error:
        raise SourceError(str(error)) from None


def _exported_origin(entry: object) -> tuple[str, str] | None:
    """Return the source and the place of an exported rule, or None for any other entry."""
    value = entry.get("origin") if isinstance(entry, dict) else None
    is_pair = isinstance(value, list) and [type(item) for item in value] == [str, str]
    return (value[0], value[1]) if value and is_pair else None


def _check_version(version: object) -> None:
    if str(version).strip().removesuffix(".0") != str(VERSION):
        raise SourceError(
            f"its format version is {version!r}, and this release reads only {VERSION}; "
            "correct it, or upgrade pytest-quarantine"
        )
