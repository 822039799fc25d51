"""Which flaky tests get a rule: in a new entry, a closed one, or one for the same error."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import findings, release, remedy, runs, steps
from pytest_quarantine.policy.coverage import Coverage, can_name
from pytest_quarantine.policy.findings import Case, Flakiness
from pytest_quarantine.policy.runs import History
from pytest_quarantine.policy.steps import Change, Decision, RuleGroup, Step

# What the `Test:` lines of one issue may come to.
_MOST_CHARACTERS = 30_000


class Candidate(NamedTuple):
    test: str
    seen: Flakiness
    remedy: remedy.Remedy
    # The closed entry to reopen for it.
    earlier: RuleGroup | None


class NewRules:
    def __init__(
        self,
        history: History,
        coverage: Coverage,
        closed: Sequence[RuleGroup],
        now: float,
        forced: Action | None,
        decision: Decision,
    ) -> None:
        self._history = history
        self._now = now
        self._forced = forced
        self._decision = decision
        self._coverage = coverage
        self._closed: dict[str, list[RuleGroup]] = defaultdict(list)
        for entry in closed:
            for test in {test for rule in entry.rules for test in coverage.tests_of(rule)}:
                self._closed[test].append(entry)
        self._candidates: list[Candidate] = []

    def consider(self, case: Case, covered: int) -> None:
        """`covered` are the runs on which a present rule, in force or expired, has the say."""
        history, test = self._history, case.test
        closed = self._closed.get(test, [])
        if not case.ran & ~covered:
            return
        # Whoever ended its last rule knew of all that came before.
        start = max(
            [
                (history.ruled(test) & ~covered).bit_length(),
                *(history.after(entry.closed or 0) for entry in closed),
            ]
        )
        seen = case.flakiness(self._now, runs.runs_since(~covered, start))
        if not seen.is_enough(history):
            return
        self._decision.has_candidates = True
        if declined := [entry for entry in closed if entry.declined]:
            why = f"issue {declined[0].key} was closed as not planned"
        elif not can_name(test):
            why = "no rule can name just that"
        else:
            chosen = remedy.choose(history, seen, self._forced)
            rule = _rule(test, seen, chosen)
            if not release.release_status(history, rule, [case], self._now).is_quiet:
                own = (entry for entry in closed if self._is_reusable(entry))
                earlier = max(own, key=lambda entry: entry.closed or 0, default=None)
                self._candidates.append(Candidate(test, seen, chosen, earlier))
            return
        self._decision.notes.append(f"{test} is {steps.describe_flakes(seen)}, but {why}")

    def _is_reusable(self, entry: RuleGroup) -> bool:
        rule = entry.rules[0]
        is_plain = rule.managed and not (rule.params or rule.versions)
        return is_plain and all(len(self._coverage.tests_of(each)) < 2 for each in entry.rules)

    def steps(self, joinable: Sequence[RuleGroup]) -> Iterator[Step]:
        """`joinable` are the open entries that may take more tests with their error."""
        again: dict[RuleGroup, list[Candidate]] = defaultdict(list)
        alike: dict[object, list[Candidate]] = defaultdict(list)
        for each in sorted(self._candidates, key=lambda each: (*_cost(each.seen), each.test)):
            if each.earlier:
                again[each.earlier].append(each)
            else:
                error = each.remedy.error
                alike[error if _is_specific(error) else (each.test,)].append(each)
        yield from (self._opening(group, entry) for entry, group in again.items())
        for entry in joinable:
            if step := self._joining(entry, alike.get(entry.rules[0].error, [])):
                yield step
        groups: list[list[Candidate]] = []
        for group in alike.values():
            is_large = len(group) >= self._history.policy.group_size
            groups += _fitting(group) if is_large else ([each] for each in group)
        most = self._history.policy.most_new
        yield from (self._opening(group, None) for group in groups[:most])
        if waiting := sum(map(len, groups[most:])):
            self._decision.notes.append(
                f"{plural(waiting, 'more flaky test')} must wait: one sync opens at most {most}"
            )

    def _opening(self, group: Sequence[Candidate], earlier: RuleGroup | None) -> Step:
        seen = findings.pooled(each.seen for each in group)
        chosen = remedy.choose(self._history, seen, self._forced)
        listed = [_rule(each.test, seen, chosen) for each in group]
        evidence = [steps.describe_flakes(seen), f"{chosen.action}, since {chosen.why}"]
        if earlier:
            evidence[0] += f" since it was closed on {steps.format_date(earlier.closed or 0)}"
            kept = {name: getattr(earlier.rules[0], name) for name in ("owner", "reason")}
            listed = [dataclasses.replace(rule, **kept) for rule in listed]
        change = Change.REOPEN if earlier else Change.OPEN
        flakiness = tuple((each.test, each.seen) for each in group)
        return Step(change, earlier, tuple(listed), tuple(evidence), flakiness)

    def _joining(self, entry: RuleGroup, alike: list[Candidate]) -> Step | None:
        rule = entry.rules[0]
        room = _MOST_CHARACTERS - sum(len(each.test) + 12 for each in entry.rules)
        joining = []
        for each in list(alike):
            is_there = not rule.platforms or set(each.seen.platforms) <= set(rule.platforms)
            if each.remedy.action == rule.action and is_there and len(each.test) + 12 < room:
                room -= len(each.test) + 12
                joining.append(each)
                alike.remove(each)
        if not joining:
            return None
        added = (dataclasses.replace(rule, test=each.test) for each in joining)
        seen = steps.describe_flakes(findings.pooled(each.seen for each in joining))
        evidence = f"{plural(len(joining), 'more test')} with its error, {seen}"
        return Step(Change.CHANGE, entry, (*entry.rules, *added), (evidence,))


def _rule(test: str, seen: Flakiness, chosen: remedy.Remedy) -> Rule:
    # A run with no tags could have been anywhere.
    platforms = seen.platforms if all(seen.platforms) else ()
    return Rule(
        test,
        chosen.action,
        platforms=platforms,
        error=chosen.error,
        reruns=chosen.reruns,
        managed=True,
    )


def _cost(seen: Flakiness) -> tuple[int, float]:
    """Sorts those that turned the most builds red first."""
    return -sum(each.red for each in seen.flakes), -seen.rate


def _is_specific(error: str | None) -> bool:
    """Say whether an error has more to it than the name of an exception."""
    return error is not None and len(error.replace("*", "").strip(": ").split()) > 1


def _fitting(group: Sequence[Candidate]) -> Iterator[list[Candidate]]:
    part: list[Candidate] = []
    size = 0
    for each in group:
        if part and size + len(each.test) > _MOST_CHARACTERS:
            yield part
            part, size = [], 0
        part.append(each)
        size += len(each.test) + 12
    yield part
