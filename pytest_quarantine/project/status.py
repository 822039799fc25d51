"""Compare a project's rules with its history, for `status` and `report`.

The `policy` package finds the flaky tests, the breakages and each rule's progress toward release.
This module opens the history for it, and looks up the errors and dates that people need to see.
`sync` also uses this module's summaries of breakages. `descriptions` puts the findings into words,
and `advice` says what to do about them.
"""

from __future__ import annotations

import contextlib
import copy
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core import rules, shell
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
from pytest_quarantine.policy.runs import History, Run, latest_run, observations_in, platform_of
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.policy.steps import Review, to_datetime
from pytest_quarantine.project.editing import typed_tests_by_package
from pytest_quarantine.project.loading import Project
from pytest_quarantine.project.package_lists import link_lists
from pytest_quarantine.project.run_problems import find_run_problems
from pytest_quarantine.sources.locations import Location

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
    # The latest failure of each test was also there on the merge base.
    is_preexisting: bool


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


class RunSource(NamedTuple):
    """Where the runs came from, so that a suggested command can find them again."""

    # This is None if the runs were read from records.
    history: HistoryLocation | None = None
    # This is a value for `--record`, if one path leads to all of the records.
    record: str | None = None
    # With this option, `add` takes the failures from the runs. It is only set for a single run.
    failures_option: str | None = None


class ProjectStatus:
    """What the history says about a project's tests and rules, for `status` and `report`.

    Use this object only while the history is open, because errors are read from the database. A
    large history has many flaky tests, so we read the errors only of those that are shown.
    """

    def __init__(
        self, project: Project, stored: StoredHistory, source: RunSource, now: float
    ) -> None:
        self.stored = stored
        self.history = history = stored.history
        self.source = source
        self.now = now
        self.run_count = len(history.runs)
        self.outage_count = history.outages.bit_count()
        # This counts the runs that are not runs of trunk, by the reason.
        self.left_out_runs = stored.left_out_runs
        self.runs_description = opening.describe_runs(stored)
        self.warnings = opening.history_warnings(stored, now)
        # These names of the project's sources are safe to print.
        self.source_names = [
            Location.parse(source).shown(Path.cwd()) for source in project.settings.sources
        ]
        self._selector_counts = Counter(map(_selector_key, project.rules))
        # An xfail rule has no progress to show, because its test is expected to keep failing.
        shown = [
            rule for rule in project.rules if rule.action != Action.XFAIL or self.has_expired(rule)
        ]
        reviews = decide.review_rules(history, shown, now)
        self.reviewed_rules = list(map(ReviewedRule, shown, reviews))
        self._look_at((1 << len(history.runs)) - 1)

    def on_platform(self, platform: str) -> ProjectStatus:
        """Return the status that the runs of one platform show, with the rules that apply there.

        A rule keeps its progress on all platforms, because it is released for all or for none.
        """
        status, runs = copy.copy(self), self.history.runs_by_platform[platform]
        status.reviewed_rules = [
            reviewed
            for reviewed in self.reviewed_rules
            if self.history.runs_on_platforms(reviewed.rule.platforms) & runs
        ]
        status._look_at(runs)
        return status

    def _look_at(self, runs: int) -> None:
        """Work out the findings for a set of runs."""
        history = self.history
        self.runs = runs
        # This is the age of the newest run.
        self.age = self.now - history.runs[latest_run(runs)].started if runs else 0.0
        self.is_stale = self.age > history.policy.window_days * DAY
        self.recent_runs = history.recent_runs(self.now) & runs
        # The costliest flaky test comes first.
        self.flaky_tests, found, self.red_tests = build_overview(history, self.now, runs)
        self.breakages = [
            summarize_breakage(history, breakage, self.source.history) for breakage in found
        ]
        self.has_regression = any(summary.is_regression for summary in self.breakages)
        self.broken_tests = {
            streak.test for breakage in found for streak in breakage.streaks if streak.is_broken
        }
        self.run_problems = find_run_problems(history, self.recent_runs)
        # This has the time that each test's recent retries took, whether or not they helped.
        self.retry_seconds = {
            test: sum(each.retry_seconds for each in observations_in(failures, self.recent_runs))
            for test, failures in history.failures.items()
        }
        for flaky in self.flaky_tests:
            # The flakes of some tests are counted over a longer time.
            older = observations_in(flaky.flakiness.flakes, runs & ~self.recent_runs)
            self.retry_seconds[flaky.test] += sum(flake.retry_seconds for flake in older)
        self.rule_groups = _group_rules(self.reviewed_rules)

    def has_expired(self, rule: Rule) -> bool:
        return rules.has_expired(rule, to_datetime(self.now).date())

    def is_ready(self, reviewed: ReviewedRule) -> bool:
        """Say whether a rule still applies, and can be released."""
        return reviewed.review.release_status.is_ready and not self.has_expired(reviewed.rule)

    def shares_selector(self, rule: Rule) -> bool:
        """Say whether a rule's list has another rule for the same test. `remove` takes them all."""
        return self._selector_counts[_selector_key(rule)] > 1

    def meets_policy(self, flaky: FlakyTest) -> bool:
        """Say whether a test has flaked often enough for the policy to call it flaky."""
        return flaky.flakiness.meets_policy(self.history)

    def last_flake_time(self, flaky: FlakyTest) -> float:
        """Return the start of the latest run in which a test flaked, in seconds since 1970."""
        return self.history.runs[flaky.flakiness.flakes[-1].run].started

    def error_counts(self, flaky: FlakyTest) -> list[tuple[str, int]]:
        """Return one example of each kind of error that a test had, and how often it had that."""
        return findings.count_errors(self.history, flaky.flakiness.flakes)


def _selector_key(rule: Rule) -> tuple[str, object]:
    return rules.origin(rule).source, rules.scope(rule)[0]


def _group_rules(reviewed_rules: Sequence[ReviewedRule]) -> list[list[ReviewedRule]]:
    """Put the tests that one stored rule lists together. Those nearest to release come first."""

    def nearest_release_first(reviewed: ReviewedRule) -> tuple[bool, float]:
        status = reviewed.review.release_status
        return not status.is_ready, status.estimated_release or math.inf

    groups: dict[object, list[ReviewedRule]] = defaultdict(list)
    for reviewed in sorted(reviewed_rules, key=nearest_release_first):
        origin = rules.origin(reviewed.rule)
        groups[origin if origin.is_group else id(reviewed)].append(reviewed)
    return list(groups.values())


@contextlib.contextmanager
def open_status(
    project: Project, history_location: HistoryLocation, now: float
) -> Iterator[ProjectStatus]:
    """Yield the project's status, and keep the history open until the block ends."""
    policy = project.load_policy()
    with opening.open_history(history_location, project.rootdir, policy, now) as stored:
        link_lists(project, stored)
        yield ProjectStatus(project, stored, RunSource(history_location), now)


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
    latest = [breakages.latest_failure(history, streak) for streak in breakage.streaks]
    unmuted = sum(not failure.muted for failure in latest)
    return BreakageSummary(
        breakage,
        state=first_streak.state,
        is_regression=first_streak.is_regression,
        tests=[streak.test for streak in breakage.streaks],
        failed_run_count=max(streak.failed_runs.bit_count() for streak in breakage.streaks),
        errors=sorted(tests_by_error.items(), key=lambda item: -len(item[1])),
        commands=suggested_commands(history, breakage, location),
        unmutable_count=unmuted - len(breakages.tests_to_mute(history, breakage)),
        is_preexisting=all(failure.preexisting for failure in latest),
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
