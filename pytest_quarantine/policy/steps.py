"""The values that go into and come out of the policy, and the text that explains them.

The `bot` package passes its rules to `decide` as `RuleGroup`s, and gets back a `Decision` that
lists `Step`s. The `describe_*` functions word the evidence for `sync`, `status` and `report`. That
text also goes into issues without escaping, so it must never contain anything that a test printed.
"""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_quarantine.core import rules, statistics
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action, StrEnum
from pytest_quarantine.policy.findings import Flakiness, Streak, is_covered
from pytest_quarantine.policy.release import PlatformProgress, ReleaseStatus
from pytest_quarantine.policy.runs import History, Observation


class RuleGroup(NamedTuple):
    """The rules that the bot edits as one unit: those of an issue, or one rule in a file.

    The rules of a group differ only in their `test`, so `rules[0]` can stand for all of them.
    Each rule has an action, because the caller has already filled in the default.
    """

    # This is the number, or the rule's index in its file.
    key: int
    rules: tuple[Rule, ...]
    # This is when a person opened or reopened the issue, or 0 if no such time is known. Earlier
    # passes do not count toward a release.
    requested_at: float = 0.0
    # This is when the issue was closed. It is None for an open issue and for a rule in a file.
    closed_at: float | None = None
    # The issue was closed as not planned or as a duplicate, so its tests must get no new rule.
    declined: bool = False


class StepKind(StrEnum):
    """What a step does to a rule group. `sync` prints these values in its plan."""

    OPEN = "open"
    REOPEN = "reopen"
    CHANGE = "change"
    RELEASE = "release"


class Step(NamedTuple):
    """One edit that the policy wants to make to the rules, with the evidence for it."""

    kind: StepKind
    # This is the group to edit, as the earlier steps leave it, or None if the step opens a group.
    group: RuleGroup | None
    # These are the group's rules after the step. For a release, they are the rules that end,
    # which may be only some of the group's rules.
    rules: tuple[Rule, ...]
    # These lines tell the user why the step is taken.
    evidence: tuple[str, ...]
    # A step that opens or reopens a group lists each test here, with its flakes.
    flakiness_by_test: tuple[tuple[str, Flakiness], ...] = ()
    # If a step opens a group for rules that leave another group, this is that group's key. Such a
    # step lists no flakes.
    moved_from: int | None = None

    def covers(self, history: History, observation: Observation) -> bool:
        """Return whether the `error` of this step's rules matches an observation's failures."""
        return is_covered(history, observation, self.rules[0].error)


class Review(NamedTuple):
    """How the tests of an open rule group are doing, for status comments and reports."""

    # These are the recorded tests that the group's rules match.
    tests: tuple[str, ...]
    flakiness: Flakiness
    release_status: ReleaseStatus
    streaks: tuple[Streak, ...]


@dataclass
class Decision:
    """Everything that one call of `decide` concluded."""

    steps: list[Step] = field(default_factory=list)
    # Some test is flaky enough for a new rule. Closed issues matter only in that case, so `sync`
    # does not download them otherwise.
    has_candidates: bool = False
    # These are the streaks of all broken tests, whether or not the tests have a rule.
    broken_streaks: list[Streak] = field(default_factory=list)
    # Each note tells the user why a flaky test got no rule.
    notes: list[str] = field(default_factory=list)


def room_for_new_groups(history: History, decision: Decision) -> int:
    """Return how many more groups this sync may open before it reaches `most_new`."""
    return history.policy.most_new - sum(step.kind is StepKind.OPEN for step in decision.steps)


def to_datetime(seconds: float) -> datetime.datetime:
    """Convert seconds since 1970 to a datetime in UTC."""
    return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)


def format_date(seconds: float) -> str:
    """Format seconds since 1970 as a date in UTC, such as "2027-02-01"."""
    return to_datetime(seconds).date().isoformat()


def format_time(seconds: float) -> str:
    """Format seconds since 1970 as a date and time in UTC, such as "2027-02-01 17:40"."""
    return f"{to_datetime(seconds):%Y-%m-%d %H:%M}"


def format_days(first: float, last: float) -> str:
    """Format two times as "2027-02-01 to 2027-02-03", or as one date if they are on one day."""
    first_day, last_day = format_date(first), format_date(last)
    return first_day if first_day == last_day else f"{first_day} to {last_day}"


def on_platforms(*platforms: str) -> str:
    """Return a phrase such as " on linux, macos", or "" unless all the platforms are known."""
    return f" on {', '.join(platforms)}" if platforms and all(platforms) else ""


def describe_flakes(flakiness: Flakiness) -> str:
    """Return text such as "flaky in 3 of 100 runs on linux (3%, likely 1% to 8.5%)"."""
    rate = statistics.describe_rate(len(flakiness.flakes), flakiness.run_count)
    return f"{describe_flake_count(flakiness)}{on_platforms(*flakiness.platforms)} ({rate})"


def describe_flake_count(flakiness: Flakiness) -> str:
    """Return text such as "flaky in 3 of 100 runs", which is short enough for a `reason`."""
    return f"flaky in {len(flakiness.flakes):,} of {plural(flakiness.run_count, 'run')}"


def describe_outlook(rule: Rule, review: Review, now: float) -> str:
    """Return one line that says when a rule can be released, or what prevents its release."""
    status = review.release_status
    if rules.has_expired(rule, to_datetime(now).date()):
        return f"expired on {rule.expires}"
    if not review.tests:
        return "no recorded run has a test that this rule matches"
    if any(streak.failed_runs.bit_count() > 1 for streak in review.streaks):
        return "failing now"
    unmanaged_hint = "" if rule.managed else "; it is not managed, so `sync` will not change it"
    if status.is_ready:
        return f"ready for release{unmanaged_hint}"
    if status.is_stable and rule.action == Action.SKIP:
        return f"ready to change from skip to mute{unmanaged_hint}"
    if status.estimated_release:
        return f"likely to be ready on {format_date(max(status.estimated_release, now))}"
    missing = "probes (--quarantine-probe=N)" if rule.action == Action.SKIP else "runs"
    return f"not ready, and its release cannot be estimated without more {missing}"


def describe_progress(progress: PlatformProgress) -> str:
    """Return one line that counts the passes toward a release on one platform.

    An example is "60 of 150 passes on linux since 2027-02-01, 12 of 20 in ordinary runs".
    """
    on_platform = on_platforms(progress.platform)
    if progress.is_idle:
        return f"no runs{on_platform} for a long time, so the release does not wait for them"
    if not progress.since:
        return f"no result{on_platform} yet"
    passes = _format_count(progress.passes, progress.passes_needed)
    ordinary = _format_count(progress.ordinary_passes, progress.ordinary_needed)
    since = format_date(progress.since)
    return f"{passes} passes{on_platform} since {since}, {ordinary} in ordinary runs"


def _format_count(count: int, needed: int) -> str:
    """Return text such as "60 of 150", or only the count once it is more than is needed."""
    return f"{count:,} of {needed:,}" if count <= needed else f"{count:,}"
