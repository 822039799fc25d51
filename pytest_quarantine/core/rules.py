"""Define `Rule`, check its fields, and convert it to and from plain data.

Every list format, the marker and the hook end up as `Rule` objects, so all of them accept the same
values and give the same errors. `Rule` is public. What only this package needs from a rule, such as
its origin, is therefore reached through functions here and not through public attributes.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

# A rule is converted while tests run, and they often replace these two classes in their module.
from datetime import date, datetime, timezone
from re import split
from typing import Any, NamedTuple

from pytest_quarantine.core import conditions, selectors
from pytest_quarantine.core.errors import InputError, unknown_word_error
from pytest_quarantine.core.values import (
    Action,
    parse_action,
    parse_bool,
    parse_count,
    parse_seconds,
)

DEFAULT_RERUNS = 2
# This limits the characters in `platforms` and in `versions`, whose items are slow to parse.
_MAX_LIST_LENGTH = 100_000
# A mistake in a shared list must not make every run wait until CI gives up on it.
_MAX_DELAY_SECONDS = 600

# These are the optional fields of a rule, in the order in which they are written and hashed.
_DEFAULTS: dict[str, object] = {
    "action": None,
    "params": None,
    "platforms": (),
    "versions": (),
    "error": None,
    "reruns": None,
    "fresh_reruns": None,
    "rerun_delay": None,
    "reason": None,
    "issue": None,
    "owner": None,
    "managed": False,
    "expires": None,
}
FIELDS = ("test", *_DEFAULTS)

_optional_values = operator.attrgetter(*_DEFAULTS)


class Origin(NamedTuple):
    """Where a rule was written."""

    source: str = ""
    # The place is text such as `rule 3` or `line 12`. It is empty if the source has only this rule.
    place: str = ""
    # A quarantine.toml above the rootdir has paths that start at its own folder. The base then
    # leads from that folder to the rootdir, as `sub/` does. For any other source it is empty.
    base: str = ""
    # This is true if the place lists other tests too, so that it holds more than this one rule.
    is_group: bool = False

    def __str__(self) -> str:
        return f"{self.source}, {self.place}" if self.place else self.source

    def as_target(self) -> str:
        """Return text such as `line 12 from skips.txt`, to follow "remove" in a message."""
        if self.is_group:
            return f"this test from {self.place} of {self.source}"
        return f"{self.place} from {self.source}" if self.place else self.source


@dataclass(frozen=True, slots=True)
class Rule:
    """Names some tests, the action to take on them, and the conditions under which to take it.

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
    fresh_reruns: int | None = None
    rerun_delay: float | None = None
    reason: str | None = None
    issue: str | None = None
    owner: str | None = None
    managed: bool = False
    expires: date | None = None
    _origin: Origin = field(default=Origin(), compare=False, repr=False)
    _selector: selectors.Selector = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        """Check every field, and replace its value with the normal spelling."""
        if not isinstance(self.test, str):
            raise InputError(f"test must be text, not {self.test!r}")
        object.__setattr__(self, "test", self.test.strip())
        object.__setattr__(self, "_selector", selectors.parse_selector(self.test))
        for name, value in _non_default_fields(self):
            is_left_out = value is None or value == ()
            parsed = _DEFAULTS[name] if is_left_out else _FIELD_PARSERS[name](name, value)
            if parsed is not value:
                object.__setattr__(self, name, parsed)


def origin(rule: Rule) -> Origin:
    """Return where the rule was written."""
    return rule._origin


def selector(rule: Rule) -> selectors.Selector:
    """Return the parsed form of the rule's `test` field."""
    return rule._selector


def scope(rule: Rule) -> tuple[object, ...]:
    """Return a key that is equal for two rules with the same tests and the same conditions.

    The action, the expiry date and descriptive fields such as `reason` are not part of the key.
    The first item is the parsed selector.
    """
    tests = selector(rule)._replace(any_module=False)
    return (tests, rule.params, frozenset(rule.platforms), frozenset(rule.versions), rule.error)


def with_default(rule: Rule, action: str | None) -> Rule:
    """Return the rule with this action, unless it already has an action of its own."""
    return dataclasses.replace(rule, action=action) if action and not rule.action else rule


def has_expired(rule: Rule, today: date) -> bool:
    """Say whether the rule's last day is over. A rule still applies on the date in `expires`."""
    return rule.expires is not None and rule.expires < today


def parse_platforms(value: object) -> tuple[str, ...]:
    """Return a `platforms` field in its normal spelling. Raise InputError if it is invalid."""
    return _parse_platform_texts(_as_texts("platforms", value))


def from_fields(written: Mapping[str, Any], rule_origin: Origin) -> Rule:
    """Build a rule from the fields that a user wrote, whose names may be in any letter case."""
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
    return Rule(**fields, _origin=rule_origin)


def to_fields(rule: Rule) -> dict[str, Any]:
    """Return the fields that are set, as values that JSON can hold."""
    fields: dict[str, Any] = {"test": rule.test}
    for name, value in _non_default_fields(rule):
        if isinstance(value, (Action, date)):
            fields[name] = str(value)
        else:
            fields[name] = list(value) if isinstance(value, tuple) else value
    return fields


def to_shown(rule: Rule) -> dict[str, Any]:
    """Return the rule's fields and a readable `source`, for run records and `--json` output."""
    return {**to_fields(rule), "source": str(origin(rule))}


def to_data(rule: Rule) -> dict[str, Any]:
    """Return the rule and its origin as plain data, for another process."""
    return {**to_fields(rule), "origin": list(origin(rule))}


def from_data(data: Mapping[str, Any]) -> Rule:
    """Rebuild the rule that `to_data` was given."""
    fields = dict(data)
    return Rule(_origin=Origin(*fields.pop("origin")), **fields)


def _non_default_fields(rule: Rule) -> Iterator[tuple[str, Any]]:
    """Return the name and value of each optional field that is not at its default.

    This runs for every rule that is built, so it uses itertools in place of a slower Python loop.
    """
    values = _optional_values(rule)
    differs = map(operator.is_not, values, _DEFAULTS.values())
    return itertools.compress(zip(_DEFAULTS, values, strict=True), differs)


def _parse_text(name: str, value: object) -> str | None:
    """Return the stripped text, or None if it is blank. A number, as in `issue = 12`, is text."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{name} must be text, not {value!r}")
    return str(value).strip() or None


def _parse_condition(name: str, value: object) -> str:
    """Return the text of a field that narrows a rule, and refuse a blank one.

    A blank value most likely comes from a variable that was not set. If we ignored it, the rule
    would hide more failures than its author meant.
    """
    text = _parse_text(name, value)
    if text is None:
        raise _blank_error(name)
    return text


def _blank_error(name: str) -> InputError:
    return InputError(f"{name} is blank; give its value on the same line, or leave it out")


def _as_texts(name: str, value: object) -> tuple[str, ...]:
    """Return one string or a collection of strings as a tuple."""
    items = [value] if isinstance(value, str) else value
    if isinstance(items, (list, tuple, set, frozenset)) and all(
        isinstance(item, str) for item in items
    ):
        return tuple(items)
    raise InputError(f"{name} must be a list of texts, not {value!r}")


def _split_texts(name: str, texts: tuple[str, ...], separator: str) -> list[str]:
    """Split each text at a regex and drop the blank parts. Refuse texts with only blank parts."""
    if sum(map(len, texts)) > _MAX_LIST_LENGTH:
        raise InputError(f"{name} may have at most {_MAX_LIST_LENGTH:,} characters")
    parts = [part.strip() for text in texts for part in split(separator, text)]
    if parts and not any(parts):
        raise _blank_error(name)
    return [part for part in parts if part]


# A long list repeats a few values of `platforms` and `versions`, so both parsers are cached.
@functools.lru_cache
def _parse_platform_texts(texts: tuple[str, ...]) -> tuple[str, ...]:
    platforms = map(conditions.parse_platform, _split_texts("platforms", texts, ","))
    return tuple(dict.fromkeys(platforms))


@functools.lru_cache
def _parse_versions(texts: tuple[str, ...]) -> tuple[str, ...]:
    # Only a comma before a letter starts another package, so `numpy>=2,<3` stays in one piece.
    requirements = _split_texts("versions", texts, r",\s*(?=[A-Za-z])")
    return tuple(map(conditions.parse_requirement, requirements))


def _parse_delay(name: str, value: object) -> float:
    """Return a number of seconds. A whole number stays an int, so that it is written as one."""
    seconds = parse_seconds(name, value)
    if seconds > _MAX_DELAY_SECONDS:
        raise InputError(f'{name} may be at most {_MAX_DELAY_SECONDS} seconds, not "{value}"')
    return int(seconds) if seconds.is_integer() else seconds


def _parse_date(name: str, value: object) -> date:
    """Return a date, a datetime or ISO text as a date. A time with a zone gives its date in UTC."""
    if isinstance(value, datetime):
        return (value.astimezone(timezone.utc) if value.tzinfo else value).date()
    if isinstance(value, date):
        return value
    try:
        return date.fromisoformat(str(value).strip())
    except ValueError:
        raise InputError(f'{name} must be a date such as 2027-02-01, not "{value}"') from None


# Each parser takes the field's name, which is for its error message, and the value as written.
_FIELD_PARSERS: dict[str, Callable[[str, Any], object]] = {
    "action": lambda _, value: parse_action(value),
    "params": _parse_condition,
    "platforms": lambda _, value: parse_platforms(value),
    "versions": lambda name, value: _parse_versions(_as_texts(name, value)),
    "error": _parse_condition,
    "reruns": parse_count,
    "fresh_reruns": parse_count,
    "rerun_delay": _parse_delay,
    "reason": _parse_text,
    "issue": _parse_text,
    "owner": _parse_text,
    "managed": parse_bool,
    "expires": _parse_date,
}
