"""Which of a history's tests each rule is about."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, Target, params_fit
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.policy.runs import History


def target_of(test: str) -> Target:
    target = Target.from_id(test)
    # JUnit's ids may start with a dotted name, where pytest's have a path.
    return target if target.path.endswith(".py") else target._replace(modules=(target.path,))


def can_name(test: str) -> bool:
    """Say whether an id, as a selector, means that test and no others."""
    try:
        rule = Rule(test)
    except InputError:
        return False
    selector = rules.selector(rule)
    is_wide = "*" in selector.path + selector.name or selector.regex or "::" not in test
    return not is_wide and rule.test == test and bool(RuleIndex([rule]).select(target_of(test)))


def _candidates(history: History, listed: Sequence[Rule]) -> Sequence[str]:
    """Where every rule spells a test function out, as the bot's do, no other test can match."""
    found: list[str] = []
    for rule in listed:
        selector = rules.selector(rule)
        tests = history.functions.get(selector.path)
        if not tests or selector.name or "*" in selector.path or rules.origin(rule).base:
            return history.tests
        found += tests
    return list(dict.fromkeys(found))


class Coverage:
    def __init__(self, history: History, listed: Sequence[Rule]) -> None:
        self._tests: dict[int, dict[str, None]] = defaultdict(dict)
        self._rules: dict[str, list[Rule]] = defaultdict(list)
        index = RuleIndex(listed)
        for test in _candidates(history, listed):
            for rule in index.select(target_of(test)):
                self._add(rule, test)
        for rule in listed:
            for test in history.reached.get(rule.test, ()):
                if params_fit(rule, Target.from_id(test).params):
                    self._add(rule, test)

    def _add(self, rule: Rule, test: str) -> None:
        if test not in self._tests[id(rule)]:
            self._tests[id(rule)][test] = None
            self._rules[test].append(rule)

    def tests_of(self, rule: Rule) -> list[str]:
        return list(self._tests.get(id(rule), ()))

    def rules_of(self, test: str) -> list[Rule]:
        return self._rules.get(test, [])
