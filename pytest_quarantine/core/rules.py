"""A rule: these tests, under these conditions, get this action."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from pytest_quarantine.core import conditions, selectors
from pytest_quarantine.core.errors import InputError, unknown_word_error
from pytest_quarantine.core.values import Action, parse_action, parse_bool, parse_count

DEFAULT_RERUNS = 2
_SEVERAL = (list, tuple, set, frozenset)


class Origin(NamedTuple):
    """Where a rule was written."""

    source: str = ""
    # `rule 3` or `line 12`; empty if the source holds nothing but this rule.
    place: str = ""
    # The rootdir, seen from the folder that the rule's paths are relative to: `` or `sub/`.
    base: str = ""

    def __str__(self) -> str:
        return f"{self.source}, {self.place}" if self.place else self.source

    def as_target(self) -> str:
        """Return the words that follow "remove"."""
        return f"{self.place} from {self.source}" if self.place else self.source


@dataclass(frozen=True, slots=True)
class Rule:
    """These tests, under these conditions, get this action.

    The fields are those of a `[[rule]]` in quarantine.toml. A bad value raises ValueError.
    """

    test: str
    action: str | None = None
    _: KW_ONLY
    params: str | None = None
    platforms: Sequence[str] = ()
    versions: Sequence[str] = ()
    error: str | None = None
    reruns: int | None = None
    reason: str | None = None
    issue: str | None = None
    owner: str | None = None
    managed: bool = False
    expires: datetime.date | None = None
    _origin: Origin = field(default=Origin(), compare=False, repr=False)
    _selector: selectors.Selector = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.test, str):
            raise InputError(f"test must be text, not {self.test!r}")
        object.__setattr__(self, "test", self.test.strip())
        object.__setattr__(self, "_selector", selectors.parse_selector(self.test))
        for name, value in _given(self):
            is_left_out = value is None or value == ()
            converted = _DEFAULTS[name] if is_left_out else _CONVERTERS[name](name, value)
            if converted is not value:
                object.__setattr__(self, name, converted)


def origin(rule: Rule) -> Origin:
    return rule._origin


def selector(rule: Rule) -> selectors.Selector:
    return rule._selector


def scope(rule: Rule) -> tuple[object, ...]:
    """Return what is equal for two rules about the same tests under the same conditions."""
    named = selector(rule)._replace(any_module=False)
    return (named, rule.params, frozenset(rule.platforms), frozenset(rule.versions), rule.error)


def with_default(rule: Rule, action: str | None) -> Rule:
    return dataclasses.replace(rule, action=action) if action and not rule.action else rule


def has_expired(rule: Rule, today: datetime.date) -> bool:
    return rule.expires is not None and rule.expires < today


def _text(name: str, value: object) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{name} must be text, not {value!r}")
    return str(value).strip() or None


def _condition(name: str, value: object) -> str:
    # Most likely a variable that was not set. Read as "any", it would widen the rule.
    if (text := _text(name, value)) is None:
        raise _blank(name)
    return text


def _blank(name: str) -> InputError:
    return InputError(f"{name} is blank; give its value on the same line, or leave it out")


def _texts(name: str, value: object) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, _SEVERAL) or not all(isinstance(each, str) for each in values):
        raise InputError(f"{name} must be a list of texts, not {value!r}")
    return tuple(values)


def _parts(name: str, texts: tuple[str, ...], separator: str) -> list[str]:
    parts = [part.strip() for each in texts for part in re.split(separator, each)]
    if parts and not any(parts):
        raise _blank(name)
    return [part for part in parts if part]


# A long list repeats a few values of these two.
@functools.lru_cache
def _platforms(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(conditions.parse_platform, _parts("platforms", texts, ","))))


@functools.lru_cache
def _versions(texts: tuple[str, ...]) -> tuple[str, ...]:
    # A comma before a letter starts another package; one before an operator goes on with a range.
    return tuple(map(conditions.parse_requirement, _parts("versions", texts, r",\s*(?=[A-Za-z])")))


def _date(name: str, value: object) -> datetime.date:
    if isinstance(value, datetime.datetime):
        return (value.astimezone(datetime.timezone.utc) if value.tzinfo else value).date()
    if isinstance(value, datetime.date):
        return value
    try:
        return datetime.date.fromisoformat(str(value).strip())
    except ValueError:
        raise InputError(f'{name} must be a date such as 2027-02-01, not "{value}"') from None


_CONVERTERS: dict[str, Callable[[str, Any], object]] = {
    "action": lambda _, value: parse_action(value),
    "params": _condition,
    "platforms": lambda name, value: _platforms(_texts(name, value)),
    "versions": lambda name, value: _versions(_texts(name, value)),
    "error": _condition,
    "reruns": parse_count,
    "reason": _text,
    "issue": _text,
    "owner": _text,
    "managed": parse_bool,
    "expires": _date,
}
_DEFAULTS: dict[str, object] = {
    **dict.fromkeys(_CONVERTERS),
    "platforms": (),
    "versions": (),
    "managed": False,
}
FIELDS = ("test", *_CONVERTERS)
_VALUES = operator.attrgetter(*_DEFAULTS)


def _given(rule: Rule) -> Iterator[tuple[str, Any]]:
    """Return the fields that are not at their defaults, with no loop: lists can be long."""
    values = _VALUES(rule)
    differs = map(operator.is_not, values, _DEFAULTS.values())
    return itertools.compress(zip(_DEFAULTS, values, strict=True), differs)


def from_fields(written: Mapping[str, Any], where: Origin) -> Rule:
    """Build a rule from its fields, whose names may be in any case."""
    fields: dict[str, Any] = {}
    for key, value in written.items():
        name = key if key in FIELDS else key.strip().lower()
        if name not in FIELDS:
            raise unknown_word_error("key", key, FIELDS)
        if name in fields:
            raise InputError(f'"{name}" is given twice')
        fields[name] = value
    if "test" not in fields:
        raise InputError('"test" is missing')
    return Rule(**fields, _origin=where)


def to_fields(rule: Rule) -> dict[str, Any]:
    """Return the fields that are set, as JSON can hold them."""
    fields: dict[str, Any] = {"test": rule.test}
    for name, value in _given(rule):
        if isinstance(value, (Action, datetime.date)):
            fields[name] = str(value)
        else:
            fields[name] = list(value) if isinstance(value, tuple) else value
    return fields


def to_shown(rule: Rule) -> dict[str, Any]:
    """Return the rule and where it was written, as records and `--json` give them."""
    return {**to_fields(rule), "source": str(origin(rule))}


def to_data(rule: Rule) -> dict[str, Any]:
    """Return the rule and its origin as plain data, for another process."""
    return {**to_fields(rule), "origin": list(origin(rule))}


def from_data(data: Mapping[str, Any]) -> Rule:
    fields = dict(data)
    return Rule(_origin=Origin(*fields.pop("origin")), **fields)
