"""Say what to do about each kind of finding, with commands that can be pasted.

`status --test` and `report` both show these steps. A command is offered only if it can work with
what the reader has. For example, `sync` needs a history, which a report on records does not have.
"""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import NamedTuple

from pytest_quarantine.core import rules
from pytest_quarantine.core.attempts import FailureKind
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.selectors import selector_for
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.policy import breakages, findings, remedy, steps
from pytest_quarantine.policy.overview import FlakyTest, RedTest
from pytest_quarantine.policy.runs import Observation, platform_of
from pytest_quarantine.project.status import (
    BreakageSummary,
    ProjectStatus,
    ReviewedRule,
    command_line,
    history_arguments,
)
from pytest_quarantine.records.writing import SESSION_ID
from pytest_quarantine.sources.locations import Location

_RENEWAL = datetime.timedelta(days=30)


class NextStep(NamedTuple):
    """Some full sentences, and the command that they introduce, if there is one."""

    text: str
    command: str = ""


def for_breakages(status: ProjectStatus, summaries: Sequence[BreakageSummary]) -> list[NextStep]:
    """Return the steps for tests that have stopped passing. Each summary has them in one job.

    We look for the cause in the first test and the first job, which stand for all of them.
    """
    summary = summaries[0]
    history, test = status.history, summary.tests[0]
    latest = breakages.latest_failure(history, summary.breakage.streaks[0])
    kinds = {failure.kind for failure in history.causes.failures(latest.cause)}
    if summary.is_preexisting:
        found = [reproduce(status, test, latest, "Fix this on the base branch.")]
    elif FailureKind.PASSED_UNEXPECTEDLY in kinds:
        text = "If the test is fixed, remove its xfail rule or marker. This shows its rules:"
        found = [NextStep(text, command_line("explain", test))]
    else:
        found = [_find_cause(status, summary, latest)]
    platform_of_command = {
        command: platform_of(each.breakage.first_bad.tags)
        for each in summaries
        for command in each.commands
    }
    for command, platform in platform_of_command.items():
        text = f"To mute this failure{steps.on_platforms(platform)} until the fix:"
        found.append(NextStep(text, command))
    is_too_long = not platform_of_command and breakages.tests_to_mute(history, summary.breakage)
    if is_too_long and (option := status.source.failures_option):
        # This step comes first, because the next failing run takes the place of the last one.
        text = "To mute all the failures of this run until the fix, start with this:"
        found.insert(0, NextStep(text, command_line("add", option, "--action=mute")))
    return found


def _find_cause(status: ProjectStatus, summary: BreakageSummary, latest: Observation) -> NextStep:
    test, breakage = summary.tests[0], summary.breakage
    good, bad = breakage.last_good, breakage.first_bad
    if test == SESSION_ID:
        return reproduce(status, test, latest, "The failure belongs to no test.")
    if not good:
        return reproduce(status, test, latest, "No earlier pass is known.")
    text = "Fix or revert what changed in the first bad run."
    if summary.is_regression:
        text += " The builds do not show this."
    has_new_commit = good.commit and bad.commit and good.commit != bad.commit
    # Without `--good`, `bisect` starts from the failures of ordinary runs in the history.
    is_ordinary = latest in status.history.failures.get(test, ())
    location = status.source.history
    if location and is_ordinary and (has_new_commit or breakage.package_changes):
        arguments = history_arguments(location)
    elif has_new_commit and not breakage.package_changes:
        arguments = [f"--good={good.commit}", f"--bad={bad.commit}"]
    else:
        return reproduce(status, test, latest, text)
    return NextStep(f"{text} To find the change:", command_line("bisect", test, *arguments))


def reproduce(status: ProjectStatus, test: str, failure: Observation, text: str) -> NextStep:
    """Follow `text` with a failure's repro command, or with a plain one if that is not stored."""
    command = status.stored.failure_detail(test, failure).repro
    if not command:
        command = "python -m pytest" if test == SESSION_ID else command_line("diagnose", test)
    return NextStep(f"{text} To see the failure:", command)


def is_covered(status: ProjectStatus, flaky: FlakyTest, own_rules: Sequence[ReviewedRule]) -> bool:
    """Say whether a test's latest flake was muted, or is one that its rules would now apply to."""
    history, flake = status.history, flaky.flakiness.flakes[-1]
    return flake.muted or any(
        not status.has_expired(rule)
        and history.runs_on_platforms(rule.platforms) >> flake.run & 1
        and (rule.action == Action.SKIP or findings.is_covered(history, flake, rule.error))
        for rule, _ in own_rules
    )


def are_flakes_over(
    status: ProjectStatus, flaky: FlakyTest, own_rules: Sequence[ReviewedRule]
) -> bool:
    """Say whether a rule for the platform of a test's latest flake is ready for release."""
    flake = flaky.flakiness.flakes[-1]
    return any(
        status.history.runs_on_platforms(reviewed.rule.platforms) >> flake.run & 1
        for reviewed in filter(status.is_ready, own_rules)
    )


def for_flaky_test(
    status: ProjectStatus, flaky: FlakyTest, own_rules: Sequence[ReviewedRule]
) -> list[NextStep]:
    record = [f"--record={status.source.record}"] if status.source.record else []
    diagnose = command_line("diagnose", flaky.test, *record)
    if is_covered(status, flaky, own_rules):
        return [NextStep("It has a rule, and still flakes. Look for the cause:", diagnose)]
    if own_rules and all(status.has_expired(rule) for rule, _ in own_rules):
        # The bot gives no new rule to a test that has one, even if that has expired.
        renew = for_expired_rules(status, own_rules[:1])[-1]
        return [renew, NextStep("Then look for the cause:", diagnose)]
    if own_rules:
        text = "Its rule is for another error or platform. Look for the cause:"
        return [NextStep(text, diagnose)]
    if not status.meets_policy(flaky):
        return [NextStep("It has too few flakes for a rule. You can look for the cause:", diagnose)]
    if status.source.history:
        trackers = [each for each in map(Location.parse, status.source_names) if each.is_tracker]
        target = trackers[0].where if trackers else ""
        rule = NextStep("Let the bot plan a rule for it:", _sync(status.source.history, target))
    else:
        chosen = remedy.choose_remedy(status.history, flaky.flakiness).rule_fields
        command = command_line("add", selector_for(flaky.test), *_options_for(chosen))
        rule = NextStep("Give it a rule:", command)
    return [rule, NextStep("Then look for the cause:", diagnose)]


def for_red_test(status: ProjectStatus, red: RedTest) -> list[NextStep]:
    text = "Check that it is mended. If the same error keeps returning, it counts as a flake."
    return [reproduce(status, red.test, red.failures[-1], text)]


def for_ready_rules(status: ProjectStatus, ready: Sequence[ReviewedRule]) -> list[NextStep]:
    """Return the step that releases a rule. Several rules must be those of one group."""
    text = f"{_subject(ready)} passed for long enough."
    rule, location = ready[0].rule, status.source.history
    if rule.managed and location and (target := _target_of(rule)) is not None:
        return [NextStep(f"{text} The bot plans to release the rule:", _sync(location, target))]
    return [remove_rules(status, ready, text)]


def for_expired_rules(status: ProjectStatus, expired: Sequence[ReviewedRule]) -> list[NextStep]:
    """Return the steps that remove or renew a rule. Several rules must be those of one group."""
    found = [remove_rules(status, expired, "The rule has expired, and no longer applies.")]
    rule = expired[0].rule
    is_needed = any(each.review.streaks or each.review.flakiness.flakes for each in expired)
    if is_needed and (arguments := _arguments_to_edit(expired)):
        fields = rules.to_fields(rule)
        kept = {name: fields.get(name) for name in ("params", "platforms", "versions", "error")}
        until = steps.to_datetime(status.now).date() + _RENEWAL
        options = _options_for({"action": rule.action, **kept, "expires": until})
        text = f"A test still fails at times. To renew the expired rule for {_RENEWAL.days} days:"
        found.append(NextStep(text, command_line("add", *arguments, *options)))
    return found


def remove_rules(status: ProjectStatus, group: Sequence[ReviewedRule], text: str) -> NextStep:
    """Follow `text` with the command that removes these rules and no other, if there is one."""
    arguments = _arguments_to_edit(group)
    if arguments and not any(status.shares_selector(each.rule) for each in group):
        return NextStep(f"{text} Remove the rule:", command_line("remove", *arguments))
    rule = group[0].rule
    text += f" Remove {rules.origin(rule).as_target()} by hand, and then check the list:"
    return NextStep(text, command_line("check"))


def _subject(group: Sequence[ReviewedRule]) -> str:
    return "It has" if len(group) == 1 else f"{plural(len(group), 'test')} have"


def _sync(location: HistoryLocation, target: str) -> str:
    return command_line("sync", *filter(None, [target]), *history_arguments(location))


def _target_of(rule: Rule) -> str | None:
    """Return the name by which a command edits a rule's list, or None if no command can.

    The name is "" for the project's quarantine.toml, which is the default.
    """
    origin = rules.origin(rule)
    location = Location(origin.source)
    if location.is_tracker:
        return origin.source
    if location.is_remote or not origin.source.lower().endswith(".toml"):
        return None
    return "" if origin.source == "quarantine.toml" else origin.source


def _arguments_to_edit(group: Sequence[ReviewedRule]) -> list[str]:
    """Return the tests and the `--to` by which `add` and `remove` find these rules, or []."""
    first = group[0].rule
    target = _target_of(first)
    if target is None:
        return []
    # The commands take paths from the rootdir, even for a list in a folder above it.
    tests = [each.rule.test.removeprefix(rules.origin(first).base) for each in group]
    return [*tests, f"--to={target}"] if target else tests


def _options_for(fields: dict[str, object]) -> list[str]:
    """Return the options of `add` that give a rule these fields. Unset fields are left out."""
    return [
        f"--{name.replace('_', '-')}={each}"
        for name, value in fields.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    ]
