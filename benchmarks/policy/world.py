"""Generate a world: the CI runs, flaky tests, regressions and outages of an imaginary project.

A world depends only on its seed and its size, so every policy meets the same events.
docs/simulation.md explains the numbers below.
"""

import bisect
import functools
import math
import random
from collections import defaultdict
from typing import NamedTuple

from pytest_quarantine.core.attempts import Failure, FailureKind

HOUR, DAY = 3600, 86400
START = 1_800_057_600  # Every world starts at this time, which is midnight in UTC.
TESTS, DAYS = 2000, 180
WORKING_HOURS = 10
FLAKY_AT_FIRST, NEW_FLAKES_A_DAY = 60, 0.5
LOWEST_RATE, HIGHEST_RATE = 0.001, 0.3
PERCENT_BY_KIND = {"independent": 60, "bursty": 15, "order": 20, "crash": 5}
MEAN_DAYS_TO_FIX, SHARE_NEVER_FIXED = 45, 0.25
DAYS_BETWEEN_OUTAGES, OUTAGE_HOURS, NETWORK_TESTS = 20, 2, 160
REGRESSIONS_A_DAY, SHARE_IN_FLAKY_TESTS, SHARE_WITH_SAME_ERROR = 1.5, 1 / 3, 0.5
# The value in a flake's error is always the same, or is drawn for each run or for each attempt.
PERCENT_BY_VALUES = {"steady": 50, "by run": 25, "by attempt": 25}
FLAKE_VALUES = range(10, 60)
# A regression that fails the flake's assertion with a value of its own gives this one.
REGRESSION_VALUE = 5
# Flakes of these two kinds outlast retries. A bad runner fails a test for the whole job, and a
# service comes back after a while.
LASTING_KINDS = ("runner", "service")
MEAN_SECONDS_DOWN = 60
# The baseline check begins when the suite has ended, which is this long after a test failed.
SECONDS_UNTIL_CHECK = 120


@functools.cache
def make_failures(error, kind=FailureKind.ORDINARY, statement=""):
    """Return the failures of one attempt. They carry their signatures, as the plugin's do."""
    failure = Failure("call", error, kind=kind, statement=statement)
    return (failure._replace(signatures=failure.signed()),)


def assertion_failures(test, value):
    return make_failures(
        f"AssertionError: assert {value} == 6", statement=f"assert count_rows(table_{test}) == 6"
    )


def flake_failures(test, kind, value=FLAKE_VALUES[0]):
    """Return the failures of an attempt that a flake of this kind fails."""
    if kind == "crash":
        return make_failures("Crash: SIGSEGV", FailureKind.CRASH)
    return assertion_failures(test, value)


class Flake(NamedTuple):
    """The way in which one test is flaky, from the time `start` until it is fixed at `end`."""

    kind: str
    # These are the chances that a first attempt fails, and that a retry in the same job fails too.
    rate: float
    retry_rate: float
    start: float
    end: float
    # This is a key of `PERCENT_BY_VALUES`.
    values: str = "steady"

    @property
    def shows_in_probes(self):
        return self.kind not in ("order", *LASTING_KINDS)


class Episode:
    """The state of one flaky test during one build, which decides how its attempts end."""

    def __init__(self, test, flake, is_flaking, rng):
        """`is_flaking` says whether the flake fails the test's first attempt in this build."""
        self._test, self._flake, self._is_flaking, self._rng = test, flake, is_flaking, rng
        self._value = FLAKE_VALUES[0] if flake.values == "steady" else rng.choice(FLAKE_VALUES)
        self._seconds_down = rng.expovariate(1 / MEAN_SECONDS_DOWN)

    def failures(self):
        """Draw the failures of an attempt that the flake fails."""
        if self._flake.values == "by attempt":
            self._value = self._rng.choice(FLAKE_VALUES)
        return flake_failures(self._test, self._flake.kind, self._value)

    def retry(self, fresh, seconds):
        """Draw the failures, if any, of a retry so many seconds after the first attempt."""
        if self._flake.kind == "service":
            fails = seconds < self._seconds_down
        elif self._flake.kind == "order":
            fails = not fresh
        else:
            fails = self._rng.random() < self._flake.retry_rate
        return self.failures() if fails else ()

    def run_in_check(self):
        """Draw the failures, if any, of one run in the baseline check, on either side."""
        if self._is_flaking and self._flake.kind != "order":
            return self.retry(fresh=True, seconds=SECONDS_UNTIL_CHECK)
        fails = self._flake.kind not in LASTING_KINDS and self._rng.random() < self._flake.rate
        return self.failures() if fails else ()


class Regression(NamedTuple):
    """A bad commit that makes one test fail every attempt."""

    start: float
    test: int
    in_flaky_test: bool
    # In a flaky test, the regression fails with an error that the flake gives too.
    same_error: bool
    # Otherwise it may fail the same assertion as the flake, with another value.
    same_statement: bool = False


class World:
    """All the events of one imaginary project. Tests and runs are identified by their numbers."""

    def __init__(self, seed, runs_a_day, days=DAYS, lasting=False):
        """With `lasting`, half of the flaky tests outlast retries, and no build is run again."""
        self.seed, self.days, self.lasting = seed, days, lasting
        self._rng = rng = random.Random(seed)
        # The details have a generator of their own, so `lasting` changes none of the other events.
        self._detail_rng = random.Random(f"{seed} details")
        self.run_times = sorted(
            self._random_working_time(day) for day in range(days) for _ in range(runs_a_day)
        )
        flake_starts = [START] * FLAKY_AT_FIRST + self._random_times(NEW_FLAKES_A_DAY)
        flaky_tests = rng.sample(range(TESTS), len(flake_starts))
        self.flakes = {
            test: self._random_flake(start)
            for test, start in zip(flaky_tests, flake_starts, strict=True)
        }
        self.network_tests = rng.sample(range(TESTS), NETWORK_TESTS)
        self._outage_starts = self._random_times(1 / DAYS_BETWEEN_OUTAGES)
        self.regressions = [
            self._random_regression(start) for start in self._random_times(REGRESSIONS_A_DAY)
        ]
        # This maps a run to the tests whose first attempt flakes in that run.
        self.flaking = defaultdict(list)
        for test, flake in self.flakes.items():
            run = bisect.bisect(self.run_times, flake.start) + self._runs_until_flake(flake)
            end = bisect.bisect(self.run_times, flake.end)
            while run < end:
                self.flaking[run].append(test)
                run += 1 + self._runs_until_flake(flake)

    def active_flake(self, test, now):
        """Return the test's flake if the test is flaky at this time, and None otherwise."""
        flake = self.flakes.get(test)
        return flake if flake and flake.start <= now < flake.end else None

    def regression_failures(self, regression):
        """Return the failures that every attempt has during a regression."""
        test = regression.test
        if regression.in_flaky_test and regression.same_error:
            return flake_failures(test, self.flakes[test].kind)
        if regression.same_statement:
            return assertion_failures(test, REGRESSION_VALUE)
        return make_failures("ValueError: wrong total")

    def has_outage(self, now):
        return any(start <= now < start + OUTAGE_HOURS * HOUR for start in self._outage_starts)

    def _runs_until_flake(self, flake):
        """Draw how many runs pass before the next flake. This saves a draw for each run."""
        return int(math.log(1 - self._rng.random(), 1 - flake.rate))

    def _random_working_time(self, day):
        return START + day * DAY + (8 + self._rng.random() * WORKING_HOURS) * HOUR

    def _random_times(self, per_day):
        """Draw the times of independent events that happen `per_day` times a day on average."""
        times, day = [], self._rng.expovariate(per_day)
        while day < self.days:
            times.append(self._random_working_time(int(day)))
            day += self._rng.expovariate(per_day)
        return sorted(times)

    def _random_flake(self, start):
        rng = self._rng
        (kind,) = rng.choices(list(PERCENT_BY_KIND), list(PERCENT_BY_KIND.values()))
        rate = LOWEST_RATE * (HIGHEST_RATE / LOWEST_RATE) ** rng.random()
        retry_rate = {"bursty": rng.uniform(0.7, 0.95), "order": 1}.get(kind, rate)
        is_never_fixed = rng.random() < SHARE_NEVER_FIXED
        days = math.inf if is_never_fixed else rng.expovariate(1 / MEAN_DAYS_TO_FIX)
        details = self._detail_rng
        (values,) = details.choices(list(PERCENT_BY_VALUES), list(PERCENT_BY_VALUES.values()))
        is_lasting, lasting_kind = details.random() < 0.5, details.choice(LASTING_KINDS)
        if self.lasting and is_lasting:
            kind, retry_rate = lasting_kind, 1
        return Flake(kind, rate, retry_rate, start, start + days * DAY, values)

    def _random_regression(self, start):
        rng = self._rng
        flaky = [test for test in self.flakes if self.active_flake(test, start)]
        test = rng.choice(flaky) if rng.random() < SHARE_IN_FLAKY_TESTS else rng.randrange(TESTS)
        same_error = rng.random() < SHARE_WITH_SAME_ERROR
        return Regression(start, test, test in flaky, same_error, self._detail_rng.random() < 0.5)
