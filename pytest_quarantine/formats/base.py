"""What reading a source yields, and the limits on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pytest_quarantine.core import conditions, rules
from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.core.rules import Origin
from pytest_quarantine.core.values import Action

if TYPE_CHECKING:
    from pytest_quarantine.core.rule_lists import Shelf
    from pytest_quarantine.core.rules import Rule
    from pytest_quarantine.policy.settings import Policy
MAX_RULES = 500_000


def check_count(count: int) -> None:
    if count > MAX_RULES:
        raise SourceError(f"it has more than the limit of {MAX_RULES:,} rules")


class ParsedList:
    """The rules of one source, gathered entry by entry."""

    def __init__(
        self, name: str, action: Action | None = Action.SKIP, platform: str = "", base: str = ""
    ) -> None:
        # The source as it is shown to people.
        self.name = name
        # For entries that name none.
        self.action = action
        # The PLATFORM of `PLATFORM=LOCATION`.
        self.platform = platform
        self.base = base
        self.rules: list[Rule] = []
        # In place of `rules`, for a long list in a run that has a cache.
        self.shelf: Shelf | None = None
        # One message for each entry that was dropped.
        self.problems: list[str] = []
        # What is worth saying, but no fault of the source.
        self.notes: list[str] = []
        # It is in one of our own formats, where a local mistake ends the run.
        self.native = False
        # It was read as plain text, as anything is that has no other format's marks.
        self.plain = False
        # Its `[policy]` table.
        self.policy: Policy | None = None

    @property
    def count(self) -> int:
        return self.shelf.count if self.shelf else len(self.rules)

    def blank(self) -> ParsedList:
        return ParsedList(self.name, self.action, self.platform, self.base)


# FORMER MODULE: Turn one entry of a list into a rule, or drop it whole and say why.


def add_entry(
    listing: ParsedList, place: str, fields: Mapping[str, Any], source: str | None = None
) -> None:
    if "action" not in map(str.lower, map(str.strip, fields)):
        fields = {**fields, "action": listing.action}
    if fields.get("error") == "" and str(fields.get("action") or "skip").lower() == "skip":
        # As in "Error:" above a pasted traceback. `skip` has no use for it.
        fields = {**fields, "error": None}
    try:
        rule = rules.from_fields(fields, Origin(source or listing.name, place, listing.base))
    except InputError as error:
        drop_entry(listing, place, str(error), source)
        return
    if listing.platform:
        limited = conditions.narrow_platforms(tuple(rule.platforms), listing.platform)
        rule = dataclasses.replace(rule, platforms=limited)
    listing.rules.append(rules.with_default(rule, listing.action))


def drop_entry(listing: ParsedList, place: str, why: str, source: str | None = None) -> None:
    listing.problems.append(f"{Origin(source or listing.name, place)}: {why}")
