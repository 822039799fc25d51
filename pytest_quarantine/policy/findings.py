"""What one test's history shows: its flakes, and whether it has stopped passing."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.policy.runs import (
    History,
    Observation,
    among,
    earliest_run,
    latest_run,
    newest_first,
    run_set,
    runs_before,
    runs_since,
)
from pytest_quarantine.policy.settings import DAY

# Of a long streak, no more is read to tell whether it spans two commits.
_COMMITS_READ = 200
_PROBES_TO_ALARM = 2


class Flakiness(NamedTuple):
    """The flakes of one test, or of several, on the platforms that had any."""

    flakes: tuple[Observation, ...] = ()
    runs: int = 0
    platforms: tuple[str, ...] = ()

    @property
    def rate(self) -> float:
        return len(self.flakes) / self.runs if self.runs else 0.0

    def is_enough(self, history: History) -> bool:
        policy = history.policy
        return len(self.flakes) >= policy.min_flakes and self.rate >= policy.min_rate


def pooled(several: Iterable[Flakiness]) -> Flakiness:
    found = list(several)
    flakes = sorted(flake for each in found for flake in each.flakes)
    named = sorted({platform for each in found for platform in each.platforms})
    return Flakiness(tuple(flakes), sum(each.runs for each in found), tuple(named))


class Streak(NamedTuple):
    """A test's latest runs of one job and set of tags, in which it failed every attempt."""

    test: str
    runs: int
    # -1 if it never passed.
    last_good: int
    # There are enough of them, over two commits or more.
    is_broken: bool
    # A rule hides it, and the test had been passing at least at times.
    is_regression: bool

    @property
    def state(self) -> str:
        return "regression" if self.is_regression else "broken" if self.is_broken else "failing"

    @property
    def first_bad(self) -> int:
        return earliest_run(self.runs)


class Case:
    """One test's history."""

    __slots__ = ("_cleared", "_failures", "_lost", "history", "passes", "ran", "test")

    def __init__(self, history: History, test: str) -> None:
        self.history = history
        self.test = test
        self.ran = history.ran(test)
        self._failures: Sequence[Observation] = history.failures.get(test, ())
        self._cleared: set[str | None] | None = None
        self._lost = doubted = history.lost.get(test, 0)
        if history.has_batches:
            # A pass beside a failure, in one matrix, may only show that the legs differ.
            for each in self._failures:
                doubted |= 0 if each.passed else history.siblings(each.run)
        self.passes = self.ran & ~doubted

    def flakiness(self, end: float, runs: int = -1) -> Flakiness:
        """Return its flakes among `runs`, within the policy's window before `end`."""
        flakes: list[Observation] = []
        count, platforms = 0, []
        for platform, window, size in self.history.windows(self.ran & runs, end):
            if found := list(filter(self._is_flake, among(self._failures, window))):
                flakes += found
                count += size
                platforms.append(platform)
        return Flakiness(tuple(sorted(flakes)), count, tuple(sorted(platforms)))

    def failures_since(self, moment: float) -> Sequence[Observation]:
        return self._failures[bisect.bisect_left(self._failures, (self.history.after(moment),)) :]

    def _is_flake(self, seen: Observation) -> bool:
        if seen.passed or not seen.is_own:
            return seen.is_own
        history, number = self.history, seen.run
        lane = history.lanes[history.runs[number].lane]
        passes = self.passes & lane
        is_proved = (seen.muted and passes) or passes & history.twins(number)
        if not (is_proved or (history.ruled(self.test) >> number & 1 and self._is_known(seen))):
            return False
        streak = runs_since(self._lost & lane, runs_before(passes, number).bit_length())
        if later := runs_since(passes, number):
            streak = runs_before(streak, earliest_run(later))
        if streak.bit_count() == 1:
            # Under a rerun rule, a lone failure between passes needs no second run of its commit.
            return bool(is_proved or later)
        # Failures in a row are a breakage, unless they were few and have ended.
        return bool(is_proved and later) and streak.bit_count() < history.policy.broken_runs

    def _is_known(self, seen: Observation) -> bool:
        """Say whether a retry has ever cleared this error."""
        signature = self.history.causes.signature
        if self._cleared is None:
            self._cleared = {signature(each.cause) for each in self._failures if each.passed}
        return signature(seen.cause) in self._cleared

    def may_be_broken(self, streaks: Iterable[Streak]) -> bool:
        """The bot does not hide such a test, or hide it any further."""
        return any(
            each.runs.bit_count() > 1 or not self._is_flake(among(self._failures, each.runs)[0])
            for each in streaks
        )

    def streaks(self) -> Iterator[Streak]:
        history = self.history
        if not self._lost and self.test not in history.repeats:
            return
        # A job that has been retired would otherwise stay broken for ever.
        recent = history.after(history.latest - (history.policy.window_days + 1) * DAY)
        for lane in history.lanes.values() if self._lost >> recent else ():
            good = latest_run(self.passes & lane)
            runs = runs_since(self._lost & lane, good + 1)
            if runs >> recent:
                sure = runs & ~history.outages
                # Nobody may commit for weeks, and no red build will tell of this.
                is_long = sure.bit_count() >= 2 * history.policy.broken_runs
                is_hidden = (is_long or self._is_broken(sure)) and self._hides(runs, good)
                yield Streak(self.test, runs, good, is_hidden or self._is_broken(runs), is_hidden)
        if self.test in history.repeats:
            yield from self._streaks_in_probes(recent)

    def _is_broken(self, runs: int) -> bool:
        if runs.bit_count() < self.history.policy.broken_runs:
            return False
        latest = itertools.islice(newest_first(runs), _COMMITS_READ)
        numbers = [earliest_run(runs), *latest]
        return len({self.history.runs[number].commit for number in numbers} - {""}) > 1

    def _hides(self, runs: int, good: int) -> bool:
        """Say whether the streak is muted, and is news: not what the test was muted for."""
        history, failures = self.history, self._failures
        first, last = (among(failures, 1 << n)[0] for n in (earliest_run(runs), latest_run(runs)))
        if not last.muted:
            return False
        if first.muted:
            was_ruled = good >= 0 and history.ruled(self.test) >> good & 1
            return bool(first.managed or was_ruled or failures[0].run < good)
        earlier = self.flakiness(history.runs[good].started, runs_before(-1, good + 1))
        return len(earlier.flakes) >= history.policy.min_flakes

    def _streaks_in_probes(self, recent: int) -> Iterator[Streak]:
        """Where a rule skips a test, only its probes can show that it has broken."""
        history = self.history
        for there in history.platforms.values():
            probes = among(history.repeats[self.test], there)
            good = max((each.run for each in probes if each.passed), default=-1)
            ordinary = latest_run(self.ran & there)
            runs = run_set([each.run for each in probes if each.run > max(good, ordinary)])
            if runs.bit_count() >= _PROBES_TO_ALARM and runs >> recent:
                was_broken = ordinary > good and self._lost >> ordinary & 1
                is_news = not was_broken and (good > ordinary or probes[-1].managed)
                last_good = max(good, latest_run(self.passes & there))
                yield Streak(self.test, runs, last_good, True, bool(is_news))


def errors(history: History, seen: Sequence[Observation]) -> list[tuple[str | None, int]]:
    """Return the errors of these, as a rule would have them, commonest first."""
    return Counter(history.causes.signature(each.cause) for each in reversed(seen)).most_common()


def examples(history: History, seen: Sequence[Observation]) -> list[tuple[str, int]]:
    """Return the latest error of each kind, with how many are of that kind, commonest first."""
    kinds: dict[str | None, tuple[str, int]] = {}
    for each in reversed(seen):
        if text := history.causes.error(each.cause):
            kind = history.causes.signature(each.cause)
            error, count = kinds.get(kind, (text, 0))
            kinds[kind] = error, count + 1
    return sorted(kinds.values(), key=lambda pair: -pair[1])


def is_covered(history: History, seen: Observation, error: str | None) -> bool:
    failures = history.causes.failures(seen.cause)
    return error is None or (bool(failures) and all(each.matches(error) for each in failures))
