"""Find the rules that select a test, at a cost that does not grow with the list."""

from __future__ import annotations

import datetime
import fnmatch
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pytest_quarantine.core import conditions, rules, selectors
from pytest_quarantine.core.rule_lists import Row, Shelf, last_word
from pytest_quarantine.core.rules import Origin, Rule

if TYPE_CHECKING:
    from pytest_quarantine.core.claims import ClaimedFixes


class Target(NamedTuple):
    """A test, class, file or folder, under one of its names."""

    # From the rootdir, with forward slashes. Empty for an alias that has no path.
    path: str
    names: tuple[str, ...] = ()
    params: str | None = None
    # Dotted names for what holds `names`, other than the path.
    modules: tuple[str, ...] = ()
    # An alias written with `__main__`: it answers to a selector that names any module.
    any_module: bool = False
    # The brackets are part of a method's own name, so the name without them is another test.
    indivisible: bool = False

    @classmethod
    def from_id(cls, test_id: str) -> Target:
        return cls(*selectors.split_id(test_id))

    @property
    def id(self) -> str:
        brackets = "" if self.params is None else f"[{self.params}]"
        return "::".join([self.path, *self.names]) + brackets

    def aliased(self, alias: str) -> Target:
        """Return this test under another name, which is written like a selector."""
        parsed = selectors.parse_selector(alias)
        if parsed.name:
            path, names = "", tuple(parsed.name.split("."))
        else:
            path, names, *_ = Target.from_id(parsed.path)
        params = self.params if parsed.params is None else parsed.params
        return Target(path, names, params, self.modules, parsed.any_module, self.indivisible)


class RuleIndex:
    """Rules, filed by what their selectors name. Conditions are not its business."""

    def __init__(self, initial: Iterable[Rule | Shelf] = ()) -> None:
        # By position. Those on a shelf come in when a target has the word that they are under.
        self._rules: dict[int, Rule] = {}
        self._count = 0
        self._shelves: list[tuple[int, Shelf]] = []
        self._looked_up: set[str] = set()
        self._bases: set[str] = set()
        # Keyed by base, path and literal params, so that a test with a thousand listed
        # parameter sets costs one look-up, not a thousand.
        self._by_path: dict[tuple[str, str, str | None], list[int]] = {}
        # Last part of the name -> (last two parts, literal params) -> rules.
        self._by_name: dict[str, dict[tuple[str, str | None], list[int]]] = {}
        self._wild: selectors.WildcardIndex[int] = selectors.WildcardIndex()
        self.extend(initial)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Rule]:
        while self._shelves:
            start, shelf = self._shelves.pop()
            self._take(start, shelf.rows())
        return (self._rules[number] for number in range(self._count))

    def extend(self, more: Iterable[Rule | Shelf]) -> None:
        for each in more:
            if isinstance(each, Shelf):
                self._shelves.append((self._count, each))
                self._looked_up.clear()
                self._take(self._count, each.loose)
                self._count += each.count
            else:
                self._file(self._count, each)
                self._count += 1

    def _take(self, start: int, rows: Iterable[Row]) -> None:
        for position, fields, where in rows:
            if start + position not in self._rules:
                self._file(start + position, Rule(**fields, _origin=Origin(*where)))

    def _take_for(self, target: Target) -> None:
        for text in (target.path, *target.names):
            if text not in self._looked_up:
                self._looked_up.add(text)
                for word in map(last_word, text.split("/")):
                    for start, shelf in self._shelves:
                        self._take(start, shelf.filed_under(word))

    def _file(self, number: int, rule: Rule) -> None:
        self._rules[number] = rule
        path, name, params, _, _ = rules.selector(rule)
        if path:
            self._bases.add(rules.origin(rule).base)
        if "*" in path or "*" in name:
            self._wild.add(name or path, number)
            return
        if path:
            self._by_path.setdefault((rules.origin(rule).base, path, params), []).append(number)
        if name:
            parts = name.rsplit(".", 2)[-2:]
            bucket = self._by_name.setdefault(parts[-1], {})
            bucket.setdefault((".".join(parts), params), []).append(number)

    def select(self, target: Target, aliases: Sequence[Target] = ()) -> list[Rule]:
        """Return the rules that cover `target` under any of its names, in the list's order."""
        named = self.named(target, aliases)
        return [rule for rule in named if params_fit(rule, target.params)] if named else named

    def named(self, target: Target, aliases: Sequence[Target] = ()) -> list[Rule]:
        """The same, whatever their `params`."""
        found: set[int] = set()
        for each in (target, *aliases):
            if self._shelves:
                self._take_for(each)
            if self._by_path and each.path:
                self._find_paths(each, found)
            if self._by_name:
                self._find_names(each, found)
            if self._wild:
                self._find_wild(each, found)
        return [self._rules[number] for number in sorted(found)] if found else []

    def _find_paths(self, target: Target, found: set[int]) -> None:
        table = self._by_path
        for base in self._bases:
            levels = _levels(target, base)
            for level in levels[:-1] if target.indivisible else levels:
                if numbers := table.get((base, level, None)):
                    found.update(numbers)
            if target.params is not None:
                found.update(table.get((base, levels[-1], target.params), ()))

    def _find_names(self, target: Target, found: set[int]) -> None:
        for depth, name in enumerate(target.names, 1):
            last = name.rpartition(".")[2]
            bucket = self._by_name.get(last)
            if bucket is None:
                continue
            own = "." + ".".join(target.names[:depth])
            if own.count(".") > 1:
                keys = {last, ".".join(own.rsplit(".", 2)[1:])}
            else:
                keys = {last, *(m.rpartition(".")[2] + own for m in _modules(target))}
            for params in _params_at(target, depth):
                for key in keys:
                    for number in bucket.get((key, params), ()):
                        if _name_fits(rules.selector(self._rules[number]).name, own, target):
                            found.add(number)

    def _find_wild(self, target: Target, found: set[int]) -> None:
        text = ":".join([*self._bases, *target.modules, target.path, *target.names])
        for number in self._wild.candidates(text):
            rule = self._rules[number]
            path, name, params, _, _ = rules.selector(rule)
            if path and _wild_fits(path, params, _path_forms(target, rule), target):
                found.add(number)
            if name and _wild_fits(name, params, _name_forms(target, name), target):
                found.add(number)


def shelve(listed: Sequence[Rule]) -> Shelf:
    rows = (
        (number, rules.to_fields(rule), rules.origin(rule)) for number, rule in enumerate(listed)
    )
    return Shelf.pack(list(zip(map(_word_of, listed), rows, strict=True)))


def _word_of(rule: Rule) -> str | None:
    path, name, *_ = rules.selector(rule)
    is_whole_path = path and "::" not in path and (not name or rules.origin(rule).base)
    if is_whole_path or "*" in path or "*" in name:
        return None
    return last_word(name or path)


def names_exactly(rule: Rule, path: str) -> bool:
    """Say whether a rule names this very file or folder, and not something around it."""
    return rules.selector(rule).path == _rebased(path, rules.origin(rule).base)


def spells_out(rule: Rule, test: str) -> bool:
    """Say whether a rule that covers a test has its own name, and not only what holds it."""
    selector, names = rules.selector(rule), selectors.split_id(test)[1]
    if not names:
        return selector.path == test
    own = (selector.name or selector.path).replace("::", ".").rpartition(".")[2]
    # PyTorch's `test_add` stands for `test_add_float32`.
    return "*" not in rule.test and names[-1].rpartition(".")[2].startswith(own)


def lies_within(rule: Rule, path: str) -> bool:
    """Say whether a rule's own path shows that its tests are in this file or folder."""
    level = _rebased(path, rules.origin(rule).base)
    own = rules.selector(rule).path
    return (
        own == level or own.startswith((f"{level}/", f"{level}::")) or (level == "." and bool(own))
    )


def _rebased(path: str, base: str) -> str:
    if path == ".":
        return base.removesuffix("/") or path
    while base and path.startswith("../"):
        base, path = base[: base.rfind("/", 0, -1) + 1], path[3:]
    return base + path


def _levels(target: Target, base: str) -> list[str]:
    """Return the ids of all that holds the target, from the top folder down to itself."""
    level = _rebased(target.path, base) if base else target.path
    levels = []
    slash = level.find("/")
    while slash >= 0:
        levels.append(level[:slash])
        slash = level.find("/", slash + 1)
    levels.append(level)
    for name in target.names:
        level = f"{level}::{name}"
        levels.append(level)
    return levels


def _modules(target: Target) -> tuple[str, ...]:
    if not target.path.endswith(".py"):
        return target.modules
    return (target.path[:-3].replace("/", "."), *target.modules)


def _params_at(target: Target, depth: int) -> tuple[str | None, ...]:
    """Return what a selector that ends at this depth may have in brackets."""
    if depth < len(target.names) or target.params is None:
        return (None,)
    return (target.params,) if target.indivisible else (None, target.params)


def _name_fits(name: str, own: str, target: Target) -> bool:
    dotted = "." + name
    return (
        own.endswith(dotted)
        or (target.any_module and dotted.endswith(own))
        or any(f".{module}{own}".endswith(dotted) for module in _modules(target))
    )


def _path_forms(target: Target, rule: Rule) -> Iterator[tuple[str, bool]]:
    if target.path:
        levels = _levels(target, rules.origin(rule).base)
        yield from ((level, level is levels[-1]) for level in levels)


def _name_forms(target: Target, pattern: str) -> Iterator[tuple[str, bool]]:
    """Yield the dotted names that a pattern may fit, and whether each is the test's own."""
    names = target.names
    parts = pattern.count(".") + 1
    for end in range(1, len(names) + 1):
        for start in range(end):
            yield ".".join(names[start:end]), end == len(names)
        # Only the pattern's own dots reach into the module: `test_a*` is not all of test_api.py.
        if parts > end:
            for module in _modules(target):
                qualified = [*module.split("."), *names[:end]][-parts:]
                yield ".".join(qualified), end == len(names)


def _wild_fits(
    pattern: str, params: str | None, forms: Iterable[tuple[str, bool]], target: Target
) -> bool:
    if params is not None:
        forms = (each for each in forms if each[1] and params == target.params)
    return any(selectors.wildcard_matches(pattern, form) for form, _ in forms)


def params_fit(rule: Rule, params: str | None) -> bool:
    regex = rules.selector(rule).regex
    if params is None:
        return regex is None and rule.params is None
    return (regex is None or regex.match(params) is not None) and (
        rule.params is None or fnmatch.fnmatchcase(params, rule.params)
    )


class RunConditions:
    """The facts about a run that decide whether a rule applies to it.

    A run asks `split` which rules apply, and `explain` asks `why_not` for the reason. Both rest
    on the same checks, so they cannot disagree.
    """

    def __init__(
        self,
        tags: frozenset[str],
        today: datetime.date,
        installed: conditions.VersionLookup,
        claims: ClaimedFixes | None = None,
    ) -> None:
        self.tags = tags
        self._today = today
        self._installed = installed
        self._claims = claims
        self._unmet_versions: dict[Sequence[str], str | None] = {}

    def split(self, selected: Iterable[Rule]) -> tuple[tuple[Rule, ...], tuple[Rule, ...]]:
        """Return the rules that apply, and those that would apply if they had not expired."""
        active: list[Rule] = []
        expired: list[Rule] = []
        for rule in selected:
            if not self._unmet_condition(rule):
                (expired if rules.has_expired(rule, self._today) else active).append(rule)
        return tuple(active), tuple(expired)

    def why_not(self, rule: Rule) -> str | None:
        """Return the reason that a rule does not apply to this run, or None if it applies."""
        if unmet := self._unmet_condition(rule):
            return unmet
        return f"it expired on {rule.expires}" if rules.has_expired(rule, self._today) else None

    def is_reenabled(self, rule: Rule) -> bool:
        """Say whether a rule is for this platform, and its issue is claimed to be fixed.

        The rule's versions and expiry date do not matter here, because the fix may be an upgrade.
        """
        is_claimed = self._claims is not None and self._claims.cover(rule.issue)
        return is_claimed and conditions.platforms_hold(tuple(rule.platforms), self.tags)

    def _unmet_condition(self, rule: Rule) -> str | None:
        if not conditions.platforms_hold(tuple(rule.platforms), self.tags):
            return f"it is for {' or '.join(rule.platforms)}"
        if self.is_reenabled(rule):
            return f"its issue {rule.issue} is re-enabled"
        if rule.versions not in self._unmet_versions:
            self._unmet_versions[rule.versions] = self._unmet_version(rule.versions)
        return self._unmet_versions[rule.versions]

    def _unmet_version(self, requirements: Sequence[str]) -> str | None:
        for requirement in requirements:
            if not conditions.versions_hold((requirement,), self._installed):
                name = conditions.package_of(requirement)
                version = self._installed(name)
                found = f"{name} {version} is installed" if version else f"{name} is not installed"
                return f"it needs {requirement}, and {found}"
        return None
