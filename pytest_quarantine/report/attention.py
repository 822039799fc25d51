"""What needs a person."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_quarantine.core import rules
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.policy import suspects, wording
from pytest_quarantine.core.policy.overview import Overview
from pytest_quarantine.core.policy.past import History
from pytest_quarantine.core.policy.steps import Review
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural


class Item(NamedTuple):
    name: str
    # The test that it leads to; empty if there is none.
    test: str
    about: str
    error: str = ""
    command: str = ""


class Group(NamedTuple):
    kind: str
    title: str
    advice: str
    items: list[Item]


def groups(
    history: History,
    found: Overview,
    reviews: Sequence[tuple[Rule, Review]],
    commands_for: Callable[[suspects.Breakage], list[str]],
    now: float,
) -> list[Group]:
    stopped: dict[str, list[Item]] = {"regression": [], "broken": [], "failing": []}
    for each in found.breakages:
        streak = each.streaks[0]
        seen = suspects.latest_failure(history, streak)
        if streak.is_regression or not seen.muted:
            error = headline(history.causes.error(seen.cause))
            command = next(iter(commands_for(each)), "")
            stopped[streak.state].append(
                Item(streak.test, streak.test, _since(each), error, command)
            )

    today = wording.utc(now).date()
    expired = [pair for pair in reviews if rules.has_expired(pair[0], today)]
    in_force = [pair for pair in reviews if not rules.has_expired(pair[0], today)]
    ruled = {test for _, review in in_force for test in review.tests}
    flakes = [
        Item(
            test, test, wording.flakes(seen), headline(history.causes.error(seen.flakes[-1].cause))
        )
        for test, seen, *_ in found.flaky
        if test not in ruled and not seen.flakes[-1].muted
    ]

    def of_rule(rule: Rule, review: Review, about: str) -> Item:
        where = rule.issue or rules.origin(rule)
        return Item(rule.test, next(iter(review.tests), ""), f"{rule.action}, {about} ({where})")

    lapsed = [of_rule(*pair, f"expired on {pair[0].expires}") for pair in expired]
    ready = [
        of_rule(rule, review, wording.progress(review.standing.platforms[0]))
        for rule, review in in_force
        if review.standing.is_ready
    ]
    listed = [
        Group(
            "regression",
            "Likely regressions",
            "A rule hides that these stopped passing.",
            stopped["regression"],
        ),
        Group("broken", "Broken tests", "These fail every time.", stopped["broken"]),
        Group("failing", "Failing now", "These failed their latest runs.", stopped["failing"]),
        Group("flaky", "New flakes", "No rule is in force for these.", flakes),
        Group("expired", "Expired rules", "Remove or renew them.", lapsed),
        Group("ready", "Ready for release", "Their tests have passed for long enough.", ready),
    ]
    return [group for group in listed if group.items]


def _since(breakage: suspects.Breakage) -> str:
    bad, more = breakage.first_bad, len(breakage.streaks) - 1
    parts = [f"and {plural(more, 'more test')}"] * bool(more)
    parts.append(f"since {wording.date(bad.started)}" + f" ({bad.commit[:10]})" * bool(bad.commit))
    if breakage.changed:
        parts.append("with " + ", ".join(map(str, breakage.changed[:5])))
    return ", ".join(parts)
