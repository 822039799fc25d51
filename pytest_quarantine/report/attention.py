"""Build the cards at the top of the report, under the heading "Needs a person".

Each card lists the problems of one kind, such as broken tests or expired rules, and each problem
comes with its next steps. Every recent run that was red or incomplete leads to at least one entry,
so a page without cards means that there was no such run.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.text import plural
from pytest_quarantine.policy import breakages, runs, steps
from pytest_quarantine.policy.findings import Streak
from pytest_quarantine.policy.overview import FlakyTest, RedTest
from pytest_quarantine.project import advice, descriptions
from pytest_quarantine.project.advice import NextStep
from pytest_quarantine.project.descriptions import Fact, about_run
from pytest_quarantine.project.single_test import StatusByTest
from pytest_quarantine.project.status import (
    BreakageSummary,
    ProjectStatus,
    ReviewedRule,
    summarize_breakage,
    summarize_red_tests,
)
from pytest_quarantine.report.gaps import Gap
from pytest_quarantine.report.states import latest_failed_repeat

_MAX_ERRORS = 3


class Entry(NamedTuple):
    """One problem on a card: some tests, a rule, or some runs."""

    # An entry without a title is headed by its tests.
    title: str
    tests: Sequence[str]
    lines: Sequence[str]
    steps: Sequence[NextStep]
    errors: Sequence[str] = ()
    facts: Sequence[Fact] = ()

    @property
    def key(self) -> str:
        return key_of(self.tests)


class Card(NamedTuple):
    """The problems of one kind, with a sentence on what they mean."""

    # An address names the card's tests by this key. page.css gives each key a colour and a symbol.
    key: str
    title: str
    meaning: str
    entries: list[Entry]

    @property
    def tests(self) -> list[str]:
        return list(dict.fromkeys(test for entry in self.entries for test in entry.tests))

    @property
    def size(self) -> int:
        """The number of rules or runs, or else of tests. A test counts once for all platforms."""
        return len(self.entries) if any(entry.title for entry in self.entries) else len(self.tests)


def key_of(tests: Iterable[str]) -> str:
    """Return a short name by which an address can refer to exactly these tests."""
    return f"{zlib.crc32(ascii(sorted(tests)).encode()):08x}"


def build_cards(by_test: StatusByTest, gaps: Sequence[Gap]) -> list[Card]:
    """Return the cards that have at least one entry, with the most urgent first."""
    status = by_test.status
    stopped = _entries_for_breakages(status)
    under_stress = {entry.tests[0]: entry for entry in _failed_stress_runs(status)}
    new_flakes, costly_flakes = [], []
    for flaky in status.flaky_tests:
        own_rules = by_test.rules.get(flaky.test, [])
        if not advice.is_covered(status, flaky, own_rules):
            new_flakes.append(_flake_entry(status, flaky, own_rules))
        elif flaky.red_builds and not advice.are_flakes_over(status, flaky, own_rules):
            costly_flakes.append(_flake_entry(status, flaky, own_rules))
    red_tests = [red for red in status.red_tests if red.test not in under_stress]
    cards = [
        Card(
            "regression",
            "Likely regressions",
            "A rule hides that these stopped passing.",
            stopped["regression"],
        ),
        Card("broken", "Broken tests", "These fail every time.", stopped["broken"]),
        Card(
            "failing",
            "Failed tests",
            "These failed when they last ran.",
            [*stopped["failing"], *under_stress.values()],
        ),
        Card(
            "incomplete",
            "Red or incomplete runs",
            "The results of the tests do not tell all about these.",
            [*_gap_entries(gaps), *_run_problems(status), *_outages(status)],
        ),
        Card(
            "preexisting",
            "Preexisting failures",
            "These fail alike on the merge base, so the change is not to blame.",
            stopped["preexisting"],
        ),
        Card("flaky", "New flakes", "No rule covers these.", new_flakes),
        Card(
            "costly",
            "Flakes that made runs red",
            "These have a rule, but it came too late or is too weak.",
            costly_flakes,
        ),
        Card(
            "recovered",
            "Other red runs",
            "These made a run red, but are not known to be flaky or broken.",
            [*_red_tests(status, red_tests), *stopped["muted"]],
        ),
        Card("expired", "Expired rules", "These no longer apply.", list(_expired_rules(status))),
        Card(
            "ready",
            "Ready for release",
            "Their tests have passed for long enough.",
            list(_ready_rules(status)),
        ),
    ]
    return [card for card in cards if card.entries]


def _entries_for_breakages(status: ProjectStatus) -> dict[str, list[Entry]]:
    """Return the entries for tests that have stopped passing, by the kind that `_kind_of` gives.

    The same tests with the same errors are one entry, in however many jobs they fail.
    """
    alike: dict[tuple[str, object], list[BreakageSummary]] = defaultdict(list)
    for whole in status.breakages:
        streaks_by_kind = defaultdict(list)
        for streak in whole.breakage.streaks:
            streaks_by_kind[_kind_of(status, streak)].append(streak)
        streaks_by_kind.pop("", None)
        for kind, streaks in streaks_by_kind.items():
            summary = whole
            if len(streaks) < len(whole.tests):
                part = whole.breakage._replace(streaks=tuple(streaks))
                summary = summarize_breakage(status.history, part, status.source.history)
            errors = tuple(error for error, _ in summary.errors)
            start = summary.breakage.first_bad.commit
            alike[kind, (tuple(summary.tests), errors, start)].append(summary)
    entries = defaultdict(list)
    for (kind, _), summaries in alike.items():
        first = summaries[0]
        lines = list(dict.fromkeys(map(descriptions.describe_failed_runs, summaries)))
        if kind == "muted":
            lines.append("made runs red, and has been muted since")
        entries[kind].append(
            Entry(
                "",
                first.tests,
                lines,
                advice.for_breakages(status, summaries),
                _first_errors(descriptions.describe_errors(first)),
                descriptions.describe_change(first),
            )
        )
    return entries


def _kind_of(status: ProjectStatus, streak: Streak) -> str:
    """Return the key of a streak's card, or `muted`, or "" if it needs nobody."""
    history = status.history
    latest = breakages.latest_failure(history, streak)
    if latest.preexisting:
        return "preexisting"
    if streak.is_regression:
        return "regression"
    if not latest.muted:
        # A broken test is on one card, even if it has had only a few runs in some of its jobs.
        return "broken" if streak.test in status.broken_tests else "failing"
    # A muted failure is known already. It matters only if it made a run red before it was muted.
    results = sorted(
        [*history.failures.get(streak.test, ()), *history.repeats.get(streak.test, ())]
    )
    recent = runs.observations_in(results, streak.failed_runs & status.recent_runs)
    return "muted" if any(result.fails_run for result in recent) else ""


def _first_errors(lines: Sequence[str]) -> list[str]:
    """Shorten a list of errors. The details of each test have them all."""
    if len(lines) <= _MAX_ERRORS + 1:
        return list(lines)
    others = plural(len(lines) - _MAX_ERRORS, "other error")
    return [*lines[:_MAX_ERRORS], f"Open the tests to see {others}."]


def _failed_stress_runs(status: ProjectStatus) -> Iterator[Entry]:
    """Yield the tests whose latest result is a repeated run that turned the build red."""
    history = status.history
    for test in history.repeats:
        latest = latest_failed_repeat(history, test, status.runs)
        if latest and latest.fails_run:
            run = history.runs[latest.run]
            line = f"failed {latest.failed} of {latest.failed + latest.passed} runs under stress"
            yield Entry(
                "",
                [test],
                [line + steps.on_platforms(descriptions.describe_job(run))],
                [advice.reproduce(status, test, latest, "The test is not reliable yet.")],
                [headline(history.causes.first_error(latest.cause))],
                [about_run("last red", run)],
            )


def _flake_entry(status: ProjectStatus, flaky: FlakyTest, own: Sequence[ReviewedRule]) -> Entry:
    error = headline(status.history.causes.first_error(flaky.flakiness.flakes[-1].cause))
    lines = descriptions.describe_flaky(status, flaky)
    return Entry("", [flaky.test], lines, advice.for_flaky_test(status, flaky, own), [error])


def _red_tests(status: ProjectStatus, red_tests: Sequence[RedTest]) -> Iterator[Entry]:
    by_test = {red.test: red for red in red_tests}
    for summary in summarize_red_tests(status.history, red_tests):
        yield Entry(
            "",
            summary.tests,
            [descriptions.describe_red_runs(summary)],
            advice.for_red_test(status, by_test[summary.tests[0]]),
            _first_errors([f"{count:,} x {headline(error)}" for error, count in summary.errors]),
            [about_run("last red", summary.last_run)],
        )


def _gap_entries(gaps: Sequence[Gap]) -> Iterator[Entry]:
    return (Entry(gap.title, [], [gap.detail], [gap.step]) for gap in gaps)


def _run_problems(status: ProjectStatus) -> Iterator[Entry]:
    for problem in status.run_problems:
        yield Entry(
            descriptions.describe_run_problem(problem),
            [],
            [],
            [NextStep(problem.ending.advice, problem.ending.command)],
            [problem.last_run.stopped],
            [about_run("last", problem.last_run)],
        )


def _outages(status: ProjectStatus) -> Iterator[Entry]:
    """Yield the recent runs in which so many tests failed that the policy ignores them."""
    history = status.history
    first_recent = history.first_run_of_last_days(history.policy.window_days)
    text = "Look in the log for a cause that the tests share. To see whether it is over:"
    for number in runs.newest_first(runs.runs_since(history.outages & status.runs, first_recent)):
        run = history.runs[number]
        yield Entry(
            f"An outage{steps.on_platforms(descriptions.describe_job(run))}",
            [],
            [f"{run.failed_count:,} of {plural(run.test_count, 'test')} failed an attempt"],
            [NextStep(text, "python -m pytest")],
            facts=[about_run("run", run)],
        )


def _expired_rules(status: ProjectStatus) -> Iterator[Entry]:
    for group in status.rule_groups:
        if status.has_expired(group[0].rule):
            line = descriptions.describe_outlook(status, group[0])
            yield _rule_entry(group, group, [line], advice.for_expired_rules(status, group))


def _ready_rules(status: ProjectStatus) -> Iterator[Entry]:
    for group in status.rule_groups:
        if ready := list(filter(status.is_ready, group)):
            lines = list(map(steps.describe_progress, ready[-1].review.release_status.platforms))
            if len(group) > 1:
                lines = [descriptions.describe_group(status, group)]
            yield _rule_entry(group, ready, lines, advice.for_ready_rules(status, ready))


def _rule_entry(
    group: Sequence[ReviewedRule],
    concerned: Sequence[ReviewedRule],
    lines: Sequence[str],
    next_steps: Sequence[NextStep],
) -> Entry:
    """Return the entry for a stored rule, with links to the tests of its `concerned` members."""
    rule = group[0].rule
    tests = list(dict.fromkeys(test for each in concerned for test in each.review.tests))
    title = f"{rule.action} rule"
    if len(group) > 1:
        title += f" for {plural(len(group), 'test')}"
    elif tests != [rule.test]:
        title += f" for {rule.test}"
    return Entry(f"{title} ({descriptions.place_of(group[0])})", tests, lines, next_steps)
