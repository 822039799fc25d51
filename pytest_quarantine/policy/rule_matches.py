"""Match rules to the tests in the history.

The plugin matches rules to collected tests, but the policy has only the recorded test ids.
`decide` uses `RuleMatches` to find the tests whose results bear on a rule, and the tests that
already have a rule.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, Target, params_fit
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.policy.runs import History, PackageTests


class RuleMatches:
    """Looks up the recorded tests that a rule names, and the rules that name a test.

    A rule's platforms, versions and error play no part here. Rules are looked up by identity, so
    `tests_of` needs one of the same objects that the constructor got.
    """

    def __init__(self, history: History, all_rules: Sequence[Rule]) -> None:
        # Each inner dict is used as a set that keeps its order.
        self._tests_by_rule: dict[int, dict[str, None]] = defaultdict(dict)
        self._rules_by_test: dict[str, list[Rule]] = defaultdict(list)
        if not history.packages:
            tests = _tests_that_may_match(history, all_rules)
            for rule, test in _matches(all_rules, tests, history.tests_by_selector):
                self._add(rule, test)
        for package in history.packages:
            self._add_matches_in(package, history, all_rules)

    def tests_of(self, rule: Rule) -> list[str]:
        return list(self._tests_by_rule.get(id(rule), ()))

    def rules_of(self, test: str) -> list[Rule]:
        return self._rules_by_test.get(test, [])

    def _add_matches_in(
        self, package: PackageTests, history: History, all_rules: Sequence[Rule]
    ) -> None:
        """Match the rules to one package's tests, in the form in which its runs read them."""
        copies, originals = [], {}
        for rule in all_rules:
            if (base := history.base_in_package(rule, package.rootdir)) is not None:
                copy = dataclasses.replace(rule, _origin=rules.origin(rule)._replace(base=base))
                copies.append(copy)
                originals[id(copy)] = rule
        tests = [test for test in package.ids if "::" in test] if copies else []
        for copy, test in _matches(copies, tests, package.tests_by_selector):
            self._add(originals[id(copy)], package.ids[test])

    def _add(self, rule: Rule, test: str) -> None:
        if test not in self._tests_by_rule[id(rule)]:
            self._tests_by_rule[id(rule)][test] = None
            self._rules_by_test[test].append(rule)


def is_exact_selector(test: str) -> bool:
    """Return whether a test's id, used as a selector, matches that test and no others.

    The bot adds a rule only for such an id. For example, the id of a file would match every test
    in the file, and a `*` in a test's name would be read as a wildcard.
    """
    try:
        rule = Rule(test)
    except InputError:
        return False
    selector = rules.selector(rule)
    if "*" in selector.path + selector.name or selector.regex or "::" not in test:
        return False
    return rule.test == test and bool(RuleIndex([rule]).select(_target_of(test)))


def _matches(
    all_rules: Sequence[Rule], tests: Sequence[str], tests_by_selector: Mapping[str, Sequence[str]]
) -> Iterator[tuple[Rule, str]]:
    """Yield each rule with each test that it names."""
    index = RuleIndex(all_rules)
    for test in tests:
        for rule in index.select(_target_of(test)):
            yield rule, test
    # The recorded runs also know the tests that a selector matched through an alias.
    for rule in all_rules:
        for test in tests_by_selector.get(rule.test, ()):
            if params_fit(rule, Target.from_id(test).params):
                yield rule, test


def _target_of(test: str) -> Target:
    """Convert a recorded test id to the form that a `RuleIndex` matches rules against."""
    target = Target.from_id(test)
    # An id from a JUnit file may start with a dotted module name instead of a path.
    return target if target.path.endswith(".py") else target._replace(modules=(target.path,))


def _tests_that_may_match(history: History, all_rules: Sequence[Rule]) -> Sequence[str]:
    """Return the tests that need to be matched against the rules.

    This saves time in a large suite. If every rule has the full id of a test function, as the
    bot's own rules do, only the tests of those functions can match. Otherwise any test can.
    """
    candidates: list[str] = []
    for rule in all_rules:
        selector = rules.selector(rule)
        tests = history.tests_by_function.get(selector.path)
        if not tests or selector.name or "*" in selector.path or rules.origin(rule).base:
            return history.tests
        candidates += tests
    return list(dict.fromkeys(candidates))
