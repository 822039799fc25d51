"""What reading a source yields, and the limits on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pytest_quarantine.core import platforms, rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Action, Origin, Rule

if TYPE_CHECKING:
    from pytest_quarantine.core.policy.numbers import Policy

MAX_BYTES = 64 * 1024 * 1024
MAX_RULES = 500_000


class SourceError(InputError):
    """A source as a whole cannot be used. The message does not name the source."""


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise SourceError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")


def check_count(count: int) -> None:
    if count > MAX_RULES:
        raise SourceError(f"it has more than the limit of {MAX_RULES:,} rules")


@dataclass
class Listing:
    """The rules of one source, gathered entry by entry."""

    # The source as it is shown to people.
    name: str
    # For entries that name none.
    action: Action | None = Action.SKIP
    # The PLATFORM of `PLATFORM=LOCATION`.
    platform: str = ""
    base: str = ""
    rules: list[Rule] = field(default_factory=list)
    # One message for each entry that was dropped.
    problems: list[str] = field(default_factory=list)
    # What is worth saying, but no fault of the source.
    notes: list[str] = field(default_factory=list)
    # It is in one of our own formats, where a local mistake ends the run.
    native: bool = False
    # It was read as plain text, as anything is that has no other format's marks.
    plain: bool = False
    # Its `[policy]` table.
    policy: Policy | None = None

    def blank(self) -> Listing:
        return Listing(self.name, self.action, self.platform, self.base)

    def add(self, place: str, fields: Mapping[str, Any], source: str | None = None) -> None:
        """Add one entry, or drop it whole and say why."""
        if not any(key.strip().lower() == "action" for key in fields):
            fields = {**fields, "action": self.action}
        if fields.get("error") == "" and str(fields.get("action") or "skip").lower() == "skip":
            # As in "Error:" above a pasted traceback. `skip` has no use for it.
            fields = {**fields, "error": None}
        try:
            rule = rules.from_fields(fields, Origin(source or self.name, place, self.base))
        except InputError as error:
            self.drop(place, str(error), source)
            return
        if self.platform or (rule.action is None and self.action):
            limited = tuple(rule.platforms)
            if self.platform:
                limited = platforms.narrowed(limited, self.platform)
            rule = dataclasses.replace(rule, platforms=limited, action=rule.action or self.action)
        self.rules.append(rule)

    def drop(self, place: str, why: str, source: str | None = None) -> None:
        self.problems.append(f"{Origin(source or self.name, place)}: {why}")
