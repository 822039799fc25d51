"""Find the rules that select a test, and decide which of them apply to a run.

The plugin and the commands describe a test as a `Target` and ask a `RuleIndex` for its rules. The
index uses dictionaries, so a lookup takes no longer in a long list than in a short one.
`RunConditions` then checks the platforms, versions and dates of the rules that were found.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from pytest_quarantine.core import conditions, rules, selectors
from pytest_quarantine.core.rule_lists import DeferredRule, RuleEntry, as_rule
from pytest_quarantine.core.rules import Rule

if TYPE_CHECKING:
    from pytest_quarantine.core.issue_references import ClaimedFixes


class Target(NamedTuple):
    """A test, class, file or folder whose rules are to be looked up.

    A test can have aliases, which are other names that a list may use for it. Each alias is a
    `Target` of its own.
    """

    # The path starts at the rootdir and has forward slashes. An alias may have no path.
    path: str
    # These are the names of the classes and of the function, outermost first.
    names: tuple[str, ...] = ()
    # This is the text in the test's brackets, or None if the test has no brackets.
    params: str | None = None
    # A selector may name these dotted modules in place of the module that the path implies.
    modules: tuple[str, ...] = ()
    # An alias that was written with `__main__` matches whichever module a selector names.
    any_module: bool = False
    # This is true if the brackets are part of a unittest method's own name. The name without the
    # brackets then belongs to another test, and its rules must not select this one.
    indivisible: bool = False
    # An alias sets this if its path is only the one that pytest prints, and not the file's real
    # path. A selector must then spell out one of the last so many ids: 1 allows only the test's
    # own, and 2 also that of its class or file. Wildcards and the folders above do not count.
    spelled_levels: int = 0

    @classmethod
    def from_id(cls, test_id: str) -> Target:
        return cls(*selectors.split_id(test_id))

    @property
    def id(self) -> str:
        brackets = "" if self.params is None else f"[{self.params}]"
        return "::".join([self.path, *self.names]) + brackets

    def aliased(self, alias: str) -> Target:
        """Return this test under another name, which is written like a selector.

        The alias keeps this test's parameters unless it has brackets of its own.
        """
        parsed = selectors.parse_selector(alias)
        if parsed.name:
            path, names = "", tuple(parsed.name.split("."))
        else:
            path, names, _ = selectors.split_id(parsed.path)
        params = self.params if parsed.params is None else parsed.params
        return Target(path, names, params, self.modules, parsed.any_module, self.indivisible)


class RuleIndex:
    """Holds rules and finds those whose selectors match a test.

    The index ignores conditions such as platforms. It parses a deferred rule when a target first
    has that rule's key, and it parses all of them when it is iterated over. A rule is the same
    object every time that it is returned.
    """

    def __init__(self, initial: Iterable[RuleEntry] = ()) -> None:
        # The tables below refer to each rule by its position in this list.
        self._entries: list[RuleEntry] = []
        self._parsed: dict[int, Rule] = {}
        self._deferred_by_key: dict[str, list[int]] = {}
        # These are the values of `Origin.base` among the rules that have a path.
        self._bases: set[str] = set()
        # The key is the base, the path and the text in brackets. With the brackets in the key, a
        # test costs one lookup even if the list names a thousand of its parameter sets.
        self._by_path: dict[tuple[str, str, str | None], list[int]] = {}
        # The outer key is the last part of a dotted name. The inner key is the name's last two
        # parts and the text in brackets.
        self._by_name: dict[str, dict[tuple[str, str | None], list[int]]] = {}
        self._by_wildcard: selectors.WildcardIndex[int] = selectors.WildcardIndex()
        self.extend(initial)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Rule]:
        for key in list(self._deferred_by_key):
            self._parse_deferred(key)
        return (self._parsed[position] for position in range(len(self._entries)))

    def extend(self, entries: Iterable[RuleEntry]) -> None:
        for position, entry in enumerate(entries, len(self._entries)):
            self._entries.append(entry)
            if isinstance(entry, DeferredRule):
                self._deferred_by_key.setdefault(entry.key, []).append(position)
            else:
                self._add_to_tables(position, entry)

    def select(self, target: Target, aliases: Sequence[Target] = ()) -> list[Rule]:
        """Return the rules that select the target or one of its aliases, in the list's order."""
        found = self.named(target, aliases)
        return [rule for rule in found if params_fit(rule, target.params)] if found else found

    def named(self, target: Target, aliases: Sequence[Target] = ()) -> list[Rule]:
        """Return what `select` would, but without checking `params` globs and `@regexp` patterns.

        The `explain` command uses this to show rules that name a test and reject its parameters.
        """
        found: set[int] = set()
        spellings = [target, *aliases]
        if target.params and "\\" in target.params:
            # pytest prints `caf\xe9` for a parameter that people type as `café`.
            typed = selectors.unescaped(target.params)
            escaped = [alias for alias in spellings if alias.params == target.params]
            spellings += [alias._replace(params=typed) for alias in escaped]
        for alias in spellings:
            if self._deferred_by_key:
                self._parse_deferred_for(alias)
            if self._by_path and (alias.path or alias.spelled_levels):
                self._find_by_path(alias, found)
            if alias.spelled_levels:
                continue
            if self._by_name:
                self._find_by_name(alias, found)
            if self._by_wildcard:
                self._find_by_wildcard(alias, found)
        return [self._parsed[position] for position in sorted(found)] if found else []

    def _add_to_tables(self, position: int, rule: Rule) -> None:
        self._parsed[position] = rule
        selector = rules.selector(rule)
        path, name, params = selector[:3]
        base = rules.origin(rule).base
        if path:
            self._bases.add(base)
        if selector.has_wildcard:
            self._by_wildcard.add(name or path, position)
            return
        if rule.test != path and "::" in rule.test:
            # A test whose id is exactly the selector's text is selected, however we have parsed
            # that text. `Makefile::check`, for example, looks like a class and its method.
            file, names, written_params = selectors.split_id(rule.test)
            as_written = ("::".join([file, *names]), written_params)
            if as_written != (path, params):
                self._bases.add(base)
                self._by_path.setdefault((base, *as_written), []).append(position)
        if path:
            self._by_path.setdefault((base, path, params), []).append(position)
        if name:
            last_two = name.rsplit(".", 2)[-2:]
            bucket = self._by_name.setdefault(last_two[-1], {})
            bucket.setdefault((".".join(last_two), params), []).append(position)

    def _parse_deferred_for(self, target: Target) -> None:
        """Parse the deferred rules that may select the target or a class around it.

        The keys that are tried here are the two kinds that `selectors.lookup_key` returns.
        """
        test_id = target.path
        for name in target.names:
            test_id = f"{test_id}::{name}"
            if test_id in self._deferred_by_key:
                self._parse_deferred(test_id)
            last_part = name.rpartition(".")[2] if "." in name else name
            if last_part in self._deferred_by_key:
                self._parse_deferred(last_part)

    def _parse_deferred(self, key: str) -> None:
        for position in self._deferred_by_key.pop(key):
            self._add_to_tables(position, as_rule(self._entries[position]))

    def _find_by_path(self, target: Target, found: set[int]) -> None:
        for base in self._bases:
            ids = _enclosing_ids(target, base)[-target.spelled_levels :]
            for enclosing_id in ids[:-1] if target.indivisible else ids:
                if positions := self._by_path.get((base, enclosing_id, None)):
                    found.update(positions)
            if target.params is not None:
                found.update(self._by_path.get((base, ids[-1], target.params), ()))

    def _find_by_name(self, target: Target, found: set[int]) -> None:
        for depth, name in enumerate(target.names, 1):
            last_part = name.rpartition(".")[2]
            bucket = self._by_name.get(last_part)
            if bucket is None:
                continue
            # The leading dot makes `endswith` compare whole names, as in `.TestB.test_c`.
            dotted = "." + ".".join(target.names[:depth])
            if dotted.count(".") > 1:
                endings = {last_part, ".".join(dotted.rsplit(".", 2)[1:])}
            else:
                # The name is at the top of its file, so the part before it is the module's name.
                modules = _module_names(target)
                endings = {last_part, *(module.rpartition(".")[2] + dotted for module in modules)}
            for params in _allowed_params(target, depth):
                for ending in endings:
                    for position in bucket.get((ending, params), ()):
                        selector = rules.selector(self._parsed[position])
                        if _name_matches(selector.name, dotted, target):
                            found.add(position)

    def _find_by_wildcard(self, target: Target, found: set[int]) -> None:
        all_words = ":".join([*self._bases, *target.modules, target.path, *target.names])
        for position in self._by_wildcard.candidates(all_words):
            rule = self._parsed[position]
            path, name, params = rules.selector(rule)[:3]
            if path and _any_form_matches(path, params, _path_forms(target, rule), target):
                found.add(position)
            if name and _any_form_matches(name, params, _name_forms(target, name), target):
                found.add(position)


class RunConditions:
    """The facts about a run that decide whether a rule applies to it.

    A run calls `split` to learn which rules apply, and the `explain` command calls `why_not` for
    the reason. Both methods use the same checks, so they cannot disagree.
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
        # Many rules share their requirements, so each result is cached.
        self._unmet_versions: dict[Sequence[str], str | None] = {}

    def split(self, selected: Iterable[Rule]) -> tuple[tuple[Rule, ...], tuple[Rule, ...]]:
        """Return the rules that apply, and those that would apply if they had not expired."""
        active: list[Rule] = []
        expired: list[Rule] = []
        for rule in selected:
            if self._unmet_condition(rule):
                continue
            if rules.has_expired(rule, self._today):
                expired.append(rule)
            else:
                active.append(rule)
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
        """Describe the first condition other than the expiry date that fails, or return None."""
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


def params_fit(rule: Rule, params: str | None) -> bool:
    """Say whether the text in a test's brackets satisfies a rule's glob and `@regexp` pattern.

    A test without brackets satisfies only a rule that has neither. A pattern with characters
    outside ASCII is compared with the text as it was before pytest escaped it.
    """
    regex = rules.selector(rule).regex
    if params is None:
        return regex is None and rule.params is None
    if regex is not None and regex.match(_spelled_like(regex.pattern, params)) is None:
        return False
    glob = rule.params
    return glob is None or fnmatchcase(_spelled_like(glob, params), glob)


def _spelled_like(pattern: str, params: str) -> str:
    return params if pattern.isascii() else selectors.unescaped(params)


def names_exactly(rule: Rule, path: str) -> bool:
    """Say whether a rule names this very file or folder, and not a folder above it."""
    return rules.selector(rule).path == _rebased(path, rules.origin(rule).base)


def spells_out(rule: Rule, test: str) -> bool:
    """Say whether a rule names the test itself, and not just its class, its file or a wildcard.

    The caller must already know that the rule selects the test.
    """
    selector = rules.selector(rule)
    _, names, _ = selectors.split_id(test)
    if not names:
        return selector.path == test
    name_in_rule = (selector.name or selector.path).replace("::", ".").rpartition(".")[2]
    # A prefix is enough, because in PyTorch `test_add` also stands for `test_add_float32`.
    return "*" not in rule.test and names[-1].rpartition(".")[2].startswith(name_in_rule)


def lies_within(rule: Rule, path: str) -> bool:
    """Say whether the path in a rule's selector is this file or folder, or something inside it."""
    container = _rebased(path, rules.origin(rule).base)
    rule_path = rules.selector(rule).path
    if container == ".":
        return bool(rule_path)
    return rule_path == container or rule_path.startswith((f"{container}/", f"{container}::"))


def _rebased(path: str, base: str) -> str:
    """Turn a path that starts at the rootdir into the path that a list above the rootdir uses.

    `base` leads from the list's folder to the rootdir. With the base `a/b/`, the path `../c/t.py`
    becomes `a/c/t.py`.
    """
    if path in (".", ""):
        return base.removesuffix("/") or path
    while base and path.startswith("../"):
        base = base[: base.rfind("/", 0, -1) + 1]
        path = path.removeprefix("../")
    return base + path


def _enclosing_ids(target: Target, base: str) -> list[str]:
    """Return the ids from the target's top folder down to the target, without parameters.

    For `t/a.py::B::c[1]` they are `t`, `t/a.py`, `t/a.py::B` and `t/a.py::B::c`.
    """
    current = _rebased(target.path, base) if base else target.path
    ids = []
    slash = current.find("/")
    while slash >= 0:
        ids.append(current[:slash])
        slash = current.find("/", slash + 1)
    ids.append(current)
    for name in target.names:
        current = f"{current}::{name}"
        ids.append(current)
    return ids


def _module_names(target: Target) -> tuple[str, ...]:
    """Return the dotted names that a selector may use for the target's module."""
    if not target.path.endswith(".py"):
        return target.modules
    return (target.path.removesuffix(".py").replace("/", "."), *target.modules)


def _allowed_params(target: Target, depth: int) -> tuple[str | None, ...]:
    """Return what a selector may have in brackets if it ends with the target's name at `depth`.

    None stands for no brackets, which is the only choice for a class around the test.
    """
    if depth < len(target.names) or target.params is None:
        return (None,)
    return (target.params,) if target.indivisible else (None, target.params)


def _name_matches(selector_name: str, dotted: str, target: Target) -> bool:
    """Say whether a selector's name is the end of the target's full dotted name.

    `dotted` holds the target's names without the module, and starts with a dot.
    """
    ending = "." + selector_name
    return (
        dotted.endswith(ending)
        or (target.any_module and ending.endswith(dotted))
        or any(f".{module}{dotted}".endswith(ending) for module in _module_names(target))
    )


def _path_forms(target: Target, rule: Rule) -> Iterator[tuple[str, bool]]:
    """Yield each id that a wildcard path may match, and whether it is the target's own id."""
    if target.path:
        ids = _enclosing_ids(target, rules.origin(rule).base)
        for depth, enclosing_id in enumerate(ids, 1):
            yield enclosing_id, depth == len(ids)


def _name_forms(target: Target, pattern: str) -> Iterator[tuple[str, bool]]:
    """Yield each dotted name that a pattern may match, and whether it names the target itself."""
    names = target.names
    part_count = pattern.count(".") + 1
    for end in range(1, len(names) + 1):
        for start in range(end):
            yield ".".join(names[start:end]), end == len(names)
        # We add only as much of the module's name as the pattern has dots for. Otherwise `test_a*`
        # would select every test in test_api.py.
        if part_count > end:
            for module in _module_names(target):
                qualified = [*module.split("."), *names[:end]][-part_count:]
                yield ".".join(qualified), end == len(names)


def _any_form_matches(
    pattern: str, params: str | None, forms: Iterable[tuple[str, bool]], target: Target
) -> bool:
    """Say whether a wildcard selector matches one of the ways to write the target.

    A selector with brackets must match the target itself, and have exactly its parameters.
    """
    return any(
        selectors.wildcard_matches(pattern, form)
        for form, is_target_itself in forms
        if params is None or (is_target_itself and params == target.params)
    )
