"""What reading a source yields, and the limits on it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.words import Action

if TYPE_CHECKING:
    from pytest_quarantine.core.policy.numbers import Policy
    from pytest_quarantine.core.rules import Rule
    from pytest_quarantine.core.shelves import Shelf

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


class Listing:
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

    def blank(self) -> Listing:
        return Listing(self.name, self.action, self.platform, self.base)
