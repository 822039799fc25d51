"""Build the data for the report's table of tests, which page.js reads as JSON.

A test has *figures* for each view of the page: one view for all platforms, named "", and one for
each platform if there are several. The figures are what `status --test` prints.

The page must stay small for a suite of 20,000 tests. So only a test that has failed or has a rule
gets a row of its own, and a value that many tests share is stored once and referred to by its
index. The JSON object has these keys:

- `tests`: the rows. `TableBuilder._row` lists their fields.
- `plain`: all other tests, as `[file, [owner, name, index, name, index, ...]]`. Each index points
  to a row without an id in `shared`.
- `shared`: those rows, and the figures, rules, runs, texts and other values that rows refer to.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core import rules, statistics
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import clip, format_duration, is_web_address
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.runs import Observation, newest_first, newest_runs, observations_in
from pytest_quarantine.project import descriptions
from pytest_quarantine.project.single_test import RunsOfTest, SingleTestStatus, StatusByTest
from pytest_quarantine.project.status import ProjectStatus, ReviewedRule, summarize_red_tests
from pytest_quarantine.report import states
from pytest_quarantine.report.attention import key_of

ALL_PLATFORMS = ""
_RUNS_PER_STRIP = 40
# The tracebacks of a page share this many characters equally, but each gets at least the minimum.
_TOTAL_TRACEBACK_LENGTH = 1_800_000
_MIN_TRACEBACK_LENGTH = 400
# A test's details have the traceback and the repro command for this many of its latest errors.
_ERRORS_WITH_TRACEBACK = 4
# `RESULT_NAMES` in page.js says what these letters mean. They are in the order of `RunsOfTest`.
_LETTERS = "poesi"


class _SharedValues:
    """A list that holds each value once, so that rows can refer to a value by its index."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._indexes: dict[str, int] = {}

    def add(self, value: Any) -> int:
        """Add a value unless it is there already, and return its index."""
        index = self._indexes.setdefault(json.dumps(value), len(self.values))
        if index == len(self.values):
            self.values.append(value)
        return index

    def reserve(self) -> int:
        """Return the index for a value that the caller will put into `values` later."""
        self.values.append(None)
        return len(self.values) - 1


class _Strip(NamedTuple):
    """A test's latest results on one platform, oldest first."""

    view: str
    # This points to the list of the runs. A test without a row of its own has none.
    span: int | None
    letters: str


def view_name(platform: str) -> str:
    """Return the name of a platform in the page's menu. A JUnit file may name no platform."""
    return platform or "unknown"


def safe_link(text: str) -> str:
    """Return a web address unchanged, and "" for anything else, such as a `javascript:` URL."""
    return text if is_web_address(text) else ""


def rule_group_key(group: Sequence[ReviewedRule]) -> str:
    return key_of({test for reviewed in group for test in reviewed.review.tests})


class TableBuilder:
    """Builds the JSON object that this module's docstring describes. Call `build` once."""

    def __init__(
        self, views: Mapping[str, StatusByTest], owner_of: Callable[[str], str | None]
    ) -> None:
        self._whole = views[ALL_PLATFORMS]
        self._status = status = self._whole.status
        self._history = status.history
        # With only one platform, the view of all platforms stands for it.
        self._platforms = {name: view for name, view in views.items() if name} or dict(views)
        self._owner_of = functools.cache(owner_of)
        self._shared = _SharedValues()
        self._run = functools.cache(self._add_run)
        # These are the errors whose texts are still to be read, with their places in `shared`.
        self._pending_errors: dict[tuple[Observation, str], int] = {}
        self._rule_indexes: dict[int, int] = {}
        self._groups: dict[int, list[str]] = {}
        for group in status.rule_groups:
            if len(group) > 1:
                summary = f"This rule lists {len(group):,} tests: "
                about = [
                    summary + descriptions.describe_group(status, group),
                    rule_group_key(group),
                ]
                self._groups |= dict.fromkeys(map(id, group), about)

    def build(self) -> dict[str, Any]:
        history = self._history
        failed = (
            test
            for results in (history.failures, history.repeats)
            for test, own in results.items()
            if any(result.failed for result in own)
        )
        flaky = (flaky.test for flaky in self._status.flaky_tests)
        with_rows = dict.fromkeys([*flaky, *failed, *self._whole.rules])
        rows = [{"id": test, "owner": self._owner(test), **self._row(test)} for test in with_rows]
        plain = self._plain_tests(excluded=with_rows)
        self._fill_in_errors()
        return {"tests": rows, "plain": list(plain.items()), "shared": self._shared.values}

    def _plain_tests(self, excluded: Container[str]) -> dict[str, list[Any]]:
        """Return the compact form of every other test that a run had, grouped by file."""
        stored = self._status.stored
        skipped_paths = filter(stored.runs_that_skipped, stored.uncollected_paths)
        # Thousands of tests have the same runs, or at least the same number of passes.
        likeness = functools.cache(self._likeness)
        row_indexes: dict[object, int] = {}
        by_file: dict[str, list[Any]] = {}
        for test in (*self._history.tests, *skipped_paths):
            if test in excluded or not (runs := self._whole.runs_of(test)).all:
                continue
            key = likeness(runs)
            if key not in row_indexes:
                row_indexes[key] = self._shared.add(self._row(test, with_spans=False))
            file, _, name = test.partition("::")
            if file not in by_file:
                by_file[file] = [self._owner_of(file) or ""]
            by_file[file] += (name, row_indexes[key])
        return by_file

    def _likeness(self, runs: RunsOfTest) -> object:
        """Return a key that is equal for two tests without a failure if their rows are equal."""
        if runs.all != runs.ran:
            return runs
        return tuple(
            (runs.ran & each).bit_count() for each in self._history.runs_by_platform.values()
        )

    def _row(self, test: str, with_spans: bool = True) -> dict[str, Any]:
        """Return a test's strips of recent results, and the index of its figures in each view."""
        strips, figures, found_states = [], {}, []
        for name, view in self._platforms.items():
            runs = view.runs_of(test)
            if runs.all:
                facts = view.look_up(test)
                found_states.append(states.state_on_platform(view.status, facts, runs))
                figures[name] = self._figures(view.status, facts, states.worst(found_states[-1:]))
                strips.append(self._strip(name, test, runs, with_spans))
        if ALL_PLATFORMS not in figures:
            # A rule may match a test that only other branches, or older runs, have had.
            state = states.worst(found_states) if found_states else "absent"
            figures[ALL_PLATFORMS] = self._figures(self._status, self._whole.look_up(test), state)
        return {"strips": strips, "figures": figures}

    def _figures(self, status: ProjectStatus, test: SingleTestStatus, state: str) -> int:
        figures: dict[str, Any] = {
            "state": state,
            "results": [self._shared.add(str(results)) for results in test.platforms],
            "findings": self._findings(status, test),
            "steps": [self._shared.add(step) for step in test.next_steps],
            "errors": self._errors(test),
            "rules": [self._rule(reviewed) for reviewed in test.rules],
        }
        # The table sorts by `rate` and `seconds`, and displays the two texts.
        if test.flaky:
            flakiness = test.flaky.flakiness
            figures["rate"] = round(flakiness.rate, 5)
            figures["rateText"] = f"{len(flakiness.flakes)} of {flakiness.run_count}"
            if descriptions.has_a_rate(flakiness):
                figures["rateText"] = statistics.percent(flakiness.rate)
        if test.retry_seconds:
            figures["seconds"] = test.retry_seconds
            figures["secondsText"] = format_duration(test.retry_seconds)
        return self._shared.add({name: value for name, value in figures.items() if value})

    def _findings(self, status: ProjectStatus, test: SingleTestStatus) -> list[int]:
        """Return the index of each finding, which is a line of text and a list of facts."""
        found = [
            (descriptions.describe_failed_runs(summary), descriptions.describe_change(summary))
            for summary in test.breakages
        ]
        if test.flaky:
            found.append(("; ".join(descriptions.describe_flaky(status, test.flaky)), []))
        if test.red:
            (red,) = summarize_red_tests(self._history, [test.red])
            last_red = descriptions.about_run("last red", red.last_run)
            found.append((descriptions.describe_red_runs(red), [last_red]))
        return [
            self._shared.add([line, [fact._replace(url=safe_link(fact.url)) for fact in facts]])
            for line, facts in found
        ]

    def _owner(self, test: str) -> str:
        """Return the owner that one of the test's rules names, or else the owner of its file."""
        for rule, _ in self._whole.rules.get(test, ()):
            if rule.owner:
                return rule.owner
        return self._owner_of(file_of(test)) or ""

    def _strip(self, view: str, test: str, runs: RunsOfTest, with_span: bool) -> _Strip:
        history, shown = self._history, newest_runs(runs.all, _RUNS_PER_STRIP)
        letters = dict.fromkeys(reversed(list(newest_first(shown))), "")
        for letter, its_runs in zip(_LETTERS, runs, strict=True):
            letters |= dict.fromkeys(newest_first(its_runs & shown), letter)
        for repeat in observations_in(history.repeats.get(test, ()), shown):
            if repeat.failed:
                letters[repeat.run] = "x"
        for failure in observations_in(history.failures.get(test, ()), shown):
            letters[failure.run] = _failure_letter(failure)
        span = self._shared.add(list(map(self._run, letters))) if with_span else None
        return _Strip(view, span, "".join(letters.values()))

    def _add_run(self, number: int) -> int:
        run = self._history.runs[number]
        started = steps.format_time(run.started)
        fields = {"started": started, "commit": run.commit[:10], "url": safe_link(run.url)}
        return self._shared.add({"number": number, **fields})

    def _errors(self, test: SingleTestStatus) -> list[tuple[int, int, int]]:
        """Return each kind of error, latest first, as its count, its latest run and its texts."""
        errors = []
        for position, error in enumerate(sorted(test.errors, key=lambda each: -each.latest.run)):
            if position < _ERRORS_WITH_TRACEBACK:
                key = (error.latest, test.test)
                if key not in self._pending_errors:
                    self._pending_errors[key] = self._shared.reserve()
                texts = self._pending_errors[key]
            else:
                texts = self._shared.add({"error": clip(error.example, _MIN_TRACEBACK_LENGTH)})
            errors.append((error.run_count, self._run(error.latest.run), texts))
        return errors

    def _fill_in_errors(self) -> None:
        """Read the message, repro command and traceback of each pending error.

        This comes after all rows are built, because the space for each traceback depends on how
        many errors the page has.
        """
        equal_share = _TOTAL_TRACEBACK_LENGTH // max(len(self._pending_errors), 1)
        max_length = max(equal_share, _MIN_TRACEBACK_LENGTH)
        # The texts of one run are stored together. Going run by run unpacks each run only once.
        for (failure, test), index in sorted(self._pending_errors.items()):
            error, traceback, repro = self._status.stored.failure_detail(test, failure)
            self._shared.values[index] = {
                "error": clip(error, max_length // 2),
                "repro": repro,
                "traceback": self._shared.add(clip(traceback, max_length)),
            }

    def _rule(self, reviewed: ReviewedRule) -> int:
        if id(reviewed) not in self._rule_indexes:
            self._rule_indexes[id(reviewed)] = self._shared.add(self._rule_fields(reviewed))
        return self._rule_indexes[id(reviewed)]

    def _rule_fields(self, reviewed: ReviewedRule) -> Mapping[str, Any]:
        """Return a rule's fields and its progress toward release, for the details of a test."""
        status, (rule, review) = self._status, reviewed
        flag = "ready" if status.is_ready(reviewed) else ""
        return {
            "action": rule.action,
            "fields": [
                (name, ", ".join(value) if isinstance(value, list) else str(value))
                for name, value in rules.to_shown(rule).items()
            ],
            "link": safe_link(rule.issue or ""),
            "flag": "expired" if status.has_expired(rule) else flag,
            # A rule that lists several tests has a sentence on them all, and their group's key.
            "group": self._groups.get(id(reviewed)),
            "outlook": descriptions.describe_outlook(status, reviewed),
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


def _failure_letter(failure: Observation) -> str:
    if failure.muted:
        return "m"
    if failure.preexisting:
        return "b"
    return "f" if failure.fails_run else "k"
