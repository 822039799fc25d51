"""The whole policy."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_quarantine.core import rules
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import steps, upkeep
from pytest_quarantine.policy.coverage import Coverage
from pytest_quarantine.policy.findings import Case
from pytest_quarantine.policy.new_rules import NewRules
from pytest_quarantine.policy.runs import History
from pytest_quarantine.policy.steps import Decision, Review, RuleGroup


def _cases(history: History, coverage: Coverage, entry: RuleGroup) -> list[Case]:
    tests = dict.fromkeys(test for rule in entry.rules for test in coverage.tests_of(rule))
    return [Case(history, test) for test in tests]


def review_entries(history: History, entries: Sequence[RuleGroup], now: float) -> dict[int, Review]:
    coverage = Coverage(history, [rule for entry in entries for rule in entry.rules])
    return {
        entry.key: upkeep.review(history, entry, _cases(history, coverage, entry), now)
        for entry in entries
    }


def reviews(history: History, listed: Sequence[Rule], now: float) -> list[Review]:
    entries = [RuleGroup(key, (rule,)) for key, rule in enumerate(listed)]
    return list(review_entries(history, entries, now).values())


def decide(
    history: History,
    entries: Sequence[RuleGroup],
    now: float,
    others: Sequence[Rule] = (),
    forced: Action | None = None,
) -> Decision:
    """`entries` are the target's, open and closed. `others` are rules that it does not hold."""
    decision = Decision()
    current = [entry for entry in entries if entry.closed is None]
    closed = [entry for entry in entries if entry.closed is not None]
    coverage = Coverage(history, [*(rule for entry in current for rule in entry.rules), *others])
    # The platforms that rules will have after these steps.
    widened: dict[int, Sequence[str]] = {}
    joinable = []
    for entry in current:
        rule = entry.rules[0]
        is_expired = rules.has_expired(rule, steps.format_utc(now).date())
        if is_expired or not rule.managed or rule.action == Action.XFAIL:
            continue
        cases = _cases(history, coverage, entry)
        own = set(map(id, entry.rules))
        elsewhere = [r for each in cases for r in coverage.rules_of(each.test) if id(r) not in own]
        if step := upkeep.Upkeep(history, entry, cases, now).step(forced, elsewhere):
            decision.steps.append(step)
            widened |= dict.fromkeys(own, step.rules[0].platforms)
        elif len(entry.rules) >= history.policy.group_size and not (rule.params or rule.versions):
            joinable.append(entry)

    before = Coverage(history, [rule for entry in closed for rule in entry.rules])
    admission = NewRules(history, before, closed, now, forced, decision)
    for test in sorted(history.failures.keys() | history.repeats.keys()):
        case = Case(history, test)
        streaks = list(case.streaks())
        decision.broken += (streak for streak in streaks if streak.is_broken)
        is_rare = len(history.failures.get(test, ())) < history.policy.min_flakes
        if not (is_rare or case.may_be_broken(streaks)):
            covered = 0
            for rule in coverage.rules_of(test):
                covered |= history.where(widened.get(id(rule), rule.platforms))
            admission.consider(case, covered)
    decision.steps += admission.steps(joinable)
    return decision
