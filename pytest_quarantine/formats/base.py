"""Collect the rules and the problems of one list.

The caller makes a `ParsedList` with the source's name and defaults. A format's reader then passes
each entry to one of the functions here. A bad entry is dropped whole and leaves a message, because
a rule that lost one of its conditions would hide more failures than its author meant.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from pytest_quarantine.core import conditions, rules, selectors
from pytest_quarantine.core.errors import MAX_BYTES, InputError, SourceError
from pytest_quarantine.core.rule_lists import DeferredRule, RuleEntry, as_rule
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.values import Action

if TYPE_CHECKING:
    from pytest_quarantine.policy.settings import Policy

MAX_RULES = 500_000
# We give up on a downloaded list that takes longer than this to read.
MAX_READING_SECONDS = 10
# Most selectors have this form or a lookup key, and need no search for decoration.
_UNDECORATED = r"\w[\w./]*[\w/]"


class ParsedList:
    """The rules of one source, and the messages about its entries."""

    def __init__(
        self, name: str, action: Action | None = Action.SKIP, platform: str = "", base: str = ""
    ) -> None:
        # Messages call the source by this name.
        self.name = name
        # Entries that name no action get this one.
        self.action = action
        # If the source was written as `PLATFORM=LOCATION`, every rule is limited to that platform.
        self.platform = platform
        # This becomes the `Origin.base` of every rule.
        self.base = base
        # These are the valid entries, in the list's order. Some of them may not be parsed yet.
        self.entries: list[RuleEntry] = []
        # Each entry that was dropped leaves one message here.
        self.problems: list[str] = []
        # Notes are shown as warnings, but unlike problems they do not end a strict run.
        self.notes: list[str] = []
        # This is true for our own TOML and JSON. A bad entry in such a local file ends the run.
        self.is_native = False
        # This is true if the content looked like no other format and was read as plain text.
        self.is_plain_text = False
        # This is the list's `[policy]` table, if it has one.
        self.policy: Policy | None = None
        # This says whether a path in a selector exists. Such a path may look as odd as it likes.
        self.path_exists: Callable[[str], bool] | None = None
        # A download has limits on time and memory, because a server's answer must not end a run.
        self.is_download = False
        self._deadline = monotonic() + MAX_READING_SECONDS
        self._repeated_characters = 0
        self._shared_fields: dict[tuple[object, ...], dict[str, Any]] = {}

    @property
    def rules(self) -> list[Rule]:
        """Return every entry as a `Rule`. The first call is slow for a long list."""
        parsed = [as_rule(entry) for entry in self.entries]
        self.entries = list(parsed)
        return parsed

    def empty_copy(self) -> ParsedList:
        """Return a list with the same name and defaults, and no entries."""
        copy = ParsedList(self.name, self.action, self.platform, self.base)
        copy.path_exists, copy.is_download = self.path_exists, self.is_download
        return copy

    def check_time(self) -> None:
        """Raise SourceError if this is a download, and was created too long ago."""
        if self.is_download and monotonic() > self._deadline:
            raise SourceError(f"reading it takes more than the limit of {MAX_READING_SECONDS} s")

    def count_repeated_text(self, length: int) -> None:
        """Count text that is written once and belongs to many rules, such as a group's reason.

        Such text is copied for each rule when the list is hashed or sent to a worker.
        """
        self._repeated_characters += length
        if self.is_download and self._repeated_characters > MAX_BYTES:
            limit = f"the limit of {MAX_BYTES >> 20} MB"
            raise SourceError(f"with the text that its rules share, it is larger than {limit}")

    def shared_fields(self, platforms: tuple[object, ...]) -> dict[str, Any]:
        """Return the `action` and `platforms` fields of a rule that names only these platforms.

        The result is cached, because a long list repeats a few values. Invalid platforms raise
        InputError, or TypeError if one of them cannot be hashed.
        """
        fields = self._shared_fields.get(platforms)
        if fields is None:
            self.check_time()
            names = rules.parse_platforms(platforms)
            if self.platform:
                names = rules.parse_platforms(conditions.narrow_platforms(names, self.platform))
            fields = self._shared_fields[platforms] = {}
            if self.action:
                fields["action"] = str(self.action)
            if names:
                fields["platforms"] = list(names)
        return fields


def add_entry(
    parsed: ParsedList,
    place: str,
    fields: Mapping[str, Any],
    source: str | None = None,
    *,
    is_group: bool = False,
) -> None:
    """Make a rule from an entry's fields and add it, or drop the entry if it is invalid.

    `place` says where the entry is in its source, such as `line 12`. `source` replaces the list's
    name if the entry came from somewhere more specific, such as one file of a directory.
    `is_group` says that other tests are listed in the same place.
    """
    parsed.check_time()
    if "action" not in map(str.lower, map(str.strip, fields)):
        fields = {**fields, "action": parsed.action}
    if fields.get("error") == "" and str(fields.get("action") or "skip").lower() == "skip":
        # People write "Error:" above a pasted traceback. A blank error is normally refused, but a
        # skip rule ignores its error anyway.
        fields = {**fields, "error": None}
    try:
        rule = rules.from_fields(
            fields, Origin(source or parsed.name, place, parsed.base, is_group)
        )
    except InputError as error:
        drop_entry(parsed, place, str(error), source)
        return
    if parsed.platform:
        limited = conditions.narrow_platforms(tuple(rule.platforms), parsed.platform)
        rule = dataclasses.replace(rule, platforms=limited)
    parsed.entries.append(rules.with_default(rule, parsed.action))
    if not (re.fullmatch(_UNDECORATED, rule.test) or selectors.lookup_key(rule.test)):
        _warn_of_decoration(parsed, rule)


def add_group(
    parsed: ParsedList, place: str, tests: Sequence[object], fields: Mapping[str, Any]
) -> None:
    """Add a rule for each of the tests that share an entry's other fields.

    A bad test drops only its own rule. A bad field drops them all, and is reported once.
    """
    check_count(len(parsed.entries) + len(tests))
    parsed.count_repeated_text(len(tests) * sum(len(str(value)) for value in fields.values()))
    if len(tests) > 1:
        trial = parsed.empty_copy()
        add_entry(trial, place, {**fields, "test": "test_any"})
        if trial.problems:
            parsed.problems += trial.problems
            return
    for test in tests:
        add_entry(parsed, place, {**fields, "test": test}, is_group=len(tests) > 1)


def _warn_of_decoration(parsed: ParsedList, rule: Rule) -> None:
    """Leave a note if a valid selector seems to have other text around a test's id.

    The rule is kept and a strict run goes on, because a file or a test may really have that name.
    """
    # A run without a list does not need this module.
    from pytest_quarantine.core import decoration

    if rule.test.endswith(selectors.LITERAL_SUFFIX):
        return
    odd_path = decoration.odd_path(rules.selector(rule).path)
    if odd_path and parsed.path_exists and parsed.path_exists(odd_path):
        odd_path = None
    if odd_path or decoration.has_extra_ending(rule.test):
        parsed.notes.append(f"{rules.origin(rule)}: {decoration.advice(rule.test)}")


def add_or_defer_entry(
    parsed: ParsedList,
    place: str,
    test: str,
    platforms: Sequence[object],
    reason: str,
    issue: object,
) -> None:
    """Do what `add_entry` does, but put off the parsing if the entry is plainly valid.

    The readers of plain text and of PyTorch's tables call this, because those lists can have tens
    of thousands of entries. Any doubtful entry is parsed at once, so no problem goes unreported.
    An empty `reason` or `issue` means that the entry has none.
    """
    key = selectors.lookup_key(test)
    try:
        shared = parsed.shared_fields(tuple(platforms))
    except (InputError, TypeError):
        shared = None
    # The index looks up deferred rules by paths that start at the rootdir, so a list with a base
    # is parsed at once.
    if key is None or shared is None or not isinstance(issue, str) or parsed.base:
        written = {"test": test, "platforms": platforms, "reason": reason, "issue": issue}
        add_entry(parsed, place, written)
        return
    # The digest depends on the order of the fields, which must be that of `rules.FIELDS`.
    fields = {"test": test, **shared}
    if reason := reason.strip():
        fields["reason"] = reason
    if issue := issue.strip():
        fields["issue"] = issue
    parsed.entries.append(DeferredRule(key, fields, parsed.name, place))


def drop_entry(parsed: ParsedList, place: str, reason: str, source: str | None = None) -> None:
    """Record that an entry makes no rule, with its place and the reason."""
    parsed.check_time()
    parsed.problems.append(f"{Origin(source or parsed.name, place)}: {reason}")


def check_count(count: int) -> None:
    """Raise SourceError if a list with this many entries is over the limit."""
    if count > MAX_RULES:
        raise SourceError(f"it has more than the limit of {MAX_RULES:,} rules")
