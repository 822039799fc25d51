"""Guess the new id of a test, class or file that was moved or renamed, for `check` and `explain`.

We have only the old selector and the ids that pytest collects today. A move keeps the last name,
and a rename keeps the place and some of the name. A guess is only shown to the user. It never
makes a rule apply.
"""

from __future__ import annotations

import difflib
import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from pytest_quarantine.core.matching import Target
from pytest_quarantine.core.selectors import Selector, selector_for

_MAX_SUGGESTIONS = 3
# Comparing names is slow, and a list may have thousands of stale rules. After this many
# comparisons, which take a few seconds, we stop making suggestions.
_MAX_COMPARISONS = 100_000
# Almost every name has one of these parts, so they say nothing about which test is meant.
_COMMON_PARTS = re.compile(r"^tests?_?|(_test)?\.py$")
_MIN_SIMILARITY = 0.85


def may_be_renamed(old_name: str, new_name: str) -> bool:
    """Say whether two names are alike, as `test_upload` and `test_upload_is_resumed` are.

    Names that differ only in their digits, such as `test_case_1` and `test_case_2`, belong to
    different tests.
    """
    old, new = (_COMMON_PARTS.sub("", name.lower()) for name in (old_name, new_name))
    if old != new and re.sub(r"\d+", "0", old) == re.sub(r"\d+", "0", new):
        return False
    # A name that has lost words is not enough. It is usually an older, more general test.
    if (old_words := _words(old_name)) and old_words <= _words(new_name):
        return True
    matcher = difflib.SequenceMatcher(None, old, new)
    return matcher.quick_ratio() >= _MIN_SIMILARITY and matcher.ratio() >= _MIN_SIMILARITY


class MovedTests:
    """Finds what may have become of a selector that matches none of the collected tests."""

    def __init__(self, collected: Iterable[Target]) -> None:
        # These tables hold every folder, file, class and function. None of them has parameters.
        self._by_name: dict[str, list[Target]] = defaultdict(list)
        self._by_parent: dict[Target, list[Target]] = defaultdict(list)
        self._params: dict[Target, dict[str, None]] = defaultdict(dict)
        self._comparisons_left = _MAX_COMPARISONS
        seen = set()
        for test in collected:
            node = Target(test.path, test.names)
            if test.params is not None:
                self._params[node][test.params] = None
            while node.path.strip("./") and node not in seen:
                seen.add(node)
                self._by_name[_name(node)].append(node)
                self._by_parent[_parent(node)].append(node)
                node = _parent(node)

    def suggestions(
        self, selector: Selector, base: str = "", other_tests: Container[str] = ()
    ) -> list[str]:
        """Return the few selectors that most likely replace this one, with the best first.

        The paths in `selector` and in the result start with `base`, which is an `Origin.base`.
        The selectors in `other_tests` are known to belong to other tests, and are left out.
        """
        if selector.has_wildcard or self._comparisons_left <= 0:
            return []
        if selector.name:
            old = Target("", tuple(selector.name.split(".")[-2:]))
        else:
            old = Target.from_id(selector.path)
            old = old._replace(path=posixpath.relpath(old.path, base or "."))
        nodes = self._candidates(old)
        self._comparisons_left -= len(nodes)
        nodes.sort(key=lambda node: -difflib.SequenceMatcher(None, old.id, node.id).quick_ratio())
        targets = (target for node in nodes for target in self._with_params(node, selector.params))
        found = []
        for target in targets:
            text = selector_for(base + target.id)
            if text not in other_tests and target != old:
                found.append(text)
                if len(found) == _MAX_SUGGESTIONS:
                    break
        return found

    def _candidates(self, old: Target) -> list[Target]:
        """Return the folders, files, classes or functions that `old` may have become."""
        namesakes = self._namesakes(old)
        if old in namesakes:
            # Only the parameters have changed.
            return [old]
        # If the test's class or file has kept its name too, a move is much likelier than a rename.
        old_place = _name(_parent(old))
        if moved := [node for node in namesakes if _name(_parent(node)) == old_place]:
            return moved
        if len(namesakes) > _MAX_SUGGESTIONS:
            # A common name, such as `test_init`, is no sign of a move by itself.
            places = self._alike(old_place, [_name(_parent(node)) for node in namesakes])
            namesakes = [node for node in namesakes if _name(_parent(node)) in places]
        return [*namesakes, *self._renamed(old)]

    def _namesakes(self, old: Target) -> list[Target]:
        """Return the nodes with the same last name. A file or a folder never stands for a test."""
        nodes = self._by_name.get(_name(old), ())
        return [node for node in nodes if bool(node.names) == bool(old.names)]

    def _renamed(self, old: Target) -> list[Target]:
        """Return the nodes with a similar name, in the old place or in a place of the same name."""
        parent = _parent(old)
        if not old.path and not parent.names:
            # The selector is only a name, so the test may be anywhere.
            parents = list(self._by_parent)
        else:
            parents = [parent] if parent in self._by_parent else self._namesakes(parent)
        siblings = [node for parent in parents for node in self._by_parent.get(parent, ())]
        siblings = [node for node in siblings if bool(node.names) == bool(old.names)]
        alike = self._alike(_name(old), list({_name(node) for node in siblings} - {_name(old)}))
        return [node for node in siblings if _name(node) in alike]

    def _with_params(self, node: Target, params: str | None) -> list[Target]:
        """Return the node's tests that stand for the one with these parameters.

        The whole function is never returned for one of its cases, because a rule for it would hide
        more failures.
        """
        if params is None:
            return [node]
        known = self._params.get(node, {})
        alike = {params} if params in known else self._alike(params, list(known))
        return [node._replace(params=text) for text in sorted(alike)]

    def _alike(self, old_name: str, names: Sequence[str]) -> set[str]:
        self._comparisons_left -= len(names)
        return {name for name in names if may_be_renamed(old_name, name)}


def _words(name: str) -> set[str]:
    """Return the words of a name in lower case, without "test" and a file's extension."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", name.removesuffix(".py"))
    return set(map(str.lower, words)) - {"test", "tests"}


def _name(node: Target) -> str:
    return node.names[-1] if node.names else posixpath.basename(node.path)


def _parent(node: Target) -> Target:
    return (
        Target(node.path, node.names[:-1]) if node.names else Target(posixpath.dirname(node.path))
    )
