"""Gather all that the history says about one test, for `status --test` and for `report`."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import findings, steps
from pytest_quarantine.policy.findings import Streak
from pytest_quarantine.policy.overview import FlakyTest, RedTest
from pytest_quarantine.policy.runs import (
    History,
    Observation,
    latest_run,
    observations_in,
    platform_of,
    run_set,
)
from pytest_quarantine.project import advice
from pytest_quarantine.project.advice import NextStep
from pytest_quarantine.project.loading import Project, parse_typed_selector
from pytest_quarantine.project.status import (
    BreakageSummary,
    ProjectStatus,
    ReviewedRule,
    summarize_breakage,
)

_STATES = ("regression", "broken", "failing")


class PlatformResults(NamedTuple):
    """How a test's runs on one platform ended. The field names are keys in JSON output."""

    platform: str
    passed: int
    # In these runs an attempt failed, and another passed.
    retried: int
    failed: int
    # These failures were also there on the merge base, so they made no run red.
    preexisting: int
    muted: int
    xfailed: int
    # A rule skipped the test in these runs.
    skipped: int
    # In these runs the test was skipped in another way, such as by a `skipif` marker.
    skipped_itself: int
    # These are the probes and the stress runs.
    repeated: int

    def __str__(self) -> str:
        """Return a line such as `49 runs on linux: 45 passed, 4 passed on a retry`."""
        counts = {
            "passed": self.passed,
            "passed on a retry": self.retried,
            "failed": self.failed,
            "failed as on the merge base": self.preexisting,
            "muted": self.muted,
            "failed as expected": self.xfailed,
            "skipped by a rule": self.skipped,
            "skipped": self.skipped_itself,
            "repeated on purpose": self.repeated,
        }
        parts = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
        return f"{plural(sum(counts.values()), 'run')}{steps.on_platforms(self.platform)}: {parts}"


class RunsOfTest(NamedTuple):
    """The sets of runs that had a test, by what became of it. No run is in two of the sets."""

    # The test passed or failed in these ordinary runs.
    ran: int
    repeated: int
    xfailed: int
    skipped_by_rule: int
    skipped_itself: int

    @property
    def all(self) -> int:
        return self.ran | self.repeated | self.xfailed | self.skipped_by_rule | self.skipped_itself


class KindOfError(NamedTuple):
    """A test's errors that are the same, or that differ only in their values."""

    example: str
    run_count: int
    platforms: list[str]
    latest: Observation


class SingleTestStatus(NamedTuple):
    """One test's results, findings and rules, and what to do about it."""

    test: str
    platforms: list[PlatformResults]
    errors: list[KindOfError]
    flaky: FlakyTest | None
    # Each of these has been cut down to this one test.
    breakages: list[BreakageSummary]
    red: RedTest | None
    rules: list[ReviewedRule]
    retry_seconds: float
    next_steps: tuple[NextStep, ...] = ()


class StatusByTest:
    """Sorts a project's findings by test, so that thousands of tests can be looked up quickly."""

    def __init__(self, status: ProjectStatus) -> None:
        self.status = status
        self._flaky_tests = {flaky.test: flaky for flaky in status.flaky_tests}
        self._red_tests = {red.test: red for red in status.red_tests}
        self._streaks: dict[str, list[tuple[BreakageSummary, Streak]]] = defaultdict(list)
        # A test may have stopped passing in several jobs. The most serious case comes first.
        for summary in sorted(status.breakages, key=lambda each: _STATES.index(each.state)):
            for streak in summary.breakage.streaks:
                self._streaks[streak.test].append((summary, streak))
        self.rules: dict[str, list[ReviewedRule]] = defaultdict(list)
        for reviewed in status.reviewed_rules:
            for test in reviewed.review.tests:
                self.rules[test].append(reviewed)
        # A review lists only tests, but a rule can also skip a file or a folder whole.
        by_rule = {id(reviewed.rule): reviewed for reviewed in status.reviewed_rules}
        index = RuleIndex(reviewed.rule for reviewed in status.reviewed_rules)
        for path in filter(status.history.runs_with_rule, status.stored.uncollected_paths):
            self.rules[path] += (by_rule[id(rule)] for rule in index.select(Target(path)))

    def look_up(self, test: str) -> SingleTestStatus:
        status = self.status
        facts = SingleTestStatus(
            test,
            list(self._results_by_platform(test)),
            self._kinds_of_error(test),
            self._flaky_tests.get(test),
            [
                summarize_breakage(status.history, summary.breakage._replace(streaks=(streak,)))
                for summary, streak in self._streaks.get(test, ())
            ],
            self._red_tests.get(test),
            self.rules.get(test, []),
            round(status.retry_seconds.get(test, 0.0), 1),
        )
        return facts._replace(next_steps=tuple(self._advise(facts)))

    def runs_of(self, test: str) -> RunsOfTest:
        history, stored = self.status.history, self.status.stored
        remaining, sets = self.status.runs, []
        for runs in (
            history.runs_with_result(test),
            run_set([repeat.run for repeat in history.repeats.get(test, ())]),
            stored.runs_that_xfailed(test),
            history.runs_with_rule(test),
            stored.runs_that_skipped(test),
        ):
            sets.append(runs & remaining)
            remaining &= ~runs
        return RunsOfTest(*sets)

    def _results_by_platform(self, test: str) -> Iterator[PlatformResults]:
        history, own = self.status.history, self.runs_of(test)
        for platform, platform_runs in sorted(history.runs_by_platform.items()):
            if not (runs := platform_runs & own.all):
                continue
            failures = observations_in(history.failures.get(test, ()), runs)
            failed = sum(failure.fails_run for failure in failures)
            preexisting = sum(failure.preexisting for failure in failures)
            muted = sum(failure.muted for failure in failures)
            yield PlatformResults(
                platform,
                passed=(runs & own.ran).bit_count() - len(failures),
                retried=len(failures) - failed - preexisting - muted,
                failed=failed,
                preexisting=preexisting,
                muted=muted,
                xfailed=(runs & own.xfailed).bit_count(),
                skipped=(runs & own.skipped_by_rule).bit_count(),
                skipped_itself=(runs & own.skipped_itself).bit_count(),
                repeated=(runs & own.repeated).bit_count(),
            )

    def _kinds_of_error(self, test: str) -> list[KindOfError]:
        history = self.status.history
        results = sorted([*history.failures.get(test, ()), *history.repeats.get(test, ())])
        failures = [each for each in observations_in(results, self.status.runs) if each.failed]
        return [
            KindOfError(
                group.example,
                len(group.failures),
                sorted({platform_of(history.runs[failure.run].tags) for failure in group.failures}),
                group.failures[-1],
            )
            for group in findings.error_groups(history, failures)
        ]

    def _advise(self, test: SingleTestStatus) -> list[NextStep]:
        """Return what to do about the test's most serious finding."""
        status = self.status
        if test.breakages:
            return self._advise_on_breakages(test)
        in_force = [each for each in test.rules if not status.has_expired(each.rule)]
        ready = [each for each in in_force if status.is_ready(each)]
        # A rule for one platform may be ready while the test still flakes on another.
        if ready and (not test.flaky or advice.are_flakes_over(status, test.flaky, ready)):
            return advice.for_ready_rules(status, ready[:1])
        if test.flaky:
            return advice.for_flaky_test(status, test.flaky, in_force)
        own_mutes = [
            each for each in in_force if each.rule.action == Action.MUTE and not each.rule.managed
        ]
        if own_mutes and _passed_latest_run(status.history, test.test):
            text = "It passed its latest run. Check that its failure has been fixed."
            return [advice.remove_rules(status, own_mutes[:1], text)]
        if in_force:
            return [NextStep("Wait until it has passed for long enough to release its rule.")]
        if test.rules:
            return advice.for_expired_rules(status, test.rules[:1])
        if test.red:
            return advice.for_red_test(status, test.red)
        if not any(results.passed or results.retried for results in test.platforms):
            return [NextStep("It has never passed in these runs. Check that this is intended.")]
        return [NextStep("Nothing. It has no recent failure.")]

    def _advise_on_breakages(self, test: SingleTestStatus) -> list[NextStep]:
        found = advice.for_breakages(self.status, test.breakages)
        group_size = max(len(summary.tests) for summary, _ in self._streaks[test.test])
        if group_size > 1:
            others = f"{plural(group_size - 1, 'other test')} failed with it."
            found[0] = found[0]._replace(text=f"{others} {found[0].text}")
        return found


def look_up_tests(project: Project, status: ProjectStatus, typed: str) -> list[SingleTestStatus]:
    """Return the status of each recorded test that a selector names, or raise InputError."""
    return list(map(StatusByTest(status).look_up, _tests_named(project, status.history, typed)))


def _tests_named(project: Project, history: History, typed: str) -> list[str]:
    """Return the tests that a selector names. Those that have failed come first."""
    selector = project.relative_to_rootdir(typed.strip())
    observed = history.observed_tests()
    known = dict.fromkeys([*observed, *history.tests])
    # An id that `status` has printed always works, even if it would not do as a selector.
    for test in (selector, typed):
        if test in known and "::" in test:
            return [test]
    parse_typed_selector(selector)
    index = RuleIndex([Rule(selector)])
    if tests := [test for test in known if test == selector or index.select(Target.from_id(test))]:
        return tests
    message = f"no run of trunk in the history has a test named {selector}"
    if similar := difflib.get_close_matches(selector, known, n=1):
        message += f"; did you mean {similar[0]}?"
    raise InputError(message)


def _passed_latest_run(history: History, test: str) -> bool:
    failed = run_set([failure.run for failure in history.failures.get(test, ())])
    return latest_run(history.runs_with_result(test)) > latest_run(failed)
