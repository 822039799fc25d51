"""Build the data for the report's table of tests, which page.js reads as JSON.

The page must stay small for a suite of 20,000 tests. So only a test that has failed, has a rule or
was skipped gets a full row, and a value that many tests share is stored once and referred to by its
index. The JSON object has these keys:

- `tests`: the full rows. `TableBuilder._row` lists their fields.
- `healthy`: all other tests, as `[file, [owner, name, index, name, index, ...]]`. Each index points
  into `counts`.
- `counts`: lists of `[platform, number of runs]`.
- `runs`: `[start time, commit, link]` for each run that a row refers to.
- `spans`: lists of indexes into `runs`. A row's strip of recent results refers to one span.
- `rules`: the rules that some row refers to, by index.
- `tracebacks`: the texts that the rows' errors refer to.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core import rules, statistics
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import clip, is_web_address
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.breakages import Breakage, latest_failure
from pytest_quarantine.policy.findings import Flakiness, error_groups
from pytest_quarantine.policy.overview import Overview
from pytest_quarantine.policy.runs import (
    History,
    Observation,
    Run,
    newest_first,
    newest_runs,
    observations_in,
    run_set,
)
from pytest_quarantine.policy.steps import Review

_RUNS_PER_STRIP = 40
# A row shows this many distinct errors, which are looked for in this many of its latest results.
_ERRORS_PER_TEST = 4
_RESULTS_SEARCHED_FOR_ERRORS = 300
# The tracebacks of a page share this many characters equally, but each gets at least the minimum.
_TOTAL_TRACEBACK_LENGTH = 1_800_000
_MIN_TRACEBACK_LENGTH = 400


class _SharedValues:
    """A list that holds each value once, so that rows can refer to a value by its index."""

    def __init__(self) -> None:
        self._indexes: dict[Any, int] = {}

    def add(self, value: Any) -> int:
        """Add a value unless it is there already, and return its index."""
        return self._indexes.setdefault(value, len(self._indexes))

    def values(self) -> list[Any]:
        return list(self._indexes)


class _PendingError(NamedTuple):
    """An error of a row whose texts have not been read from the database yet."""

    test: str
    latest: Observation
    # This dictionary is already part of the row. The texts are added to it later.
    fields: dict[str, Any]


class TableBuilder:
    """Builds the JSON object that this module's docstring describes. Call `build` once."""

    def __init__(
        self,
        stored: StoredHistory,
        summary: Overview,
        reviews: Sequence[tuple[Rule, Review]],
        owner_of: Callable[[str], str | None],
        now: float,
    ) -> None:
        self._stored = stored
        self._history = stored.history
        self._now = now
        self._owner_of = functools.cache(owner_of)
        self._flaky = {flaky.test: flaky for flaky in summary.flaky_tests}
        # A test may be in several breakages. The most serious comes last, and replaces the others.
        self._streaks = {
            streak.test: streak
            for breakage in sorted(summary.breakages, key=_severity)
            for streak in breakage.streaks
        }
        self._reviews = reviews
        self._rule_indexes = _rule_indexes_by_test(stored, reviews)
        self._runs, self._spans, self._counts = _SharedValues(), _SharedValues(), _SharedValues()
        self._pending_errors: list[_PendingError] = []

    def build(self) -> dict[str, Any]:
        rows = {test: self._row(test) for test in self._tests_with_rows()}
        tracebacks = self._fill_in_errors()
        healthy = self._healthy_tests(excluded=rows)
        return {
            "tests": list(rows.values()),
            "healthy": list(healthy.items()),
            "counts": self._counts.values(),
            "spans": self._spans.values(),
            "runs": [_run_fields(self._history.runs[index]) for index in self._runs.values()],
            "rules": {
                index: self._rule_fields(*self._reviews[index])
                for indexes in self._rule_indexes.values()
                for index in indexes
            },
            "tracebacks": tracebacks,
        }

    def _tests_with_rows(self) -> list[str]:
        """Return the tests that have failed an attempt, have a rule, or are being skipped."""
        history = self._history
        tests = [*self._flaky, *self._streaks, *self._rule_indexes]
        tests += (test for test, failures in history.failures.items() if failures)
        for test, repeats in history.repeats.items():
            if any(repeat.failed for repeat in repeats):
                tests.append(test)
        tests += (test for test in history.tests if _is_skipped(history, test))
        return list(dict.fromkeys(tests))

    def _healthy_tests(self, excluded: Container[str]) -> dict[str, list[Any]]:
        """Return the compact form of every other test that has run, grouped by file."""
        history = self._history
        count_runs = functools.cache(self._count_runs_by_platform)
        by_file: dict[str, list[Any]] = {}
        for test in history.tests:
            if test not in excluded and (ran := history.runs_with_result(test)):
                file, _, name = test.partition("::")
                if file not in by_file:
                    by_file[file] = [self._owner_of(file) or ""]
                by_file[file] += (name, count_runs(ran))
        return by_file

    def _count_runs_by_platform(self, ran: int) -> int:
        """Count a set of runs by platform, and return the index of the result in `counts`."""
        counts = []
        for platform, platform_runs in self._history.runs_by_platform.items():
            if count := (ran & platform_runs).bit_count():
                counts.append((platform, count))
        return self._counts.add(tuple(counts))

    def _row(self, test: str) -> dict[str, Any]:
        history = self._history
        flaky, rule_indexes = self._flaky.get(test), self._rule_indexes.get(test, [])
        flakiness = flaky.flakiness if flaky else Flakiness()
        failures = history.failures.get(test)
        row: dict[str, Any] = {
            "id": test,
            "state": self._state(test, flakiness),
            "owner": self._owner(test),
            "rules": rule_indexes,
            "strips": self._strips(test),
            "errors": self._errors(test),
            # This is the date of the test's latest failure.
            "last": steps.format_date(history.runs[failures[-1].run].started) if failures else "",
        }
        if flaky:
            row |= {
                # The table sorts by `rate`, and displays `shown`.
                "rate": round(flakiness.rate, 5),
                "shown": statistics.percent(flakiness.rate),
                "flakes": steps.describe_flakes(flakiness),
                # The flakes turned this many builds red, and their retries took this long.
                "red": flaky.red_builds,
                "seconds": round(flaky.retry_seconds, 1),
            }
        return row

    def _reviews_of(self, test: str) -> list[tuple[Rule, Review]]:
        return [self._reviews[index] for index in self._rule_indexes.get(test, ())]

    def _owner(self, test: str) -> str:
        """Return the owner that one of the test's rules names, or else the owner of its file."""
        for rule, _ in self._reviews_of(test):
            if rule.owner:
                return rule.owner
        return self._owner_of(file_of(test)) or ""

    def _state(self, test: str, flakiness: Flakiness) -> str:
        """Return the test's state, which is a key of `STATES` in page.js."""
        streak = self._streaks.get(test)
        if streak and (streak.is_regression or not latest_failure(self._history, streak).muted):
            return streak.state
        if repeat := latest_failed_repeat(self._history, test):
            return "flaky" if repeat.passed else "failing"
        if any(review.release_status.is_ready for _, review in self._reviews_of(test)):
            return "healthy"
        if streak or (flakiness.flakes and all(flake.muted for flake in flakiness.flakes)):
            return "muted"
        if flakiness.flakes:
            return "flaky"
        return "skipped" if _is_skipped(self._history, test) else "healthy"

    def _strips(self, test: str) -> list[tuple[str, int, str]]:
        """Return a strip of the test's recent results for each platform, oldest result first.

        A strip is the platform, an index into `spans`, and one letter for each run of that span.
        `RESULT_NAMES` in page.js says what the letters mean.
        """
        history = self._history
        ran, repeats = history.runs_with_result(test), history.repeats.get(test, [])
        with_result = (
            ran | history.runs_with_rule(test) | run_set([repeat.run for repeat in repeats])
        )
        strips = []
        for platform, platform_runs in history.runs_by_platform.items():
            runs = newest_runs(with_result & platform_runs, _RUNS_PER_STRIP)
            if not runs:
                continue
            # Each run starts as passed or skipped. The stored results then correct the exceptions.
            oldest_first = reversed(list(newest_first(runs)))
            letters = {index: "p" if ran >> index & 1 else "s" for index in oldest_first}
            for repeat in observations_in(repeats, runs):
                letters[repeat.run] = "x" if repeat.failed else "o"
            for failure in observations_in(history.failures.get(test, ()), runs):
                letters[failure.run] = _failure_letter(failure)
            span = self._spans.add(tuple(map(self._runs.add, letters)))
            strips.append((platform, span, "".join(letters.values())))
        return strips

    def _errors(self, test: str) -> list[dict[str, Any]]:
        """Return the test's distinct errors, latest first. `_fill_in_errors` adds their texts.

        Two errors count as one if they differ only in their values.
        """
        history = self._history
        results = sorted([*history.failures.get(test, ()), *history.repeats.get(test, ())])
        failed = [result for result in results[-_RESULTS_SEARCHED_FOR_ERRORS:] if result.failed]
        groups = [group.failures for group in error_groups(history, failed)]
        errors = []
        for failures in sorted(groups, key=lambda failures: -failures[-1].run)[:_ERRORS_PER_TEST]:
            latest = failures[-1]
            fields = {"count": len(failures), "run": self._runs.add(latest.run)}
            errors.append(fields)
            self._pending_errors.append(_PendingError(test, latest, fields))
        return errors

    def _fill_in_errors(self) -> list[str]:
        """Add the message, repro command and traceback to each error, and return `tracebacks`.

        This comes after all rows are built, because the space for each traceback depends on how
        many errors the page has.
        """
        equal_share = _TOTAL_TRACEBACK_LENGTH // max(len(self._pending_errors), 1)
        max_length = max(equal_share, _MIN_TRACEBACK_LENGTH)
        tracebacks = _SharedValues()
        # The texts of one run are stored together. Going run by run unpacks each run only once.
        for pending in sorted(self._pending_errors, key=lambda pending: pending.latest.run):
            error, traceback, repro = self._stored.failure_detail(pending.test, pending.latest)
            pending.fields.update(
                error=clip(error, max_length // 2),
                repro=repro,
                traceback=tracebacks.add(clip(traceback, max_length)),
            )
        return tracebacks.values()

    def _rule_fields(self, rule: Rule, review: Review) -> Mapping[str, Any]:
        """Return a rule's fields and its progress toward release, for the details of a test."""
        if rules.has_expired(rule, steps.to_datetime(self._now).date()):
            flag = "expired"
        elif review.release_status.is_ready:
            flag = "ready"
        else:
            flag = ""
        return {
            "action": rule.action,
            "fields": [
                (name, ", ".join(value) if isinstance(value, list) else str(value))
                for name, value in rules.to_shown(rule).items()
            ],
            "link": _safe_link(rule.issue or ""),
            "flag": flag,
            "outlook": steps.describe_outlook(rule, review, self._now),
            # Each platform gets a progress bar, given as its label, its value and its maximum.
            "progress": [
                (
                    steps.describe_progress(progress),
                    min(progress.passes, progress.passes_needed),
                    progress.passes_needed,
                )
                for progress in review.release_status.platforms
            ],
        }


def latest_failed_repeat(history: History, test: str) -> Observation | None:
    """Return a test's latest result if that is a probe or a stress run with a failure."""
    repeats = history.repeats.get(test)
    if not repeats:
        return None
    latest = repeats[-1]
    ordinary_runs_since = history.runs_with_result(test) >> latest.run
    return latest if latest.failed and not ordinary_runs_since else None


def _rule_indexes_by_test(
    stored: StoredHistory, reviews: Sequence[tuple[Rule, Review]]
) -> dict[str, list[int]]:
    """Return, for each test that has rules, the indexes of those rules in `reviews`."""
    indexes: dict[str, list[int]] = defaultdict(list)
    for index, (_, review) in enumerate(reviews):
        for test in review.tests:
            indexes[test].append(index)
    # A file or folder that a rule skipped whole gets a row too, so we match the rules to its path.
    index_of_rule = {id(rule): index for index, (rule, _) in enumerate(reviews)}
    matcher = RuleIndex(rule for rule, _ in reviews)
    for path in filter(stored.history.runs_with_rule, stored.uncollected_paths):
        indexes[path] += (index_of_rule[id(rule)] for rule in matcher.select(Target(path)))
    return indexes


def _is_skipped(history: History, test: str) -> bool:
    """Say whether a rule has skipped a test since the test last ran without a rule."""
    # Later runs are higher bits, so the latest run that is in only one of the two sets decides.
    return history.runs_with_rule(test) > history.runs_with_result(test)


def _severity(breakage: Breakage) -> tuple[bool, bool]:
    """Return a sort key that puts failing tests first, then broken tests, then regressions."""
    streak = breakage.streaks[0]
    return streak.is_regression, streak.is_broken


def _failure_letter(failure: Observation) -> str:
    if failure.muted:
        return "m"
    return "f" if failure.fails_run or failure.preexisting else "k"


def _run_fields(run: Run) -> list[str]:
    return [
        steps.format_time(run.started),
        run.commit[:10],
        _safe_link(run.url),
    ]


def _safe_link(text: str) -> str:
    """Return a web address unchanged, and "" for anything else, such as a `javascript:` URL."""
    return text if is_web_address(text) else ""
