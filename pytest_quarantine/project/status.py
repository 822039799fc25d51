"""Compare a project's rules with its history, for the `status` command.

The `policy` package finds the flaky tests, the breakages and each rule's progress toward release.
This module opens the history for it, and looks up the errors and dates that people need to see.
`sync` and `report` also use this module's descriptions of breakages.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.core import shell
from pytest_quarantine.core.additions import SeenFailure
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.selectors import selector_for
from pytest_quarantine.core.text import one_line
from pytest_quarantine.core.values import Action
from pytest_quarantine.history import opening
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.policy import breakages, decide, findings
from pytest_quarantine.policy.overview import FlakyTest, RedTest, build_overview
from pytest_quarantine.policy.runs import History, Run, platform_of
from pytest_quarantine.policy.steps import Review
from pytest_quarantine.project.editing import typed_tests_by_package
from pytest_quarantine.project.loading import Project
from pytest_quarantine.project.package_lists import link_lists

# A suggested command spells out its tests and their error if there are at most this many tests.
_MAX_TESTS_IN_COMMAND = 8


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
    # Each kind of error comes with its tests, and the commonest comes first.
    errors: list[tuple[str, list[str]]]
    # These come from `suggested_commands`.
    commands: list[str]
    # So many tests are not muted, and have a failure that no command can mute.
    unmutable_count: int


class RedSummary(NamedTuple):
    """Tests that made the same commits red, and that neither flaked there nor are still broken."""

    tests: list[str]
    run_count: int
    # So many of the runs were outages.
    outage_count: int
    platforms: list[str]
    last_run: Run
    # This has one example of each kind of error, and the number of failures of that kind.
    errors: list[tuple[str, int]]


class ReviewedRule(NamedTuple):
    """A rule, and how its tests have been doing in the history."""

    rule: Rule
    review: Review


class ProjectStatus:
    """What the history says about a project's tests and rules.

    Use this object only inside `open_status`, because `error_counts` reads from the database. A
    large history has many flaky tests, so we read the errors only of those that are shown.
    """

    def __init__(
        self, project: Project, stored: StoredHistory, location: HistoryLocation, now: float
    ) -> None:
        self.history = history = stored.history
        self.location = location
        self.now = now
        self.run_count = len(history.runs)
        self.outage_count = history.outages.bit_count()
        # This counts the runs that are not runs of trunk, by the reason.
        self.left_out_runs = stored.left_out_runs
        self.runs_description = opening.describe_runs(stored)
        self.warnings = opening.history_warnings(stored, now)
        # The costliest flaky test comes first.
        self.flaky_tests, found_breakages, red_tests = build_overview(history, now)
        self.breakages = [
            summarize_breakage(history, breakage, location) for breakage in found_breakages
        ]
        self.red_tests = red_tests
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
        return flaky.flakiness.meets_policy(self.history)

    def last_flake_time(self, flaky: FlakyTest) -> float:
        """Return the start of the latest run in which a test flaked, in seconds since 1970."""
        return self.history.runs[flaky.flakiness.flakes[-1].run].started

    def error_counts(self, flaky: FlakyTest) -> list[tuple[str, int]]:
        """Return one example of each kind of error that a test had, and how often it had that."""
        return findings.count_errors(self.history, flaky.flakiness.flakes)


@contextlib.contextmanager
def open_status(
    project: Project, history_location: HistoryLocation, now: float
) -> Iterator[ProjectStatus]:
    """Yield the project's status, and keep the history open until the block ends."""
    policy = project.load_policy()
    with opening.open_history(history_location, project.rootdir, policy, now) as stored:
        link_lists(project, stored)
        yield ProjectStatus(project, stored, history_location, now)


def broken_failures(
    project: Project,
    target: str | None,
    history_location: HistoryLocation,
    breakage_id: str,
    now: float,
) -> dict[Project, list[SeenFailure]]:
    """Return the failures that `add --broken` adds to the list `target`, by their package.

    Tests that have passed again are no longer part of the breakage, so they are left out. An old
    copy of the history could not show that, and is not used.
    """
    policy = project.load_policy()
    with opening.open_history(
        history_location, project.rootdir, policy, now, stale_ok=False
    ) as stored:
        history = stored.history
        # The tests that began to fail together are several breakages if their states differ.
        found = [
            breakage
            for breakage in build_overview(history, now).breakages
            if breakage.id == breakage_id.strip().lower()
        ]
        tests = [test for breakage in found for test in breakages.tests_to_mute(history, breakage)]
    if not found:
        raise InputError(
            f"{history_location.shown}: no group of failing tests has the "
            f"id {breakage_id}; they may pass again, or be in another history. "
            "`status` prints the command for each group that fails now"
        )
    failures = {
        selector_for(test): SeenFailure(test, error, run.tags, run.packages)
        for test, error, run in tests
    }
    return {
        package: [failures[typed]._replace(test=selector) for typed, selector in selectors.items()]
        for package, selectors in typed_tests_by_package(project, target, list(failures)).items()
    }


def summarize_breakage(
    history: History, breakage: breakages.Breakage, location: HistoryLocation | None = None
) -> BreakageSummary:
    """Look up the details of a breakage. `location` is as for `suggested_commands`."""
    # Tests are grouped into one breakage only if they have the same state.
    first_streak = breakage.streaks[0]
    # Errors that differ only after their first line would look like one error printed twice.
    tests_by_error: dict[str, list[str]] = defaultdict(list)
    for error, streaks in breakages.errors_of(history, breakage):
        tests_by_error[headline(error)] += (streak.test for streak in streaks)
    unmuted = sum(not breakages.latest_failure(history, each).muted for each in breakage.streaks)
    return BreakageSummary(
        breakage,
        state=first_streak.state,
        is_regression=first_streak.is_regression,
        tests=[streak.test for streak in breakage.streaks],
        failed_run_count=max(streak.failed_runs.bit_count() for streak in breakage.streaks),
        errors=sorted(tests_by_error.items(), key=lambda item: -len(item[1])),
        commands=suggested_commands(history, breakage, location),
        unmutable_count=unmuted - len(breakages.tests_to_mute(history, breakage)),
    )


def summarize_red_tests(history: History, red_tests: Sequence[RedTest]) -> list[RedSummary]:
    """Group the tests that made the same commits red, since they probably had one reason."""
    groups: dict[object, list[RedTest]] = defaultdict(list)
    for red in red_tests:
        commits = frozenset(history.runs[run].commit or run for run, *_ in red.failures)
        groups[commits].append(red)
    summaries = []
    for group in groups.values():
        failures = [failure for red in group for failure in red.failures]
        numbers = {failure.run for failure in failures}
        summaries.append(
            RedSummary(
                [red.test for red in group],
                run_count=len(numbers),
                outage_count=sum(history.outages >> number & 1 for number in numbers),
                platforms=sorted({platform_of(history.runs[number].tags) for number in numbers}),
                last_run=history.runs[max(numbers)],
                errors=findings.count_errors(history, failures),
            )
        )
    return summaries


def suggested_commands(
    history: History, breakage: breakages.Breakage, location: HistoryLocation | None
) -> list[str]:
    """Return a list of one `add` command that mutes a breakage, or no command if none can.

    For a few tests with one error, the command spells them out and works anywhere. Otherwise it
    reads them from the history at `location`, which is None if the runs are in no stored history.
    """
    tests = breakages.tests_to_mute(history, breakage)
    if not tests:
        return []
    options = ["--action=mute"]
    for requirement in breakages.versions_to_blame(history, breakage):
        options += ["--versions", requirement]
    if platform := platform_of(breakage.first_bad.tags):
        options.append(f"--platform={platform}")
    if _fit_on_command_line(tests):
        selectors = [selector_for(test.test) for test in tests]
        arguments = [*selectors, *options, f"--error={tests[0].error}"]
    elif location:
        arguments = ["--broken", breakage.id, *options, *history_arguments(location)]
    else:
        return []
    return [command_line("add", *arguments)]


def _fit_on_command_line(tests: Sequence[breakages.BrokenTest]) -> bool:
    """Say whether these are a few tests with one error, whose ids can be printed and pasted."""
    if len(tests) > _MAX_TESTS_IN_COMMAND or len({test.error for test in tests}) > 1:
        return False
    texts = [tests[0].error, *(selector_for(test.test) for test in tests)]
    return all(one_line(text, len(text)) == text for text in texts)


def history_arguments(location: HistoryLocation) -> list[str]:
    """Return the option that leads another command to the same history, if it needs one.

    A URL with credentials is never printed. The user must then add the option.
    """
    has_credentials = location.shown != location.where
    return [f"--history={location.where}"] if location.needs_option and not has_credentials else []


def command_line(*arguments: str) -> str:
    """Return one of our commands, quoted for this machine's shell."""
    return shell.command_line(["pytest-quarantine", *arguments], {}, shell.LOCAL_SHELL)
