"""Plan rules for the flaky tests that have none.

`decide` offers each test that might need a rule to a `NewRulePlanner`, and then asks for the steps.
A new rule goes into a closed issue that the test had before, into an open issue for the same
error, or into a new group.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.core import error_patterns
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import findings, release, steps
from pytest_quarantine.policy.findings import Flakiness, SingleTestHistory
from pytest_quarantine.policy.remedy import Remedy, choose_remedy
from pytest_quarantine.policy.rule_matches import RuleMatches, is_exact_selector
from pytest_quarantine.policy.runs import History, runs_since
from pytest_quarantine.policy.steps import Decision, RuleGroup, Step, StepKind

# Trackers limit the length of an issue, so its `Test:` lines may total this many characters.
_MAX_TEST_LINES_LENGTH = 30_000
# We allow this many characters for the part of a `Test:` line that is not the test's id.
_TEST_LINE_OVERHEAD = 12


class Candidate(NamedTuple):
    """A flaky test that qualifies for a new rule."""

    test: str
    # The new rule names the test with this selector.
    selector: str
    flakiness: Flakiness
    remedy: Remedy
    # This is the closed issue to reopen for the test, if there is one.
    closed_group: RuleGroup | None


class NewRulePlanner:
    """Collects the tests that need a new rule, and sorts them into rule groups.

    Call `consider` for each test, and then `plan` once. The planner writes its notes and
    `has_candidates` to the `decision` that it was given.
    """

    def __init__(
        self,
        history: History,
        closed_groups: Sequence[RuleGroup],
        now: float,
        forced_action: Action | None,
        decision: Decision,
        selector_for: Callable[[str], str],
    ) -> None:
        self._selector_for = selector_for
        self._history = history
        self._now = now
        self._forced_action = forced_action
        self._decision = decision
        closed_rules = [rule for group in closed_groups for rule in group.rules]
        self._closed_matches = matches = RuleMatches(history, closed_rules)
        self._closed_by_test: dict[str, list[RuleGroup]] = defaultdict(list)
        for group in closed_groups:
            for test in {test for rule in group.rules for test in matches.tests_of(rule)}:
                self._closed_by_test[test].append(group)
        self._candidates: list[Candidate] = []

    def consider(self, test: SingleTestHistory, covered_runs: int) -> None:
        """Make a test a candidate if it is flaky enough on the platforms where it has no rule.

        `covered_runs` is the set of runs on the platforms where the test has a rule. An expired
        rule counts too, because the bot must not undo a person's choice to let the rule expire.
        """
        history = self._history
        if not test.runs_with_result & ~covered_runs:
            return
        closed_groups = self._closed_by_test.get(test.id, [])
        # Whoever removed the test's last rule, or closed its issue, knew about the flakes until
        # then. Only later flakes can bring a rule back.
        start = (history.runs_with_rule(test.id) & ~covered_runs).bit_length()
        for group in closed_groups:
            start = max(start, history.first_run_after(group.closed_at or 0))
        flakiness = test.flakiness(self._now, runs_since(~covered_runs, start))
        if not flakiness.meets_policy(history):
            return
        self._decision.has_candidates = True
        try:
            selector = self._selector_of_new_rule(test.id, closed_groups)
        except InputError as obstacle:
            self._decision.notes.append(
                f"{test.id} is {steps.describe_flakes(flakiness)}, "
                f"but it gets no rule, because {obstacle}"
            )
            return
        remedy = choose_remedy(history, flakiness, self._forced_action)
        rule = _new_rule(selector, flakiness, remedy)
        # A test that has passed for long enough since its flakes needs no rule any more.
        if release.release_status(history, rule, [test], self._now).is_stable:
            return
        reopenable = filter(self._can_reopen, closed_groups)
        last_closed = max(reopenable, key=lambda group: group.closed_at or 0, default=None)
        self._candidates.append(Candidate(test.id, selector, flakiness, remedy, last_closed))

    def plan(self, joinable_groups: Sequence[RuleGroup]) -> Iterator[Step]:
        """Yield the steps that give the candidates their rules.

        `joinable_groups` are the open issues that may take more tests with the same error. At
        most `most_new` groups are opened, and the costliest tests go first.
        """
        policy = self._history.policy
        by_closed_group: dict[RuleGroup, list[Candidate]] = defaultdict(list)
        by_error: dict[object, list[Candidate]] = defaultdict(list)
        for candidate in sorted(self._candidates, key=_costliest_first):
            closed = candidate.closed_group
            # The tests of one issue share their error, so a test with another error needs its own.
            reopening = by_closed_group.get(closed, [candidate]) if closed else []
            if closed and candidate.remedy.error == reopening[0].remedy.error:
                by_closed_group[closed].append(candidate)
            elif _is_specific(candidate.remedy.error):
                by_error[candidate.remedy.error].append(candidate)
            else:
                # The key is a tuple, which equals no error, so this test is grouped with no other.
                by_error[(candidate.test,)].append(candidate)

        for group, candidates in by_closed_group.items():
            yield self._open_step(candidates, group)
        for group in joinable_groups:
            if step := _join_step(group, by_error.get(group.rules[0].error, [])):
                yield step

        new_groups: list[list[Candidate]] = []
        for candidates in by_error.values():
            if len(candidates) >= policy.group_size:
                new_groups += _split_to_fit_issues(candidates)
            else:
                new_groups += ([candidate] for candidate in candidates)
        room = steps.room_for_new_groups(self._history, self._decision)
        for candidates in new_groups[:room]:
            yield self._open_step(candidates, None)
        if waiting := sum(map(len, new_groups[room:])):
            self._decision.notes.append(
                f"{plural(waiting, 'more flaky test')} must wait for a later sync, "
                f"because `most_new` in [policy] is {policy.most_new}"
            )

    def _selector_of_new_rule(self, test: str, closed_groups: Sequence[RuleGroup]) -> str:
        """Return a flaky test's selector, or raise InputError with the reason that it gets none."""
        for group in closed_groups:
            if group.declined:
                raise InputError(f"issue {group.key} was closed as not planned")
        selector = self._selector_for(test)
        if not is_exact_selector(selector):
            raise InputError("its id cannot be used to select that one test alone")
        return selector

    def _can_reopen(self, group: RuleGroup) -> bool:
        """Return whether a closed issue is managed, and has rules of the kind that the bot writes.

        Such a rule names at most one test, and has no `params` or `versions`.
        """
        first = group.rules[0]
        if not first.managed or first.params or first.versions:
            return False
        return all(len(self._closed_matches.tests_of(rule)) < 2 for rule in group.rules)

    def _open_step(self, candidates: Sequence[Candidate], closed_group: RuleGroup | None) -> Step:
        """Return the step that opens one group for these tests, or that reopens `closed_group`."""
        # The rules of a group share their fields, so we choose the retries for all flakes at once.
        # The error is the one that each test got alone.
        flakiness = findings.combine_flakiness(candidate.flakiness for candidate in candidates)
        remedy = choose_remedy(self._history, flakiness, self._forced_action)
        remedy = remedy._replace(error=candidates[0].remedy.error)
        new_rules = [_new_rule(candidate.selector, flakiness, remedy) for candidate in candidates]
        about_flakes = steps.describe_flakes(flakiness)
        if closed_group:
            about_flakes += (
                f" since it was closed on {steps.format_date(closed_group.closed_at or 0)}"
            )
            old = closed_group.rules[0]
            new_rules = [
                dataclasses.replace(rule, owner=old.owner, reason=old.reason) for rule in new_rules
            ]
        return Step(
            StepKind.REOPEN if closed_group else StepKind.OPEN,
            closed_group,
            tuple(new_rules),
            (about_flakes, f"{remedy.action}, since {remedy.reason}"),
            tuple((candidate.test, candidate.flakiness) for candidate in candidates),
        )


def _join_step(group: RuleGroup, candidates: list[Candidate]) -> Step | None:
    """Return the step that adds tests with the same error to an open issue, if any test fits.

    A test fits if it needs the issue's action, it flaked only on the issue's platforms, and the
    issue has room for its id. The tests that join are removed from `candidates`.
    """
    first = group.rules[0]
    room = _MAX_TEST_LINES_LENGTH - sum(_line_length(rule.test) for rule in group.rules)
    joining = []
    for candidate in list(candidates):
        flaked_on = set(candidate.flakiness.platforms)
        platforms_fit = not first.platforms or flaked_on <= set(first.platforms)
        length = _line_length(candidate.selector)
        if candidate.remedy.action == first.action and platforms_fit and length < room:
            room -= length
            joining.append(candidate)
            candidates.remove(candidate)
    if not joining:
        return None
    added = (dataclasses.replace(first, test=candidate.selector) for candidate in joining)
    flakiness = findings.combine_flakiness(candidate.flakiness for candidate in joining)
    more_tests = plural(len(joining), "more test")
    evidence = f"{more_tests} with the same error, {steps.describe_flakes(flakiness)}"
    return Step(StepKind.CHANGE, group, (*group.rules, *added), (evidence,))


def _new_rule(test: str, flakiness: Flakiness, remedy: Remedy) -> Rule:
    # A run with no tags has the platform "". It could have been on any platform, so the rule
    # must then apply everywhere.
    platforms = flakiness.platforms if all(flakiness.platforms) else ()
    return Rule(test, platforms=platforms, managed=True, **remedy.rule_fields)


def _costliest_first(candidate: Candidate) -> tuple[int, float, str]:
    """Return a sort key that ranks tests by the runs that their flakes failed, then by rate."""
    flakiness = candidate.flakiness
    return -sum(flake.fails_run for flake in flakiness.flakes), -flakiness.rate, candidate.test


def _is_specific(error: str | None) -> bool:
    """Return whether an error pattern has more than the name of an exception.

    Tests that fail with "OSError: the disk is full" probably share a cause, while tests that fail
    with just "TimeoutError" may not.
    """
    return error is not None and len(error_patterns.shown(error).strip(": ").split()) > 1


def _split_to_fit_issues(candidates: Sequence[Candidate]) -> Iterator[list[Candidate]]:
    """Split the tests into lists that are each short enough for the body of one issue."""
    part: list[Candidate] = []
    length = 0
    for candidate in candidates:
        if part and length + len(candidate.selector) > _MAX_TEST_LINES_LENGTH:
            yield part
            part, length = [], 0
        part.append(candidate)
        length += _line_length(candidate.selector)
    yield part


def _line_length(test: str) -> int:
    return len(test) + _TEST_LINE_OVERHEAD
