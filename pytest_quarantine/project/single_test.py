"""Gather all that the history says about one test, and advise on it, for `status --test`."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import findings, steps
from pytest_quarantine.policy.overview import FlakyTest, RedTest
from pytest_quarantine.policy.runs import History, latest_run, observations_in, platform_of, run_set
from pytest_quarantine.project.loading import Project, parse_typed_selector
from pytest_quarantine.project.status import (
    BreakageSummary,
    ProjectStatus,
    ReviewedRule,
    command_line,
    history_arguments,
    summarize_breakage,
)


class PlatformResults(NamedTuple):
    """How a test's runs on one platform ended. The field names are keys in JSON output."""

    platform: str
    passed: int
    # In these runs an attempt failed, and another passed.
    retried: int
    failed: int
    muted: int
    skipped: int
    # These are the probes and the stress runs.
    repeated: int


class KindOfError(NamedTuple):
    """A test's errors that are the same, or that differ only in their values."""

    example: str
    run_count: int
    platforms: list[str]
    # This is the start of the latest run that had the error.
    last: float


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
    # The advice is made of full sentences. It introduces the commands, if there are any.
    advice: str = ""
    commands: Sequence[str] = ()


def look_up_tests(project: Project, status: ProjectStatus, typed: str) -> list[SingleTestStatus]:
    """Return the status of each recorded test that a selector names, or raise InputError."""
    history = status.history
    flaky_tests = {flaky.test: flaky for flaky in status.flaky_tests}
    red_tests = {red.test: red for red in status.red_tests}
    tests = _tests_named(project, history, typed)
    rules_of: dict[str, list[ReviewedRule]] = {test: [] for test in tests}
    for reviewed in status.reviewed_rules:
        for test in rules_of.keys() & set(reviewed.review.tests):
            rules_of[test].append(reviewed)
    found = []
    for test in tests:
        breakages = [
            summarize_breakage(history, summary.breakage._replace(streaks=(streak,)))
            for summary in status.breakages
            for streak in summary.breakage.streaks
            if streak.test == test
        ]
        facts = SingleTestStatus(
            test,
            list(_results_by_platform(history, test)),
            _kinds_of_error(history, test),
            flaky_tests.get(test),
            breakages,
            red_tests.get(test),
            rules_of[test],
        )
        advice, commands = _advise(status, facts)
        found.append(facts._replace(advice=advice, commands=commands))
    return found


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


def _results_by_platform(history: History, test: str) -> Iterator[PlatformResults]:
    ran = history.runs_with_result(test)
    repeated = run_set([repeat.run for repeat in history.repeats.get(test, ())]) & ~ran
    skipped = history.runs_with_rule(test) & ~ran & ~repeated
    for platform, runs in sorted(history.runs_by_platform.items()):
        if not runs & (ran | repeated | skipped):
            continue
        failures = observations_in(history.failures.get(test, ()), runs)
        muted = sum(failure.muted for failure in failures)
        failed = sum(failure.fails_run or failure.preexisting for failure in failures)
        yield PlatformResults(
            platform,
            passed=(runs & ran).bit_count() - len(failures),
            retried=len(failures) - muted - failed,
            failed=failed,
            muted=muted,
            skipped=(runs & skipped).bit_count(),
            repeated=(runs & repeated).bit_count(),
        )


def _kinds_of_error(history: History, test: str) -> list[KindOfError]:
    results = [*history.failures.get(test, ()), *history.repeats.get(test, ())]
    return [
        KindOfError(
            group.example,
            len(group.failures),
            sorted({platform_of(history.runs[failure.run].tags) for failure in group.failures}),
            history.runs[group.failures[-1].run].started,
        )
        for group in findings.error_groups(history, [each for each in results if each.failed])
        if group.example
    ]


def _advise(status: ProjectStatus, test: SingleTestStatus) -> tuple[str, list[str]]:
    """Return what to do about the test's most serious finding, and the commands for that."""
    if test.breakages:
        return _advise_on_breakage(status, test)
    today = steps.to_datetime(status.now).date()
    in_force = [each for each in test.rules if not rules.has_expired(each.rule, today)]
    ready = [each.rule for each in in_force if each.review.release_status.is_ready]
    sync = command_line("sync", *history_arguments(status.location))
    diagnose = command_line("diagnose", test.test)
    if ready and all(rule.managed for rule in ready):
        return "It has passed for long enough. The bot plans to release its rule:", [sync]
    if ready:
        remove = command_line("remove", ready[0].test)
        return "It has passed for long enough. Remove its rule:", [remove]
    if test.flaky and in_force:
        return "It has a rule, and still flakes. Look for the cause:", [diagnose]
    if test.flaky and status.meets_policy(test.flaky):
        return "Let the bot plan a rule for it, and look for the cause:", [sync, diagnose]
    if test.flaky:
        return "It has too few flakes for a rule. You can look for the cause:", [diagnose]
    own_mutes = [
        each.rule for each in in_force if each.rule.action == Action.MUTE and not each.rule.managed
    ]
    if own_mutes and _passed_latest_run(status.history, test.test):
        remove = command_line("remove", own_mutes[0].test)
        return "It passes now. If its failure has been fixed, remove its rule:", [remove]
    if in_force:
        return "Wait until it has passed for long enough to release its rule.", []
    if test.red:
        return "Nothing, unless the same error keeps returning. It then counts as a flake.", []
    return "Nothing. It has no recent failure.", []


def _passed_latest_run(history: History, test: str) -> bool:
    failed = run_set([failure.run for failure in history.failures.get(test, ())])
    return latest_run(history.runs_with_result(test)) > latest_run(failed)


def _advise_on_breakage(status: ProjectStatus, test: SingleTestStatus) -> tuple[str, list[str]]:
    if any(summary.is_regression for summary in test.breakages):
        return "Fix or revert what changed in the first bad run. The builds do not show this.", []
    advice = "Fix or revert what changed in the first bad run."
    group = max(
        (summary.tests for summary in status.breakages if test.test in summary.tests), key=len
    )
    if len(group) > 1:
        others = plural(len(group) - 1, "other test")
        advice += f" {others} broke with it, and `status` shows them together."
    commands = list(dict.fromkeys(line for summary in test.breakages for line in summary.commands))
    if commands:
        advice += " To mute this failure until the fix:"
    return advice, commands
