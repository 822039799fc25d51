"""Sets of small numbers, held as the bits of an int, so that one operation covers every run."""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from pytest_quarantine.core import conditions
from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.policy.settings import DAY, Policy


def run_set(numbers: Collection[int]) -> int:
    if len(numbers) < 8:
        return sum(1 << number for number in set(numbers))
    low = min(numbers)
    digits = bytearray(b"0") * (max(numbers) - low + 1)
    for number in numbers:
        digits[number - low] = 49
    return int(digits[::-1], 2) << low


def earliest_run(bits: int) -> int:
    """Return the lowest member, or -1 if there is none."""
    return (bits & -bits).bit_length() - 1


def latest_run(bits: int) -> int:
    """Return the highest member, or -1 if there is none."""
    return bits.bit_length() - 1


def runs_since(bits: int, start: int) -> int:
    return bits >> start << start


def runs_before(bits: int, end: int) -> int:
    return bits & ((1 << end) - 1)


def newest_runs(bits: int, count: int) -> int:
    """Return the `count` highest members."""
    low, high = 0, bits.bit_length()
    while low < high:
        middle = (low + high) // 2
        if (bits >> middle).bit_count() > count:
            low = middle + 1
        else:
            high = middle
    return runs_since(bits, low)


def newest_first(bits: int) -> Iterator[int]:
    while bits:
        yield (member := latest_run(bits))
        bits ^= 1 << member


# FORMER MODULE: Trunk's history, as the policy reads it.
#
# Runs are numbered in order of time, and a set of them is an int (see `bits`). So the work for a
# test grows with its failures, and hardly with its passes.


class Run(NamedTuple):
    """One job, or those of its workers that had the same tags."""

    # In seconds since 1970.
    started: float
    tags: frozenset[str]
    commit: str = ""
    job: str = ""
    # The same for jobs that were started together and have one name; empty if unknown.
    batch: str = ""
    url: str = ""
    packages: Mapping[str, str] = {}
    # The same for runs with the same packages.
    environment: int = 0
    had_retries: bool = False
    # How many tests ran, and how many of them failed an attempt under no rule.
    tests: int = 0
    failed: int = 0
    # What the database calls it.
    key: int = 0

    @property
    def lane(self) -> Hashable:
        """Return what is equal for runs that should give the same result on one commit."""
        return self.tags, self.job


class Observation(NamedTuple):
    """A test in a run where it failed an attempt, or was probed or stressed."""

    run: int
    failed: int
    passed: int
    # The key of its failures in `History.causes`.
    cause: int = 0
    # It failed the run, or would have but for a rule that muted it.
    red: bool = False
    muted: bool = False
    # How many of its attempts were made alone, in a new process.
    fresh: int = 0
    # What its retries took.
    seconds: float = 0.0
    # A rule could cover it: it is no wider fixture's teardown, for one.
    is_own: bool = True
    # It was under a rule that the bot looks after.
    managed: bool = False


class Causes(Protocol):
    """What went wrong, by `Observation.cause`."""

    def failures(self, cause: int) -> tuple[Failure, ...]: ...

    def signature(self, cause: int) -> str | None:
        """Return the `error` that a rule would have for it."""

    def error(self, cause: int) -> str:
        """Return its first error, or "" if none is known."""


def platform_of(tags: frozenset[str]) -> str:
    """Return the platform that rules name for a run: its system and the project's own tags."""
    own = sorted(tag for tag in tags if not conditions.is_built_in_tag(tag))
    return "+".join([*sorted(tags & conditions.SYSTEMS), *own])


class History:
    def __init__(
        self,
        policy: Policy,
        tests: Sequence[str],
        ran: Callable[[str], int],
        ruled: Callable[[str], int],
        causes: Causes,
    ) -> None:
        self.policy = policy
        self.tests = tests
        # The runs in which a test passed or failed, other than in a probe or under stress.
        self.ran = ran
        # The runs in which a rule skipped it, or stood by to mute or retry it.
        self.ruled = ruled
        self.causes = causes
        # The tests that a selector was seen to reach, perhaps through aliases that only runs know.
        self.reached: dict[str, list[str]] = defaultdict(list)
        self.runs: list[Run] = []
        self.outages = 0
        self.lanes: dict[Hashable, int] = defaultdict(int)
        self.platforms: dict[str, int] = defaultdict(int)
        # In order of time: the ordinary runs with a failure, and the probes and stress runs.
        self.failures: dict[str, list[Observation]] = defaultdict(list)
        self.repeats: dict[str, list[Observation]] = defaultdict(list)
        # The runs in which a test failed every attempt.
        self.lost: dict[str, int] = defaultdict(int)
        self.has_batches = False
        self._times: list[float] = []
        self._by_tags: dict[frozenset[str], int] = defaultdict(int)
        self._groups: dict[Hashable, list[int]] = defaultdict(list)
        self._known: dict[Hashable, int] = {}
        self._windows: dict[tuple[int, float], list[tuple[str, int, int]]] = {}

    def extend(self, runs: Iterable[Run]) -> None:
        """Add runs that are later than all so far."""
        lanes: dict[tuple[frozenset[str], str], list[int]] = defaultdict(list)
        outages, policy = [], self.policy
        for number, run in enumerate(runs, len(self.runs)):
            self.runs.append(run)
            self._times.append(run.started)
            lanes[run.tags, run.job].append(number)
            self._groups[run.lane, run.commit, run.environment].append(number)
            if run.batch:
                batch = self._groups[run.lane, run.batch]
                self.has_batches |= bool(batch)
                batch.append(number)
            if run.failed >= policy.outage_tests and run.failed > policy.outage_share * run.tests:
                outages.append(number)
        self.outages |= run_set(outages)
        for (tags, job), numbers in lanes.items():
            added = run_set(numbers)
            self.lanes[tags, job] |= added
            self._by_tags[tags] |= added
            self.platforms[platform_of(tags)] |= added
        self._known.clear()
        self._windows.clear()

    def observe(self, test: str, seen: Observation, repeated: bool = False) -> None:
        (self.repeats if repeated else self.failures)[test].append(seen)
        if not (repeated or seen.passed):
            self.lost[test] |= 1 << seen.run

    @functools.cached_property
    def functions(self) -> Mapping[str, list[str]]:
        """The tests, by their id without parameters."""
        found = defaultdict(list)
        for test in self.tests:
            found[test.partition("[")[0]].append(test)
        return found

    @property
    def latest(self) -> float:
        return self._times[-1] if self._times else 0.0

    def after(self, moment: float) -> int:
        """Return the number of the first run that started after a time."""
        return bisect.bisect_right(self._times, moment)

    def where(self, listed: Sequence[str]) -> int:
        """Return the runs on which a rule's platforms hold."""
        held = tuple(listed)
        return sum(
            runs for tags, runs in self._by_tags.items() if conditions.platforms_hold(held, tags)
        )

    def windows(self, runs: int, end: float) -> list[tuple[str, int, int]]:
        """Return each platform, the runs among these that count there, and how many they are.

        They are those of the last days before `end`, or the last runs: whichever are more.
        """
        if (runs, end) not in self._windows:
            start = self.after(end - self.policy.window_days * DAY)
            found = self._windows[runs, end] = []
            for platform, there in self.platforms.items():
                if usable := runs & there & ~self.outages:
                    window = newest_runs(usable, self.policy.window_runs) | runs_since(
                        usable, start
                    )
                    found.append((platform, window, window.bit_count()))
        return self._windows[runs, end]

    def twins(self, number: int) -> int:
        """Return the runs of the same job, commit, tags and packages."""
        run = self.runs[number]
        return self._group((run.lane, run.commit, run.environment)) if run.commit else 0

    def siblings(self, number: int) -> int:
        """Return the legs of a matrix that neither tags nor a job's name tell from this run."""
        run = self.runs[number]
        return self._group((run.lane, run.batch)) if run.batch else 1 << number

    def _group(self, key: Hashable) -> int:
        if key not in self._known:
            self._known[key] = run_set(self._groups[key])
        return self._known[key]


def among(observations: Sequence[Observation], runs: int) -> list[Observation]:
    """Return the observations that were made in these runs."""
    if len(observations) < 8 or not runs:
        return [each for each in observations if runs >> each.run & 1] if runs else []
    low = earliest_run(runs)
    start = bisect.bisect_left(observations, (low,))
    end = bisect.bisect_left(observations, (runs.bit_length(),), start)
    if end - start < 8:
        return [each for each in observations[start:end] if runs >> each.run & 1]
    # A shift copies the whole int.
    digits = bin(runs >> low)
    return [each for each in observations[start:end] if digits[low - each.run - 1] == "1"]
