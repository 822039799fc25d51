"""Edit a list test by test, although one entry of the list may be for several tests.

In memory, each test has a `Rule` of its own. A group is a way to store rules that differ only in
their test: one `[[rule]]` table, or one issue. `RuleEditor` works out what an edit means for each
group. `toml_editing.TomlFile` and `trackers.issue_editor.IssueEditor` then store the groups.
"""

from __future__ import annotations

import abc
import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pytest_quarantine.core.rule_lists import shared_fields
from pytest_quarantine.core.rules import Rule


class StoredGroup(abc.ABC):
    """One entry of a list, which holds the rules for one or more tests."""

    # These are the entry's rules, as a reader of the list would get them.
    rules: list[Rule]

    @abc.abstractmethod
    def check(self, group: Sequence[Rule]) -> None:
        """Raise InputError if `rewrite` could not store these rules."""

    @abc.abstractmethod
    def rewrite(self, group: Sequence[Rule]) -> None:
        """Make the entry hold these rules, and leave the rest of its text as it is."""

    @abc.abstractmethod
    def remove(self) -> None:
        """Take the whole entry out of the list."""

    def room_for(self, more: Sequence[Rule]) -> int:
        """Return how many of these rules, counted from the first, fit into the entry."""
        return len(more)


class RuleEditor(abc.ABC):
    """A list of rules that can be edited.

    `rules` has one rule for each test. A new rule goes to its end, and a changed rule keeps its
    index, so only a deletion moves other rules. If a group cannot be stored, an edit raises
    InputError before it has touched that group.
    """

    def __init__(self, name: str, groups: Iterable[StoredGroup]) -> None:
        self.name = name
        self.rules: list[Rule] = []
        # `_groups[n]` is the group that holds `rules[n]`.
        self._groups: list[StoredGroup] = []
        for stored in groups:
            self._extend(stored, stored.rules)

    @abc.abstractmethod
    def _check_new(self, group: Sequence[Rule]) -> None:
        """Raise InputError if `_create` could not store these rules."""

    @abc.abstractmethod
    def _create(self, group: Sequence[Rule], moved_from: StoredGroup | None) -> list[StoredGroup]:
        """Store rules in a new entry, or in several if they are too many for one."""

    def group_of(self, index: int) -> list[int]:
        """Return the indexes of all the rules that are stored together with `rules[index]`."""
        return [other for other, stored in enumerate(self._groups) if stored is self._groups[index]]

    def append(self, rule: Rule) -> None:
        """Store a rule for one test as a new entry."""
        self.append_group([rule])

    def append_group(self, group: Sequence[Rule]) -> None:
        """Store rules that differ only in their test as one new entry."""
        if len(set(map(shared_fields, group))) != 1:
            raise ValueError("a group needs at least one rule, and rules that differ only in test")
        self._check_new(group)
        for stored in self._create(group, None):
            self._extend(stored, stored.rules)

    def add_to_group(self, index: int, tests: Sequence[str]) -> None:
        """Give more tests the fields of `rules[index]`, and store them together with that rule.

        The tests for which an issue has no room get a new issue.
        """
        stored = self._groups[index]
        more = [dataclasses.replace(self.rules[index], test=test) for test in tests]
        room = stored.room_for(more)
        joining, left_over = more[:room], more[room:]
        if left_over:
            self._check_new(left_over)
        if joining:
            stored.rewrite([*stored.rules, *joining])
            self._extend(stored, joining)
        if left_over:
            self.append_group(left_over)

    def change(self, index: int, rule: Rule) -> None:
        """Replace one rule. If it was stored with others, it gets an entry of its own."""
        self.change_all({index: rule})

    def change_all(self, changes: Mapping[int, Rule]) -> None:
        """Replace the rules at these indexes. Those of a group that still agree stay together."""
        for stored, members in self._groups_with(changes):
            new_rules = {index: changes.get(index, self.rules[index]) for index in members}
            parts: dict[object, list[int]] = defaultdict(list)
            for index, rule in new_rules.items():
                parts[shared_fields(rule)].append(index)
            # The entry keeps the tests whose fields have not changed, or else the first part.
            unchanged = shared_fields(stored.rules[0])
            staying = parts.pop(unchanged if unchanged in parts else next(iter(parts)))
            staying_rules = [new_rules[index] for index in staying]
            moving = [(part, [new_rules[index] for index in part]) for part in parts.values()]
            stored.check(staying_rules)
            for _, group in moving:
                self._check_new(group)
            # The new entries come first, so that no test loses its rule if a tracker fails.
            for part, group in moving:
                self._assign(part, self._create(group, stored))
            stored.rewrite(staying_rules)
            self._assign(staying, [stored])

    def delete(self, index: int) -> None:
        """Remove one rule, and keep the others that are stored with it."""
        self.delete_all([index])

    def delete_all(self, indexes: Iterable[int]) -> None:
        """Remove the rules at these indexes. An entry goes when its last test does."""
        wanted = set(indexes)
        deleted: set[int] = set()
        try:
            for stored, members in self._groups_with(wanted):
                if remaining := [self.rules[index] for index in members if index not in wanted]:
                    stored.rewrite(remaining)
                else:
                    stored.remove()
                deleted |= wanted.intersection(members)
        finally:
            for index in sorted(deleted, reverse=True):
                del self.rules[index], self._groups[index]

    def _groups_with(self, indexes: Iterable[int]) -> Iterator[tuple[StoredGroup, list[int]]]:
        """Return each group that holds one of these rules, with the indexes of all its rules."""
        members: dict[StoredGroup, list[int]] = {self._groups[n]: [] for n in sorted(indexes)}
        for index, stored in enumerate(self._groups):
            if stored in members:
                members[stored].append(index)
        return iter(members.items())

    def _extend(self, stored: StoredGroup, group: Sequence[Rule]) -> None:
        self.rules += group
        self._groups += [stored] * len(group)

    def _assign(self, indexes: Sequence[int], groups: Sequence[StoredGroup]) -> None:
        """Record that the rules at these indexes are now those of `groups`, in the same order."""
        held = ((stored, rule) for stored in groups for rule in stored.rules)
        for index, (stored, rule) in zip(indexes, held, strict=True):
            self._groups[index], self.rules[index] = stored, rule
