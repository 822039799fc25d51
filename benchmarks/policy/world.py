"""Generate a world: the CI runs, flaky tests, regressions and outages of an imaginary project.

A world depends only on its seed and its size, so every policy meets the same events.
docs/simulation.md explains the numbers below.
"""

import bisect
import math
import random
from collections import defaultdict
from typing import NamedTuple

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


class Flake(NamedTuple):
    """The way in which one test is flaky, from the time `start` until it is fixed at `end`."""

    kind: str
    # These are the chances that a first attempt fails, and that a retry in the same job fails too.
    rate: float
    retry_rate: float
    start: float
    end: float

    def retry_fails(self, rng, fresh):
        """Draw whether a retry fails. A test that depends on the order passes in a new process."""
        if self.kind == "order" and fresh:
            return False
        return rng.random() < self.retry_rate


class Regression(NamedTuple):
    """A bad commit that makes one test fail every attempt."""

    start: float
    test: int
    in_flaky_test: bool
    # In a flaky test, the regression fails with the same error as the flake.
    same_error: bool


class World:
    """All the events of one imaginary project. Tests and runs are identified by their numbers."""

    def __init__(self, seed, runs_a_day, days=DAYS):
        self.seed, self.days = seed, days
        self._rng = rng = random.Random(seed)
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
        return Flake(kind, rate, retry_rate, start, start + days * DAY)

    def _random_regression(self, start):
        rng = self._rng
        flaky = [test for test in self.flakes if self.active_flake(test, start)]
        test = rng.choice(flaky) if rng.random() < SHARE_IN_FLAKY_TESTS else rng.randrange(TESTS)
        return Regression(start, test, test in flaky, rng.random() < SHARE_WITH_SAME_ERROR)
