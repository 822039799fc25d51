"""The words for evidence. They hold counts, dates and platforms, and nothing that a test wrote."""

from __future__ import annotations

import datetime

from pytest_quarantine.core import rules, statistics
from pytest_quarantine.core.policy.findings import Flakiness
from pytest_quarantine.core.policy.release import Progress
from pytest_quarantine.core.policy.steps import Review
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.words import Action


def utc(seconds: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)


def date(seconds: float) -> str:
    return utc(seconds).date().isoformat()


def days(first: float, last: float) -> str:
    return " to ".join(dict.fromkeys(map(date, (first, last))))


def on(*platforms: str) -> str:
    return f" on {', '.join(platforms)}" if platforms and all(platforms) else ""


def flakes(seen: Flakiness) -> str:
    rate = statistics.rate_in_words(len(seen.flakes), seen.runs)
    return f"{reason(seen)}{on(*seen.platforms)} ({rate})"


def reason(seen: Flakiness) -> str:
    return f"flaky in {len(seen.flakes):,} of {plural(seen.runs, 'run')}"


def outlook(rule: Rule, review: Review, now: float) -> str:
    standing = review.standing
    if rules.has_expired(rule, utc(now).date()):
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
        return f"likely to be ready on {date(max(standing.likely, now))}"
    needs = "probes (--quarantine-probe=N)" if rule.action == Action.SKIP else "runs"
    return f"not ready, and will not be without more {needs}"


def progress(each: Progress) -> str:
    if each.is_idle:
        return f"no runs{on(each.platform)} for a long time, so they are left out"
    if not each.since:
        return f"no result{on(each.platform)} yet"
    passes = _toward(each.passes, each.needed)
    ordinary = _toward(each.ordinary, each.ordinary_needed)
    return (
        f"{passes} passes{on(each.platform)} since {date(each.since)}, {ordinary} in ordinary runs"
    )


def _toward(count: int, needed: int) -> str:
    return f"{count:,} of {needed:,}" if count <= needed else f"{count:,}"
