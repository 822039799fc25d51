"""The list of all rules in a run, in which some rules may not be parsed yet.

Building a `Rule` is slow compared with reading a line, and a run usually collects few of the tests
that a long list names. The readers in `formats` therefore keep simple entries as `DeferredRule`
values, and `matching.RuleIndex` parses one when a test may match it. The functions here work on a
mix of both kinds without parsing anything. The last two deal with groups, which are rules that are
written in one place and differ only in their test.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from pytest_quarantine.core import rules
from pytest_quarantine.core.rules import Origin, Rule


class DeferredRule:
    """An entry of a list that is known to be valid, but has not been made into a `Rule` yet."""

    # A long list has tens of thousands of these, and a class with slots is the cheapest to build.
    __slots__ = ("fields", "key", "place", "source")

    def __init__(self, key: str, fields: dict[str, Any], source: str, place: str) -> None:
        # The index files the entry under this key, which comes from `selectors.lookup_key`.
        self.key = key
        # These are exactly the fields that `rules.to_fields` returns for the parsed rule.
        self.fields = fields
        # The source and the place become the rule's `Origin`.
        self.source = source
        self.place = place


RuleEntry = Rule | DeferredRule

_values_besides_test = operator.attrgetter(*(name for name in rules.FIELDS if name != "test"))


def as_rule(entry: RuleEntry) -> Rule:
    """Return the entry as a `Rule`, and parse it if it was deferred."""
    if isinstance(entry, Rule):
        return entry
    return Rule(**entry.fields, _origin=Origin(entry.source, entry.place))


def any_has_issue(entries: Sequence[RuleEntry]) -> bool:
    """Say whether any rule names an issue, which a pull request could claim to fix."""
    return any(
        entry.issue if isinstance(entry, Rule) else "issue" in entry.fields for entry in entries
    )


def digest(entries: Sequence[RuleEntry]) -> str:
    """Return a hash that is equal for two lists exactly if they hold the same set of rules.

    The order of the rules, repeated rules and the places where they were written make no
    difference. Run records store the hash, so it must not change between releases.
    """
    import hashlib

    lines = []
    for entry in entries:
        fields = entry.fields if isinstance(entry, DeferredRule) else rules.to_fields(entry)
        lines.append("\0".join([*fields, *map(str, fields.values())]))
    # Unlike a set, a dict keeps the list's order, which is often sorted and then quick to sort.
    content = "\0\n".join(sorted(dict.fromkeys(lines))).encode("utf-8", "surrogatepass")
    return hashlib.blake2b(content, digest_size=32).hexdigest()


def to_data(entries: Sequence[RuleEntry]) -> list[Any]:
    """Return the rules as data that JSON can hold, for an xdist worker or a child process."""
    return [
        [entry.key, entry.fields, entry.source, entry.place]
        if isinstance(entry, DeferredRule)
        else rules.to_data(entry)
        for entry in entries
    ]


def from_data(data: list[Any]) -> list[RuleEntry]:
    """Rebuild the list that `to_data` was given. Deferred rules stay deferred."""
    return [
        DeferredRule(*entry) if isinstance(entry, list) else rules.from_data(entry)
        for entry in data
    ]


def shared_fields(rule: Rule) -> object:
    """Return a key that is equal for two rules if they differ at most in their test."""
    return _values_besides_test(rule)


def as_written(all_rules: Iterable[Rule]) -> list[list[Rule]]:
    """Split a list into its entries, so that the rules of one table or issue are together."""
    entries: list[list[Rule]] = []
    for _, alike in itertools.groupby(all_rules, lambda r: (rules.origin(r), shared_fields(r))):
        group = list(alike)
        entries += [group] if rules.origin(group[0]).is_group else ([rule] for rule in group)
    return entries
