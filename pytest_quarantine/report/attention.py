"""What needs a person."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.core import rules
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import breakages, findings, runs, steps
from pytest_quarantine.policy.findings import Streak
from pytest_quarantine.policy.overview import Overview
from pytest_quarantine.policy.runs import History, Observation
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.policy.steps import Review
from pytest_quarantine.report.rows import failed_repeat


class Item(NamedTuple):
    name: str
    # The test that it leads to; empty if there is none.
    test: str
    about: str
    error: str = ""
    command: str = ""
    tests: int = 1


class Group(NamedTuple):
    kind: str
    title: str
    advice: str
    items: list[Item]


def groups(
    history: History,
    found: Overview,
    reviews: Sequence[tuple[Rule, Review]],
    commands_for: Callable[[breakages.Breakage], list[str]],
    gaps: Sequence[str],
    now: float,
) -> list[Group]:
    """`gaps` say which records are damaged or cut off."""
    stopped: dict[str, list[Item]] = {"regression": [], "broken": [], "failing": []}
    for each in found.breakages:
        for state, item in _stopped(history, each, commands_for):
            stopped[state].append(item)
    for test in history.repeats:
        if (last := failed_repeat(history, test)) and last.red:
            about = f"failed {last.failed} of {last.failed + last.passed} runs under stress"
            stopped["failing"].append(
                Item(test, test, about, headline(history.causes.error(last.cause)))
            )

    today = steps.format_utc(now).date()
    expired = [pair for pair in reviews if rules.has_expired(pair[0], today)]
    in_force = [pair for pair in reviews if not rules.has_expired(pair[0], today)]
    ruled: dict[str, list[Rule]] = defaultdict(list)
    for rule, review in in_force:
        for test in review.tests:
            ruled[test].append(rule)
    flakes = [
        Item(
            test,
            test,
            steps.describe_flakes(seen),
            headline(history.causes.error(seen.flakes[-1].cause)),
        )
        for test, seen, *_ in found.flaky
        if not (seen.flakes[-1].muted or _is_covered(history, seen.flakes[-1], ruled[test]))
    ]

    def of_rule(rule: Rule, review: Review, about: str) -> Item:
        where = rule.issue or rules.origin(rule)
        return Item(rule.test, next(iter(review.tests), ""), f"{rule.action}, {about} ({where})")

    lapsed = [of_rule(*pair, f"expired on {pair[0].expires}") for pair in expired]
    ready = [
        of_rule(rule, review, steps.describe_progress(review.standing.platforms[0]))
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
        Group("flaky", "New flakes", "No rule covers these.", flakes),
        Group("expired", "Expired rules", "Remove or renew them.", lapsed),
        Group("ready", "Ready for release", "Their tests have passed for long enough.", ready),
    ]
    listed.append(
        Group(
            "expired",
            "Runs that say too little",
            "Do not take them for all clear.",
            [*_outages(history), *(Item(each, "", "") for each in gaps)],
        )
    )
    return [group for group in listed if group.items]


def _is_covered(history: History, seen: Observation, listed: Sequence[Rule]) -> bool:
    return any(
        history.where(rule.platforms) >> seen.run & 1
        and (rule.action == Action.SKIP or findings.is_covered(history, seen, rule.error))
        for rule in listed
    )


def _outages(history: History) -> Iterator[Item]:
    start = history.after(history.latest - history.policy.window_days * DAY)
    for number in runs.newest_first(runs.runs_since(history.outages, start)):
        run = history.runs[number]
        about = f"{run.failed:,} of {plural(run.tests, 'test')} failed an attempt"
        yield Item(f"An outage at {steps.format_utc(run.started):%Y-%m-%d %H:%M}", "", about)


def _stopped(
    history: History,
    breakage: breakages.Breakage,
    commands_for: Callable[[breakages.Breakage], list[str]],
) -> Iterator[tuple[str, Item]]:
    """Yield an item for each error of the tests that stopped passing together."""
    by_error: dict[str | None, list[Streak]] = defaultdict(list)
    for streak in breakage.streaks:
        seen = breakages.latest_failure(history, streak)
        if streak.is_regression or not seen.muted:
            by_error[history.causes.signature(seen.cause)].append(streak)
    bad = breakage.first_bad
    parts = [f"since {steps.format_date(bad.started)}" + f" ({bad.commit[:10]})" * bool(bad.commit)]
    parts += ["with " + ", ".join(map(str, breakage.changed[:5]))] * bool(breakage.changed)
    for first, *others in by_error.values():
        error = headline(history.causes.error(breakages.latest_failure(history, first).cause))
        command = next(iter(commands_for(breakage._replace(streaks=(first, *others)))), "")
        about = ", ".join([f"and {plural(len(others), 'more test')}"] * bool(others) + parts)
        yield first.state, Item(first.test, first.test, about, error, command, 1 + len(others))
