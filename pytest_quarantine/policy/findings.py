"""Find a test's flakes, and find out whether the test has stopped passing.

The rest of the policy builds on this distinction. A flaky test gets a rule, while a test that may
be broken gets none, because the rule would hide a real fault. `SingleTestHistory` does the work.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.core.error_patterns import error_pattern, kind_of, merge
from pytest_quarantine.policy import lone_failures
from pytest_quarantine.policy.runs import (
    ALL_RUNS,
    History,
    Observation,
    Window,
    earliest_run,
    latest_run,
    newest_first,
    observations_in,
    run_set,
    runs_before,
    runs_since,
)

# To tell whether a long streak spans two commits, we compare only its first run and this many of
# its latest runs.
_MAX_RUNS_COMPARED = 200
# A test is broken when it has failed every attempt of this many probes in a row.
_FAILED_PROBES_UNTIL_BROKEN = 2


class Flakiness(NamedTuple):
    """The recent flakes of one test or of several tests.

    Only the platforms that had a flake are counted. Otherwise, the many passes on Linux could hide
    a test that often flakes on macOS.
    """

    # The oldest flake comes first.
    flakes: tuple[Observation, ...] = ()
    run_count: int = 0
    platforms: tuple[str, ...] = ()

    @property
    def rate(self) -> float:
        return len(self.flakes) / self.run_count if self.run_count else 0.0

    def meets_policy(self, history: History) -> bool:
        """Return whether the number of flakes and their rate are high enough for a new rule."""
        policy = history.policy
        return len(self.flakes) >= policy.min_flakes and self.rate >= policy.min_rate


class ErrorGroup(NamedTuple):
    """Failures of one test whose errors are the same, or differ only in their values."""

    # A rule for these failures gets this `error`. It is None if nothing is known of the errors.
    pattern: str | None
    # This is the error of the latest failure.
    example: str
    # The oldest failure comes first.
    failures: tuple[Observation, ...]


class Streak(NamedTuple):
    """The runs since a test's last pass, in which the test failed every attempt.

    A streak in ordinary runs belongs to one job with one set of tags, so a test can be broken on
    Python 3.14 while it passes on 3.12. A streak in probes belongs to one platform.
    """

    test: str
    # This is a set of runs, in the form that `policy.runs` describes.
    failed_runs: int
    # This is the number of the last run in which the test passed, or -1 if there is none.
    last_good: int
    # The streak is long enough that it is unlikely to be a series of flakes.
    is_broken: bool
    # The test is broken, and a rule that was meant for its flakes hides that from the builds.
    is_regression: bool

    @property
    def state(self) -> str:
        """The word for this streak in the output of `status` and `sync`."""
        if self.is_regression:
            return "regression"
        return "broken" if self.is_broken else "failing"

    @property
    def first_bad(self) -> int:
        """The number of the streak's first run."""
        return earliest_run(self.failed_runs)

    def is_in_ordinary_runs(self, history: History) -> bool:
        """Return whether the streak's runs are ordinary ones, and not probes or stress runs."""
        return bool(self.failed_runs & history.failed_runs.get(self.test, 0))


class SingleTestHistory:
    """The results of one test in the history, from which its flakes and streaks are found."""

    __slots__ = (
        "_failed_runs",
        "_failures",
        "_passes",
        "_retried_errors",
        "history",
        "id",
        "runs_with_result",
    )

    def __init__(self, history: History, test_id: str) -> None:
        self.history = history
        self.id = test_id
        # This is the set of ordinary runs in which the test passed or failed.
        self.runs_with_result = history.runs_with_result(test_id)
        self._failures: Sequence[Observation] = history.failures.get(test_id, ())
        self._retried_errors: set[str] | None = None
        self._failed_runs = history.failed_runs.get(test_id, 0)
        not_passes = self._failed_runs
        if history.has_matrix_siblings:
            # If one job of a matrix fails and another passes, the jobs may simply differ. Such a
            # pass must neither end a streak nor make the failure look like a flake.
            for failure in self._failures:
                if not failure.passed:
                    not_passes |= history.matrix_siblings(failure.run)
        self._passes = self.runs_with_result & ~not_passes

    def flakiness(self, end: float, runs: int = ALL_RUNS) -> Flakiness:
        """Return the test's flakes in the set `runs`, within the window that ends at time `end`.

        If the window has a lone failure whose error keeps returning, such failures are flakes too.
        The figures are then those of the longer window in which we look for their returns.
        """
        history, runs = self.history, self.runs_with_result & runs
        flakes = self._flakes_by_window(history.windows(runs, end))
        if recent_lone := set(self._lone_failures_in(flakes)):
            longer = self._flakes_by_window(history.windows(runs, end, lone_failures.WINDOW_SCALE))
            lone = sorted(self._lone_failures_in(longer))
            recurring = lone_failures.recurring(
                history, lone, list(itertools.chain(*longer.values()))
            )
            if not recent_lone.isdisjoint(recurring):
                flakes = {
                    window: found + observations_in(recurring, window.runs)
                    for window, found in longer.items()
                }
        windows = [window for window, found in flakes.items() if found]
        return Flakiness(
            tuple(sorted(itertools.chain(*flakes.values()))),
            sum(window.run_count for window in windows),
            tuple(sorted(window.platform for window in windows)),
        )

    def failures_since(self, moment: float) -> Sequence[Observation]:
        """Return the ordinary runs after the time `moment` in which an attempt failed."""
        start = bisect.bisect_left(self._failures, (self.history.first_run_after(moment),))
        return self._failures[start:]

    def streaks(self) -> Iterator[Streak]:
        """Yield a streak for each job in which the test failed every attempt of its latest run.

        Streaks in probes follow, with at most one for each platform.
        """
        history = self.history
        if not self._failed_runs and self.id not in history.repeats:
            return
        # A streak needs a recent run. Otherwise, a job that was removed while the test was
        # failing would be reported for ever.
        first_recent = history.first_run_of_last_days(history.policy.window_days + 1)
        if self._failed_runs >> first_recent:
            for job_runs in history.runs_by_job.values():
                last_good = latest_run(self._passes & job_runs)
                failed = runs_since(self._failed_runs & job_runs, last_good + 1)
                if failed >> first_recent:
                    yield self._classify_streak(failed, last_good)
        if self.id in history.repeats:
            yield from self._streaks_in_probes(first_recent)

    def may_be_broken(self, streaks: Iterable[Streak]) -> bool:
        """Return whether any of this test's `streaks` is more than a single flake.

        The bot gives such a test no new rule, and does not make its rule wider or stronger.
        """
        return any(
            streak.failed_runs.bit_count() > 1
            or not self._is_flake(self._failure_in(streak.first_bad))
            for streak in streaks
        )

    def _flakes_by_window(self, windows: Iterable[Window]) -> dict[Window, list[Observation]]:
        return {
            window: list(filter(self._is_flake, observations_in(self._failures, window.runs)))
            for window in windows
        }

    def _lone_failures_in(self, windows: Iterable[Window]) -> Iterator[Observation]:
        """Yield the failures between two passes that are not known to be flakes already."""
        for window in windows:
            for failure in observations_in(self._failures, window.runs & self._failed_runs):
                if (
                    _could_be_flake(failure)
                    and lone_failures.is_lone(
                        self.history, failure.run, *self._job_results(failure)
                    )
                    and not self._is_flake(failure)
                ):
                    yield failure

    def _job_results(self, failure: Observation) -> tuple[int, int]:
        """Return the test's sets of passes and of failed runs in the job that had this failure."""
        job_runs = self.history.runs_by_job[self.history.runs[failure.run].job_key]
        return self._passes & job_runs, self._failed_runs & job_runs

    def _failure_in(self, run: int) -> Observation:
        return observations_in(self._failures, 1 << run)[0]

    def _is_flake(self, failure: Observation) -> bool:
        """Return whether a run with a failed attempt was a flake, rather than a real bug.

        If another attempt passed, the run was a flake. If every attempt failed, the commit may
        have been bad, so one of these must hold:

        - The test passed in another run of the same code.
        - The failure was muted, and the test has also passed in this job.
        - The test had a rule, this is an error that a retry has fixed in some run, and the test
          passed in its next run.

        Several failed runs in a row are flakes only in the first two cases. They must also be
        fewer than `broken_runs`, and a pass must have followed them. The last two cases do not
        hold if a change of packages ended the failures, or if the mute came after they had begun.
        """
        if not _could_be_flake(failure):
            return False
        if failure.passed:
            return True
        history, run = self.history, failure.run
        passes, failed_runs = self._job_results(failure)
        same_code_passed = bool(passes & history.runs_of_same_code(run))
        can_pass = same_code_passed or bool(failure.muted and passes)
        if not can_pass:
            had_rule = history.runs_with_rule(self.id) >> run & 1
            if not (had_rule and self._has_passed_on_retry(failure)):
                return False
        # Find the failed runs between the pass before this run and the pass after it.
        previous_pass = latest_run(runs_before(passes, run))
        in_a_row = runs_since(failed_runs, previous_pass + 1)
        later_passes = runs_since(passes, run)
        if later_passes:
            in_a_row = runs_before(in_a_row, earliest_run(later_passes))
        if not same_code_passed and lone_failures.was_mended_by_packages(
            history, run, passes, failed_runs
        ):
            return False
        if in_a_row.bit_count() == 1:
            return can_pass or bool(later_passes)
        if not (can_pass and later_passes and in_a_row.bit_count() < history.policy.broken_runs):
            return False
        return same_code_passed or bool(self._failure_in(earliest_run(in_a_row)).muted)

    def _has_passed_on_retry(self, failure: Observation) -> bool:
        """Return whether a retry has fixed this kind of error in any run of the test."""
        kind_of = self.history.causes.kind
        if self._retried_errors is None:
            self._retried_errors = {
                kind_of(other.cause) for other in self._failures if other.passed
            }
        return kind_of(failure.cause) in self._retried_errors

    def _classify_streak(self, failed: int, last_good: int) -> Streak:
        """Return the streak for the set `failed`, marked as broken or as a regression if it is."""
        history = self.history
        outside_outages = failed & ~history.outages
        # A muted failure turns no build red, and the second commit may not come for weeks. A
        # streak of twice the usual length is therefore a regression even on a single commit.
        is_long = outside_outages.bit_count() >= 2 * history.policy.broken_runs
        is_serious = is_long or self._is_broken(outside_outages)
        is_regression = is_serious and self._mute_hides_new_fault(failed, last_good)
        is_broken = is_regression or self._is_broken(failed)
        return Streak(self.id, failed, last_good, is_broken, is_regression)

    def _is_broken(self, failed: int) -> bool:
        """Return whether a set of failed runs has `broken_runs` runs and spans two commits."""
        if failed.bit_count() < self.history.policy.broken_runs:
            return False
        latest = itertools.islice(newest_first(failed), _MAX_RUNS_COMPARED)
        commits = {self.history.runs[run].commit for run in (earliest_run(failed), *latest)}
        return len(commits - {""}) > 1

    def _mute_hides_new_fault(self, failed: int, last_good: int) -> bool:
        """Return whether a streak is muted by a rule that was not meant for this streak.

        Someone who mutes a test because it has broken already knows about the bug, and needs
        no alarm.
        """
        history = self.history
        if not self._failure_in(latest_run(failed)).muted:
            return False
        first_failure = self._failure_in(earliest_run(failed))
        if first_failure.muted:
            # The rule was there when the streak began. A managed rule always counts as a rule for
            # flakes. An unmanaged rule counts as one if the test has passed under it, or had failed
            # and recovered before. The last check is for JUnit files, whose passes name no rules.
            passed_under_rule = last_good >= 0 and history.runs_with_rule(self.id) >> last_good & 1
            recovered_before = self._failures[0].run < last_good
            return bool(first_failure.managed or passed_under_rule or recovered_before)
        # The mute came during the streak. It may still have been meant for flakes, if the test
        # was flaky up to its last pass.
        until_last_good = runs_before(ALL_RUNS, last_good + 1)
        earlier = self.flakiness(history.runs[last_good].started, until_last_good)
        return len(earlier.flakes) >= history.policy.min_flakes

    def _streaks_in_probes(self, first_recent: int) -> Iterator[Streak]:
        """Yield a streak for each platform on which the latest probes had no pass at all.

        A skipped test has no ordinary runs, so only its probes can show that it has broken.
        """
        history = self.history
        for platform_runs in history.runs_by_platform.values():
            probes = observations_in(history.repeats[self.id], platform_runs)
            last_good_probe = max((probe.run for probe in probes if probe.passed), default=-1)
            last_ordinary = latest_run(self.runs_with_result & platform_runs)
            start = max(last_good_probe, last_ordinary) + 1
            failed = run_set([probe.run for probe in probes if probe.run >= start])
            if failed.bit_count() < _FAILED_PROBES_UNTIL_BROKEN or not failed >> first_recent:
                continue
            # If the test was already failing when it was skipped, the skip was meant for this
            # bug. Otherwise the bug is new if a probe has passed since, or the rule is managed.
            was_failing = last_ordinary > last_good_probe and self._failed_runs >> last_ordinary & 1
            passed_under_skip = last_good_probe > last_ordinary
            is_new = not was_failing and bool(passed_under_skip or probes[-1].managed)
            last_good = max(last_good_probe, latest_run(self._passes & platform_runs))
            yield Streak(self.id, failed, last_good, is_broken=True, is_regression=is_new)


def _could_be_flake(failure: Observation) -> bool:
    return failure.is_coverable and not failure.preexisting


def combine_flakiness(per_test: Iterable[Flakiness]) -> Flakiness:
    """Add up the flakes and the runs of several tests, such as the tests of one issue."""
    parts = list(per_test)
    flakes = sorted(flake for part in parts for flake in part.flakes)
    platforms = sorted({platform for part in parts for platform in part.platforms})
    return Flakiness(tuple(flakes), sum(part.run_count for part in parts), tuple(platforms))


def error_groups(history: History, failures: Sequence[Observation]) -> list[ErrorGroup]:
    """Group failures of one test by their kind of error, with the largest group first.

    Of two groups that are equally large, the one that occurred last comes first. A group's pattern
    has a wildcard for each value that varies among these failures. So pass only failures that one
    rule should cover: a regression among a test's flakes would widen the rule for the flakes.
    """
    causes = history.causes
    by_kind: dict[str, list[Observation]] = defaultdict(list)
    for failure in sorted(failures, reverse=True):
        by_kind[causes.kind(failure.cause)].append(failure)
    groups = []
    for alike in sorted(by_kind.values(), key=len, reverse=True):
        patterns = list(filter(None, (causes.error_pattern(failure.cause) for failure in alike)))
        pattern = merge(patterns) if patterns else None
        example = causes.first_error(alike[0].cause)
        groups.append(ErrorGroup(pattern, example, tuple(reversed(alike))))
    return groups


def error_patterns(history: History, failures: Sequence[Observation]) -> list[str | None]:
    """Return the pattern of each of `error_groups`, in the same order."""
    return [group.pattern for group in error_groups(history, failures)]


def count_errors(history: History, failures: Sequence[Observation]) -> list[tuple[str, int]]:
    """Return the latest example of each kind of error, with the number of runs that had it.

    One run can have several errors, as when a retry fails in another way. The commonest is first.
    """
    examples: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for cause, count in Counter(each.cause for each in sorted(failures, reverse=True)).items():
        kinds = {
            kind_of(error_pattern([failure]) or failure.error): failure.error
            for failure in history.causes.failures(cause)
        }
        examples = kinds | examples
        counts.update(dict.fromkeys(kinds, count))
    return [(examples[kind], count) for kind, count in counts.most_common() if examples[kind]]


def is_covered(history: History, observation: Observation, error: str | None) -> bool:
    """Return whether a rule with this `error` matches every failure of an observation.

    A rule with no `error` matches any failure.
    """
    return error is None or history.causes.is_covered(observation.cause, error)
