"""Which rules name tests that are gone, and which merely name tests that cannot be seen here."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Iterator

from pytest_quarantine.core import conditions, rules, selectors
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.project.loading import Project


def unmatched(here: Project) -> Iterator[tuple[Rule, bool]]:
    """Yield each rule that selects no collected test, and whether its test is surely gone."""
    index = RuleIndex(here.rules)
    used = {id(rule) for test in here.tests for rule in index.select(test.target, test.aliases)}
    used |= {id(rule) for path in here.uncollected for rule in index.select(Target(path))}
    judge = _Judge(here)
    for rule in here.rules:
        if id(rule) not in used:
            yield rule, not judge.may_be_unseen(rule)


class _Judge:
    def __init__(self, here: Project) -> None:
        self._here = here
        self._files = set(here.files)
        self._words = functools.cache(self._read_words)

    def may_be_unseen(self, rule: Rule) -> bool:
        here, selector = self._here, rules.selector(rule)
        # Another platform may have parameters or generated tests that this one lacks.
        is_foreign = not conditions.platforms_hold(
            tuple(rule.platforms), here.conditions.tags
        ) or bool(rule.versions)
        if selector.name:
            names = selector.name.split(".")[-2:]
            if here.is_partial or any(self._mentions(path, names[:1]) for path in self._unseen):
                return True
            return is_foreign and any(self._mentions(path, names) for path in self._files)
        written = Target.from_id(selector.path)
        path = posixpath.relpath(written.path, rules.origin(rule).base or ".")
        if "*" in path:
            return here.is_partial or any(
                selectors.wildcard_matches(f"{path}*", each) for each in self._unseen
            )
        if not (here.rootdir / path).exists():
            return False
        if path in self._unseen or any(each.startswith(f"{path}/") for each in self._unseen):
            return True
        # It exists but was passed over: it is ignored here, or lies outside what pytest was given.
        return path not in self._files or (is_foreign and self._mentions(path, list(written.names)))

    @functools.cached_property
    def _unseen(self) -> set[str]:
        found = set()
        for path in self._here.uncollected:
            below = (self._here.rootdir / path).rglob("*.py")
            found |= {
                path,
                *(
                    posixpath.join(path, each.relative_to(self._here.rootdir / path).as_posix())
                    for each in below
                ),
            }
        return found

    def _mentions(self, path: str, names: list[str]) -> bool:
        """Say whether a file's text has each name, or the start from which one is generated."""
        words = self._words(path)
        return all(
            "*" in name
            or any(name[:end] in words for end in range(min(5, len(name)), len(name) + 1))
            for name in names
        )

    def _read_words(self, path: str) -> set[str]:
        try:
            return set(
                re.findall(r"\w+", (self._here.rootdir / path).read_text("utf-8", "replace"))
            )
        except OSError:
            return set()
