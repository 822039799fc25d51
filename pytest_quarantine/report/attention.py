"""Build the cards at the top of the report, under the heading "Needs a person".

Each card lists the problems of one kind, such as broken tests or expired rules. The `policy`
package has already found them. This module groups and words them for the template.
"""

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
from pytest_quarantine.policy.overview import Overview
from pytest_quarantine.policy.runs import History, Observation
from pytest_quarantine.policy.steps import Review
from pytest_quarantine.report.rows import latest_failed_repeat

_MAX_CHANGED_PACKAGES = 5


class CardEntry(NamedTuple):
    """One problem on a card: a test, a rule, an outage or a damaged record."""

    name: str
    # The name links to the details of this test. An entry without a test has "" here.
    test: str
    description: str
    error: str = ""
    # The reader can copy this command to mute the tests.
    command: str = ""
    # Tests that broke together with the same error share one entry.
    test_count: int = 1


class AttentionCard(NamedTuple):
    """The problems of one kind, with a sentence on what they mean or what to do."""

    # This class in page.css gives the card its colour and its symbol.
    css_class: str
    title: str
    advice: str
    entries: list[CardEntry]


def build_cards(
    history: History,
    summary: Overview,
    reviews: Sequence[tuple[Rule, Review]],
    commands_for: Callable[[breakages.Breakage], list[str]],
    record_problems: Sequence[str],
    now: float,
) -> list[AttentionCard]:
    """Return the cards that have at least one entry. `page.render` describes the arguments."""
    by_state: dict[str, list[CardEntry]] = {"regression": [], "broken": [], "failing": []}
    for breakage in summary.breakages:
        for state, entry in _breakage_entries(history, breakage, commands_for):
            by_state[state].append(entry)
    under_stress = {entry.test: entry for entry in _failed_stress_runs(history)}
    by_state["failing"] += under_stress.values()

    today = steps.to_datetime(now).date()
    in_force, expired, ready = [], [], []
    for rule, review in reviews:
        if rules.has_expired(rule, today):
            expired.append(_rule_entry(rule, review, f"expired on {rule.expires}"))
            continue
        in_force.append((rule, review))
        if review.release_status.is_ready:
            progress = steps.describe_progress(review.release_status.platforms[0])
            ready.append(_rule_entry(rule, review, progress))
    new_flakes = list(_new_flakes(history, summary, in_force))
    unreliable_runs = [
        *_outages(history),
        *(CardEntry(message, "", "") for message in record_problems),
    ]

    cards = [
        AttentionCard(
            "regression",
            "Likely regressions",
            "A rule hides that these stopped passing.",
            by_state["regression"],
        ),
        AttentionCard("broken", "Broken tests", "These fail every time.", by_state["broken"]),
        AttentionCard(
            "failing", "Failing now", "These failed their latest runs.", by_state["failing"]
        ),
        AttentionCard("flaky", "New flakes", "No rule covers these.", new_flakes),
        AttentionCard(
            "failing",
            "Other red runs",
            "These made a run red, but are not known to be flaky or broken.",
            [entry for entry in _red_tests(history, summary) if entry.test not in under_stress],
        ),
        AttentionCard("expired", "Expired rules", "Remove or renew them.", expired),
        AttentionCard(
            "ready", "Ready for release", "Their tests have passed for long enough.", ready
        ),
        AttentionCard(
            "expired",
            "Outages and incomplete runs",
            "This report may be missing failures from these runs.",
            unreliable_runs,
        ),
    ]
    return [card for card in cards if card.entries]


def _breakage_entries(
    history: History,
    breakage: breakages.Breakage,
    commands_for: Callable[[breakages.Breakage], list[str]],
) -> Iterator[tuple[str, CardEntry]]:
    """Yield a state and an entry for each distinct error of tests that stopped passing together."""
    # A muted failure is known already, so it needs a person only if it is a regression.
    unknown = tuple(
        streak
        for streak in breakage.streaks
        if streak.is_regression or not breakages.latest_failure(history, streak).muted
    )
    for example, streaks in breakages.errors_of(history, breakage._replace(streaks=unknown)):
        first, error = streaks[0], headline(example)
        commands = commands_for(breakage._replace(streaks=streaks))
        command = commands[0] if commands else ""
        description = _describe_breakage(breakage, other_tests=len(streaks) - 1)
        entry = CardEntry(first.test, first.test, description, error, command, len(streaks))
        yield first.state, entry


def _describe_breakage(breakage: breakages.Breakage, other_tests: int) -> str:
    """Return text like "and 2 more tests, since 2027-01-12 (c02d55e1a9), with numpy 2.3 -> 2.4"."""
    first_bad = breakage.first_bad
    description = f"since {steps.format_date(first_bad.started)}"
    if first_bad.commit:
        description += f" ({first_bad.commit[:10]})"
    if breakage.package_changes:
        description += ", with " + ", ".join(
            map(str, breakage.package_changes[:_MAX_CHANGED_PACKAGES])
        )
    if other_tests:
        description = f"and {plural(other_tests, 'more test')}, {description}"
    return description


def _failed_stress_runs(history: History) -> Iterator[CardEntry]:
    """Yield the tests whose latest result is a repeated run that turned the build red."""
    for test in history.repeats:
        latest = latest_failed_repeat(history, test)
        if latest and latest.fails_run:
            attempts = latest.failed + latest.passed
            description = f"failed {latest.failed} of {attempts} runs under stress"
            yield CardEntry(
                test, test, description, headline(history.causes.first_error(latest.cause))
            )


def _red_tests(history: History, summary: Overview) -> Iterator[CardEntry]:
    """Yield the tests that made a run red, apart from their flakes and their current failures."""
    for test, failures in summary.red_tests:
        last_date = steps.format_date(history.runs[failures[-1].run].started)
        description = f"made {plural(len(failures), 'run')} red, last on {last_date}"
        error = headline(history.causes.first_error(failures[-1].cause))
        yield CardEntry(test, test, description, error)


def _new_flakes(
    history: History, summary: Overview, in_force: Sequence[tuple[Rule, Review]]
) -> Iterator[CardEntry]:
    """Yield the flaky tests whose latest flake was not muted and is not covered by a rule."""
    rules_of_test: dict[str, list[Rule]] = defaultdict(list)
    for rule, review in in_force:
        for test in review.tests:
            rules_of_test[test].append(rule)
    for test, flakiness, *_ in summary.flaky_tests:
        latest = flakiness.flakes[-1]
        if latest.muted or any(_covers(history, rule, latest) for rule in rules_of_test[test]):
            continue
        error = headline(history.causes.first_error(latest.cause))
        yield CardEntry(test, test, steps.describe_flakes(flakiness), error)


def _covers(history: History, rule: Rule, flake: Observation) -> bool:
    """Say whether a rule matches a flake's platform and error. A `skip` rule covers any error."""
    is_on_platform = history.runs_on_platforms(rule.platforms) >> flake.run & 1
    if not is_on_platform:
        return False
    return rule.action == Action.SKIP or findings.is_covered(history, flake, rule.error)


def _rule_entry(rule: Rule, review: Review, status: str) -> CardEntry:
    """Return an entry that names a rule's selector, and links to the first test that it matches."""
    first_test = review.tests[0] if review.tests else ""
    where = rule.issue or rules.origin(rule)
    return CardEntry(rule.test, first_test, f"{rule.action}, {status} ({where})")


def _outages(history: History) -> Iterator[CardEntry]:
    """Yield the recent runs in which so many tests failed that the policy ignores them."""
    first_recent = history.first_run_of_last_days(history.policy.window_days)
    for index in runs.newest_first(runs.runs_since(history.outages, first_recent)):
        run = history.runs[index]
        name = f"An outage at {steps.format_time(run.started)}"
        yield CardEntry(
            name, "", f"{run.failed_count:,} of {plural(run.test_count, 'test')} failed an attempt"
        )
