"""Turn one entry of a list into a rule, or drop it whole and say why."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from pytest_quarantine.core import platforms, rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Origin
from pytest_quarantine.sources.listing import Listing


def add(listing: Listing, place: str, fields: Mapping[str, Any], source: str | None = None) -> None:
    if "action" not in map(str.lower, map(str.strip, fields)):
        fields = {**fields, "action": listing.action}
    if fields.get("error") == "" and str(fields.get("action") or "skip").lower() == "skip":
        # As in "Error:" above a pasted traceback. `skip` has no use for it.
        fields = {**fields, "error": None}
    try:
        rule = rules.from_fields(fields, Origin(source or listing.name, place, listing.base))
    except InputError as error:
        drop(listing, place, str(error), source)
        return
    if listing.platform:
        limited = platforms.narrowed(tuple(rule.platforms), listing.platform)
        rule = dataclasses.replace(rule, platforms=limited)
    listing.rules.append(rules.with_default(rule, listing.action))


def drop(listing: Listing, place: str, why: str, source: str | None = None) -> None:
    listing.problems.append(f"{Origin(source or listing.name, place)}: {why}")
