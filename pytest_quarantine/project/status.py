"""Compare a project's rules with its history, for the `status` command.

The `policy` package finds the flaky tests, the breakages and each rule's progress toward release.
This module opens the history for it, and looks up the errors and dates that people need to see.
`sync` and `report` also use this module's descriptions of breakages.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from pytest_quarantine.core import shell
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.history import opening
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy import breakages, decide, findings
from pytest_quarantine.policy.overview import FlakyTest, build_overview
from pytest_quarantine.policy.runs import History
from pytest_quarantine.policy.steps import Review
from pytest_quarantine.project.loading import Project
from pytest_quarantine.project.package_lists import link_lists


class BreakageSummary(NamedTuple):
    """Tests that stopped passing in the same run, with the details that the commands show."""

    breakage: breakages.Breakage
    # The state is `regression`, `broken` or `failing`.
    state: str
    # This is true if a rule hides the failures, although the tests used to pass at least at times.
    is_regression: bool
    tests: list[str]
    # This is the longest series of failed runs that any of the tests has.
    failed_run_count: int
    # This is the headline of the first test's latest error.
    error: str
    # These come from `suggested_commands`.
    commands: list[str]


class ReviewedRule(NamedTuple):
    """A rule, and how its tests have been doing in the history."""

    rule: Rule
    review: Review


class ProjectStatus:
    """What the history says about a project's tests and rules.

    Use this object only inside `open_status`, because `error_counts` reads from the database. A
    large history has many flaky tests, so we read the errors only of those that are shown.
    """

    def __init__(self, project: Project, stored: StoredHistory, now: float) -> None:
        self._history = history = stored.history
        self.now = now
        self.run_count = len(history.runs)
        self.outage_count = history.outages.bit_count()
        # This counts the runs that are not runs of trunk, by the reason.
        self.left_out_runs = stored.left_out_runs
        self.runs_description = opening.describe_runs(stored)
        self.warnings = opening.history_warnings(stored, now)
        # The costliest flaky test comes first.
        self.flaky_tests, found_breakages = build_overview(history, now)
        self.breakages = [summarize_breakage(history, breakage) for breakage in found_breakages]
        self.has_regression = any(summary.is_regression for summary in self.breakages)
        self.broken_tests = {
            streak.test
            for breakage in found_breakages
            for streak in breakage.streaks
            if streak.is_broken
        }
        # An xfail rule has no progress to show, because its test is expected to keep failing.
        rules = [rule for rule in project.rules if rule.action != Action.XFAIL]
        self.reviewed_rules = [
            ReviewedRule(rule, review)
            for rule, review in zip(rules, decide.review_rules(history, rules, now), strict=True)
        ]

    def meets_policy(self, flaky: FlakyTest) -> bool:
        """Say whether a test has flaked often enough for the policy to call it flaky."""
        return flaky.flakiness.meets_policy(self._history)

    def last_flake_time(self, flaky: FlakyTest) -> float:
        """Return the start of the latest run in which a test flaked, in seconds since 1970."""
        return self._history.runs[flaky.flakiness.flakes[-1].run].started

    def error_counts(self, flaky: FlakyTest) -> list[tuple[str, int]]:
        """Return one example of each kind of error that a test had, and how often it had that."""
        return findings.count_errors(self._history, flaky.flakiness.flakes)


@contextlib.contextmanager
def open_status(project: Project, history_location: str, now: float) -> Iterator[ProjectStatus]:
    """Yield the project's status, and keep the history open until the block ends."""
    policy = project.load_policy()
    with opening.open_history(history_location, project.rootdir, policy, now) as stored:
        link_lists(project, stored)
        yield ProjectStatus(project, stored, now)


def summarize_breakage(history: History, breakage: breakages.Breakage) -> BreakageSummary:
    """Look up the details of a breakage. The history's database must still be open."""
    # Tests are grouped into one breakage only if they have the same state.
    first_streak = breakage.streaks[0]
    latest_failure = breakages.latest_failure(history, first_streak)
    return BreakageSummary(
        breakage,
        state=first_streak.state,
        is_regression=first_streak.is_regression,
        tests=[streak.test for streak in breakage.streaks],
        failed_run_count=max(streak.failed_runs.bit_count() for streak in breakage.streaks),
        error=headline(history.causes.first_error(latest_failure.cause)),
        commands=suggested_commands(history, breakage),
    )


def suggested_commands(history: History, breakage: breakages.Breakage) -> list[str]:
    """Return `add` commands that mute a breakage, but only under the versions that came with it.

    The commands are quoted for this machine's shell. There are none if no package changed.
    """
    return [
        shell.command_line(["pytest-quarantine", "add", *arguments], {}, shell.LOCAL_SHELL)
        for arguments in breakages.arguments_to_mute(history, breakage)
    ]
