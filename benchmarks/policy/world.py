"""A made-up project's half year: what goes wrong, and when. No policy can change any of it.

docs/simulation.md gives the reasons for these numbers.
"""

import bisect
import math
import random
from collections import defaultdict
from typing import NamedTuple

HOUR, DAY = 3600, 86400
START = 1_800_057_600  # A midnight.
TESTS, DAYS = 2000, 180
WORKING_HOURS = 10
FLAKY_AT_FIRST, NEW_FLAKES_A_DAY = 60, 0.5
LOWEST_RATE, HIGHEST_RATE = 0.001, 0.3
KINDS = {"independent": 60, "bursty": 15, "order": 20, "crash": 5}
MEAN_DAYS_TO_FIX, NEVER_FIXED = 45, 0.25
DAYS_BETWEEN_OUTAGES, OUTAGE_HOURS, NEED_THE_NETWORK = 20, 2, 160
REGRESSIONS_A_DAY, IN_FLAKY_TESTS, WITH_THE_SAME_ERROR = 1.5, 1 / 3, 0.5


class Flake(NamedTuple):
    kind: str
    rate: float
    # The chance that a further attempt in the same job fails too.
    again: float
    start: float
    end: float

    def retry_fails(self, dice, alone):
        return not (self.kind == "order" and alone) and dice.random() < self.again


class Regression(NamedTuple):
    start: float
    test: int
    in_flaky_test: bool
    same_error: bool


class World:
    def __init__(self, seed, runs_a_day, days=DAYS):
        self.seed, self.days = seed, days
        self._dice = dice = random.Random(seed)
        self.times = sorted(
            self._working_time(day) for day in range(days) for _ in range(runs_a_day)
        )
        onsets = [START] * FLAKY_AT_FIRST + self._moments(NEW_FLAKES_A_DAY)
        chosen = dice.sample(range(TESTS), len(onsets))
        self.flakes = {test: self._flake(on) for test, on in zip(chosen, onsets, strict=True)}
        self.networked = dice.sample(range(TESTS), NEED_THE_NETWORK)
        self._outages = self._moments(1 / DAYS_BETWEEN_OUTAGES)
        self.regressions = [self._regression(at) for at in self._moments(REGRESSIONS_A_DAY)]
        # By run: the tests whose first attempt flakes.
        self.flaking = defaultdict(list)
        for test, flake in self.flakes.items():
            run = bisect.bisect(self.times, flake.start) - 1
            end = bisect.bisect(self.times, flake.end)
            while (run := run + 1 + int(math.log(1 - dice.random(), 1 - flake.rate))) < end:
                self.flaking[run].append(test)

    def _working_time(self, day):
        return START + day * DAY + (8 + self._dice.random() * WORKING_HOURS) * HOUR

    def _moments(self, a_day):
        found, day = [], 0.0
        while (day := day + self._dice.expovariate(a_day)) < self.days:
            found.append(self._working_time(int(day)))
        return sorted(found)

    def _flake(self, start):
        dice = self._dice
        (kind,) = dice.choices(list(KINDS), list(KINDS.values()))
        rate = LOWEST_RATE * (HIGHEST_RATE / LOWEST_RATE) ** dice.random()
        again = {"bursty": dice.uniform(0.7, 0.95), "order": 1}.get(kind, rate)
        days = math.inf if dice.random() < NEVER_FIXED else dice.expovariate(1 / MEAN_DAYS_TO_FIX)
        return Flake(kind, rate, again, start, start + days * DAY)

    def _regression(self, at):
        dice = self._dice
        flaky = [test for test in self.flakes if self.flake_of(test, at)]
        test = dice.choice(flaky) if dice.random() < IN_FLAKY_TESTS else dice.randrange(TESTS)
        return Regression(at, test, test in flaky, dice.random() < WITH_THE_SAME_ERROR)

    def flake_of(self, test, at):
        flake = self.flakes.get(test)
        return flake if flake and flake.start <= at < flake.end else None

    def has_outage(self, at):
        return any(start <= at < start + OUTAGE_HOURS * HOUR for start in self._outages)
