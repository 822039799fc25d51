"""The entry points of the policy.

`sync` calls `decide` to get the steps that it should carry out. The bot's status comments,
`status` and `report` use the reviews, which say how the tests of existing rules are doing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from pytest_quarantine.core import rules
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import findings, group_changes, release, steps
from pytest_quarantine.policy.findings import SingleTestHistory
from pytest_quarantine.policy.new_rules import NewRulePlanner
from pytest_quarantine.policy.rule_changes import RuleChange, RuleChangePlanner
from pytest_quarantine.policy.rule_matches import RuleMatches
from pytest_quarantine.policy.runs import History
from pytest_quarantine.policy.steps import Decision, Review, RuleGroup


def decide(
    history: History,
    groups: Sequence[RuleGroup],
    now: float,
    other_rules: Sequence[Rule] = (),
    forced_action: Action | None = None,
    selector_for: Callable[[str], str] = str,
) -> Decision:
    """Decide which rules to add, change and release, and find the tests that are broken.

    `groups` are the open and closed groups in the file or tracker that the bot writes to.
    `other_rules` come from the project's other sources. The bot never changes those rules, but it
    avoids adding a second rule for their tests. `forced_action` is the value of `sync --action`.

    `selector_for` returns the selector with which a new rule must name a test. In a monorepo, that
    can differ from the test's id. It raises InputError with the reason if no selector will do.
    """
    decision = Decision()
    open_groups = [group for group in groups if group.closed_at is None]
    closed_groups = [group for group in groups if group.closed_at is not None]
    matches = RuleMatches(history, [*_rules_in(open_groups), *other_rules])

    # The first pass changes or releases the existing rules. A step can add platforms to a rule,
    # and the second pass must not add another rule for those platforms.
    planned_platforms: dict[int, Sequence[str]] = {}
    joinable_groups = []
    for group in open_groups:
        rule = group.rules[0]
        is_expired = rules.has_expired(rule, steps.to_datetime(now).date())
        if is_expired or not rule.managed or rule.action == Action.XFAIL:
            continue
        changes = [
            _plan_change(history, matches, group, member, now, forced_action)
            for member in group.rules
        ]
        for change in changes:
            planned_platforms[id(change.rule)] = change.fields.get("platforms", rule.platforms)
        room = steps.room_for_new_groups(history, decision)
        if group_steps := group_changes.plan_steps(history, group, changes, now, room):
            decision.steps += group_steps
        elif len(group.rules) >= history.policy.group_size and not (rule.params or rule.versions):
            joinable_groups.append(group)

    # The second pass reports the broken tests, and finds the flaky tests that need a new rule.
    planner = NewRulePlanner(history, closed_groups, now, forced_action, decision, selector_for)
    for test_id in history.observed_tests():
        test = SingleTestHistory(history, test_id)
        streaks = list(test.streaks())
        decision.broken_streaks += (streak for streak in streaks if streak.is_broken)
        has_few_failures = len(history.failures.get(test_id, ())) < history.policy.min_flakes
        if has_few_failures or test.may_be_broken(streaks):
            continue
        covered_runs = 0
        for rule in matches.rules_of(test_id):
            platforms = planned_platforms.get(id(rule), rule.platforms)
            covered_runs |= history.runs_on_platforms(platforms)
        planner.consider(test, covered_runs)
    decision.steps += planner.plan(joinable_groups)
    return decision


def review_groups(history: History, groups: Sequence[RuleGroup], now: float) -> dict[int, Review]:
    """Return a review of each rule group, by the group's key."""
    matches = RuleMatches(history, _rules_in(groups))
    return {group.key: _review(history, matches, group, now) for group in groups}


def review_rules(history: History, all_rules: Sequence[Rule], now: float) -> list[Review]:
    """Return a review of each rule, in the order of the rules."""
    groups = [RuleGroup(key, (rule,)) for key, rule in enumerate(all_rules)]
    return list(review_groups(history, groups, now).values())


def _plan_change(
    history: History,
    matches: RuleMatches,
    group: RuleGroup,
    rule: Rule,
    now: float,
    forced_action: Action | None,
) -> RuleChange:
    """Plan the change to one rule of a group, from the results of that rule's own tests."""
    tests = [SingleTestHistory(history, test_id) for test_id in matches.tests_of(rule)]
    overlapping_rules = [
        other for test in tests for other in matches.rules_of(test.id) if other is not rule
    ]
    planner = RuleChangePlanner(history, rule, tests, now)
    return planner.plan(forced_action, overlapping_rules, group.requested_at)


def _review(history: History, matches: RuleMatches, group: RuleGroup, now: float) -> Review:
    tests = _tests_of(history, matches, group)
    return Review(
        tuple(test.id for test in tests),
        findings.combine_flakiness(test.flakiness(now) for test in tests),
        release.release_status(history, group.rules[0], tests, now, group.requested_at),
        tuple(streak for test in tests for streak in test.streaks()),
    )


def _rules_in(groups: Iterable[RuleGroup]) -> list[Rule]:
    return [rule for group in groups for rule in group.rules]


def _tests_of(history: History, matches: RuleMatches, group: RuleGroup) -> list[SingleTestHistory]:
    """Return the history of each test that the group's rules name."""
    test_ids = dict.fromkeys(test for rule in group.rules for test in matches.tests_of(rule))
    return [SingleTestHistory(history, test_id) for test_id in test_ids]
