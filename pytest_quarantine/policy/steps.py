"""What the policy is given to change, and what it decides."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_quarantine.core import rules, statistics
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action, StrEnum
from pytest_quarantine.policy.findings import Flakiness, Streak, is_covered
from pytest_quarantine.policy.release import Progress, ReleaseStatus
from pytest_quarantine.policy.runs import History, Observation


class RuleGroup(NamedTuple):
    """An issue, or a `[[rule]]`. Its rules differ only in their test, and each has an action."""

    key: int
    rules: tuple[Rule, ...]
    # When a person asked for it, if that is known.
    since: float = 0.0
    # When it was closed, and whether as not planned.
    closed: float | None = None
    declined: bool = False


class Change(StrEnum):
    OPEN = "open"
    REOPEN = "reopen"
    CHANGE = "change"
    RELEASE = "release"


class Step(NamedTuple):
    change: Change
    # None for one that is to be opened.
    entry: RuleGroup | None
    # What the entry holds afterwards, or what it held if it is released.
    rules: tuple[Rule, ...]
    evidence: tuple[str, ...]
    # For each test, the flakes that led to it.
    flakiness: tuple[tuple[str, Flakiness], ...] = ()

    def covers(self, history: History, seen: Observation) -> bool:
        return is_covered(history, seen, self.rules[0].error)


class Review(NamedTuple):
    """How the tests of an open entry are doing."""

    tests: tuple[str, ...]
    flakiness: Flakiness
    standing: ReleaseStatus
    streaks: tuple[Streak, ...]


@dataclass
class Decision:
    steps: list[Step] = field(default_factory=list)
    # Some test is flaky enough for a rule, so closed entries bear on the steps.
    has_candidates: bool = False
    # Of every test that is broken, whether or not a rule names it.
    broken: list[Streak] = field(default_factory=list)
    # What was left undone, and why.
    notes: list[str] = field(default_factory=list)


# FORMER MODULE: The words for evidence. They hold counts, dates and platforms, and nothing that a test wrote.


def format_utc(seconds: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)


def format_date(seconds: float) -> str:
    return format_utc(seconds).date().isoformat()


def format_days(first: float, last: float) -> str:
    return " to ".join(dict.fromkeys(map(format_date, (first, last))))


def on_platforms(*platforms: str) -> str:
    return f" on {', '.join(platforms)}" if platforms and all(platforms) else ""


def describe_flakes(seen: Flakiness) -> str:
    rate = statistics.rate_in_words(len(seen.flakes), seen.runs)
    return f"{describe_reason(seen)}{on_platforms(*seen.platforms)} ({rate})"


def describe_reason(seen: Flakiness) -> str:
    return f"flaky in {len(seen.flakes):,} of {plural(seen.runs, 'run')}"


def describe_outlook(rule: Rule, review: Review, now: float) -> str:
    standing = review.standing
    if rules.has_expired(rule, format_utc(now).date()):
        return f"expired on {rule.expires}"
    if not review.tests:
        return "no recorded run has such a test"
    if any(each.runs.bit_count() > 1 for each in review.streaks):
        return "failing now"
    by_hand = "" if rule.managed else "; it is not managed, so that is left to you"
    if standing.is_ready:
        return f"ready for release{by_hand}"
    if standing.is_quiet and rule.action == Action.SKIP:
        return f"ready to step down to mute{by_hand}"
    if standing.likely:
        return f"likely to be ready on {format_date(max(standing.likely, now))}"
    needs = "probes (--quarantine-probe=N)" if rule.action == Action.SKIP else "runs"
    return f"not ready, and will not be without more {needs}"


def describe_progress(each: Progress) -> str:
    if each.is_idle:
        return f"no runs{on_platforms(each.platform)} for a long time, so they are left out"
    if not each.since:
        return f"no result{on_platforms(each.platform)} yet"
    passes = _toward(each.passes, each.needed)
    ordinary = _toward(each.ordinary, each.ordinary_needed)
    return f"{passes} passes{on_platforms(each.platform)} since {format_date(each.since)}, {ordinary} in ordinary runs"


def _toward(count: int, needed: int) -> str:
    return f"{count:,} of {needed:,}" if count <= needed else f"{count:,}"
