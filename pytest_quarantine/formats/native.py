"""Our own format, as TOML (`[[rule]]`) or JSON (`"rules": [...]`)."""

from __future__ import annotations

import json
import re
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


def check_headers(text: str) -> None:
    """Refuse an overlong TOML list before the slow work of parsing it."""
    if text.count("[[") > MAX_RULES:
        check_count(len(re.findall(r"^\s*\[\[", text, re.MULTILINE)))


def read(document: Mapping[str, Any], listing: ParsedList) -> None:
    listing.native = True
    sections = [(key.strip().lower(), value) for key, value in document.items()]
    for name, value in sections:
        if name == "version":
            _check_version(value)
    written: list[Any] = []
    for name, value in sections:
        if name in ("rule", "rules"):
            if not isinstance(value, list):
                raise SourceError(f'"{name}" must be a list; in TOML, start each with [[rule]]')
            written += value
        elif name == "policy":
            listing.policy = _policy(value)
        elif name != "version":
            raise SourceError(str(unknown_word_error("key", name, ["version", "rule", "policy"])))
    check_count(len(written))
    for number, entry in enumerate(written, 1):
        if isinstance(entry, dict) and _is_origin(entry.get("origin")):
            # An export remembers where each rule is to be changed.
            source, place = entry.pop("origin")
            base.add_entry(listing, place, entry, source)
        elif isinstance(entry, dict):
            base.add_entry(listing, f"rule {number}", entry)
        else:
            base.drop_entry(
                listing, f"rule {number}", 'a rule is a table of fields, with at least "test"'
            )


def json_of(listed: list[Rule]) -> str:
    written = (rules.to_fields(rule) | {"origin": rules.origin(rule)[:2]} for rule in listed)
    lines = ",\n".join(f"  {json.dumps(entry)}" for entry in written)
    return f'{{"version": {VERSION}, "rules": [\n{lines}\n]}}\n'


def _policy(table: object) -> Policy:
    from pytest_quarantine.policy import settings

    try:
        return settings.parse_policy(table)
    except InputError as error:
        raise SourceError(str(error)) from None


def _is_origin(value: object) -> bool:
    return isinstance(value, list) and [type(each) for each in value] == [str, str]


def _check_version(version: object) -> None:
    if str(version).strip().removesuffix(".0") != str(VERSION):
        raise SourceError(
            f"its format version is {version!r}, and this release reads only {VERSION}; "
            "correct it, or upgrade pytest-quarantine"
        )
